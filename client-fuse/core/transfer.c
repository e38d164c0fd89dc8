#include "client-fuse/core/transfer.h"

#include "client-fuse/core/caps.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/target.h"
#include "common/checksum.h"
#include "common/counters.h"
#include "common/fault.h"
#include "common/log.h"
#include "common/target.h"
#include "proto/volume.h"

#define MAX_CHUNKS 128
/* Past so many channels to one OST, further jobs share one of each kind. */
#define MAX_CHANNELS 64
/* Writes of less than client.rpc_size that may run at once on an OST. */
#define PARTIAL_WRITES 2
/* Bytes may be damaged on the way, so a bad checksum is tried this often. */
#define CHECKSUM_TRIES 3

/* The chunks of one call. Their places and buffers do not change while they are in it. */
struct batch {
	struct target *target;
	size_t count;
	struct chunk *chunks[MAX_CHUNKS];
	Sheen__ObjectId objects[MAX_CHUNKS];
	struct iovec bulk[2 * MAX_CHUNKS];
	size_t bulk_count, bulk_size;
	Sheen__Context context;
	Sheen__Address address;
};

static bool may_share_call(const struct chunk *a, const struct chunk *b)
{
	/* A full OST keeps only a little for stores. */
	if (!a->charge && (a->mapped || b->mapped))
		return false;
	return a->client == b->client && a->lent == b->lent && !a->charge == !b->charge &&
	       a->impatient == b->impatient && a->caller.uid == b->caller.uid &&
	       volume_of(a->place.object) == volume_of(b->place.object) &&
	       !strcmp(a->caller.job, b->caller.job);
}

/*
 * The kernel cuts a large write from an unaligned buffer in the middle of blocks. Sent as one piece
 * again, it is stored and read back in whole blocks.
 */
static bool carries_on(const struct chunk *last, const struct chunk *chunk)
{
	return chunk->state == CHUNK_DIRTY && chunk->version.counter == last->version.counter &&
	       chunk->place.object == last->place.object &&
	       chunk->place.shard == last->place.shard &&
	       chunk->place.offset == last->place.offset + last->length;
}

static void add_bulk(struct batch *batch, void *data, size_t size)
{
	if (size)
		batch->bulk[batch->bulk_count++] = (struct iovec){ data, size };
	batch->bulk_size += size;
}

/* A read's own buffer starts on a page, so its end has room. */
static void *padding_after(const struct channel *channel, const struct chunk *last)
{
	const struct buf_pool *pool = channel->target->core->config.pool;

	if (channel->write)
		return buf_pool_zeros(pool);
	return last->buf ? last->data + last->length : buf_pool_sink(pool);
}

static bool is_opaque(const struct chunk *chunk)
{
	return chunk->lent && chunk->lent->opaque;
}

static void take_batch(struct channel *channel, struct batch *batch)
{
	struct core *core = channel->target->core;

	batch->target = channel->target;
	batch->count = batch->bulk_count = batch->bulk_size = 0;
	list_for_each(chunk, &channel->queue, struct chunk, in_queue) {
		size_t padding = round_up(batch->bulk_size, OPS_PIECE_ALIGN) - batch->bulk_size;

		if (batch->count) {
			const struct chunk *last = batch->chunks[batch->count - 1];

			if (carries_on(last, chunk))
				padding = 0;
			if (batch->count == MAX_CHUNKS || !may_share_call(last, chunk) ||
			    batch->bulk_size + padding + chunk->length >
				    core->settings->client_rpc_size)
				break;
			add_bulk(batch, padding_after(channel, last), padding);
		}
		add_bulk(batch, chunk->data, chunk->length);
		sheen__object_id__init(&batch->objects[batch->count]);
		batch->objects[batch->count].id = chunk->place.object;
		batch->objects[batch->count].shard = chunk->place.shard;
		batch->chunks[batch->count++] = chunk;
		list_remove(&chunk->in_queue);
		channel->queued -= chunk->length;
	}
	assert(batch->count);
	batch->context = core_context(core, &batch->chunks[0]->caller);
	batch->address = target_address(batch->target);
}

static void report(const struct chunk *chunk, const char *what, const char *why)
{
	const struct target *target = chunk->target;

	/* Its process may be to blame. It is tried again through the pool, and reported then. */
	if (chunk->lent)
		return;
	log_error("cannot %s inode %" PRIu64 " at %" PRIu64 " on %s: %s", what,
		  chunk->node->node.key, chunk->start,
		  target_name(target->core->config.fsname, false, target->index).text, why);
}

