/* Reading, and reading ahead. */
#include "client-fuse/core/access.h"
#include "client-fuse/core/caps.h"
#include "client-fuse/core/collect.h"
#include "client-fuse/core/disk.h"
#include "client-fuse/core/disk_store.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/forage.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"
#include "common/stripe.h"

/* A first read of this size at the start of a file is taken for the start of a stream. */
#define STREAM_HINT (64 * KIB)
/* Requests of one stream arrive out of order by up to this many of their sizes. */
#define STREAM_SLACK 4
/* A smaller read in the middle of a block does not bring all of that into the disk cache. */
#define LEAST_FILLING_READ (16 * KIB)

/* How a read uses the disk cache. When one way fails it goes on to a later one. */
enum approach {
	DISK_BYTES,
	DISK_BLOCKS,
	NO_DISK
};

/* The first part of @range that no view covers, cut to one chunk's worth. Empty if there is none.
 */
static struct range first_gap(struct node *node, struct range range, struct place *place)
{
	const struct view *view;

	while (range.start < range.end && (view = cache_seek(node, range.start))) {
		if (view->node.key > range.start) {
			range.end = min_u64(range.end, view->node.key);
			break;
		}
		range.start = min_u64(view->end, range.end);
	}
	if (range.start < range.end) {
		*place = cache_locate(node, range.start);
		range.end = min_u64(range.end, range.start + place->length);
	}
	return range;
}

/* Fits a gap to its block of the disk cache, and tells whether it is to be looked for there. */
static bool fit_to_disk(struct node *node, struct range *gap, enum approach approach)
{
	if (approach == NO_DISK || !disk_serves(node) || gap->end > node->record->size)
		return false;
	struct range block = disk_block_at(node, gap->start);
	const struct view *next = cache_seek(node, block.start);

	if ((approach == DISK_BLOCKS || gap->start == block.start) &&
	    ranges_cover(&node->readable, block) && (!next || next->node.key >= block.end))
		*gap = block;
	else
		gap->end = min_u64(gap->end, block.end);
	return true;
}

static void load(struct core_file *file, struct range range, const struct place *place,
		 struct buf *buf, bool via_disk)
{
	struct core *core = file->node->core;
	SCOPED(chunk) struct chunk *chunk = chunk_new(file->node, &file->caller, range, place, buf);

	cache_show(chunk, range);
	if (!cache_is_small(file->node))
		job_hold(chunk, JOB_READ, buf->size);
	if (via_disk) {
		disk_load(chunk);
	} else if (place_has_objects(place)) {
		chunk_load(chunk);
	} else {
		memset(chunk->data, 0, chunk->length);
		chunk->state = CHUNK_CLEAN;
		list_append(&core->clean_chunks, &chunk->in_list);
	}
}

/* On return views cover all of @range. */
static MAY_WAIT int load_gaps(struct core_file *file, struct range range, enum approach approach)
{
	SCOPED(buf) struct buf *buf = NULL;
	struct place place;

	for (;;) {
		struct range gap = first_gap(file->node, range, &place);

		if (gap.start >= gap.end)
			return 0;
		bool via_disk = fit_to_disk(file->node, &gap, approach);
		if (buf && buf->size >= gap.end - gap.start) {
			load(file, gap, &place, buf, via_disk);
			buf = NULL;
			continue;
		}
		/* The gaps may change while this waits, so they are looked for again. */
		buf_put(buf);
		buf = NULL;
		buf = cache_alloc(file->node->core, gap.end - gap.start);
		if (!buf)
			return -ENOTCONN;
	}
}

