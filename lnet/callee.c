/*
 * The callee's side of a call: room for its bulk data, its turn, its handler and its reply.
 *
 * Bulk data that finds no room in the pool is dropped, and fetched again once there is some, so
 * that the stream behind it keeps moving. A lane's calls get room in the order in which they start:
 * otherwise a later one could sit on the memory that an earlier one waits for.
 */
#include "common/counters.h"
#include "common/log.h"
#include "common/record.h"
#include "lnet/conn.h"

/* How soon a call that waits for the pool notices that its connection has ended. */
#define ROOM_PATIENCE (500 * MSEC)

struct incoming {
	struct lnet_request request;
	struct frame frame;
	struct lane *lane;
	struct list link; /* in lane->starting or lane->taking */
	struct waitq turn;
	int refusal; /* the answer, if no handler is to see it */
	struct iovec place;
	bool crowded; /* the pool had no room when it came */
	bool fetching, taking, replied;
	struct loan loan;
	struct error error;
	struct segment segments[]; /* of its bulk data, then of its room */
};

void callee_free(struct incoming *call)
{
	message_free((void *)call->request.in);
	buf_put(call->request.bulk);
	free(call);
}

static int screen(const struct lnet *net, const struct frame *frame, struct error *error)
{
	if (!caller_find_op(frame->opcode))
		return error_set(error, -EOPNOTSUPP,
				 "Sheen " SHEEN_VERSION " knows no call number %u; upgrade it",
				 frame->opcode);
	if (frame->opcode != FRAME_OP_PING && !net->config.serve)
		return -EOPNOTSUPP;
	return frame->bulk_size && !net->config.pool ? -EINVAL : 0;
}

static void set_bulk(struct incoming *call, struct buf *buf)
{
	call->request.bulk = buf;
	if (buf)
		call->place = (struct iovec){ buf->data, call->frame.bulk_size };
}

void callee_expect_call(struct lnet_conn *conn, const struct frame *frame)
{
	const struct lnet_config *config = &conn->net->config;
	struct lane *lane = &conn->lanes[!!(frame->flags & FRAME_URGENT)];
	size_t segments = (size_t)frame->bulk_segments + frame->room_segments;

	if (lane->serving >= config->settings->net_credits) {
		conn_malformed(conn, "more calls than it has credits for");
		return;
	}
	if ((segments && !conn->driver->move) ||
	    (frame->bulk_segments && !(frame->flags & FRAME_APART))) {
		conn_malformed(conn, "RDMA segments that cannot be used");
		return;
	}

	struct incoming *call = xcalloc(1, sizeof(*call) + segments * sizeof(*call->segments));

	call->request = (struct lnet_request){ .owner = config->owner,
					       .conn = conn,
					       .who = &conn->who,
					       .opcode = (enum opcode)frame->opcode,
					       .bulk_size = frame->bulk_size,
					       .reply_room = frame->reply_room,
					       .error = &call->error };
	call->frame = *frame;
	call->lane = lane;
	call->refusal = screen(conn->net, frame, &call->error);
	waitq_init(&call->turn);
	lane->serving++;
	conn->inbox.call = call;
	if (!frame->bulk_size || call->refusal)
		return;

	call->request.bulk_deferred = config->defers_bulk && config->defers_bulk(&call->request);
	if (call->request.bulk_deferred)
		return;

	/* With no time to wait it does not, yet unlike buf_try_alloc it passes no one who does. */
	set_bulk(call, lane->roomless ? NULL : buf_alloc(config->pool, frame->bulk_size, 0));
	call->crowded = !call->request.bulk;
	if (call->crowded) {
		lane->roomless++;
		return;
	}
	conn->inbox.bulk.iov = &call->place;
	/* A caller that stalls halfway must not keep the buffer. */
	conn_watch(conn);
}

static MAY_WAIT void wait_for_room(struct incoming *call)
{
	struct lnet_conn *conn = call->request.conn;

	mutex_lock(&call->lane->room);
	while (!call->request.bulk && lnet_conn_is_open(conn))
		set_bulk(call, buf_alloc(conn->net->config.pool, call->frame.bulk_size,
					 clock_now() + ROOM_PATIENCE));
	call->lane->roomless--;
	mutex_unlock(&call->lane->room);
}

