#include "client-fuse/core/stores.h"

#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/rows.h"
#include "common/log.h"
#include "common/stripe.h"

static size_t size_of(struct range range)
{
	return range.end - range.start;
}

void stores_compare(struct stores *stores, struct range range, const uint8_t *before)
{
	size_t at = range.start - stores->range.start;

	if (!stores->unchanged)
		stores->unchanged = xcalloc(size_of(stores->range), 1);
	for (size_t i = 0; i < size_of(range); i++)
		stores->unchanged[at + i] = stores->pages[at + i] == (before ? before[i] : 0);
}

void stores_note_append(struct node *node, uint64_t offset)
{
	list_for_each(stores, &node->write_backs, struct stores, in_node)
		stores->end = min_u64(stores->end, offset);
}

void stores_cleanup(struct stores *stores)
{
	ranges_cleanup(&stores->skipped);
	free(stores->unchanged);
}

static bool is_being_written(const struct node *node, struct range range, uint64_t counter)
{
	list_for_each(chunk, &node->dirty, struct chunk, in_list)
		if (chunk->version.counter <= counter &&
		    range_overlaps(range,
				   (struct range){ chunk->start, chunk->start + chunk->length }))
			return true;
	return false;
}

static MAY_WAIT int fetch_place(struct node *node, const struct caller *caller, struct range range,
				const struct place *place, uint8_t *out)
{
	struct buf *buf = cache_alloc(node->core, size_of(range));

	if (!buf)
		return -ENOTCONN;

	SCOPED(chunk) struct chunk *chunk = chunk_new(node, caller, range, place, buf);

	chunk_load(chunk);
	while (chunk->state == CHUNK_LOADING)
		waitq_wait(&node->changed, NEVER);
	if (!chunk->err)
		memcpy(out, chunk->data, size_of(range));
	return chunk->err;
}

/* Reads from the OSTs. It needs no lease, and so leaves nothing in the cache. */
static MAY_WAIT int fetch(struct node *node, const struct caller *caller, struct range range,
			  uint8_t *out)
{
	int err = 0;

	for (uint64_t counter = node->core->write_counter;
	     is_being_written(node, range, counter);) {
		flush_seal(node);
		rows_release(node, false);
		waitq_wait(&node->changed, NEVER);
	}
	while (range.start < range.end && !err) {
		struct place place = cache_locate(node, range.start);
		struct range part = { range.start, min_u64(range.end, range.start + place.length) };

		if (place_has_objects(&place))
			err = fetch_place(node, caller, part, &place, out);
		else
			memset(out, 0, size_of(part));
		out += size_of(part);
		range.start = part.end;
	}
	return err;
}

MAY_WAIT int core_peek(struct core *core, uint64_t ino, struct range range, uint8_t *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = NULL;
	int err = core->state == SESSION_REJOINING ? -ENOTCONN : node_get_known(core, ino, &node);

	range.end = min_u64(range.end, STRIPE_MAX_FILE_SIZE);
	return err ? err : fetch(node, &(struct caller){ 0 }, range, out);
}

/* If the file cannot be read, the pages count as changed throughout. */
static MAY_WAIT void compare_with_file(struct core_file *file, struct stores *stores)
{
	SCOPED(heap) uint8_t *before = xmalloc(size_of(stores->range));

	if (fetch(file->node, &file->caller, stores->range, before))
		return;
	monitor_leave(&file->node->core->monitor);
	stores_compare(stores, stores->range, before);
	monitor_enter(&file->node->core->monitor);
}

/* Puts in @merged what the file has, with the stores on top. */
static MAY_WAIT int merge(struct core_file *file, struct stores *stores, uint8_t *merged)
{
	int err = fetch(file->node, &file->caller, stores->range, merged);

	if (err)
		return err;
	monitor_leave(&file->node->core->monitor);
	for (size_t i = 0; i < size_of(stores->range); i++)
		merged[i] = stores->unchanged[i] ? merged[i] : stores->pages[i];
	stores->stale |= memcmp(merged, stores->pages, size_of(stores->range)) != 0;
	monitor_enter(&file->node->core->monitor);
	return 0;
}

static MAY_WAIT int write_range(struct core_file *file, const struct pin *pin, struct range range,
				const uint8_t *data, struct buf *buf, uint64_t *refused_at)
{
	int refusal = 0;

	while (range.start < range.end) {
		ssize_t done = file_write(file, pin,
					  &(struct write_request){ .offset = range.start,
								   .data = data,
								   .size = size_of(range),
								   .buf = buf,
								   .cached = true,
								   .mapped = true });

		*refused_at = range.start;
		/* The pages after a hole may need no room. */
		if (done == -EDQUOT) {
			if (!refusal)
				log_error("stores to holes of inode %" PRIu64 " from %" PRIu64
					  " on are lost, for a quota is used up",
					  file->node->node.key, range.start);
			refusal = -EDQUOT;
			done = (ssize_t)min_u64(size_of(range),
						USAGE_BLOCK - range.start % USAGE_BLOCK);
		}
		if (done < 0)
			return (int)done;
		range.start += done;
		data += done;
	}
	return refusal;
}

