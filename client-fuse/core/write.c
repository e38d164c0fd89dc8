/* Accepting writes. */
#include "client-fuse/core/caps.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/privileges.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/spread.h"
#include "client-fuse/core/stores.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"
#include "client-fuse/core/unborn.h"
#include "common/counters.h"
#include "common/stripe.h"

/* A writer that has gone on for this long is taken to fill its OSTs' calls within the time. */
#define LEAST_STREAM (8 * MIB)
#define LINGERING (20 * MSEC)
/* Less is copied from a process's memory sooner than an OST could answer. */
#define LEAST_LENT (256 * KIB)

struct writing {
	struct core_file *file;
	const struct write_request *request;
	const struct pin *pin;
	const uint8_t *data; /* what is left to accept */
	struct range range;
	uint64_t refused; /* the object that had no room for it, or 0 */
};

static MAY_WAIT int locate(struct writing *writing, struct place *place)
{
	struct node *node = writing->file->node;
	Sheen__Extend request = SHEEN__EXTEND__INIT;

	*place = cache_locate(node, writing->range.start);
	if (place_has_objects(place) || unborn_locate(node, writing->range.start, place))
		return 0;
	/* A file that is still in the log gets its layout when that lands. */
	log_await_node(node);
	*place = cache_locate(node, writing->range.start);
	if (place_has_objects(place))
		return 0;
	request.ino = node->node.key;
	request.offset = writing->range.start;

	int err = node_call(node->core, &writing->file->caller,
			    &(struct node_call){ OP_EXTEND, &request, .flags = CALL_LEASED });

	*place = cache_locate(node, writing->range.start);
	return err || place_has_objects(place) ? err : -EIO;
}

/* Adds to the tail what follows it and fits, and returns how much that was. */
static size_t grow_tail(struct writing *writing)
{
	struct node *node = writing->file->node;
	uint64_t start = writing->range.start;
	struct chunk *tail = flush_tail_before(node, start);

	if (!tail || tail->length == tail->capacity)
		return 0;

	size_t size = min_u64(writing->range.end - start, tail->capacity - tail->length);
	/* A protected chunk is charged for all its room from the start. */
	uint64_t charge = max_u64(op_piece_charge(tail->length + size), tail->charge);

	if (tail->target && !target_charge(tail->target, charge - tail->charge))
		return 0;
	memcpy(tail->data + tail->length, writing->data, size);
	tail->charge = charge;
	tail->length += size;
	cache_show(tail, (struct range){ start, start + size });
	if (tail->length == tail->place.length)
		flush_seal(node);
	return size;
}

/* Small writes that follow each other get room to join up, the more the longer they go on. */
static size_t room_for(const struct writing *writing, const struct place *place, size_t size)
{
	const struct core_file *file = writing->file;
	bool follows = writing->range.start == file->next_write;

	return min_u64(max_u64(size, follows ? 4 * (file->run + size) : 0), place->length);
}

static MAY_WAIT struct chunk *make_chunk(struct writing *writing, const struct place *place)
{
	struct core_file *file = writing->file;
	struct core *core = file->node->core;
	struct buf *given = writing->request->buf;
	size_t size = min_u64(writing->range.end - writing->range.start, place->length);
	struct buf *buf =
		given ? buf_get(given) : cache_alloc(core, room_for(writing, place, size));
	struct range range = { writing->range.start, writing->range.start + size };

	if (!buf)
		return NULL;

	struct chunk *chunk = chunk_new(file->node, &file->caller, range, place, buf);

	chunk->target = place->protected ? NULL : target_get(core, place->target);
	chunk->in_stream = file->written + size > FILE_SYNC_ON_CLOSE;
	chunk->mapped = writing->request->mapped;
	chunk->capacity = given ? size : min_u64(buf->size, place->length);
	chunk->memory = given ? size * given->size / writing->request->size : buf->size;
	if (given) {
		chunk->data = (uint8_t *)writing->data;
	} else {
		monitor_leave(&core->monitor);
		memcpy(chunk->data, writing->data, size);
		monitor_enter(&core->monitor);
	}
	return chunk;
}

/* Answers to writes that are on their way may raise the grant, so those are waited for. */
static MAY_WAIT void try_to_charge(struct writing *writing, struct chunk *chunk)
{
	struct target *target = chunk->target;
	struct core *core = target->core;
	uint64_t charge = op_piece_charge(chunk->length);

	while (lease_pin_holds(writing->pin) && !core->stopping) {
		if (!job_must_leave_grant(chunk, target) && target_charge(target, charge)) {
			chunk->charge = charge;
			return;
		}
		if (target->settled == target->charged)
			return;
		flush_seal(chunk->node);
		unborn_hurry(core);
		transfer_hurry(target);
		waitq_wait(&core->cleaned, NEVER);
	}
}

