/* The caller's side of a call: credits, lending bulk memory, and taking the reply. */
#include "common/checksum.h"
#include "common/counters.h"
#include "lnet/conn.h"

/* Less than this costs more to fetch than to send twice. */
#define MIN_WITHHELD_BULK (64 * KIB)
#define SHARING_MEMORY (10 * SEC)

/* It outlives a caller that gives up, for its credit comes back only with the reply. */
struct outgoing {
	struct tree_node node;
	struct tree_node blocked;
	struct lane_job *job;
	struct loan loan;
	const struct op *op;
	struct lnet_call *call; /* NULL once the caller has given up */
	struct frame frame;
	struct parcel *parcel; /* until it has a credit */
	unsigned unsent;       /* its parcels in the outbox */
	bool fetched;
	int result;
};

const struct op *caller_find_op(unsigned opcode)
{
	static const struct op ping = { "PING", &sheen__empty__descriptor,
					&sheen__empty__descriptor, true };

	return opcode == FRAME_OP_PING ? &ping : op_find(opcode);
}

static struct outgoing *find_call(struct lnet_conn *conn, uint64_t id)
{
	return tree_item(tree_find(&conn->calls, id, 0), struct outgoing, node);
}

static void post(struct lnet_conn *conn, struct outgoing *out, struct parcel *parcel)
{
	parcel->count = &out->unsent;
	out->unsent++;
	outbox_add(conn, parcel);
}

static void spend_credit(struct lnet_conn *conn, struct lane *lane, struct outgoing *out)
{
	lane->credits--;
	tree_insert(&conn->calls, &out->node);
	post(conn, out, out->parcel);
	out->parcel = NULL;
	counter_add(net_calls_sent, 1);
}

static bool has_credit_to_spare(const struct lane *lane)
{
	return lane->credits > lane->reserve ||
	       (lane->credits && clock_now() >= lane->jobs->shared_until);
}

static void spend_credits(struct lnet_conn *conn, struct lane *lane)
{
	for (struct tree_node *next;
	     (next = tree_first(&lane->blocked)) && has_credit_to_spare(lane);) {
		lane->round = next->key;
		tree_remove(&lane->blocked, next);
		spend_credit(conn, lane, container_of(next, struct outgoing, blocked));
	}
}

/* By which the server reaches the pool, and the call's other memory. */
struct keys {
	uint32_t pool, memory;
};

/* Neighbours in memory are joined, which saves the server a work request. */
static uint16_t list_segments(const struct lnet_call *call, const struct iovec *iov, size_t count,
			      struct keys keys, struct segment *segments)
{
	uint16_t used = 0;

	for (size_t i = 0; i < count; i++) {
		bool lent = lnet_memory_holds(call->memory, iov[i].iov_base, iov[i].iov_len);
		struct segment next = { (uintptr_t)iov[i].iov_base, lent ? keys.memory : keys.pool,
					(uint32_t)iov[i].iov_len };

		if (used && segments[used - 1].key == next.key &&
		    segments[used - 1].address + segments[used - 1].size == next.address)
			segments[used - 1].size += next.size;
		else if (next.size)
			segments[used++] = next;
	}
	return used;
}

static bool is_opaque(const struct lnet_call *call)
{
	return call->memory && call->memory->opaque;
}

static bool goes_by_rdma(const struct lnet_conn *conn, const struct lnet_call *call, size_t size)
{
	return conn->driver->expose && size > (is_opaque(call) ? 0 : conn->driver->inline_limit);
}

/* Decides how the bulk data travels, and says so in @frame. */
static struct parcel *pack_call(struct lnet_conn *conn, const struct lnet_call *call,
				struct keys keys, struct frame *frame)
{
	SCOPED(heap) struct segment *segments = NULL;

	if (goes_by_rdma(conn, call, max_u64(frame->bulk_size, frame->reply_room))) {
		segments = xcalloc(call->send_count + call->receive_count, sizeof(*segments));
		if (goes_by_rdma(conn, call, frame->bulk_size))
			frame->bulk_segments =
				list_segments(call, call->send, call->send_count, keys, segments);
		if (goes_by_rdma(conn, call, frame->reply_room))
			frame->room_segments =
				list_segments(call, call->receive, call->receive_count, keys,
					      segments + frame->bulk_segments);
	}
	if (frame->bulk_segments || (conn->crowded && frame->bulk_size >= MIN_WITHHELD_BULK))
		frame->flags |= FRAME_APART;

