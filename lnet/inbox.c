/* Cuts the incoming stream into frames, and hands each to the part of lnet that it is for. */
#include "common/counters.h"
#include "common/loop.h"
#include "lnet/conn.h"

static void take_probe(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body)
{
	conn_take_probe(conn);
}

static const struct {
	void (*expect)(struct lnet_conn *conn, const struct frame *frame);
	void (*take)(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
} receivers[FRAME_KIND_LIMIT] = {
	[FRAME_GREETING] = { NULL, handshake_take },
	[FRAME_PROOF] = { NULL, handshake_take },
	[FRAME_REFUSAL] = { NULL, handshake_take },
	[FRAME_CALL] = { callee_expect_call, callee_take_call },
	[FRAME_REPLY] = { caller_expect_reply, caller_take_reply },
	[FRAME_FETCH] = { NULL, caller_take_fetch },
	[FRAME_DATA] = { callee_expect_data, callee_take_data },
	[FRAME_PROBE] = { NULL, take_probe },
	[FRAME_ALIVE] = { NULL, NULL }, /* it has done its work by being heard */
};

static uint8_t *body_place(const struct inbox *inbox)
{
	return inbox->body + frame_tables_size(&inbox->frame) + inbox->frame.body_size -
	       inbox->body_left;
}

static void begin_frame(struct lnet_conn *conn)
{
	struct inbox *inbox = &conn->inbox;
	const struct frame *frame = &inbox->frame;
	const char *flaw = frame_decode(&inbox->frame, inbox->header);

	if (!flaw && frame_is_handshake(frame) == lnet_conn_is_open(conn))
		flaw = "a frame out of turn";
	if (flaw) {
		conn_malformed(conn, flaw);
		return;
	}
	loop_note_bulk(frame->bulk_size);
	inbox->body_left = frame_tables_size(frame) + frame->body_size;
	inbox->body = xmalloc(inbox->body_left + 1);
	inbox->bulk = (struct cursor){ .left = frame_inline_bulk(frame) };
	if (receivers[frame->kind].expect)
		receivers[frame->kind].expect(conn, frame);
}

static void end_frame_if_whole(struct lnet_conn *conn)
{
	struct inbox *inbox = &conn->inbox;

	if (conn_is_ending(conn) || inbox->header_size < FRAME_HEADER_SIZE || inbox->body_left ||
	    inbox->bulk.left)
		return;
	if (receivers[inbox->frame.kind].take)
		receivers[inbox->frame.kind].take(conn, &inbox->frame, inbox->body);
	free(inbox->body);
	inbox->body = NULL;
	inbox->header_size = 0;
}

static size_t feed_header(struct lnet_conn *conn, const uint8_t *data, size_t size)
{
	struct inbox *inbox = &conn->inbox;

	size = min_u64(size, FRAME_HEADER_SIZE - inbox->header_size);
	memcpy(inbox->header + inbox->header_size, data, size);
	inbox->header_size += size;

	/* Judged at once: what is not this version's may never send a whole header. */
	int version = frame_version(inbox->header, inbox->header_size);

	if (version > FRAME_VERSION && conn->state == CONN_AWAITING_GREETING)
		handshake_take_newer(conn, version);
	else if (version < 0 || version > FRAME_VERSION)
		conn_malformed(conn, "bytes of another protocol");
	else if (inbox->header_size == FRAME_HEADER_SIZE)
		begin_frame(conn);
	return size;
}

static size_t feed_body(struct inbox *inbox, const uint8_t *data, size_t size)
{
	size = min_u64(size, inbox->body_left);
	memcpy(body_place(inbox), data, size);
	inbox->body_left -= size;
	return size;
}

static size_t feed_bulk(struct inbox *inbox, const uint8_t *data, size_t size)
{
	if (!inbox->bulk.iov) {
		size = min_u64(size, inbox->bulk.left);
		inbox->bulk.left -= size;
		return size;
	}

	struct iovec place = cursor_take(&inbox->bulk, size);

	memcpy(place.iov_base, data, place.iov_len);
	counter_add(net_bulk_bytes_copied, place.iov_len);
	return place.iov_len;
}

/* The rest of a refused greeting is let by, so that the refusal is not lost to a reset. */
static void feed_refused(struct lnet_conn *conn, size_t size)
{
	conn->inbox.ignored += size;
	if (conn->inbox.ignored > FRAME_HEADER_SIZE + FRAME_MAX_HANDSHAKE_BODY)
		conn_fail(conn, -EPROTO, "%s went on after it was refused", conn->name);
}

void inbox_feed(struct lnet_conn *conn, const uint8_t *data, size_t size)
{
	struct inbox *inbox = &conn->inbox;

	conn->heard = true;
	while (size && !conn_is_ending(conn)) {
		size_t used;

		if (conn->state == CONN_REFUSED) {
			feed_refused(conn, size);
			return;
		}
		if (inbox->header_size < FRAME_HEADER_SIZE)
			used = feed_header(conn, data, size);
		else if (inbox->body_left)
			used = feed_body(inbox, data, size);
		else
			used = feed_bulk(inbox, data, size);
		data += used;
		size -= used;
		if (conn->state != CONN_REFUSED)
			end_frame_if_whole(conn);
	}
}

size_t inbox_places(struct lnet_conn *conn, struct iovec *out, size_t room)
{
	const struct inbox *inbox = &conn->inbox;
	size_t count = 0;

	if (inbox->body_left)
		out[count++] = (struct iovec){ body_place(inbox), inbox->body_left };
	if (inbox->bulk.iov)
		count += cursor_peek(inbox->bulk, out + count, room - count);
	return count;
}

size_t inbox_unwanted(const struct lnet_conn *conn)
{
	return conn->inbox.body_left || conn->inbox.bulk.iov ? 0 : conn->inbox.bulk.left;
}

void inbox_advance(struct lnet_conn *conn, size_t size)
{
	struct inbox *inbox = &conn->inbox;
	size_t of_body = min_u64(size, inbox->body_left);

	conn->heard = true;
	inbox->body_left -= of_body;
	if (inbox->bulk.iov)
		cursor_skip(&inbox->bulk, size - of_body);
	else
		inbox->bulk.left -= size - of_body;
	end_frame_if_whole(conn);
}

void inbox_clear(struct lnet_conn *conn)
{
	if (conn->inbox.call)
		callee_free(conn->inbox.call);
	free(conn->inbox.body);
	conn->inbox = (struct inbox){ 0 };
}