/* Adds a chunk's bytes and their checksums to the end of a piece. */
static void extend_piece(Sheen__WritePiece *piece, const struct chunk *chunk)
{
	uint64_t at = chunk->place.offset;
	size_t shared =
		piece->length ? min_u64(round_up(at, CHECKSUM_BLOCK) - at, chunk->length) : 0;
	uint32_t *next = piece->checksums + piece->n_checksums;

	piece->length += chunk->length;
	if (is_opaque(chunk))
		return;
	if (shared)
		next[-1] = checksum_extend(next[-1], chunk->data, shared);
	checksum_blocks(chunk->data + shared, at + shared, chunk->length - shared, next);
	piece->n_checksums = checksum_count(piece->offset, piece->length);
}

/* Fills in the request's pieces, with their checksums in @sums. Runs outside the monitor. */
static void describe_writes(struct batch *batch, Sheen__Write *request, Sheen__WritePiece *pieces,
			    uint32_t *sums)
{
	Sheen__WritePiece *piece = NULL;

	for (size_t i = 0; i < batch->count; i++) {
		struct chunk *chunk = batch->chunks[i];

		if (!piece || !carries_on(batch->chunks[i - 1], chunk)) {
			sums += piece ? piece->n_checksums : 0;
			piece = request->pieces[request->n_pieces++] = pieces++;
			sheen__write_piece__init(piece);
			piece->object = &batch->objects[i];
			piece->offset = chunk->place.offset;
			piece->version = &chunk->version;
			piece->checksums = sums;
		}
		extend_piece(piece, chunk);
	}
}

static MAY_WAIT int call_target(const struct batch *batch, struct lnet_call *call)
{
	const struct chunk *first = batch->chunks[0];
	struct target *target = batch->target;

	call->memory = first->lent;
	if (!first->ended)
		return target_call(target, call, first->client);
	if (first->impatient && target_is_slow(target))
		return error_set(&call->error, -EHOSTDOWN, "the target is slow");
	if (first->impatient)
		call->deadline = clock_now() + target->core->settings->client_slow_time;
	return target_call_briefly(target, call, first->client);
}

/* The writer of a chunk that was not charged is waiting, and looks for room itself. */
static MAY_WAIT int send_write(const struct batch *batch, struct lnet_call *call)
{
	struct target *target = batch->target;
	const Sheen__Write *request = (const Sheen__Write *)call->request;
	struct room_search search = { 0 };
	int err;

	do
		err = call_target(batch, call);
	while (err == -ENOSPC && request->charged &&
	       room_seek(&search, target->core, target->node.key));
	return err;
}

static void end_write(struct chunk *chunk, int err, const Sheen__ObjectUsage *count)
{
	if (!chunk->ended) {
		flush_chunk_ended(chunk, err && err != -ENOSPC ? -EIO : err, count);
		return;
	}
	chunk->err = err;
	chunk->ended(chunk, count);
}

static int tries_for(const struct batch *batch)
{
	return batch->chunks[0]->lent ? 1 : CHECKSUM_TRIES;
}

static MAY_WAIT void write_batch(struct batch *batch)
{
	struct target *target = batch->target;
	struct core *core = target->core;
	Sheen__WritePiece pieces[MAX_CHUNKS], *pointers[MAX_CHUNKS];
	Sheen__GrantState grant = target_grant_state(target);
	Sheen__Write request = SHEEN__WRITE__INIT;
	struct lnet_call call = { .opcode = OP_WRITE,
				  .request = &request.base,
				  .send = batch->bulk,
				  .send_count = batch->bulk_count };
	uint64_t client = batch->chunks[0]->client, sent_at = clock_now();
	int err = -EBADMSG;

	SCOPED(heap)
	uint32_t *sums =
		xcalloc(batch->bulk_size / CHECKSUM_BLOCK + 2 * batch->count, sizeof(*sums));

	request.pieces = pointers;
	monitor_leave(&core->monitor);
	describe_writes(batch, &request, pieces, sums);
	monitor_enter(&core->monitor);
	request.context = &batch->context;
	request.address = &batch->address;
	request.grant = &grant;
	request.charged = batch->chunks[0]->charge;
	request.mapped = batch->chunks[0]->mapped;
	request.unsummed = is_opaque(batch->chunks[0]);
	for (int tries = 0; err == -EBADMSG && tries < tries_for(batch); tries++) {
		uint32_t damage = fault_point(client_damage_write) != 0;

		sums[0] ^= damage;
		counter_add(client_write_calls, 1);
		err = send_write(batch, &call);
		sums[0] ^= damage;
		if (err == -EBADMSG)
			report(batch->chunks[0], "deliver a write of", "it was damaged on the way");
	}

	SCOPED(message) Sheen__WriteReply *reply = err ? NULL : call.reply;

	if (!err && reply->n_usages != request.n_pieces)
		err = error_set(&call.error, -EPROTO, "the answer is malformed");
	if (!err && client == core->client)
		target_take_grant(target, reply, sent_at);
	if (err && !(err == -EHOSTDOWN && batch->chunks[0]->ended) &&
	    (err != -ENOSPC || request.charged))
		report(batch->chunks[0], "write", call.error.text);
	for (size_t i = 0, piece = 0; i < batch->count; i++) {
		if (piece + 1 < request.n_pieces &&
		    pointers[piece + 1]->object == &batch->objects[i])
			piece++;
		end_write(batch->chunks[i], err, err ? NULL : reply->usages[piece]);
	}
}