	struct parcel *parcel = parcel_pack(frame, call->request);

	if (!parcel)
		return NULL;
	frame_encode_segments(segments, (size_t)frame->bulk_segments + frame->room_segments,
			      parcel->bytes + FRAME_HEADER_SIZE);
	parcel->bulk = (struct cursor){ .iov = call->send, .left = frame_inline_bulk(frame) };
	return parcel;
}

static MAY_WAIT int expose(struct lnet_conn *conn, struct lnet_call *call, size_t size,
			   struct keys *keys)
{
	bool by_rdma = goes_by_rdma(conn, call, size);

	if (!lnet_conn_is_open(conn) || (by_rdma && conn->driver->expose(conn, &keys->pool)))
		return conn_error(conn, &call->error);
	if (by_rdma ? call->memory && conn->driver->lend(conn, call->memory, &keys->memory)
		    : is_opaque(call))
		return error_set(&call->error, -EFAULT, "%s cannot reach that memory", conn->name);
	return lnet_conn_is_open(conn) ? 0 : conn_error(conn, &call->error);
}

static MAY_WAIT int prepare(struct lnet_conn *conn, struct outgoing *out)
{
	struct lnet_call *call = out->call;
	size_t bulk_size, reply_room;
	struct keys keys = { 0 };
	int err = endpoint_check_bulk(conn->net, call->memory, call->send, call->send_count,
				      &bulk_size, &call->error);

	if (!err)
		err = endpoint_check_bulk(conn->net, call->memory, call->receive,
					  call->receive_count, &reply_room, &call->error);
	if (!err)
		err = expose(conn, call, max_u64(bulk_size, reply_room), &keys);
	if (err)
		return err;

	out->node.key = ++conn->last_id;
	out->frame = (struct frame){ .kind = FRAME_CALL,
				     .flags = out->op->urgent ? FRAME_URGENT : 0,
				     .id = out->node.key,
				     .opcode = (uint16_t)call->opcode,
				     .bulk_size = (uint32_t)bulk_size,
				     .reply_room = (uint32_t)reply_room };
	out->parcel = pack_call(conn, call, keys, &out->frame);
	if (!out->parcel)
		return error_set(&call->error, -EMSGSIZE,
				 "a %s call is larger than the %" PRIu64
				 " MiB that a message holds",
				 out->op->name, LNET_MAX_BODY / MIB);
	return conn_may_send(conn) ? 0 : conn_error(conn, &call->error);
}

static MAY_WAIT int give_up(struct lnet_conn *conn, struct outgoing *out)
{
	struct lnet_call *call = out->call;

	if (out->parcel) {
		tree_remove(&conn->lanes[out->op->urgent].blocked, &out->blocked);
		out->job->calls--;
		loan_release(&out->loan);
	} else if (out->frame.bulk_size || out->frame.reply_room) {
		conn_fail(conn, -ECONNRESET,
			  "dropped the connection to %s to take back the memory of a late call",
			  conn->name);
		loan_wait(&out->loan, NEVER);
	} else {
		out->call = NULL;
	}
	return error_set(
		&call->error, -ETIMEDOUT,
		"%s did not answer a %s call in time; check that it runs and can be reached",
		conn->name, out->op->name);
}

static struct lane_job *note_job(struct lane *lane, const ProtobufCMessage *request)
{
	Sheen__Context **place = request ? op_context(request) : NULL;
	const Sheen__Context *context = place ? *place : NULL;
	uint32_t hash = context ? checksum(context->job, strlen(context->job)) + context->uid : 0;

	if (!lane->jobs)
		lane->jobs = xcalloc(1, sizeof(*lane->jobs));

	struct lane_job *job = &lane->jobs->at[hash % LANE_JOBS];

	if (lane->jobs->last && lane->jobs->last != job)
		lane->jobs->shared_until = clock_now() + SHARING_MEMORY;
	lane->jobs->last = job;
	return job;
}

static void line_up(struct lnet_conn *conn, struct lane *lane, struct outgoing *out)
{
	struct lane_job *job = out->job = note_job(lane, out->call->request);

	if (!job->calls++ && lane->credits) {
		spend_credit(conn, lane, out);
		return;
	}
	out->blocked.key = max_u64(job->next_round, lane->round);
	out->blocked.subkey = out->node.key;
	job->next_round = out->blocked.key + 1;
	tree_insert(&lane->blocked, &out->blocked);
	spend_credits(conn, lane);
}

