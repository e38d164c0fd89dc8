/*
 * Cuts and destroys. The tombstone comes first, and hides at once all that it covers. A short
 * object's extents go in the same transaction. A long one's are swept afterwards, a bounded number
 * of windows at a time, so that other changes get their turns. Clones come in the same calls.
 */
#include "oss/store/clone.h"
#include "oss/store/survey.h"
#include "proto/ops.h"

#define GRAVES_AT_ONCE 1024

struct cutting {
	struct object_id id;
	struct cut cut;
	uint64_t source; /* if it is a clone, which has no cut */
	bool destroy;
	bool swept;
};

struct marking {
	struct cutting *cuttings;
	size_t count, done;
	uint64_t awaited; /* as clone_start gave it for the next piece */
};

struct sweep {
	struct cutting *cutting;
	struct survey survey;
	size_t done;
};

static MAY_WAIT int cut_window(struct txn *txn, struct open_object *object, struct cut cut,
			       uint64_t number)
{
	struct open_window *open;
	int err = txn_window(txn, object, number, &open);

	if (err)
		return err;
	open->changed |= window_cut(&open->window, window_part(number, cut.bytes), cut.version);
	open->changed |= open->lost && !object_exists(&object->object);
	return 0;
}

static void dig_grave(struct txn *txn, struct object_id object, uint64_t time)
{
	Sheen__GraveRecord grave = SHEEN__GRAVE_RECORD__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

	id.id = object.id;
	id.shard = object.shard;
	grave.object = &id;
	index_put(txn->batch, key_of_grave(time, object), &grave.base);
}

/* Only an object with no extents left may be forgotten, so only then is its grave dug. */
static void end_sweep(struct txn *txn, struct open_object *open, struct cutting *cutting)
{
	struct object *object = &open->object;

	cutting->swept = true;
	if (object->written && !version_older(object->newest, cutting->cut.version))
		return;
	if (cutting->cut.bytes.end >= object->end)
		object->end = min_u64(object->end, cutting->cut.bytes.start);
	open->changed = true;
	if (cutting->destroy)
		dig_grave(txn, object->id, clock_wall());
}

static MAY_WAIT int mark_one(struct txn *txn, struct cutting *cutting)
{
	struct open_object *open;
	int err = txn_object(txn, cutting->id, &open);

	if (err)
		return err;

	struct object *object = &open->object;
	uint64_t first = cutting->cut.bytes.start / WINDOW_SIZE;
	uint64_t end = windows_below(min_u64(object->end, cutting->cut.bytes.end));

	if (!cutting->destroy)
		object_add_cut(object, cutting->cut);
	else if (version_older(object->destroyed, cutting->cut.version))
		object->destroyed = cutting->cut.version;
	/* This stops a clone, so that nothing is copied in behind the sweep. */
	if (!object_exists(object))
		object->copy_state = SHEEN__COPY_STATE__COPY_WHOLE;
	open->changed = true;

	if (end > first + SURVEY_NEEDLESS)
		return 0;
	for (uint64_t number = first; number < end && !err; number++)
		err = cut_window(txn, open, cutting->cut, number);
	end_sweep(txn, open, cutting);
	return err;
}

static MAY_WAIT int mark_some(struct txn *txn, void *arg)
{
	struct marking *marking = arg;
	int err = 0;

	while (marking->done < marking->count && !txn_is_full(txn) && !err) {
		struct cutting *cutting = &marking->cuttings[marking->done];

		if (cutting->source)
			err = clone_start(txn, cutting->id, cutting->source, &marking->awaited);
		else
			err = mark_one(txn, cutting);
		if (marking->awaited)
			break;
		marking->done++;
	}
	return err;
}

/* A long clone holds up the pieces after it, as one of them may destroy its source. */
static MAY_WAIT int mark_all(struct store *store, struct cutting *cuttings, size_t count)
{
	struct marking marking = { .cuttings = cuttings, .count = count };
	int err = 0;

	while (marking.done < count && !err) {
		err = commit(store, mark_some, &marking);
		if (err || !marking.awaited)
			continue;

		struct object_id id = cuttings[marking.done].id;

		err = clone_finish(store, (struct object_id){ marking.awaited, id.shard });
		marking.done += marking.awaited == id.id;
		marking.awaited = 0;
	}
	return err;
}

static MAY_WAIT int sweep_some(struct txn *txn, void *arg)
{
	struct sweep *sweep = arg;
	struct open_object *object;
	int err = txn_object(txn, sweep->cutting->id, &object);

	while (sweep->done < sweep->survey.count && !err) {
		err = cut_window(txn, object, sweep->cutting->cut,
				 sweep->survey.windows[sweep->done++]);
		if (txn_is_full(txn))
			break;
	}
	if (!err && sweep->done == sweep->survey.count && survey_is_last(&sweep->survey))
		end_sweep(txn, object, sweep->cutting);
	return err;
}

