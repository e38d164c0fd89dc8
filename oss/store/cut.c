/*
 * Cuts and destroys. The tombstone comes first, and hides at once all that it covers. A short
 * object's extents go in the same transaction. A long one's are swept afterwards, a bounded number
 * of windows at a time, so that other changes get their turns.
 */
#include "oss/store/commit.h"
#include "proto/ops.h"

/* Up to this many windows are simply tried; to find more, the index is scanned. */
#define SHORT_WINDOWS 32
#define SCAN_LIMIT 1024

struct cutting {
	struct object_id id;
	struct cut cut;
	bool destroy;
	bool swept;
};

struct marking {
	struct cutting *cuttings;
	size_t count, done;
};

struct sweep {
	struct cutting *cutting;
	uint64_t windows[SCAN_LIMIT];
	size_t count, done;
};

static MAY_WAIT int cut_window(struct txn *txn, struct open_object *object, struct cut cut,
			       uint64_t number)
{
	struct open_window *open;
	int err = txn_window(txn, object, number, &open);

	if (!err)
		open->changed |=
			window_cut(&open->window, window_part(number, cut.bytes), cut.version);
	return err;
}

/* Only an object with no extents left may be forgotten, so only then is its grave dug. */
static void end_sweep(struct txn *txn, struct open_object *open, struct cutting *cutting)
{
	struct object *object = &open->object;
	Sheen__GraveRecord grave = SHEEN__GRAVE_RECORD__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

	cutting->swept = true;
	if (object->written && !version_older(object->newest, cutting->cut.version))
		return;
	if (cutting->cut.bytes.end >= object->end)
		object->end = min_u64(object->end, cutting->cut.bytes.start);
	open->changed = true;
	if (!cutting->destroy)
		return;
	id.id = object->id.id;
	id.shard = object->id.shard;
	grave.object = &id;
	index_put(txn->batch, key_of_grave(clock_wall(), object->id), &grave.base);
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
	object->snapshot = max_u64(object->snapshot, cutting->cut.snapshot);
	open->changed = true;

	if (end > first + SHORT_WINDOWS)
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

	while (marking->done < marking->count && !txn_is_full(txn) && !err)
		err = mark_one(txn, &marking->cuttings[marking->done++]);
	return err;
}

static int note_window(void *arg, struct slice key, struct slice value)
{
	struct sweep *sweep = arg;

	if (key.size != key_of_window(sweep->cutting->id, 0).size)
		return -EUCLEAN;
	sweep->windows[sweep->count++] = key_number_at(key, key.size - sizeof(uint64_t));
	return sweep->count == SCAN_LIMIT;
}

static MAY_WAIT int sweep_some(struct txn *txn, void *arg)
{
	struct sweep *sweep = arg;
	struct open_object *object;
	int err = txn_object(txn, sweep->cutting->id, &object);

	while (sweep->done < sweep->count && !err) {
		err = cut_window(txn, object, sweep->cutting->cut, sweep->windows[sweep->done++]);
		if (txn_is_full(txn))
			break;
	}
	if (!err && sweep->done == sweep->count && sweep->count < SCAN_LIMIT)
		end_sweep(txn, object, sweep->cutting);
	return err;
}

/* A scan cannot pass damage, so the windows from @next on are simply tried. */
static MAY_WAIT int guess_windows(struct store *store, struct sweep *sweep, uint64_t next)
{
	SCOPED(object) struct object object = { 0 };
	int err = object_load(&object, store->kv, sweep->cutting->id);
	uint64_t end = windows_below(min_u64(object.end, sweep->cutting->cut.bytes.end));

	if (sweep->count)
		next = sweep->windows[sweep->count - 1] + 1;
	while (next < end && sweep->count < SCAN_LIMIT)
		sweep->windows[sweep->count++] = next++;
	return err == -EUCLEAN ? 0 : err;
}

/* The tombstone is durable, so no window that the scan misses can get anything that it covers. */
static MAY_WAIT int sweep_object(struct store *store, struct cutting *cutting)
{
	struct index_key to = key_of_window(cutting->id, windows_below(cutting->cut.bytes.end));
	uint64_t next = cutting->cut.bytes.start / WINDOW_SIZE;

	while (!cutting->swept) {
		struct index_key from = key_of_window(cutting->id, next);
		struct sweep sweep = { .cutting = cutting };

		if (store->interrupted)
			return -ECANCELED;
		int err = kv_scan(store->kv, key_slice(&from), key_slice(&to), note_window, &sweep);
		if (err == -EUCLEAN)
			err = guess_windows(store, &sweep, next);
		if (err) {
			store_fail(store, "reading the index", err);
			return -EIO;
		}
		err = commit(store, sweep_some, &sweep);
		if (err)
			return err;
		if (sweep.done)
			next = sweep.windows[sweep.done - 1] + 1;
	}
	return 0;
}

static bool cutting_from(struct cutting *cutting, const Sheen__CutPiece *piece)
{
	struct range bytes = { min_u64(piece->offset, OBJECT_MAX_SIZE),
			       piece->end ? piece->end : RANGE_END };

	if (piece->destroy)
		bytes = RANGE_ALL;
	if (!piece->object || (!piece->destroy && !piece->version) || bytes.start > bytes.end)
		return false;
	*cutting = (struct cutting){
		.id = object_id_from(piece->object),
		.cut = { range_within(bytes, (struct range){ 0, OBJECT_MAX_SIZE }),
			 version_from(piece->version), piece->snapshot },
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
	struct marking marking = { .cuttings = cuttings, .count = count };
	int err = store_check(store, error);

	if (err)
		return err;
	if (count > OPS_MAX_PIECES)
		return error_set(error, -EINVAL, "a cut has more than %d pieces", OPS_MAX_PIECES);
	for (size_t i = 0; i < count; i++)
		if (!cutting_from(&cuttings[i], pieces[i]))
			return error_set(error, -EINVAL, "piece %zu of a cut is malformed", i);

	while (marking.done < count && !err)
		err = commit(store, mark_some, &marking);
	for (size_t i = 0; i < count && !err; i++)
		err = sweep_object(store, &cuttings[i]);
	space_await_retired(&store->space);
	return err == -EIO ? store_check(store, error) : err;
}

struct graves {
	struct {
		uint64_t time;
		struct object_id id;
	} at[SCAN_LIMIT];
	size_t count;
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
	return graves->count == SCAN_LIMIT;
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
		object_cleanup(&open->object);
		open->changed = true;
	}
	return 0;
}

MAY_WAIT int store_trim(struct store *store, uint64_t before)
{
	struct index_key to = key_of_grave(before, (struct object_id){ 0 });
	struct graves graves;
	int err = store_check(store, NULL);

	while (!err) {
		/* Starting where the last scan ended saves stepping over its deleted keys. */
		struct index_key from = key_of_grave(store->trimmed_to, (struct object_id){ 0 });

		if (store->interrupted)
			return -ECANCELED;
		if (before <= store->trimmed_to)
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
