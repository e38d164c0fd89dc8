/*
 * Frames on a connection that has passed its handshake. Each end serves calls and has calls of its
 * own in flight, with bulk data both ways, so every kind of frame has something to refer to. In the
 * odd variants the listener's pool is full until the first urgent call, so bulk data is fetched.
 */
#include "common/record.h"
#include "lnet/conn.h"
#include "tests/fuzz/stream.h"

#define PORT 1
#define CALLS 6
#define BULK 80

struct end {
	struct buf_pool *pool;
	struct lnet *net;
	struct lnet_conn *conn;
	unsigned started, answered;
};

static struct settings settings;
static struct end listener, dialer;
static struct group calls;
static struct buf *crowd;

static void end_crowding(void)
{
	buf_put(crowd);
	crowd = NULL;
}

/* Sends bulk data back in two parts, and fails a recall. */
static MAY_WAIT int serve(struct lnet_request *request)
{
	size_t size = min_u64(request->bulk_size, request->reply_room);

	if (request->opcode == OP_GLIMPSE && request->owner == &listener)
		end_crowding();
	if (request->opcode == OP_RECALL)
		return error_set(request->error, -ESTALE, "no");
	if (!size)
		return lnet_reply(request, NULL);

	uint8_t *data = request->bulk->data;
	struct iovec parts[] = { { data + size / 2, size - size / 2 }, { data, size / 2 } };

	return lnet_reply_bulk(request, NULL, parts, ARRAY_SIZE(parts));
}

static MAY_WAIT int make_call(void *arg)
{
	static const enum opcode opcodes[CALLS] = { OP_WRITE,	OP_RECALL, OP_WRITE,
						    OP_GLIMPSE, OP_READ,   OP_READ };
	struct end *end = arg;
	SCOPED(buf) struct buf *buf = buf_try_alloc(end->pool, BUF_MIN_SIZE);
	struct lnet_call call = { .opcode = opcodes[end->started++],
				  .deadline = clock_now() + SEC };
	struct iovec send[2], room[2];

	if (call.opcode == OP_WRITE && buf) {
		memset(buf->data, 0, BUF_MIN_SIZE);
		send[0] = room[1] = (struct iovec){ buf->data, BULK - 1 };
		send[1] = room[0] = (struct iovec){ buf->data + BUF_MIN_SIZE - 1, 1 };
		call.send = send;
		call.receive = room;
		call.send_count = call.receive_count = ARRAY_SIZE(send);
	}

	int err = lnet_conn_call(end->conn, &call);

	fuzz_check(err <= 0 && !err == !!call.reply && (!err || *call.error.text));
	fuzz_check(call.received <= (call.receive ? BULK : 0));
	end->answered += call.answered;
	message_free(call.reply);
	return 0;
}

static void start(struct end *end)
{
	if (!end->pool)
		fuzz_check(!buf_pool_create(&end->pool, BUF_MAX_SIZE, NULL));
	*end = (struct end){ .pool = end->pool };
	end->net = lnet_create(&(struct lnet_config){ .settings = &settings,
						      .key = *world_key(),
						      .pool = end->pool,
						      .owner = end,
						      .serve = serve });
}

static void start_calls(struct end *end)
{
	end->conn = lnet_conn_get(container_of(end->net->conns.next, struct lnet_conn, link));
	fuzz_check(lnet_conn_is_open(end->conn));
	for (size_t i = 0; i < CALLS; i++)
		group_spawn(&calls, make_call, end);
}

static MAY_WAIT void stop(struct end *end)
{
	lnet_conn_put(end->conn);
	lnet_destroy(end->net);
	fuzz_check(buf_pool_free_bytes(end->pool) == BUF_MAX_SIZE);
}

static MAY_WAIT void scene(void *arg)
{
	struct stream *stream = arg;
	struct nid_list nids = pipes_nids(PORT, stream->kind);
	union address address = address_ipv4_wildcard(PORT);

	start(&listener);
	start(&dialer);
	pipes_listen(listener.net, PORT, stream->kind);

	struct lnet_conn *conn = conn_dial(dialer.net, &nids.at[0], &address);

	handshake_prepare(conn, &dialer.net->credential);
	lnet_conn_put(conn);
	fiber_sleep(MSEC);
	if (stream->variant % 2)
		crowd = buf_try_alloc(listener.pool, BUF_MAX_SIZE);
	group_init(&calls, 0);
	start_calls(&listener);
	start_calls(&dialer);

	stream_play(stream);
	group_join(&calls);
	if (stream->must_succeed)
		fuzz_check((stream->tap.at_dialer ? dialer : listener).answered == CALLS);
	end_crowding();
	stop(&listener);
	stop(&dialer);
}

static void prepare(void)
{
	settings_defaults(&settings);
	settings.net_credits = 4;
	stream_prepare(scene, true, 2);
}

/* A header that passes is the only one that stands for its frame. */
static void check_header(const uint8_t *header)
{
	uint8_t again[FRAME_HEADER_SIZE];
	struct frame frame;

	if (frame_version(header, FRAME_HEADER_SIZE) != FRAME_VERSION ||
	    frame_decode(&frame, header))
		return;
	frame_encode(&frame, again);
	fuzz_check(!memcmp(header, again, sizeof(again)));
	fuzz_check(frame.body_size <= LNET_MAX_BODY && frame.bulk_size <= LNET_MAX_BULK);
}

static void run(const uint8_t *data, size_t size)
{
	if (size > FRAME_HEADER_SIZE)
		check_header(data + 1);
	stream_run(scene, true, data, size);
}

const struct fuzz_target fuzz_target = { .prepare = prepare, .run = run, .mutate = stream_mutate };