/* What is wrong with the answer for one chunk. A zeroed one is nothing. */
struct flaw {
	int err;
	const char *why;
};

/* A process that writes to its buffer meanwhile must not show as damage in the counters. */
static bool sums_match(const struct chunk *chunk, const Sheen__ReadResult *result)
{
	uint32_t sums[CORE_MAX_IO / CHECKSUM_BLOCK + 1];

	if (is_opaque(chunk))
		return true;
	if (!chunk->lent)
		return checksum_verify(chunk->data, chunk->place.offset, chunk->length,
				       result->checksums);
	assert(chunk->length <= CORE_MAX_IO);
	checksum_blocks(chunk->data, chunk->place.offset, chunk->length, sums);
	return !memcmp(sums, result->checksums, result->n_checksums * sizeof(*sums));
}

/* Runs outside the monitor. */
static struct flaw check_read(const struct chunk *chunk, const Sheen__ReadResult *result,
			      bool *again)
{
	if (result->damaged)
		return (struct flaw){ -EBADMSG, "the stored bytes are damaged" };
	if (result->missing && chunk->place.dense)
		return (struct flaw){
			-EIO, "these bytes were removed after the backup that was restored"
		};
	if (result->missing && chunk->place.must_exist)
		return (struct flaw){ -ENOENT, "its object is missing" };
	if (result->n_checksums == checksum_count(chunk->place.offset, chunk->length) &&
	    sums_match(chunk, result))
		return (struct flaw){ 0 };
	*again = true;
	return (struct flaw){ -EIO, "the bytes that arrived fail their checksum" };
}

/* Sets flaws[i] for each chunk, and tells whether another try may help. */
static MAY_WAIT bool read_once(struct batch *batch, struct lnet_call *call, struct flaw *flaws)
{
	struct core *core = batch->target->core;
	bool again = false;

	counter_add(client_read_calls, 1);

	int err = call_target(batch, call);
	SCOPED(message) Sheen__ReadReply *reply = err ? NULL : call->reply;

	if (!err && (reply->n_results != batch->count || call->received != batch->bulk_size))
		err = error_set(&call->error, -EPROTO, "the answer is malformed");
	monitor_leave(&core->monitor);
	for (size_t i = 0; i < batch->count; i++) {
		struct chunk *chunk = batch->chunks[i];

		flaws[i] = err ? (struct flaw){ err, call->error.text }
			       : check_read(chunk, reply->results[i], &again);
		if (!chunk->wants_runs)
			continue;
		message_free(chunk->runs);
		chunk->runs = flaws[i].err ? NULL : reply->results[i]->runs;
		if (chunk->runs)
			reply->results[i]->runs = NULL;
	}
	monitor_enter(&core->monitor);
	return again;
}

static void end_load(struct chunk *chunk, struct flaw flaw)
{
	if (flaw.err && !chunk->node->core->stopping &&
	    !(chunk->ended && (flaw.err == -EHOSTDOWN || chunk->target->replaced)))
		report(chunk, "read", flaw.why);
	if (!chunk->ended) {
		chunk_end_load(chunk, flaw.err);
		return;
	}
	chunk->err = flaw.err;
	chunk->ended(chunk, NULL);
}

static MAY_WAIT void read_batch(struct batch *batch)
{
	Sheen__ReadPiece pieces[MAX_CHUNKS], *pointers[MAX_CHUNKS];
	struct flaw flaws[MAX_CHUNKS] = { 0 };
	Sheen__Read request = SHEEN__READ__INIT;
	struct lnet_call call = { .opcode = OP_READ,
				  .request = &request.base,
				  .receive = batch->bulk,
				  .receive_count = batch->bulk_count };

	for (size_t i = 0; i < batch->count; i++) {
		sheen__read_piece__init(pointers[i] = &pieces[i]);
		pieces[i].object = &batch->objects[i];
		pieces[i].offset = batch->chunks[i]->place.offset;
		pieces[i].length = batch->chunks[i]->length;
		pieces[i].dense = batch->chunks[i]->place.dense;
		pieces[i].runs = batch->chunks[i]->wants_runs;
	}
	request.context = &batch->context;
	request.address = &batch->address;
	request.pieces = pointers;
	request.n_pieces = batch->count;
	for (int tries = 1; read_once(batch, &call, flaws) && tries < tries_for(batch); tries++)
		report(batch->chunks[0], "use a read of", "it was damaged on the way");
	for (size_t i = 0; i < batch->count; i++)
		end_load(batch->chunks[i], flaws[i]);
}

