#include "oss/store/gone.h"

/* With this many ranges the search ends, and takes all that is left for a hole. */
#define MAX_RANGES 64

struct search {
	const struct store *store;
	const struct object *object;
	struct ranges gone;
};

static int take_out_data(void *arg, struct slice key, struct slice value)
{
	SCOPED(window) struct window window = { 0 };
	struct search *search = arg;

	if (search->store->interrupted)
		return -ECANCELED;
	if (key.size != key_of_window(search->object->id, 0).size || window_unpack(&window, value))
		return -EUCLEAN;

	uint64_t number = key_number_at(key, key.size - sizeof(number));

	object_cut_window(search->object, &window, number);
	for (size_t i = 0; i < window.count && search->gone.count < MAX_RANGES; i++)
		ranges_remove(&search->gone,
			      (struct range){ number * WINDOW_SIZE + window.extents[i].live.start,
					      number * WINDOW_SIZE + window.extents[i].live.end });
	return search->gone.count >= MAX_RANGES;
}

MAY_WAIT int gone_describe(struct store *store, const struct object *object,
			   const Sheen__ObjectPlace *place, Sheen__ObjectState *state)
{
	struct version since = version_from(place->since);
	struct search search = { .store = store, .object = object };
	int err = 0;

	/* Where the cuts that were forgotten lay is not known. */
	if (version_older(since, object->destroyed) || version_older(since, object->floor))
		ranges_add(&search.gone, RANGE_ALL);
	for (size_t i = 0; i < object->cut_count; i++)
		if (version_older(since, object->cuts[i].version))
			ranges_add(&search.gone, object->cuts[i].bytes);
	ranges_remove(&search.gone, (struct range){ place->offset, RANGE_END });

	if (search.gone.count) {
		uint64_t last = search.gone.at[search.gone.count - 1].end;
		struct index_key from =
			key_of_window(object->id, search.gone.at[0].start / WINDOW_SIZE);
		struct index_key to = key_of_window(object->id, windows_below(last));

		err = kv_scan(store->kv, key_slice(&from), key_slice(&to), take_out_data, &search);
	}
	state->gone = (uint64_t *)search.gone.at;
	state->n_gone = 2 * search.gone.count;
	state->epoch = object->newest.epoch;
	return err;
}
