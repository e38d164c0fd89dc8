/*
 * The inside of a connection.
 *
 * Its driver feeds the inbox, which hands whole frames to the handshake, the caller's side or the
 * callee's side; these answer through the outbox. None of that waits, so the stream never stalls
 * behind a handler or a full pool.
 *
 * A connection ends in two steps. conn_fail marks it, from anywhere. Its keeper fiber then stops
 * the driver, and only after that fails the loans: so whoever has lent memory to the network gets
 * it back when neither the kernel nor a device can touch it.
 */
#pragma once

#include "common/tree.h"
#include "lnet/driver.h"
#include "lnet/endpoint.h"
#include "lnet/interfaces.h"

enum conn_state {
	CONN_DIALING,
	CONN_AWAITING_GREETING,
	CONN_AWAITING_PROOF,
	CONN_REFUSED, /* it stays until the other end has read why */
	CONN_OPEN,
	CONN_ENDING,
	CONN_ENDED
};

/* Something that waits for the other end. While there is one, silence ends the connection. */
struct loan {
	struct list link;
	unsigned holds;
	int err;
	struct waitq settled;
};

/* A frame on its way out. */
struct parcel {
	struct list link;
	size_t size, sent;  /* of bytes[] */
	struct cursor bulk; /* follows them */
	/* Optional: once all of it has left, the first is counted down and the second released. */
	unsigned *count;
	struct loan *loan;
	uint8_t bytes[];
};

struct inbox {
	uint8_t header[FRAME_HEADER_SIZE];
	size_t header_size; /* so far; the rest is valid once it is whole */
	struct frame frame;
	uint8_t *body; /* after the tables of segments, which it includes */
	size_t body_left;
	struct cursor bulk;    /* with no vector, the bytes are dropped */
	struct incoming *call; /* a call that has not all come yet */
	struct loan *fetch;    /* what waits for a DATA frame */
	size_t ignored;	       /* bytes that came after a refusal */
};

/* The jobs that call on a lane are told apart by a hash. */
#define LANE_JOBS 64

struct lane_jobs {
	struct lane_job {
		uint64_t next_round;
		unsigned calls; /* blocked or unanswered */
	} at[LANE_JOBS];
	const struct lane_job *last;
	uint64_t shared_until; /* more than one has called of late */
};

/* Ordinary and urgent calls each have a lane, and never wait for the other's. */
struct lane {
	unsigned credits;    /* calls that may still be sent */
	struct tree blocked; /* calls that wait for one, by round and id */
	uint64_t round;	     /* of the last that got one; a job has one call in a round */
	unsigned reserve;    /* while jobs share it, the last credits are for those with no call */
	struct lane_jobs *jobs; /* NULL until the first call */
	unsigned serving;	/* calls received whose replies have not left */
	struct list starting;	/* those whose handlers have not started, in order of arrival */
	struct list taking;	/* those whose handlers are fetching their bulk data */
	unsigned roomless;	/* those that wait for the pool, one at a time */
	struct mutex room;
};

struct lnet_conn {
	struct lnet *net;
	const struct driver *driver;
	void *transport; /* the driver's */
	char *name;
	struct rail_tally *tally; /* of the listener that accepted it, or NULL */
	unsigned references;
	struct list link, stranger_link;

	enum conn_state state;
	struct waitq changed; /* the state has */
	bool dialed, was_open;
	uint64_t started_at, ended_at;
	int err;      /* why it ended */
	char *reason; /* in words */

	struct handshake *handshake;
	struct identity who;
	bool probing; /* it ends, with err 0, at the server's greeting */
	uint64_t round_trip;

	/* Of a rail. */
	union address remote;
	struct interface *source; /* the one to dial from; NULL leaves that to the route */
	char *offered;		  /* the NIDs that the server has named */
	uint64_t instance;
	uint64_t busy; /* bulk bytes of the calls on it */
	bool hasty;    /* after net.rail_timeout of silence it is `suspect`, until it is heard */
	bool suspect;
	uint64_t watched_until; /* even with nothing outstanding */
	/* Optional: called as it ends, at each look while it is suspect, and when that is over. */
	void (*notify)(struct lnet_conn *conn);
	void *owner;

	bool kept;  /* the keeper runs */
	bool heard; /* since the keeper last looked */
	unsigned answers_queued;
	struct list loans;

	struct inbox inbox;
	struct list outbox;
	struct lane lanes[2]; /* by urgency */
	struct tree calls;    /* sent and unanswered, by id */
	uint64_t last_id;
	bool crowded; /* the other end's pool, when last heard of */
};

