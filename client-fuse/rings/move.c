/* One read or write of any length, in steps that run at once, and in step with the kernel. */
#include "client-fuse/core/caps.h"
#include "client-fuse/core/direct.h"
#include "client-fuse/core/extents.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/ops/credentials.h"
#include "client-fuse/ops/deserters.h"
#include "client-fuse/ops/kernel_cache.h"
#include "client-fuse/rings/state.h"

#define MAX_HELPERS 31

struct moving {
	const struct move *move;
	uint64_t next;
	uint64_t end; /* where the first step that fell short has stopped, */
	int err;      /* and why */
};

static MAY_WAIT bool loses_setgid(void *arg, const struct stat *file)
{
	const struct item *item = arg;

	return context_loses_setgid(item->handle->mount, &item->opener, file);
}

static MAY_WAIT ssize_t write_step(const struct move *move, struct range range, uint8_t *data)
{
	struct mount *mount = move->ring->rings->mount;
	struct item *item = move->item;
	uint64_t ino = core_file_ino(move->file);
	struct writer writer = { item->opener.uid != 0, loses_setgid, item };
	struct write_request request = { .offset = range.start,
					 .data = data,
					 .size = range.end - range.start,
					 .lent = move->memory,
					 .abandoned = &move->ring->closing,
					 .append = item->append,
					 .paid = true,
					 .writer = &writer };
	SCOPED(page_lock) struct page_lock lock = { 0 };
	struct cap_hold hold = { .abandoned = &move->ring->closing };
	ssize_t done = -ECANCELED;

	/* First, since stores to these bytes give way to the write from when it is announced. */
	core_begin_write(move->file, request.size, &hold);
	if (!move->ring->closing) {
		kernel_cache_write_around(&lock, mount, ino, &request);
		deserters_follow_changes(mount, ino);
		done = core_write(move->file, &request);
		kernel_cache_unlock_pages(&lock, false);
	}
	core_end_operation(&hold);
	return done;
}

static MAY_WAIT void take_steps(void *arg)
{
	struct moving *moving = arg;
	const struct move *move = moving->move;
	bool appends = move->write && move->item->append;

	while (moving->next < moving->end) {
		uint64_t start = moving->next, lead = appends ? 0 : start % CORE_MAX_IO;
		struct range range = { start, min_u64(start - lead + CORE_MAX_IO, moving->end) };
		uint8_t *data = move->data + (start - move->range.start);
		ssize_t done = -ECANCELED;

		moving->next = range.end;
		if (!move->ring->closing)
			done = move->write ? write_step(move, range, data)
					   : core_read_into(move->file, range, data, move->memory);
		uint64_t reached = start + (done > 0 ? done : 0);
		if (reached < range.end && reached < moving->end) {
			moving->end = reached;
			moving->err = done < 0 ? (int)done : 0;
		}
		/* RDMA cannot do the rest of a step, and the process must hear of that. */
		if (move->write && move->memory->opaque && moving->end == reached && done > 0 &&
		    reached < range.end)
			moving->err = -EREMOTE;
	}
}

MAY_WAIT int64_t move_bytes(const struct move *move)
{
	struct moving moving = { move, move->range.start, move->range.end, 0 };
	uint64_t length = move->range.end - move->range.start;
	size_t helpers = length <= CORE_MAX_IO ? 0 : min_u64(length / CORE_MAX_IO, MAX_HELPERS);

	if (move->write && move->item->append) {
		if (move->memory->opaque)
			return -EREMOTE;
		helpers = 0;
	}
	/* Stores through a mapping on this node come before it. */
	if (core_may_be_stored_to(move->file))
		kernel_cache_collect_stores(move->ring->rings->mount, core_file_ino(move->file),
					    move->range);
	shares_spread(move->ring, helpers, shares_for(CORE_MAX_IO), take_steps, &moving);

	int64_t done = (int64_t)(moving.end - move->range.start);
	/* A read that ends early would pass for the end of the file. */
	if (moving.err && (!done || !move->write || moving.err == -EREMOTE))
		return moving.err;
	if (!move->write || !done)
		return done;
	move->item->written = true;
	int err = move->item->handle->sync ? core_fsync(move->file) : 0;
	return err ? err : done;
}