static MAY_WAIT int exchange(struct lnet_conn *conn, struct outgoing *out)
{
	struct lane *lane = &conn->lanes[out->op->urgent];

	loan_start(&out->loan, conn);
	line_up(conn, lane, out);

	int err = loan_wait(&out->loan, out->call->deadline ? out->call->deadline : NEVER);

	if (out->loan.holds)
		return give_up(conn, out);
	if (err)
		return conn_error(conn, &out->call->error);
	conn_pass_received(conn);
	return out->result;
}

MAY_WAIT int lnet_conn_call(struct lnet_conn *conn, struct lnet_call *call)
{
	struct outgoing *out = xcalloc(1, sizeof(*out));

	out->op = caller_find_op(call->opcode);
	out->call = call;
	assert(out->op && (!call->request || call->request->descriptor == out->op->request));
	caller_reset(call);
	lnet_conn_get(conn);

	int err = prepare(conn, out);

	if (!err)
		err = exchange(conn, out);
	if (out->call) {
		free(out->parcel);
		free(out);
	}
	lnet_conn_put(conn);
	return err;
}

void caller_reset(struct lnet_call *call)
{
	call->answered = false;
	call->reply = NULL;
	call->received = 0;
	call->error.text[0] = '\0';
}

void caller_expect_reply(struct lnet_conn *conn, const struct frame *frame)
{
	const struct outgoing *out = find_call(conn, frame->id);

	if (!out || out->unsent || frame->opcode != out->frame.opcode)
		conn_malformed(conn, "a reply to no call");
	else if (frame->bulk_size > (frame->status ? 0 : out->frame.reply_room) ||
		 (frame->flags & FRAME_APART && !out->frame.room_segments) ||
		 (frame_inline_bulk(frame) && is_opaque(out->call)))
		conn_malformed(conn, "bulk data that has no room");
	else if (frame->bulk_size)
		conn->inbox.bulk.iov = out->call->receive;
}

/* False if the body is malformed. */
static bool deliver(struct lnet_conn *conn, struct outgoing *out, const struct frame *frame,
		    const uint8_t *body)
{
	struct lnet_call *call = out->call;

	if (!frame->status) {
		call->reply =
			protobuf_c_message_unpack(out->op->reply, NULL, frame->body_size, body);
		if (!call->reply)
			return false;
		call->received = frame->bulk_size;
	} else if (frame->body_size && *body) {
		error_format(&call->error, "%.*s", (int)frame->body_size, (const char *)body);
	} else {
		error_format(&call->error, "%s answered a %s call with: %s", conn->name,
			     out->op->name, strerror(frame->status));
	}
	call->answered = true;
	out->result = -frame->status;
	return true;
}

void caller_take_reply(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body)
{
	struct outgoing *out = find_call(conn, frame->id);
	struct lane *lane = &conn->lanes[out->op->urgent];

	if (out->call && !deliver(conn, out, frame, body)) {
		conn_malformed(conn, "a malformed reply");
		return;
	}
	tree_remove(&conn->calls, &out->node);
	out->job->calls--;
	loan_release(&out->loan);
	if (!out->call)
		free(out);
	lane->credits++;
	spend_credits(conn, lane);
}

void caller_take_fetch(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body)
{
	struct outgoing *out = find_call(conn, frame->id);

	if (!out || out->unsent || out->fetched || !out->frame.bulk_size || is_opaque(out->call)) {
		conn_malformed(conn, "a fetch of bulk data that was not offered");
		return;
	}

	struct parcel *data = parcel_new(&(struct frame){
		.kind = FRAME_DATA, .id = frame->id, .bulk_size = out->frame.bulk_size });

	data->bulk = (struct cursor){ .iov = out->call->send, .left = out->frame.bulk_size };
	out->fetched = true;
	conn->crowded = frame->flags & FRAME_CROWDED;
	post(conn, out, data);
}

void caller_clear(struct lnet_conn *conn)
{
	for (struct tree_node *node; (node = tree_first(&conn->calls));) {
		struct outgoing *out = container_of(node, struct outgoing, node);

		tree_remove(&conn->calls, node);
		if (!out->call) {
			loan_release(&out->loan);
			free(out);
		}
	}
	for (size_t i = 0; i < ARRAY_SIZE(conn->lanes); i++) {
		conn->lanes[i].blocked = (struct tree){ 0 };
		free(conn->lanes[i].jobs);
		conn->lanes[i].jobs = NULL;
	}
}