static void send_queue(void *arg);

/* Disks like large writes, so while an OST is busy with @others, data gathers into a full call. */
static bool is_worth_a_call(const struct channel *channel, unsigned others)
{
	if (channel->write && others >= PARTIAL_WRITES)
		return channel->queued >= channel->target->core->settings->client_rpc_size;
	return channel->queued > 0;
}

/* A sender that has yet to start will take what is queued, and start the next if more is left. */
static void start_sender(struct channel *channel)
{
	if (!is_worth_a_call(channel, channel->senders) || channel->starting ||
	    channel->senders >= channel->target->core->settings->client_rpcs_in_flight)
		return;
	channel->senders++;
	channel->starting = true;
	fiber_spawn(send_queue, channel);
}

/* Until when the first chunk waits for others. Each call costs its OST two flushes. */
static uint64_t lingers_until(const struct channel *channel)
{
	const struct chunk *first = list_first(&channel->queue, struct chunk, in_queue);

	return first && channel->queued < channel->target->core->settings->client_rpc_size
		       ? first->lingers_until
		       : 0;
}

static void hurry(struct channel *channel)
{
	struct chunk *first = list_first(&channel->queue, struct chunk, in_queue);

	/* The others go with it, or else fill a call. */
	if (first)
		first->lingers_until = 0;
	waitq_wake_all(&channel->filled);
}

void transfer_hurry(struct target *target)
{
	list_for_each(channel, &target->channels, struct channel, in_target)
		if (channel->write && !channel->parts)
			hurry(channel);
}

bool transfer_is_writing_parts(struct target *target)
{
	list_for_each(channel, &target->channels, struct channel, in_target)
		if (channel->write && channel->parts)
			return true;
	return false;
}

static void send_queue(void *arg)
{
	struct channel *channel = arg;
	struct batch batch;

	CORE_ENTER(channel->target->core);
	while (clock_now() < lingers_until(channel))
		waitq_wait(&channel->filled, lingers_until(channel));
	channel->starting = false;
	while (is_worth_a_call(channel, channel->senders - 1)) {
		take_batch(channel, &batch);
		start_sender(channel);
		if (channel->write)
			write_batch(&batch);
		else
			read_batch(&batch);

		for (size_t i = 0; i < batch.count; i++) {
			struct node *node = batch.chunks[i]->node;

			waitq_wake_all(&node->changed);
			chunk_put(batch.chunks[i]);
			node_put(node);
		}
		if (clock_now() < lingers_until(channel))
			break;
	}
	channel->senders--;
	start_sender(channel);
	if (!channel->senders) {
		list_remove(&channel->in_target);
		free(channel);
	}
}

static struct channel *channel_for(const struct chunk *chunk)
{
	struct channel wanted = { .target = chunk->target,
				  .job = flow_name(chunk->caller.uid, chunk->caller.job,
						   volume_of(chunk->place.object), false),
				  .write = chunk->state == CHUNK_DIRTY,
				  .parts = chunk->ended != NULL };
	struct channel *alike = NULL;
	size_t count = 0;

	list_for_each(channel, &wanted.target->channels, struct channel, in_target) {
		count++;
		if (channel->write != wanted.write || channel->parts != wanted.parts)
			continue;
		if (flow_name_equals(&channel->job, &wanted.job))
			return channel;
		alike = channel;
	}
	if (alike && count >= MAX_CHANNELS)
		return alike;

	struct channel *channel = xmemdup(&wanted, sizeof(wanted));

	list_init(&channel->queue);
	waitq_init(&channel->filled);
	list_append(&wanted.target->channels, &channel->in_target);
	return channel;
}

void transfer_queue(struct chunk *chunk)
{
	struct channel *channel = channel_for(chunk);

	if (!channel->write)
		caps_charge(chunk->node->core, &chunk->caller, chunk->node->node.key, CAP_BYTES,
			    chunk->length);
	node_ref(chunk->node);
	list_append(&channel->queue, &chunk_get(chunk)->in_queue);
	channel->queued += chunk->length;
	if (channel->write && !channel->parts && (!chunk->lingers_until || !lingers_until(channel)))
		hurry(channel);
	start_sender(channel);
}
