/* The frames that wait to leave, in order, shown to the driver as one stream. */
#include "common/fault.h"
#include "common/loop.h"
#include "lnet/conn.h"

struct parcel *parcel_new(const struct frame *frame)
{
	size_t size = FRAME_HEADER_SIZE + frame_tables_size(frame) + frame->body_size;
	struct parcel *parcel = xmalloc(sizeof(*parcel) + size);

	*parcel = (struct parcel){ .size = size };
	frame_encode(frame, parcel->bytes);
	loop_note_bulk(frame->bulk_size);
	return parcel;
}

struct parcel *parcel_pack(struct frame *frame, const ProtobufCMessage *message)
{
	size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;

	if (size > LNET_MAX_BODY)
		return NULL;
	frame->body_size = (uint32_t)size;

	struct parcel *parcel = parcel_new(frame);

	if (message)
		protobuf_c_message_pack(message, parcel->bytes + parcel->size - size);
	return parcel;
}

void outbox_add(struct lnet_conn *conn, struct parcel *parcel)
{
	if (conn_is_ending(conn)) {
		free(parcel);
		return;
	}
	list_append(&conn->outbox, &parcel->link);
	conn->driver->flush(conn);
}

size_t outbox_peek(struct lnet_conn *conn, struct iovec *out, size_t room)
{
	size_t count = 0;

	list_for_each(parcel, &conn->outbox, struct parcel, link) {
		if (count == room)
			break;
		if (parcel->sent < parcel->size)
			out[count++] = (struct iovec){ parcel->bytes + parcel->sent,
						       parcel->size - parcel->sent };
		count += cursor_peek(parcel->bulk, out + count, room - count);
	}
	return count;
}

/* In a fiber of its own, which starts once the driver has handed the bytes on, and may wait. */
static MAY_WAIT void pass_sent(void *arg)
{
	struct lnet_conn *conn = arg;

	if (fault_point(net_after_send))
		conn_fail(conn, -ECONNRESET,
			  "the fault point net_after_send dropped the connection to %s",
			  conn->name);
	lnet_conn_put(conn);
}

size_t outbox_advance(struct lnet_conn *conn, size_t size)
{
	size_t bulk_total = 0;

	list_for_each(parcel, &conn->outbox, struct parcel, link) {
		size_t of_head = min_u64(size, parcel->size - parcel->sent);
		size_t of_bulk = min_u64(size - of_head, parcel->bulk.left);

		parcel->sent += of_head;
		cursor_skip(&parcel->bulk, of_bulk);
		size -= of_head + of_bulk;
		bulk_total += of_bulk;
		if (parcel->sent < parcel->size || parcel->bulk.left)
			break;
		if (parcel->count)
			--*parcel->count;
		if (parcel->loan)
			loan_release(parcel->loan);
		list_remove(&parcel->link);
		free(parcel);
		if (fault_is_armed(net_after_send))
			fiber_spawn(pass_sent, lnet_conn_get(conn));
	}
	return bulk_total;
}

void outbox_clear(struct lnet_conn *conn)
{
	list_for_each(parcel, &conn->outbox, struct parcel, link)
		free(parcel);
	list_init(&conn->outbox);
}
