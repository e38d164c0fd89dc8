#include "oss/store/space.h"

#include <sys/statvfs.h>

#include "oss/store/promises.h"

#define BLOCKS(bytes) ((bytes) / STORE_BLOCK)

#define GROWTH BLOCKS(64 * MIB)
#define GROWTH_FOR_GRANTS BLOCKS(16 * MIB)
/* For stores through mappings, whose writers cannot be refused in time. In whole MiB. */
#define MAPPED_SHARE 64
#define MAPPED_MOST BLOCKS(4 * MIB)
/* A thin store would rather grow than cut a write into runs shorter than this. */
#define GOOD_RUN BLOCKS(256 * KIB)
/* The index's log and compactions need the fixed part, and its records the share. */
#define RESERVE_FIXED BLOCKS(256 * MIB)
#define RESERVE_SHARE 100
#define INLINE_FIXED BLOCKS(64 * MIB)
#define INLINE_SHARE 1000
#define HOST_FRESH_FOR (100 * MSEC)

struct retired {
	struct list link;
	uint64_t number;
	struct runs runs;
};

static uint64_t less(uint64_t a, uint64_t b)
{
	return a > b ? a - b : 0;
}

void runs_add(struct runs *runs, struct range run)
{
	if (runs->count && runs->at[runs->count - 1].end == run.start) {
		runs->at[runs->count - 1].end = run.end;
		return;
	}
	if (runs->count == runs->capacity) {
		runs->capacity = max_u64(4, 2 * runs->capacity);
		runs->at = xrealloc(runs->at, runs->capacity * sizeof(*runs->at));
	}
	runs->at[runs->count++] = run;
}

void runs_cleanup(struct runs *runs)
{
	free(runs->at);
	*runs = (struct runs){ 0 };
}

int space_measure_host(const struct disk *disk, uint64_t limit, uint64_t *free_blocks,
		       uint64_t *reserve)
{
	struct statvfs host;

	if (fstatvfs(disk->dir, &host))
		return -errno;

	uint64_t total = BLOCKS((uint64_t)host.f_blocks * host.f_frsize);

	*free_blocks = BLOCKS((uint64_t)host.f_bavail * host.f_frsize);
	*reserve = min_u64(total / 4, RESERVE_FIXED + min_u64(limit, total) / RESERVE_SHARE);
	return 0;
}

/* If the file system does not answer, the last figures stand. */
static void look_at_host(struct space *space)
{
	struct kv_room index;

	space_measure_host(space->disk, space->limit, &space->host_free, &space->host_reserve);
	if (!kv_room(space->kv, &index))
		space->index_is_cramped = index.free + index.held < index.needed / 2;
	space->host_seen_at = clock_now();
}

MAY_WAIT int space_open(struct space *space, struct disk *disk, struct kv *kv,
			const Sheen__TargetLabel *label)
{
	*space = (struct space){ .disk = disk, .kv = kv, .thin = label->thin };
	space->limit = label->size ? BLOCKS(label->size) : UINT64_MAX;
	if (!space->thin)
		space->limit = min_u64(space->limit, disk->blocks);
	mutex_init(&space->growing);
	list_init(&space->readers);
	list_init(&space->retired);
	waitq_init(&space->released);
	look_at_host(space);
	return allocator_open(&space->allocator, kv, disk->blocks);
}

void space_close(struct space *space)
{
	assert(list_empty(&space->readers) && list_empty(&space->retired));
	promises_save(space, NULL);
	allocator_close(&space->allocator);
}

static uint64_t free_in_files(const struct space *space)
{
	return space->allocator.blocks - space->allocator.busy;
}

static uint64_t room_to_grow(const struct space *space)
{
	if (!space->thin)
		return 0;
	return min_u64(less(space->limit, space->allocator.blocks),
		       less(space->host_free, space->host_reserve));
}

uint64_t space_used(const struct space *space)
{
	return space->allocator.mapped + space->inline_blocks;
}

static uint64_t kept_for_mappings(struct space *space)
{
	return min_u64(round_down(space_total(space) / MAPPED_SHARE, BLOCKS(MIB)), MAPPED_MOST);
}

static uint64_t available_by(struct space *space, enum store_right right)
{
	if (clock_now() - space->host_seen_at > HOST_FRESH_FOR)
		look_at_host(space);
	if (space->index_is_cramped && right != STORE_GRANTED)
		return 0;

	uint64_t allowed = less(space->limit, space->allocator.busy + space->inline_blocks);
	uint64_t kept = right == STORE_ORDINARY ? kept_for_mappings(space) : 0;

	return less(min_u64(allowed, free_in_files(space) + room_to_grow(space)),
		    space->promised + kept);
}

uint64_t space_available(struct space *space)
{
	return available_by(space, STORE_ORDINARY);
}

uint64_t space_total(struct space *space)
{
	return min_u64(space->limit,
		       space->allocator.blocks + room_to_grow(space) + space->inline_blocks);
}

bool space_host_is_full(struct space *space)
{
	look_at_host(space);
	return space->host_free < space->host_reserve;
}

bool space_allows_inline(const struct space *space)
{
	return space->inline_blocks <
		       max_u64(INLINE_FIXED, space->allocator.blocks / INLINE_SHARE) &&
	       space->host_free > space->host_reserve / 2;
}