/* conn.c */

/* Returns a reference. handshake_prepare must follow before the caller waits. */
struct lnet_conn *conn_dial(struct lnet *net, const struct nid *nid, const union address *address);
/* For a driver, after endpoint_admit. The connection lasts until the driver is stopped. */
struct lnet_conn *conn_accept(struct listener *listener, const union address *from,
			      void *transport);
void conn_open(struct lnet_conn *conn, unsigned credits);
/* The first cause counts. */
void conn_fail(struct lnet_conn *conn, int err, const char *format, ...) PRINTF(3, 4);
/* For the network's own errors, which it puts into words. 0 is an orderly end. */
void conn_lost(struct lnet_conn *conn, int err);
/* "NAME sent @what". */
void conn_malformed(struct lnet_conn *conn, const char *what);
/* Gives why it ended. */
int conn_error(const struct lnet_conn *conn, struct error *error);
/* Has the keeper look at the connection until nothing waits on it. */
void conn_watch(struct lnet_conn *conn);
void conn_hasten(struct lnet_conn *conn);
void conn_take_probe(struct lnet_conn *conn);
/* The fault point before a call or a reply. Says whether the connection is still open. */
MAY_WAIT bool conn_may_send(struct lnet_conn *conn);
/*
 * The fault point after one has come. A sender that is delayed keeps its locks, so only a delay
 * here lets the messages that it sends next overtake this one, as they can on another connection.
 */
MAY_WAIT void conn_pass_received(struct lnet_conn *conn);

static inline bool conn_is_ending(const struct lnet_conn *conn)
{
	return conn->state >= CONN_ENDING;
}

/* Starts a loan with one hold. The connection must not have ended. */
void loan_start(struct loan *loan, struct lnet_conn *conn);
void loan_release(struct loan *loan);
/* Returns loan->err once it has no holds, or sooner at @deadline. */
MAY_WAIT int loan_wait(struct loan *loan, uint64_t deadline);

/* inbox.c */

/* Takes the next bytes of the stream. */
void inbox_feed(struct lnet_conn *conn, const uint8_t *data, size_t size);
/* Where the rest of the frame that has begun belongs, in at most @room (2 or more) entries. */
size_t inbox_places(struct lnet_conn *conn, struct iovec *out, size_t room);
/* How many of the next bytes nobody wants. */
size_t inbox_unwanted(const struct lnet_conn *conn);
/* The next @size bytes are in their places, or were unwanted. */
void inbox_advance(struct lnet_conn *conn, size_t size);
void inbox_clear(struct lnet_conn *conn);

/* outbox.c */

/* Has room for the frame's tables and body, which the caller fills. */
struct parcel *parcel_new(const struct frame *frame);
/* Sets frame->body_size. NULL if the message is past LNET_MAX_BODY. */
struct parcel *parcel_pack(struct frame *frame, const ProtobufCMessage *message);
/* Takes the parcel. One for a connection that is ending is dropped. */
void outbox_add(struct lnet_conn *conn, struct parcel *parcel);
/* Lists the next bytes of the stream in at most @room entries. They last until the next wait. */
size_t outbox_peek(struct lnet_conn *conn, struct iovec *out, size_t room);
/* The first @size bytes have left. Returns how many of them were bulk data. */
size_t outbox_advance(struct lnet_conn *conn, size_t size);
void outbox_clear(struct lnet_conn *conn);

/* handshake.c */

/* Says what a connection that is being dialed will prove. */
void handshake_prepare(struct lnet_conn *conn, const struct credential *credential);
/* The transport of a dialed connection is up. */
void handshake_start(struct lnet_conn *conn);
void handshake_take(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
void handshake_take_newer(struct lnet_conn *conn, int version);

/*
 * caller.c and callee.c. A frame that may carry bulk data is announced by its header, to say where
 * that goes (in inbox.bulk.iov), and taken when it has all come.
 */

void caller_expect_reply(struct lnet_conn *conn, const struct frame *frame);
void caller_take_reply(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
void caller_take_fetch(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
void caller_clear(struct lnet_conn *conn);
/* Empties the results of a call. */
void caller_reset(struct lnet_call *call);
/* As op_find, with lnet's own calls. */
const struct op *caller_find_op(unsigned opcode);

void callee_expect_call(struct lnet_conn *conn, const struct frame *frame);
void callee_take_call(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
void callee_expect_data(struct lnet_conn *conn, const struct frame *frame);
void callee_take_data(struct lnet_conn *conn, const struct frame *frame, const uint8_t *body);
void callee_free(struct incoming *call);
