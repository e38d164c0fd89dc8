#include "oss/store/survey.h"

static int note_window(void *arg, struct slice key, struct slice value)
{
	struct survey *survey = arg;

	if (key.size != key_of_window((struct object_id){ 0 }, 0).size)
		return -EUCLEAN;
	survey->windows[survey->count++] = key_number_at(key, key.size - sizeof(uint64_t));
	return survey->count == SURVEY_LIMIT;
}

/* A scan cannot pass damage, so the windows after it are simply tried. */
static MAY_WAIT int guess_windows(struct store *store, struct object_id id, struct range numbers,
				  struct survey *survey)
{
	SCOPED(object) struct object object = { 0 };
	int err = object_load(&object, store->kv, id);
	uint64_t next = survey->count ? survey->windows[survey->count - 1] + 1 : numbers.start;
	uint64_t end = min_u64(windows_below(object.end), numbers.end);

	survey->blind = !survey->count;
	survey->cut_short = err != 0;
	while (next < end && survey->count < SURVEY_LIMIT)
		survey->windows[survey->count++] = next++;
	return err == -EUCLEAN ? 0 : err;
}

MAY_WAIT int survey_take(struct store *store, struct object_id id, struct range numbers,
			 struct survey *survey)
{
	struct index_key from = key_of_window(id, numbers.start);
	struct index_key to = key_of_window(id, numbers.end);

	survey->count = 0;
	survey->blind = survey->cut_short = false;
	if (store->interrupted)
		return -ECANCELED;

	int err = kv_scan(store->kv, key_slice(&from), key_slice(&to), note_window, survey);

	if (err == -EUCLEAN)
		err = guess_windows(store, id, numbers, survey);
	if (err)
		store_fail(store, "reading the index", err);
	return err ? -EIO : 0;
}