static MAY_WAIT int write_pinned(struct core_file *file, const struct pin *pin,
				 struct stores *stores, uint64_t *refused_at)
{
	SCOPED(heap) uint8_t *merged = stores->unchanged ? xmalloc(size_of(stores->range)) : NULL;
	SCOPED(ranges) struct ranges parts = { 0 };
	const uint8_t *data = merged ? merged : stores->pages;
	uint64_t size = 0;
	int err = file_size_up_to(file, stores->range.end, &size);

	if (!err && merged)
		err = merge(file, stores, merged);
	ranges_add(&parts, (struct range){ stores->range.start, min_u64(stores->end, size) });
	for (size_t i = 0; i < stores->skipped.count; i++)
		ranges_remove(&parts, stores->skipped.at[i]);
	stores->stale |= !ranges_cover(&parts, stores->range);
	for (size_t i = 0; i < parts.count && !err; i++)
		err = write_range(file, pin, parts.at[i],
				  data + (parts.at[i].start - stores->range.start),
				  merged ? NULL : stores->buf, refused_at);
	return err;
}

/* Whether lease_pin would not wait. */
static bool may_pin_now(const struct node *node, struct range range)
{
	const struct core *core = node->core;

	return core->state == SESSION_LIVE && clock_now() < core->lease_until &&
	       !node->truncating && ranges_cover(&node->writable, range);
}

/* The pages are from before an eviction, and nothing tells their stores from their stale bytes. */
static int lose_stores(struct node *node, struct stores *stores)
{
	log_error("stores to inode %" PRIu64 " are lost, for this client was evicted",
		  node->node.key);
	flush_note_loss(node, -EIO, RANGE_END);
	stores->stale = true;
	return -EIO;
}

/* Gives up the pin, and so first notes which bytes others may change meanwhile. */
static MAY_WAIT bool spill(struct core_file *file, struct pin *pin, struct stores *stores,
			   uint64_t offset)
{
	SCOPED(heap) uint8_t *known = stores->unchanged;
	uint64_t object = cache_locate(file->node, offset).object;

	stores->unchanged = NULL;
	compare_with_file(file, stores);
	if (!stores->unchanged)
		stores->unchanged = xcalloc(size_of(stores->range), 1);
	for (size_t i = 0; known && i < size_of(stores->range); i++)
		stores->unchanged[i] |= known[i];
	pin_cleanup(pin);
	return object && room_spill(file->node, &file->caller, offset, object);
}

static MAY_WAIT int pin_and_write(struct core_file *file, struct stores *stores)
{
	struct node *node = file->node;
	struct core *core = node->core;
	SCOPED(pin) struct pin pin = { 0 };
	uint64_t client = core->client; /* 0 until an eviction has dropped every page */
	uint64_t refused_at = 0;
	int err = 0;

	if (may_pin_now(node, stores->range))
		err = lease_pin(&pin, node, &file->caller, stores->range, true);
	else if (client)
		compare_with_file(file, stores);

	monitor_leave(&core->monitor);
	stores->announce(stores);
	monitor_enter(&core->monitor);

	if (!client || client != core->client)
		return lose_stores(node, stores);
	if (!err)
		err = flush_throttle(file, size_of(stores->range));
	do {
		if (!err && !pin.node)
			err = lease_pin(&pin, node, &file->caller, stores->range, true);
		if (client != core->client)
			return lose_stores(node, stores);
		if (!err)
			err = write_pinned(file, &pin, stores, &refused_at);
		if (err != -ENOSPC || !pin.node)
			return err;
		err = 0;
	} while (spill(file, &pin, stores, refused_at));
	log_error("stores to inode %" PRIu64 " at %" PRIu64 " are lost, for their OST is full",
		  node->node.key, refused_at);
	return -ENOSPC;
}

MAY_WAIT int core_write_back(struct core_file *file, struct stores *stores)
{
	if (stores->range.start >= stores->range.end || size_of(stores->range) > CORE_MAX_IO ||
	    stores->range.end > STRIPE_MAX_FILE_SIZE)
		return -EINVAL;

	CORE_ENTER(file->node->core);
	stores->end = stores->range.end;
	list_append(&file->node->write_backs, &stores->in_node);

	int err = pin_and_write(file, stores);

	list_remove(&stores->in_node);
	return err;
}