static MAY_WAIT ssize_t await_chunk(const struct writing *writing, const struct chunk *chunk)
{
	while (chunk->state == CHUNK_DIRTY)
		waitq_wait(&chunk->node->changed, NEVER);
	if (chunk->err || !lease_pin_holds(writing->pin))
		return chunk->err ? chunk->err : -EIO;
	cache_drop_under(chunk);
	return (ssize_t)chunk->length;
}

/* Returns how many bytes it accepted. */
static MAY_WAIT ssize_t offer_chunk(struct writing *writing, const struct place *place)
{
	struct node *node = writing->file->node;
	SCOPED(chunk) struct chunk *chunk = make_chunk(writing, place);

	if (!chunk)
		return -ENOTCONN;
	int err = place->protected ? spread_charge(chunk, writing->pin) : 0;

	if (!place->protected)
		try_to_charge(writing, chunk);
	if (err || !lease_pin_holds(writing->pin))
		return err ? err : -EIO;

	struct range range = { chunk->start, chunk->start + chunk->length };

	if (chunk->charge && chunk->target && writing->file->run >= LEAST_STREAM &&
	    flush_may_linger(node->core))
		chunk->lingers_until = clock_now() + LINGERING;
	if (chunk->charge)
		cache_show(chunk, range);
	flush_add_chunk(chunk, chunk->charge && chunk->length < place->length);
	if (chunk->charge)
		return (ssize_t)chunk->length;

	/* With no space granted, the caller must hear from the OST whether it fits. */
	return await_chunk(writing, chunk);
}

/*
 * The process may change these bytes at any time. So no reader is shown them, a failure is its own,
 * and they are never sent twice, as to mirrors. -EREMOTE if they have to be copied.
 */
static MAY_WAIT ssize_t lend_chunk(struct writing *writing, const struct place *place)
{
	struct node *node = writing->file->node;
	struct lnet_memory *lent = writing->request->lent;
	struct range range = { writing->range.start,
			       min_u64(writing->range.end, writing->range.start + place->length) };

	if (place->protected || lent->refused || !lease_pin_holds(writing->pin) ||
	    (range.end - range.start < LEAST_LENT && !lent->opaque))
		return -EREMOTE;
	SCOPED(chunk)
	struct chunk *chunk = chunk_new(node, &writing->file->caller, range, place, NULL);
	chunk->data = (uint8_t *)writing->data;
	chunk->lent = lent;
	chunk->target = target_get(node->core, place->target);
	flush_add_chunk(chunk, false);
	log_hurry(node->core, node->born);
	ssize_t done = await_chunk(writing, chunk);
	if (done < 0)
		return -EREMOTE;
	counter_add(client_direct_bytes, done);
	if (lent->opaque)
		counter_add(client_gpu_bytes, done);
	return done;
}

static MAY_WAIT ssize_t write_chunk(struct writing *writing)
{
	struct core *core = writing->file->node->core;
	struct room_search search = { 0 };
	struct place place;
	ssize_t done = locate(writing, &place);

	if (done)
		return done;
	if (writing->request->lent) {
		done = lend_chunk(writing, &place);
		if (done != -EREMOTE || writing->request->lent->opaque)
			return done;
	}
	do
		done = offer_chunk(writing, &place);
	while (done == -ENOSPC && !place.protected && room_seek(&search, core, place.target));
	if (done == -ENOSPC)
		writing->refused = place.object;
	return done;
}

static bool is_copied(const struct write_request *request)
{
	return request->lent ? !request->lent->opaque && request->size < LEAST_LENT : !request->buf;
}

static MAY_WAIT ssize_t write_pinned(struct writing *writing)
{
	struct core_file *file = writing->file;
	uint64_t start = writing->range.start;
	SCOPED(spending) struct spending spending = { 0 };
	ssize_t done = quota_spend(&spending, file, writing->pin->client, &writing->range);

	if (done)
		return done;
	file->node->user_cached |= writing->request->cached;
	while (writing->range.start < writing->range.end) {
		done = is_copied(writing->request) ? (ssize_t)grow_tail(writing) : 0;
		if (!done)
			done = write_chunk(writing);
		if (done < 0)
			break;
		file->run = done + (writing->range.start == file->next_write ? file->run : 0);
		file->written += done;
		caps_charge(file->node->core, &file->caller, file->node->node.key, CAP_BYTES, done);
		writing->data += done;
		usage_note_write(file->node, (struct range){ writing->range.start,
							     writing->range.start + done });
		file->next_write = writing->range.start += done;
		flush_note_write(file->node, writing->range.start);
	}
	return writing->range.start > start ? (ssize_t)(writing->range.start - start) : done;
}