static MAY_WAIT void start_fetch(struct incoming *call)
{
	struct lnet_conn *conn = call->request.conn;

	loan_start(&call->loan, conn);
	if (call->frame.bulk_segments) {
		struct cursor local = { .iov = &call->place, .left = call->place.iov_len };

		conn->driver->move(conn, MOVE_READ, local, call->segments, &call->loan);
		loan_release(&call->loan);
	} else {
		struct frame fetch = { .kind = FRAME_FETCH,
				       .flags = call->crowded ? FRAME_CROWDED : 0,
				       .id = call->frame.id };

		call->fetching = true;
		outbox_add(conn, parcel_new(&fetch));
	}
}

/* A failure ends the connection. */
static MAY_WAIT void fetch_bulk(struct incoming *call)
{
	if (call->crowded)
		wait_for_room(call);
	if (!lnet_conn_is_open(call->request.conn))
		return;
	start_fetch(call);
	loan_wait(&call->loan, NEVER);
}

MAY_WAIT bool lnet_take_bulk(struct lnet_request *request, uint64_t deadline)
{
	struct incoming *call = container_of(request, struct incoming, request);
	struct lnet_conn *conn = request->conn;

	while (!request->bulk && lnet_conn_is_open(conn)) {
		set_bulk(call, buf_alloc(conn->net->config.pool, call->frame.bulk_size,
					 min_u64(clock_now() + ROOM_PATIENCE, deadline)));
		if (!request->bulk && clock_now() >= deadline)
			return false;
	}
	if (!call->taking) {
		if (!lnet_conn_is_open(conn))
			return true;
		call->taking = call->crowded = true;
		list_append(&call->lane->taking, &call->link);
		start_fetch(call);
	}
	loan_wait(&call->loan, deadline);
	if (call->loan.holds)
		return false;
	list_remove(&call->link);
	return true;
}

static struct incoming *find_fetching(struct lnet_conn *conn, uint64_t id)
{
	for (size_t i = 0; i < 2 * ARRAY_SIZE(conn->lanes); i++) {
		struct lane *lane = &conn->lanes[i / 2];
		struct list *calls = i % 2 ? &lane->taking : &lane->starting;

		list_for_each(call, calls, struct incoming, link)
			if (call->fetching && call->frame.id == id)
				return call;
	}
	return NULL;
}

void callee_expect_data(struct lnet_conn *conn, const struct frame *frame)
{
	struct incoming *call = find_fetching(conn, frame->id);

	if (!call || frame->bulk_size != call->frame.bulk_size) {
		conn_malformed(conn, "bulk data that was not asked for");
		return;
	}
	call->fetching = false;
	conn->inbox.bulk.iov = &call->place;
	conn->inbox.fetch = &call->loan;
}

void callee_take_data(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body)
{
	loan_release(conn->inbox.fetch);
}

static MAY_WAIT void wait_for_turn(struct incoming *call)
{
	struct list *starting = &call->lane->starting;

	while (starting->next != &call->link)
		waitq_wait(&call->turn, NEVER);
	list_remove(&call->link);
	if (!list_empty(starting))
		waitq_wake_one(&container_of(starting->next, struct incoming, link)->turn);
}

/* Takes @parcel. Waits until the network is done with @bulk. */
static MAY_WAIT int send_reply(struct incoming *call, struct parcel *parcel, struct cursor bulk,
			       bool by_rdma)
{
	struct lnet_conn *conn = call->request.conn;

	call->replied = true;
	if (!conn_may_send(conn)) {
		free(parcel);
		return conn_error(conn, NULL);
	}
	counter_add(net_calls_served, 1);
	if (conn->tally) {
		conn->tally->received += (uint64_t)call->frame.body_size + call->frame.bulk_size;
		conn->tally->sent += parcel->size - FRAME_HEADER_SIZE + bulk.left;
	}
	parcel->count = &call->lane->serving;
	if (!bulk.left) {
		outbox_add(conn, parcel);
		return 0;
	}
	loan_start(&call->loan, conn);
	if (by_rdma) {
		conn->driver->move(conn, MOVE_WRITE, bulk,
				   call->segments + call->frame.bulk_segments, &call->loan);
		loan_release(&call->loan);
	} else {
		parcel->bulk = bulk;
		parcel->loan = &call->loan;
	}
	outbox_add(conn, parcel);
	loan_wait(&call->loan, NEVER);
	return lnet_conn_is_open(conn) ? 0 : conn_error(conn, NULL);
}

static struct frame reply_frame(const struct incoming *call)
{
	return (struct frame){ .kind = FRAME_REPLY,
			       .id = call->frame.id,
			       .opcode = call->frame.opcode };
}

