#include "client-fuse/core/disk.h"

#include "client-fuse/core/caps.h"
#include "client-fuse/core/disk_store.h"
#include "client-fuse/core/fetch.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "common/counters.h"
#include "common/log.h"
#include "common/offload.h"

/* A disk that is stuck must leave helper threads for others. */
#define READERS 32
#define WRITERS 4
#define MAX_OFFERS 1024
#define SUSPENSION (30 * SEC)
#define COUNTING_POLL (20 * MSEC)
#define PREFETCHERS 8
#define PREFETCH_TRIES 3

struct crew {
	unsigned idle;
	struct waitq freed;
};

struct disk {
	struct disk_store *store;
	struct crew readers, writers;
	uint64_t moved_at; /* when a read last ended */
	uint64_t suspended_until;
	/* Blocks that wait to be stored, each holding its buffer. */
	uint64_t offered_bytes;
	unsigned offers;
};

struct errand {
	struct core *core;
	struct disk_key key;
	struct range range;
	struct buf *buf;
	uint64_t wanted_since;
};

void disk_open(struct core *core)
{
	const struct settings *settings = core->settings;
	struct disk disk = { .readers.idle = READERS, .writers.idle = WRITERS };
	struct error error;

	if (!settings->client_disk_cache[0])
		return;
	if (disk_store_open(&disk.store, settings->client_disk_cache,
			    settings->client_disk_cache_size, &error)) {
		core->disk_trouble = xstrdup(error.text);
		return;
	}
	core->disk = xmemdup(&disk, sizeof(disk));
	waitq_init(&core->disk->readers.freed);
	waitq_init(&core->disk->writers.freed);
}

void disk_close(struct core *core)
{
	if (core->disk)
		disk_store_close(core->disk->store);
	free(core->disk);
	free(core->disk_trouble);
}

const char *core_disk_trouble(const struct core *core)
{
	return core->disk_trouble;
}

static bool is_suspended(const struct core *core)
{
	return core->stopping || clock_now() < core->disk->suspended_until;
}

static bool is_at_rest(const struct node *node)
{
	return !node_is_uncommitted(node) && list_empty(&node->dirty) && !node->truncating;
}

bool disk_serves(const struct node *node)
{
	return node->core->disk && node->record->data_version && is_at_rest(node) &&
	       !is_suspended(node->core);
}

struct range disk_block_at(const struct node *node, uint64_t offset)
{
	uint64_t start = round_down(offset, DISK_BLOCK), size = node->record->size;

	return (struct range){ start, offset < size ? min_u64(start + DISK_BLOCK, size) : start };
}

bool disk_has_room(const struct core *core)
{
	return disk_store_has_room(core->disk->store);
}

static struct errand errand_for(struct node *node, struct range range, struct buf *buf)
{
	struct errand errand = { .core = node->core,
				 .key = { .ino = node->node.key,
					  .data_version = node->record->data_version,
					  .block = disk_block_at(node, range.start) },
				 .range = range,
				 .buf = buf };

	memcpy(errand.key.fs_uuid, node->core->fs_uuid, sizeof(errand.key.fs_uuid));
	return errand;
}

/* Whether what has been fetched for @errand is still that version of the block. */
static bool is_current(const struct node *node, const struct errand *errand, uint64_t client)
{
	return client == node->core->client && is_at_rest(node) &&
	       node->record->data_version == errand->key.data_version &&
	       ranges_cover(&node->readable, errand->key.block);
}

static MAY_WAIT int run_errand(struct errand *errand, struct crew *crew, int (*work)(void *))
{
	struct core *core = errand->core;

	while (!crew->idle && !is_suspended(core))
		waitq_wait(&crew->freed, clock_now() + core->settings->client_slow_time);
	if (!crew->idle)
		return -EIO;
	crew->idle--;
	int err = offload(work, errand);
	crew->idle++;
	waitq_wake_one(&crew->freed);
	return err;
}

static int read_block(void *arg)
{
	const struct errand *errand = arg;

	return disk_store_read(errand->core->disk->store, &errand->key, errand->range,
			       errand->buf->data);
}

static int store_block(void *arg)
{
	const struct errand *errand = arg;

	return disk_store_offer(errand->core->disk->store, &errand->key, errand->buf->data,
				errand->wanted_since);
}

static MAY_WAIT bool look_up(struct errand *errand)
{
	struct disk *disk = errand->core->disk;
	uint64_t size = errand->range.end - errand->range.start;
	bool hit = !run_errand(errand, &disk->readers, read_block);

	disk->moved_at = clock_now();
	if (hit)
		counter_add(client_disk_hit_bytes, size);
	else
		counter_add(client_disk_missed_bytes, size);
	return hit;
}

static void store_in_background(void *arg)
{
	SCOPED(heap) struct errand *errand = arg;
	struct disk *disk = errand->core->disk;

	CORE_ENTER(errand->core);
	run_errand(errand, &disk->writers, store_block);
	disk->offered_bytes -= errand->buf->size;
	disk->offers--;
	buf_put(errand->buf);
}

/* A reader never waits for the disk to take a block. One that it is too slow for comes again. */
static void offer(const struct errand *errand)
{
	struct disk *disk = errand->core->disk;

	if (disk->offers == MAX_OFFERS ||
	    disk->offered_bytes >= buf_pool_size(errand->core->config.pool) / 4)
		return;
	disk->offers++;
	disk->offered_bytes += buf_get(errand->buf)->size;
	fiber_spawn(store_in_background, xmemdup(errand, sizeof(*errand)));
}

struct loading {
	struct chunk *chunk;
	struct errand errand;
};

