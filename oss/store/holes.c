/* How much data an object has, and where. Both come from the index alone. */
#include "common/log.h"
#include "oss/store/state.h"

#define SEEK_WINDOWS 1024
#define MAP_WINDOWS 256
#define MAP_RUNS 4096

static int report(const struct store *store, const Sheen__ObjectId *id, int err,
		  struct error *error)
{
	log_error("%s: cannot read the index of object %#" PRIx64 ", shard %" PRIu32 ": %s",
		  store->dir, id->id, id->shard, strerror(-err));
	return error_set(error, -EIO, "the target cannot read its index; see its log");
}

MAY_WAIT int store_count(struct store *store, Sheen__ObjectUsage *usage, struct error *error)
{
	SCOPED(object) struct object object = { 0 };
	int err = object_load(&object, store->kv, object_id_from(usage->object));

	usage->blocks = object.blocks;
	usage->stamp = object.stamp;
	/* Failing would hold up the other pieces of a cut for ever. A stamp of 0 counts for
	 * nothing. */
	return err && err != -EUCLEAN ? report(store, usage->object, err, error) : 0;
}

static int note_window(void *arg, struct slice key, struct slice value)
{
	uint64_t *number = arg;

	if (key.size != key_of_window((struct object_id){ 0 }, 0).size)
		return -EUCLEAN;
	*number = key_number_at(key, key.size - sizeof(*number));
	return 1;
}

/* Moves the reply's offset on to the next window that has a record, or else past @end. */
static MAY_WAIT int skip_empty_windows(struct store *store, struct object_id id, uint64_t end,
				       Sheen__SeekReply *reply)
{
	uint64_t number = windows_below(end);
	struct index_key from = key_of_window(id, reply->offset / WINDOW_SIZE);
	struct index_key to = key_of_window(id, number);
	int err = kv_scan(store->kv, key_slice(&from), key_slice(&to), note_window, &number);

	reply->offset = number * WINDOW_SIZE;
	return err;
}

/* Moves the reply's offset to what is sought in its window, or else to the next window. */
static MAY_WAIT int search_window(struct store *store, const struct object *object, bool hole,
				  Sheen__SeekReply *reply)
{
	SCOPED(window) struct window window = { 0 };
	uint64_t number = reply->offset / WINDOW_SIZE, base = number * WINDOW_SIZE;
	int err = window_load(&window, store->kv, key_of_window(object->id, number));

	if (err)
		return err;
	object_cut_window(object, &window, number);

	uint64_t map = hole ? ~window_map(&window) : window_map(&window);

	map &= UINT64_MAX << (reply->offset - base) / STORE_BLOCK;
	reply->found = map != 0;
	reply->offset = map ? max_u64(reply->offset, base + __builtin_ctzll(map) * STORE_BLOCK)
			    : base + WINDOW_SIZE;
	return 0;
}

MAY_WAIT int store_seek(struct store *store, const Sheen__Seek *seek, Sheen__SeekReply *reply,
			struct error *error)
{
	SCOPED(object) struct object object = { 0 };
	int err = store_check(store, error);

	if (err)
		return err;
	if (!seek->object || seek->offset >= seek->end || seek->end > OBJECT_MAX_SIZE)
		return error_set(error, -EINVAL, "a seek is malformed");

	err = object_load_whole(&object, store->kv, object_id_from(seek->object));
	reply->missing = !object_exists(&object);
	reply->offset = seek->offset;
	for (int i = 0; i < SEEK_WINDOWS && !err && !reply->found && reply->offset < seek->end;
	     i++) {
		err = search_window(store, &object, seek->hole, reply);
		if (!err && !seek->hole && !reply->found && reply->offset < seek->end)
			err = skip_empty_windows(store, object.id, seek->end, reply);
	}
	if (reply->offset >= seek->end) {
		reply->found = false;
		reply->offset = seek->end;
	}
	return err ? report(store, seek->object, err, error) : 0;
}

/* Lists one window, and moves *offset on to the next that has a record. */
static MAY_WAIT int map_window(struct store *store, const struct object *object, uint64_t *offset,
			       Sheen__MapReply *reply)
{
	SCOPED(window) struct window window = { 0 };
	Sheen__SeekReply next = SHEEN__SEEK_REPLY__INIT;
	uint64_t number = *offset / WINDOW_SIZE;
	int err = window_load(&window, store->kv, key_of_window(object->id, number));

	if (err)
		return err;
	object_cut_window(object, &window, number);
	window_cut(&window, (struct range){ 0, *offset % WINDOW_SIZE }, VERSION_LAST);
	window_list_runs(window.extents, window.count, number, &reply->runs);
	next.offset = (number + 1) * WINDOW_SIZE;
	if (!window.count && next.offset < object->end)
		err = skip_empty_windows(store, object->id, object->end, &next);
	*offset = next.offset;
	return err;
}

MAY_WAIT int store_map(struct store *store, const Sheen__Map *map, Sheen__MapReply **out,
		       struct error *error)
{
	SCOPED(object) struct object object = { 0 };
	uint64_t offset = map->offset;
	int err = store_check(store, error);

	if (err)
		return err;
	if (!map->object || offset > OBJECT_MAX_SIZE)
		return error_set(error, -EINVAL, "a map is malformed");

	Sheen__MapReply *reply = xmalloc(sizeof(*reply));

	sheen__map_reply__init(reply);
	sheen__runs__init(reply->runs = xmalloc(sizeof(*reply->runs)));
	err = object_load_whole(&object, store->kv, object_id_from(map->object));
	for (int i = 0;
	     i < MAP_WINDOWS && !err && offset < object.end && reply->runs->n_at < MAP_RUNS; i++)
		err = map_window(store, &object, &offset, reply);
	if (err) {
		message_free(reply);
		report(store, map->object, err, error);
		return -EUCLEAN;
	}
	reply->end = offset < object.end ? offset : RANGE_END;
	reply->missing = !object_exists(&object);
	reply->floor = version_to(xmalloc(sizeof(*reply->floor)), object.floor);
	*out = reply;
	return 0;
}
