/*
 * The store on RocksDB. Its lock admits one process at a time, so no batch can come from an
 * earlier epoch and none needs checking.
 */
#include <endian.h>

#include "mds/store/store.h"

/* Longer than any key. */
#define MAX_KEY 512

struct rocksdb_store {
	struct store store;
	struct kv *kv;
};

static const struct slice epoch_key = { "E", 1 };

static struct kv *kv_of(struct store *store)
{
	return container_of(store, struct rocksdb_store, store)->kv;
}

/* Programs know damage as EIO. */
static int for_users(int err)
{
	return err == -EUCLEAN ? -EIO : err;
}

static MAY_WAIT int get(struct store *store, struct slice key, void **value, size_t *size)
{
	return for_users(kv_get(kv_of(store), key, value, size));
}

static MAY_WAIT int scan(struct store *store, struct slice from, struct slice to, kv_visit *visit,
			 void *arg)
{
	return for_users(kv_scan(kv_of(store), from, to, visit, arg));
}

static MAY_WAIT int batch(struct store *store, const struct store_change *changes, size_t count)
{
	struct kv_batch *all = kv_batch_new();

	for (size_t i = 0; i < count; i++) {
		if (changes[i].value.data)
			kv_batch_put(all, changes[i].key, changes[i].value);
		else
			kv_batch_delete(all, changes[i].key);
	}
	int err = kv_commit(kv_of(store), all);

	kv_batch_free(all);
	return err;
}

static uint64_t disk_bytes(struct store *store)
{
	return kv_disk_bytes(kv_of(store));
}

static int room(struct store *store, struct kv_room *out)
{
	return kv_room(kv_of(store), out);
}

static MAY_WAIT void compact(struct store *store)
{
	kv_compact(kv_of(store));
}

static MAY_WAIT void interrupt(struct store *store)
{
	kv_interrupt(kv_of(store));
}

static void close_store(struct store *store)
{
	kv_close(kv_of(store));
	free(container_of(store, struct rocksdb_store, store));
}

static MAY_WAIT int take_snapshot(struct store *store, struct store_snapshot **out)
{
	*out = (struct store_snapshot *)kv_snapshot_new(kv_of(store));
	return 0;
}

struct exporting {
	kv_visit *visit;
	void *arg;
};

static int export_record(void *arg, struct slice key, struct slice value)
{
	const struct exporting *exporting = arg;

	return key.size > 1 ? exporting->visit(exporting->arg, key, value) : 0;
}

static MAY_WAIT int read_snapshot(struct store *store, struct store_snapshot *snapshot,
				  struct slice from, kv_visit *visit, void *arg)
{
	uint8_t end[MAX_KEY];

	memset(end, 0xff, sizeof(end));
	return kv_scan_at(kv_of(store), (struct kv_snapshot *)snapshot, from,
			  (struct slice){ end, sizeof(end) }, export_record,
			  &(struct exporting){ visit, arg });
}

static MAY_WAIT void release(struct store *store, struct store_snapshot *snapshot)
{
	kv_snapshot_free(kv_of(store), (struct kv_snapshot *)snapshot);
}

static MAY_WAIT int raise_epoch(struct store *store, uint64_t epoch)
{
	uint64_t stored = htobe64(epoch);

	assert(epoch > store->epoch);
	store->epoch = epoch;
	return batch(store, &(struct store_change){ epoch_key, { &stored, sizeof(stored) } }, 1);
}

static MAY_WAIT int take_epoch(struct store *store, bool first)
{
	SCOPED(heap) void *old = NULL;
	uint64_t stored = 0;
	size_t size;

	if (!first) {
		int err = get(store, epoch_key, &old, &size);

		if (err)
			return err;
		if (size != sizeof(stored))
			return -EUCLEAN;
		memcpy(&stored, old, size);
	}
	return be64toh(stored) == UINT64_MAX ? -EUCLEAN : raise_epoch(store, be64toh(stored) + 1);
}

MAY_WAIT int store_open_rocksdb(struct store **out, const char *dir, bool create, size_t cache_size,
				struct error *error)
{
	SCOPED(heap) char *path = xasprintf("%s/store", dir);
	struct kv *kv;
	int err = kv_open(&kv, path, create, cache_size, error);

	if (err)
		return err;

	struct rocksdb_store *self = xcalloc(1, sizeof(*self));

	self->kv = kv;
	self->store = (struct store){ .get = get,
				      .scan = scan,
				      .batch = batch,
				      .disk_bytes = disk_bytes,
				      .room = room,
				      .compact = compact,
				      .interrupt = interrupt,
				      .close = close_store,
				      .snapshot = take_snapshot,
				      .read_snapshot = read_snapshot,
				      .release = release,
				      .raise_epoch = raise_epoch };
	err = take_epoch(&self->store, create);
	if (err) {
		close_store(&self->store);
		return error_set(error, err, "%s: cannot start a new epoch: %s; check the disk",
				 path, strerror(-err));
	}
	*out = &self->store;
	return 0;
}