static MAY_WAIT int fill(struct chunk *chunk, struct errand *errand)
{
	struct range block = errand->key.block;
	bool hit = look_up(errand);

	chunk->asked_disk_at = 0;
	if (hit)
		return 0;
	if (chunk->length != block.end - block.start || list_empty(&chunk->views) ||
	    chunk->client != errand->core->client)
		return -ENOENT;
	int err = fetch_range(chunk->node, &chunk->caller, block, chunk->data, NULL);
	if (!err && is_current(chunk->node, errand, chunk->client))
		offer(errand);
	return err;
}

static void load(void *arg)
{
	SCOPED(heap) struct loading *loading = arg;
	CORE_ENTER(loading->errand.core);
	SCOPED(node) struct node *node = loading->chunk->node;
	SCOPED(chunk) struct chunk *chunk = loading->chunk;

	chunk_end_load(chunk, fill(chunk, &loading->errand));
	waitq_wake_all(&node->changed);
}

void disk_load(struct chunk *chunk)
{
	struct range range = { chunk->start, chunk->start + chunk->length };
	struct loading loading = { chunk_get(chunk),
				   errand_for(node_ref(chunk->node), range, chunk->buf) };

	chunk->state = CHUNK_LOADING;
	chunk->via_disk = true;
	chunk->asked_disk_at = clock_now();
	fiber_spawn(load, xmemdup(&loading, sizeof(loading)));
}

MAY_WAIT bool disk_await(const struct chunk *chunk)
{
	struct core *core = chunk->node->core;
	struct disk *disk = core->disk;
	uint64_t patience = core->settings->client_slow_time;
	/* Others' reads show that it is only busy, but one read may be stuck alone. */
	uint64_t due = min_u64(max_u64(chunk->asked_disk_at, disk->moved_at) + patience,
			       chunk->asked_disk_at + 4 * patience);

	if (!chunk->asked_disk_at || clock_now() < due) {
		waitq_wait(&chunk->node->changed, chunk->asked_disk_at ? due : NEVER);
		return true;
	}
	if (!is_suspended(core))
		log_warning("the disk cache does not answer; the OSTs are read instead");
	disk->suspended_until = clock_now() + SUSPENSION;
	return false;
}

struct prefetch {
	struct core_file *file;
	struct range left;
	uint64_t wanted_since, *held;
};

static MAY_WAIT int store_now(struct errand *errand)
{
	struct core *core = errand->core;
	int err;

	while ((err = run_errand(errand, &core->disk->writers, store_block)) == -EAGAIN)
		if (!core_pause(core, COUNTING_POLL))
			return -ENOTCONN;
	return err == -EIO ? -EREMOTEIO : err;
}

/* The pin is not held while the disk is waited for, which could keep a recall waiting as long. */
static MAY_WAIT int describe_block(struct prefetch *prefetch, uint64_t offset,
				   struct errand *errand)
{
	struct node *node = prefetch->file->node;
	SCOPED(pin) struct pin pin = { 0 };
	int err = lease_pin(&pin, node, &prefetch->file->caller,
			    (struct range){ offset, offset + DISK_BLOCK }, false);

	if (err)
		return err;
	if (node_is_uncommitted(node))
		flush_node(node);
	*errand = errand_for(node, disk_block_at(node, offset), errand->buf);
	errand->wanted_since = prefetch->wanted_since;
	return is_at_rest(node) ? 0 : -EBUSY;
}

static MAY_WAIT int prefetch_block(struct prefetch *prefetch, uint64_t offset, struct buf *buf)
{
	struct node *node = prefetch->file->node;
	struct errand errand = { .buf = buf };
	int err = describe_block(prefetch, offset, &errand);
	uint64_t client = node->core->client;

	/* A file that never had data has no objects, and is read with no OST. */
	if (!err && errand.key.data_version && errand.range.start < errand.range.end &&
	    !look_up(&errand)) {
		err = fetch_range(node, &prefetch->file->caller, errand.range, buf->data, NULL);
		if (!is_current(node, &errand, client))
			return -EBUSY;
		if (!err)
			err = store_now(&errand);
	}
	if (!err)
		*prefetch->held += errand.range.end - errand.range.start;
	return err;
}

static MAY_WAIT int prefetch_blocks(void *arg)
{
	struct prefetch *prefetch = arg;
	struct core *core = prefetch->file->node->core;
	int err = 0;

	CORE_ENTER(core);
	while (!err && prefetch->left.start < prefetch->left.end) {
		uint64_t offset = prefetch->left.start;
		unsigned tries = 0;

		prefetch->left.start += DISK_BLOCK;
		SCOPED(cap_hold) struct cap_hold hold = { 0 };
		caps_await_bytes(prefetch->file, DISK_BLOCK, &hold);
		SCOPED(buf) struct buf *buf = cache_alloc(core, DISK_BLOCK);
		do
			err = buf ? prefetch_block(prefetch, offset, buf) : -ENOTCONN;
		while ((err == -EBUSY || err == -EIO) && ++tries < PREFETCH_TRIES);
	}
	if (err)
		prefetch->left.end = 0;
	return err;
}

MAY_WAIT int core_prefetch(struct core_file *file, struct range range, uint64_t wanted_since,
			   uint64_t *held)
{
	struct core *core = file->node->core;
	struct prefetch prefetch = { file, range, max_u64(wanted_since, 1), held };
	struct group group;

	if (!core->disk)
		return -ENODEV;
	if (range.start > range.end || range.end > INT64_MAX)
		return -EINVAL;
	prefetch.left.start = round_down(range.start, DISK_BLOCK);
	group_init(&group, 0);
	for (uint64_t i = 0; i < PREFETCHERS && i * DISK_BLOCK < range.end - prefetch.left.start;
	     i++)
		group_spawn(&group, prefetch_blocks, &prefetch);
	return group_join(&group);
}