void space_unpromise(struct space *space, uint64_t blocks)
{
	space->promised -= blocks;
}

static bool wants_growth(struct space *space, uint64_t blocks)
{
	return room_to_grow(space) &&
	       allocator_longest(&space->allocator) < min_u64(blocks, GOOD_RUN);
}

static MAY_WAIT int grow(struct space *space, uint64_t blocks)
{
	look_at_host(space);

	/* Other targets on the same file system may be growing into the same room just now. */
	uint64_t share = max_u64(less(space->host_free, space->host_reserve) / 4, BLOCKS(MIB));
	int err = disk_grow(space->disk, min_u64(min_u64(blocks, share), room_to_grow(space)));

	look_at_host(space);
	if (err == -ENOSPC) {
		/* A quota, or a neighbour that came first: make do with the holes for now. */
		space->host_free = min_u64(space->host_free, space->host_reserve);
		err = 0;
	}
	return err ? err : allocator_grow(&space->allocator, space->disk->blocks);
}

static MAY_WAIT int take_run(struct space *space, uint64_t blocks, struct range *run)
{
	if (wants_growth(space, blocks)) {
		mutex_lock(&space->growing);
		int err = wants_growth(space, blocks) ? grow(space, GROWTH) : 0;
		mutex_unlock(&space->growing);
		if (err)
			return err;
	}
	return allocator_take(&space->allocator, blocks, run);
}

static uint64_t unbacked(const struct space *space, uint64_t blocks)
{
	return room_to_grow(space) ? less(blocks + space->promised, free_in_files(space)) : 0;
}

/* Only blocks of the data files are safe from whatever else fills the file system. */
static MAY_WAIT int back(struct space *space, uint64_t blocks)
{
	int err = 0;

	if (!unbacked(space, blocks))
		return 0;
	mutex_lock(&space->growing);
	while (!err && unbacked(space, blocks))
		err = grow(space,
			   min_u64(round_up(unbacked(space, blocks), GROWTH_FOR_GRANTS), GROWTH));
	mutex_unlock(&space->growing);
	return err;
}

MAY_WAIT int space_back(struct space *space, uint64_t blocks, uint64_t *backed)
{
	int err = back(space, blocks + kept_for_mappings(space));

	/* A write that is short of room has reckoned with the grants as they were. */
	*backed = err || space->shortages ? 0 : less(free_in_files(space), space->promised);
	return err;
}

static MAY_WAIT bool fits(struct space *space, uint64_t blocks, enum store_right right)
{
	if (available_by(space, right) >= blocks)
		return true;
	space->shortages++;
	space_await_retired(space);
	space->shortages--;
	look_at_host(space);
	return available_by(space, right) >= blocks;
}

MAY_WAIT int space_promise(struct space *space, uint64_t blocks, uint64_t keep,
			   enum store_right right)
{
	if (!fits(space, blocks + keep, right))
		return -ENOSPC;
	space->promised += blocks;

	int err = keep ? back(space, keep) : 0;

	if (!err && keep && free_in_files(space) < space->promised + keep)
		err = -ENOSPC;
	if (err)
		space_unpromise(space, blocks);
	return err;
}

void space_release(struct space *space, struct runs *runs)
{
	for (size_t i = 0; i < runs->count; i++)
		allocator_release(&space->allocator, runs->at[i]);
	runs_cleanup(runs);
}

MAY_WAIT int space_take(struct space *space, uint64_t blocks, struct runs *runs)
{
	while (blocks) {
		struct range run;
		int err = take_run(space, blocks, &run);

		/* Others took the last run while this one waited for a bitmap. */
		if (err == -ENOSPC && room_to_grow(space))
			continue;
		if (err) {
			space_unpromise(space, blocks);
			space_release(space, runs);
			return err;
		}
		runs_add(runs, run);
		space_unpromise(space, run.end - run.start);
		blocks -= run.end - run.start;
	}
	return 0;
}

static void release_unread(struct space *space)
{
	const struct space_reader *oldest = list_first(&space->readers, struct space_reader, link);

	for (struct retired *retired;
	     (retired = list_first(&space->retired, struct retired, link));) {
		if (oldest && oldest->retirements < retired->number)
			break;
		space_release(space, &retired->runs);
		list_remove(&retired->link);
		free(retired);
		waitq_wake_all(&space->released);
	}
}

void space_begin_read(struct space *space, struct space_reader *reader)
{
	reader->retirements = space->retirements;
	list_append(&space->readers, &reader->link);
}

void space_end_read(struct space *space, struct space_reader *reader)
{
	list_remove(&reader->link);
	release_unread(space);
}

void space_retire(struct space *space, struct runs *runs)
{
	if (!runs->count)
		return;

	struct retired *retired = xmalloc(sizeof(*retired));

	retired->number = ++space->retirements;
	retired->runs = *runs;
	*runs = (struct runs){ 0 };
	list_append(&space->retired, &retired->link);
	release_unread(space);
}

MAY_WAIT void space_await_retired(struct space *space)
{
	uint64_t last = space->retirements;

	for (;;) {
		const struct retired *oldest = list_first(&space->retired, struct retired, link);

		if (!oldest || oldest->number > last)
			return;
		waitq_wait(&space->released, NEVER);
	}
}
