/*
 * The copy-on-write extent store.
 *
 * A target holds data files (disk.h), which are one array of 4 KiB blocks, and an index (keys.h),
 * which maps each window of each object to its extents (window.h). An extent is what is left of one
 * write: its bytes' place, the writer's version and the writer's checksums.
 * A stored block holds bytes of one block of one object, in the same places, and zeros around them.
 *
 * A write (write.c) goes through three stages, each of which runs while the others do:
 *
 *  1. Its data is written to free blocks. Nothing that the index points to is ever overwritten.
 *  2. The data files are flushed, once for all the writes that have come this far.
 *  3. The committer (commit.h) decides, byte by byte, where it is newer than what is there. One
 *     synced batch maps those bytes, unmaps the blocks that no extent uses any more, and updates
 *     the allocator's bitmaps and the totals.
 *
 * A tiny write skips the first two, and puts its bytes in the batch (inline.h).
 *
 * A clone (clone.h) gives a new object the windows of another. As no block is ever overwritten, all
 * that sharing one takes is a count of the windows that use it (shares.h).
 *
 * These hold at every moment:
 *
 *  - The index points only to data that has been flushed.
 *  - Reads (read.c) go by the index alone, which shows a batch only once it is durable.
 *  - A block is unmapped by the batch that takes it from the last window that uses it.
 *  - An unmapped block is handed out again only after the batch that unmapped it is durable, and
 *    after every read that began before then has ended (space.h).
 *  - A byte is that of the greatest version that wrote it, unless a cut or destroy (cut.c) of a
 *    still greater version covers it. The order in which they came makes no difference.
 *
 * So there is no recovery. After a crash the index is as of some batch, no older than the last that
 * was acknowledged. All that it points to is on the disk, and blocks that were written for later
 * batches are free, because nothing says otherwise. A cut that was not answered has hidden either
 * all that it covers or none, and its repeat frees the rest. A clone that was not answered
 * cannot be read until its repeat has finished it.
 *
 * After a failed write, flush or commit nobody knows what the disk holds, and a second flush might
 * succeed without having written anything. The store then refuses every call until it is reopened.
 * A damaged block or record is another matter: it fails only the reads and writes that need it.
 */
#include "common/log.h"
#include "common/offload.h"
#include "oss/store/commit.h"

void store_fail(struct store *store, const char *what, int err)
{
	if (store->failed)
		return;
	store->failed = true;
	if (err != -ENOSPC && err != -EDQUOT) {
		store->disk.counts.io_errors++;
		store->disk.counts.ended_service = true;
	}
	log_error("%s is out of service: %s failed: %s; check its disk, then start it again",
		  store->dir, what, strerror(-err));
	if (store->changed)
		store->changed(store->owner);
}

bool store_has_failed(const struct store *store)
{
	return store->failed;
}

int store_check(const struct store *store, struct error *error)
{
	if (!store->failed)
		return 0;
	return error_set(error, -EIO,
			 "the target is out of service after a disk error; see its log");
}

void store_save_totals(struct kv_batch *batch, const uint8_t *uuid, struct totals totals)
{
	Sheen__StoreRecord record = SHEEN__STORE_RECORD__INIT;

	record.uuid = (ProtobufCBinaryData){ STORE_UUID_SIZE, (uint8_t *)uuid };
	record.objects = totals.objects;
	record.inline_blocks = totals.inline_blocks;
	record.next_inline = totals.next_inline;
	record.extra_uses = totals.extra_uses;
	index_put(batch, key_of_store(), &record.base);
}

struct opening {
	struct store *store;
	size_t cache_size;
	struct error *error;
};

static int open_files(void *arg)
{
	const struct opening *opening = arg;
	struct store *store = opening->store;
	SCOPED(heap) char *path = xasprintf("%s/%s", store->dir, STORE_INDEX_DIR);
	int err = disk_open(&store->disk, store->dir, opening->error);

	return err ? err : kv_open(&store->kv, path, false, opening->cache_size, opening->error);
}

static int close_files(void *arg)
{
	struct store *store = arg;

	if (store->kv)
		kv_close(store->kv);
	disk_close(&store->disk);
	return 0;
}

static int explain(const struct store *store, int err, struct error *error)
{
	if (err == -EPROTONOSUPPORT)
		return error_set(error, err,
				 "the index of %s has a format newer than %d; upgrade Sheen",
				 store->dir, RECORD_FORMAT);
	if (err == -ERANGE)
		return error_set(
			error, -EUCLEAN,
			"a data file of %s is missing or cut short; restore it, or replace "
			"the target",
			store->dir);
	return error_set(error, err == -ENOENT ? -EUCLEAN : err,
			 "the index of %s is damaged (%s); check the disk, or replace the target",
			 store->dir, strerror(-err));
}

static MAY_WAIT int load(struct store *store, const Sheen__TargetLabel *label, struct error *error)
{
	SCOPED(message) Sheen__StoreRecord *record = NULL;
	int err = index_get(store->kv, key_of_store(), &sheen__store_record__descriptor, &record);

	if (err)
		return explain(store, err, error);
	if (record->uuid.len != STORE_UUID_SIZE || label->uuid.len != STORE_UUID_SIZE ||
	    memcmp(record->uuid.data, label->uuid.data, STORE_UUID_SIZE) != 0)
		return error_set(error, -EXDEV,
				 "the label and the index of %s are from different targets; put "
				 "back its own",
				 store->dir);
	memcpy(store->uuid, record->uuid.data, STORE_UUID_SIZE);
	store->totals = (struct totals){ record->objects, record->inline_blocks,
					 record->next_inline, record->extra_uses };

	err = space_open(&store->space, &store->disk, store->kv, label);
	if (err) {
		space_close(&store->space);
		return explain(store, err, error);
	}
	store->space.inline_blocks = record->inline_blocks;
	return 0;
}

static MAY_WAIT void free_store(struct store *store)
{
	offload(close_files, store);
	free(store->dir);
	free(store);
}

MAY_WAIT int store_open(struct store **out, const struct store_config *config, struct error *error)
{
	struct store *store = xcalloc(1, sizeof(*store));
	struct opening opening = { store, config->cache_size, error };

	store->dir = xstrdup(config->dir);
	store->changed = config->changed;
	store->owner = config->owner;
	mutex_init(&store->auditing);
	mutex_init(&store->cloning);

	int err = offload(open_files, &opening);
	if (!err)
		err = load(store, config->label, error);
	if (err) {
		free_store(store);
		return err;
	}
	commit_start(store);
	*out = store;
	return 0;
}

void store_interrupt(struct store *store)
{
	store->interrupted = true;
}

MAY_WAIT void store_close(struct store *store)
{
	commit_stop(store);
	space_close(&store->space);
	free_store(store);
}

bool store_is_buffered(const struct store *store)
{
	return store->disk.buffered;
}

const struct drive_counts *store_drive_counts(const struct store *store)
{
	return &store->disk.counts;
}

void store_space(struct store *store, Sheen__Space *space)
{
	uint64_t available = store->failed ? 0 : space_available(&store->space);

	sheen__space__init(space);
	space->total_bytes = space_total(&store->space) * STORE_BLOCK;
	space->used_bytes = space_used(&store->space) * STORE_BLOCK;
	space->available_bytes = available * STORE_BLOCK;
	space->used_files = store->totals.objects;
	space->available_files = available;
}