/* The tombstone is durable, so no window that the scan misses can get anything that it covers. */
static MAY_WAIT int sweep_object(struct store *store, struct cutting *cutting)
{
	uint64_t end = windows_below(cutting->cut.bytes.end);
	uint64_t next = cutting->cut.bytes.start / WINDOW_SIZE;

	while (!cutting->swept) {
		struct sweep sweep = { .cutting = cutting };
		int err =
			survey_take(store, cutting->id, (struct range){ next, end }, &sweep.survey);

		if (!err)
			err = commit(store, sweep_some, &sweep);
		if (err)
			return err;
		if (sweep.done)
			next = sweep.survey.windows[sweep.done - 1] + 1;
	}
	return 0;
}

static bool cutting_from(struct cutting *cutting, const Sheen__CutPiece *piece)
{
	struct range bytes = { min_u64(piece->offset, OBJECT_MAX_SIZE),
			       piece->end ? piece->end : RANGE_END };

	if (piece->object && piece->source && !piece->destroy) {
		*cutting = (struct cutting){ .id = object_id_from(piece->object),
					     .source = piece->source,
					     .swept = true };
		return cutting->id.id && cutting->id.id != piece->source;
	}
	if (piece->destroy)
		bytes = RANGE_ALL;
	if (!piece->object || (!piece->destroy && !piece->version) || bytes.start > bytes.end)
		return false;
	*cutting = (struct cutting){
		.id = object_id_from(piece->object),
		.cut = { range_within(bytes, (struct range){ 0, OBJECT_MAX_SIZE }),
			 version_from(piece->version) },
		.destroy = piece->destroy,
	};
	if (piece->destroy && version_is_zero(cutting->cut.version))
		cutting->cut.version = VERSION_LAST;
	return true;
}

MAY_WAIT int store_cut(struct store *store, Sheen__CutPiece *const *pieces, size_t count,
		       struct error *error)
{
	struct cutting cuttings[OPS_MAX_PIECES];
	int err = store_check(store, error);

	if (err)
		return err;
	if (count > OPS_MAX_PIECES)
		return error_set(error, -EINVAL, "a cut has more than %d pieces", OPS_MAX_PIECES);
	for (size_t i = 0; i < count; i++)
		if (!cutting_from(&cuttings[i], pieces[i]))
			return error_set(error, -EINVAL, "piece %zu of a cut is malformed", i);

	err = mark_all(store, cuttings, count);
	for (size_t i = 0; i < count && !err; i++)
		err = sweep_object(store, &cuttings[i]);
	space_await_retired(&store->space);
	return err == -EIO ? store_check(store, error) : err;
}

struct graves {
	struct {
		uint64_t time;
		struct object_id id;
	} at[GRAVES_AT_ONCE];
	size_t count;
	uint64_t before;
};

static int note_grave(void *arg, struct slice key, struct slice value)
{
	struct graves *graves = arg;
	SCOPED(message) Sheen__GraveRecord *record = NULL;
	int err = record_unpack(&sheen__grave_record__descriptor, value.data, value.size, &record);

	if (err)
		return err;
	if (!record->object)
		return -EUCLEAN;

	struct object_id id = object_id_from(record->object);
	uint64_t time = key.size > sizeof(time) ? key_number_at(key, 1) : 0;
	struct index_key expected = key_of_grave(time, id);

	if (key.size != expected.size || memcmp(key.data, expected.bytes, key.size) != 0)
		return -EUCLEAN;
	graves->at[graves->count].time = time;
	graves->at[graves->count++].id = id;
	return graves->count == GRAVES_AT_ONCE;
}

static MAY_WAIT int forget_graves(struct txn *txn, void *arg)
{
	const struct graves *graves = arg;

	for (size_t i = 0; i < graves->count; i++) {
		struct open_object *open;
		int err = txn_object(txn, graves->at[i].id, &open);

		if (err)
			return err;
		index_delete(txn->batch, key_of_grave(graves->at[i].time, graves->at[i].id));
		if (object_exists(&open->object) || open->object.end)
			continue;

		struct open_object *source = NULL;

		if (open->object.source)
			err = txn_object(txn, object_source(&open->object), &source);
		if (err)
			return err;
		/* However late a repeat of its clone comes, it must not bring the copy back. */
		if (source && object_exists(&source->object)) {
			dig_grave(txn, open->object.id, max_u64(clock_wall(), graves->before));
			continue;
		}
		object_cleanup(&open->object);
		open->changed = true;
	}
	return 0;
}

MAY_WAIT int store_trim(struct store *store, uint64_t before)
{
	struct graves graves = { .before = min_u64(before, clock_wall()) };
	struct index_key to = key_of_grave(graves.before, (struct object_id){ 0 });
	int err = store_check(store, NULL);

	while (!err) {
		/* Starting where the last scan ended saves stepping over its deleted keys. */
		struct index_key from = key_of_grave(store->trimmed_to, (struct object_id){ 0 });

		if (store->interrupted)
			return -ECANCELED;
		if (graves.before <= store->trimmed_to)
			return 0;
		graves.count = 0;
		err = kv_scan(store->kv, key_slice(&from), key_slice(&to), note_grave, &graves);
		if (err || !graves.count)
			break;
		err = commit(store, forget_graves, &graves);
		store->trimmed_to = graves.at[graves.count - 1].time;
	}
	return err;
}