MAY_WAIT int lnet_reply_bulk(struct lnet_request *request, const ProtobufCMessage *reply,
			     const struct iovec *bulk, size_t count)
{
	struct incoming *call = container_of(request, struct incoming, request);
	const struct op *op = caller_find_op(call->frame.opcode);
	struct frame frame = reply_frame(call);
	size_t size;
	int err = endpoint_check_bulk(request->conn->net, NULL, bulk, count, &size, &call->error);

	assert(!call->replied && (!reply || reply->descriptor == op->reply));
	if (err)
		return err;
	if (size > call->frame.reply_room)
		return error_set(&call->error, -EMSGSIZE,
				 "the answer to a %s call has %zu bytes of data, and room for %u",
				 op->name, size, call->frame.reply_room);

	/* A caller that lists little room has memory that only a device can fill. */
	bool by_rdma =
		call->frame.room_segments && size &&
		(size > request->conn->driver->inline_limit || size == call->frame.reply_room);

	frame.bulk_size = (uint32_t)size;
	frame.flags = by_rdma ? FRAME_APART : 0;

	struct parcel *parcel = parcel_pack(&frame, reply);

	if (!parcel)
		return error_set(&call->error, -EMSGSIZE,
				 "the answer to a %s call is larger than a message holds",
				 op->name);
	return send_reply(call, parcel, (struct cursor){ .iov = bulk, .left = size }, by_rdma);
}

MAY_WAIT int lnet_reply(struct lnet_request *request, const ProtobufCMessage *reply)
{
	return lnet_reply_bulk(request, reply, NULL, 0);
}

static MAY_WAIT void send_failure(struct incoming *call, int err)
{
	struct frame frame = reply_frame(call);

	if (err >= 0) {
		log_error("the handler of call number %u gave no answer", call->frame.opcode);
		err = -EIO;
	}
	frame.status = (uint16_t)-err;
	frame.body_size = (uint32_t)strlen(call->error.text);

	struct parcel *parcel = parcel_new(&frame);

	memcpy(parcel->bytes + FRAME_HEADER_SIZE, call->error.text, frame.body_size);
	send_reply(call, parcel, (struct cursor){ 0 }, false);
}

static MAY_WAIT int handle(struct incoming *call)
{
	if (call->refusal)
		return call->refusal;
	if (call->frame.opcode == FRAME_OP_PING)
		return lnet_reply(&call->request, NULL);
	return call->request.conn->net->config.serve(&call->request);
}

static void run_call(void *arg)
{
	struct incoming *call = arg;
	struct lnet_conn *conn = call->request.conn;
	struct lnet *net = conn->net;
	uint64_t began = conn->tally ? clock_now() : 0;

	if (call->crowded || (call->request.bulk && call->frame.flags & FRAME_APART))
		fetch_bulk(call);
	wait_for_turn(call);
	conn_pass_received(conn);
	if (lnet_conn_is_open(conn)) {
		int err = handle(call);

		if (!call->replied)
			send_failure(call, err);
		if (conn->tally && !call->refusal)
			histogram_add(&net->tally.calls[call->frame.opcode], clock_now() - began);
	}
	callee_free(call);
	lnet_conn_put(conn);
	if (!--net->requests && net->stopping)
		waitq_wake_all(&net->changed);
}

static bool read_segments(struct incoming *call, const uint8_t *tables)
{
	const struct frame *frame = &call->frame;
	size_t first = frame->bulk_segments;
	uint64_t bulk = frame_decode_segments(call->segments, first, tables);
	uint64_t room = frame_decode_segments(call->segments + first, frame->room_segments,
					      tables + first * FRAME_SEGMENT_SIZE);

	return (!frame->bulk_segments || bulk == frame->bulk_size) &&
	       (!frame->room_segments || room == frame->reply_room);
}

void callee_take_call(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body)
{
	struct incoming *call = conn->inbox.call;
	const struct op *op = caller_find_op(frame->opcode);

	if (op)
		call->request.in = message_unpack(op->request, body + frame_tables_size(frame),
						  frame->body_size);
	if ((op && !call->request.in) || !read_segments(call, body)) {
		conn_malformed(conn, "a malformed call");
		return;
	}
	conn->inbox.call = NULL;
	list_append(&call->lane->starting, &call->link);
	lnet_conn_get(conn);
	conn->net->requests++;
	fiber_spawn(run_call, call);
}