/* The window grows while reads follow each other, and closes at the first that does not. */
static void track_stream(struct core_file *file, struct range range)
{
	uint64_t size = range.end - range.start, slack = file->window ? STREAM_SLACK * size : 0;
	bool follows =
		range.start + slack >= file->next_read && range.start <= file->next_read + slack;

	if (follows && (range.start || size >= STREAM_HINT)) {
		file->window = min_u64(max_u64(2 * file->window, 4 * size),
				       file->node->core->settings->client_read_ahead);
		file->next_read = max_u64(file->next_read, range.end);
	} else {
		file->window = file->fetched_to = 0;
		file->next_read = range.end;
	}
}

/* It asks for no lease and waits for no memory. */
static void read_ahead(struct core_file *file, struct range demand, uint64_t size)
{
	struct node *node = file->node;
	struct place place;

	track_stream(file, demand);
	if (!file->window)
		return;

	uint64_t step = min_u64(file->window, CORE_MAX_IO);
	struct range ahead = { max_u64(file->fetched_to, demand.end),
			       min_u64(round_up(file->next_read + file->window, step), size) };

	while (ahead.start < ahead.end && caps_allow_ahead(file)) {
		struct range gap = first_gap(node, ahead, &place);

		if (gap.start >= gap.end || !ranges_cover(&node->readable, gap))
			return;

		bool via_disk = fit_to_disk(node, &gap, DISK_BLOCKS);
		struct range row =
			place.protected && !via_disk ? collect_degraded_row(node, gap.start) : gap;
		const struct view *next = cache_seek(node, row.start);

		if (row.end > gap.end && row.end <= size && ranges_cover(&node->readable, row) &&
		    (!next || next->node.key >= row.end))
			gap = row;

		struct buf *buf = job_alloc_ahead(file, gap.end - gap.start);

		if (!buf)
			return;
		load(file, gap, &place, buf, via_disk);
		file->fetched_to = ahead.start = gap.end;
	}
}

struct gathering {
	struct chunk **chunks;
	struct iovec *parts;
	size_t count;
};

static void gathering_cleanup(struct gathering *gathering)
{
	for (size_t i = 0; i < gathering->count; i++) {
		struct chunk *chunk = gathering->chunks[i];

		chunk->consumed += gathering->parts[i].iov_len;
		if (chunk->state == CHUNK_CLEAN && chunk->consumed >= chunk->length)
			chunk_retire(chunk);
		chunk_put(chunk);
	}
	free(gathering->chunks);
	free(gathering->parts);
}

static void gather(struct node *node, struct range range, struct gathering *out)
{
	for (size_t capacity = 0; range.start < range.end;) {
		const struct view *view = cache_seek(node, range.start);
		struct chunk *chunk = view->chunk;
		uint64_t end = min_u64(view->end, range.end);

		if (out->count == capacity) {
			capacity = 2 * capacity + 4;
			out->chunks = xrealloc(out->chunks, capacity * sizeof(void *));
			out->parts = xrealloc(out->parts, capacity * sizeof(*out->parts));
		}
		out->chunks[out->count] = chunk_get(chunk);
		out->parts[out->count++] =
			(struct iovec){ chunk->data + (range.start - chunk->start),
					end - range.start };
		range.start = end;
	}
}

/* Another client may have written past the known one. */
MAY_WAIT int file_size_up_to(struct core_file *file, uint64_t end, uint64_t *size)
{
	struct attributes attributes;

	*size = node_size(file->node);
	if (end <= *size)
		return 0;

	int err = node_getattr(file->node, &file->caller, &attributes);

	if (!err)
		*size = attributes.stat.st_size;
	return err;
}

/*
 * For the chunks that the disk cache was asked for. It waits for all of them even after a miss, for
 * one that is still loading would keep its block from being fetched whole.
 */
static MAY_WAIT int await_disk(struct core *core, const struct gathering *gathering, size_t wanted,
			       enum approach *approach)
{
	bool missed = false;