static MAY_WAIT ssize_t accept_bytes(struct core_file *file, const struct pin *pin,
				     const struct write_request *request, uint64_t *refused)
{
	struct core *core = file->node->core;
	struct writing writing = { file,
				   request,
				   pin,
				   request->data,
				   { request->offset, min_u64(request->offset + request->size,
							      STRIPE_MAX_FILE_SIZE) },
				   0 };

	if (file->lost_locks)
		return -EIO;
	if (writing.range.start >= writing.range.end)
		return -EFBIG;
	/* A client that is leaving may have delivered all that it had while this waited. */
	if (core->draining)
		return -ENOTCONN;

	promise_note_use(file->node);
	core->accepting++;
	ssize_t done = write_pinned(&writing);

	if (!--core->accepting && core->draining)
		waitq_wake_all(&core->cleaned);
	*refused = writing.refused;
	return done;
}

MAY_WAIT ssize_t file_write(struct core_file *file, const struct pin *pin,
			    const struct write_request *request)
{
	uint64_t refused;

	return accept_bytes(file, pin, request, &refused);
}

static void place_append(struct node *node, struct write_request *request)
{
	/* A write that is not an append may move the end while the monitor is left. */
	do {
		request->offset = node_size(node);
		if (!request->placed)
			break;
		monitor_leave(&node->core->monitor);
		request->placed(request->arg,
				(struct range){ request->offset, request->offset + request->size });
		monitor_enter(&node->core->monitor);
	} while (request->offset != node_size(node));
	stores_note_append(node, request->offset);
}

static MAY_WAIT ssize_t pin_and_write(struct core_file *file, struct write_request *request,
				      bool resumed, uint64_t *refused)
{
	SCOPED(pin) struct pin pin = { 0 };
	struct range wanted = { request->offset, request->offset + request->size };
	int err = privileges_pin_for_write(&pin, file, request->writer,
					   request->append ? RANGE_ALL : wanted);

	if (err)
		return err;
	if (request->abandoned && *request->abandoned)
		return -ECANCELED;
	/* Another node has appended meanwhile, so this one stays short. */
	if (request->append && resumed && request->offset != node_size(file->node))
		return -ENOSPC;
	if (request->append && !resumed)
		place_append(file->node, request);
	return accept_bytes(file, &pin, request, refused);
}

/* Goes on in another pool if this one is full, and the policy names one. */
static MAY_WAIT ssize_t write_or_spill(struct core_file *file, struct write_request *request)
{
	struct write_request rest = *request;

	for (size_t total = 0;;) {
		uint64_t refused = 0;
		ssize_t done = pin_and_write(file, &rest, total > 0, &refused);
		size_t taken = done > 0 ? done : 0;

		request->offset = rest.offset - total;
		total += taken;
		rest.offset += taken;
		rest.data = (const uint8_t *)rest.data + taken;
		rest.size -= taken;
		if (!refused || !room_spill(file->node, &file->caller, rest.offset, refused))
			return total ? (ssize_t)total : done;
	}
}

static MAY_WAIT void mend_user_cache(struct node *node, struct write_request *request, size_t done)
{
	struct range range = { request->offset, request->offset + done };

	if (request->cached) {
		request->overtaken = node->user_read;
		node->user_read = false;
	}
	core_stall_point(node->core, client_after_write);
	lease_await_readers(node, range);
	/* Older kernels keep the pages that a write around them has made stale. */
	if (!request->cached)
		lease_drop_user_cache(node, false, range);
}

MAY_WAIT ssize_t core_write(struct core_file *file, struct write_request *request)
{
	struct node *node = file->node;

	if (request->size > CORE_MAX_IO || request->offset > STRIPE_MAX_FILE_SIZE)
		return -EINVAL;
	if (!request->size)
		return 0;

	CORE_ENTER(node->core);
	SCOPED(cap_hold) struct cap_hold hold = { 0 };

	if (!request->paid)
		caps_await_bytes(file, request->size, &hold);
	SCOPED(job_call)
	__attribute__((unused)) struct job_call call =
		job_begin_call(file, JOB_DIRTY, request->size);
	ssize_t done = flush_throttle(file, request->size);

	if (done)
		return done;

	if (request->append)
		mutex_lock(&node->resizing);
	done = write_or_spill(file, request);
	if (request->append)
		mutex_unlock(&node->resizing);

	if (done > 0 && node->user_cached)
		mend_user_cache(node, request, done);
	if (done > 0 && request->lent)
		lease_drop_user_cache(node, true, (struct range){ 0 });
	return done;
}
