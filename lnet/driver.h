/*
 * What a transport must do: carry a stream of bytes each way, from a connection's outbox to the
 * other end's inbox. One that can reach the other end's memory also moves bulk data beside the
 * stream. A driver never looks into a frame.
 */
#pragma once

#include "common/list.h"
#include "lnet/address.h"
#include "lnet/cursor.h"
#include "lnet/frame.h"

struct lnet;
struct lnet_conn;
struct lnet_memory;
struct loan;
struct rail_tally;

/* A driver embeds this in its own listener. */
struct listener {
	struct list link;
	struct lnet *net;
	struct nid nid;
	struct rail_tally *tally; /* may be NULL */
};

enum move_direction {
	MOVE_READ, /* from the other end's memory */
	MOVE_WRITE
};

struct driver {
	/*
	 * Fills in the port of @address, and from then on calls conn_accept. The caller names the
	 * NID in front of the error, which may be left empty where the errno says it all.
	 */
	MAY_WAIT int (*listen)(struct lnet *net, union address *address, struct listener **out,
			       struct error *error);
	MAY_WAIT void (*unlisten)(struct listener *listener);

	/* Starts connecting, which leads to handshake_start or conn_fail. */
	void (*dial)(struct lnet_conn *conn, const union address *address);
	/* The outbox has more. It is sent after the other ready fibers have added theirs. */
	void (*flush)(struct lnet_conn *conn);
	/* Optional: whether a backlog that waited at the last call has moved on since. */
	bool (*is_draining)(struct lnet_conn *conn);
	/* Ends all I/O and frees conn->transport. On return nothing touches lent memory. */
	MAY_WAIT void (*stop)(struct lnet_conn *conn);

	/* The rest is for RDMA alone. Bulk data up to this size still goes in the stream. */
	size_t inline_limit;
	/* Lets the other end reach the pool under *key. A failure has ended the connection. */
	MAY_WAIT int (*expose)(struct lnet_conn *conn, uint32_t *key);
	/* The same for other memory. A failure leaves the connection as it is. */
	MAY_WAIT int (*lend)(struct lnet_conn *conn, struct lnet_memory *memory, uint32_t *key);
	/*
	 * Starts moving all of @local, for which @remote has room, and holds @loan until it is
	 * done. What the outbox gets afterwards arrives after a write. A failure ends the
	 * connection.
	 */
	MAY_WAIT void (*move)(struct lnet_conn *conn, enum move_direction direction,
			      struct cursor local, const struct segment *remote, struct loan *loan);
	/* Frees what the driver kept for an endpoint, which has no connections left. */
	MAY_WAIT void (*release)(struct lnet *net);
};

extern const struct driver tcp_driver, verbs_driver;

static inline const struct driver *driver_of(const struct nid *nid)
{
	return nid->kind == NID_VERBS ? &verbs_driver : &tcp_driver;
}