	for (size_t i = 0; i < gathering->count; i++) {
		struct chunk *chunk = gathering->chunks[i];

		while (chunk->via_disk && chunk->state == CHUNK_LOADING) {
			if (disk_await(chunk))
				continue;
			chunk_hide(chunk);
			*approach = NO_DISK;
			return -EAGAIN;
		}
		missed |= chunk->via_disk && chunk->err;
	}
	if (!missed)
		return 0;
	bool fills = wanted >= LEAST_FILLING_READ && disk_has_room(core);
	*approach = *approach == DISK_BYTES && fills ? DISK_BLOCKS : NO_DISK;
	return -EAGAIN;
}

/* -EAGAIN if it is to start again, as after an eviction. */
static MAY_WAIT int read_pinned(struct core_file *file, const struct read_request *request,
				struct range range, enum approach *approach)
{
	struct node *node = file->node;
	SCOPED(pin) struct pin pin = { 0 };
	SCOPED(gathering) struct gathering gathering = { 0 };
	uint64_t size = 0;
	struct range blocks = { round_down(range.start, DISK_BLOCK),
				round_up(range.end, DISK_BLOCK) };
	int err = lease_pin(&pin, node, &file->caller, *approach == DISK_BLOCKS ? blocks : range,
			    false);

	if (err || file->lost_locks)
		return err ? err : -EIO;
	err = file_size_up_to(file, range.end, &size);
	range.end = min_u64(range.end, size);
	if (!err && lease_pin_holds(&pin))
		err = load_gaps(file, range, *approach);
	if (!lease_pin_holds(&pin)) {
		cache_drop(node, range, false);
		return -EAGAIN;
	}
	if (err)
		return err;

	node->user_cached |= request->cached;
	node->user_read |= request->cached;
	if (request->streamed && range.start < range.end)
		file_note_uncached_read(file, range.end - range.start);
	gather(node, range, &gathering);
	if (range.start < range.end && !request->no_more && *approach == DISK_BYTES)
		read_ahead(file, range, size);
	if (!request->no_more && caps_allow_ahead(file))
		forage_around(node, &file->caller);
	err = await_disk(node->core, &gathering, request->size, approach);
	for (size_t i = 0; !err && i < gathering.count; i++) {
		struct chunk *chunk = gathering.chunks[i];

		while (chunk->state == CHUNK_LOADING) {
			/* Or the recall, and with it the rebuild of the file, would wait as long.
			 */
			if (chunk->stalled && !ranges_cover(&node->readable, pin.range))
				return -EAGAIN;
			waitq_wait(&node->changed, NEVER);
		}
		/* Damage elsewhere in what was read ahead must not fail these bytes. */
		if (chunk->err)
			err = gathering.parts[i].iov_len < chunk->length ? -EAGAIN : -EIO;
	}
	if (err || !lease_pin_holds(&pin))
		return lease_pin_holds(&pin) ? err : -EAGAIN;

	access_note(node);
	monitor_leave(&node->core->monitor);
	request->deliver(request->arg, gathering.parts, gathering.count);
	monitor_enter(&node->core->monitor);
	return 0;
}

MAY_WAIT int core_read(struct core_file *file, const struct read_request *request)
{
	struct range range = { request->offset, request->offset + request->size };
	enum approach approach = DISK_BYTES;
	int err;

	if (request->size > CORE_MAX_IO || request->offset > STRIPE_MAX_FILE_SIZE)
		return -EINVAL;
	if (!request->size) {
		request->deliver(request->arg, NULL, 0);
		return 0;
	}

	CORE_ENTER(file->node->core);
	/* Once the bytes are delivered, another loop may close the file. */
	SCOPED(node) __attribute__((unused)) struct node *node = node_ref(file->node);
	SCOPED(cap_hold) struct cap_hold hold = { 0 };

	caps_await_bytes(file, request->size, &hold);
	SCOPED(job_call)
	__attribute__((unused)) struct job_call call =
		job_begin_call(file, JOB_READ, request->size);

	do
		err = read_pinned(file, request, range, &approach);
	while (err == -EAGAIN);
	return err;
}
