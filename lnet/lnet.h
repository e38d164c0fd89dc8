/*
 * Calls between peers, with bulk data beside them, over verbs or TCP.
 *
 * An endpoint belongs to the loop that made it, as do its peers, connections and requests; only
 * that loop's fibers may use them. Either end of a connection may call the other, many calls are in
 * flight at once, and each request is served in a fiber of its own. Nothing but the handshake is
 * parsed until the other end has proved a key or a ticket. A malformed message ends its connection.
 *
 * While calls wait for credits, their jobs take turns, and each job's calls leave in order.
 * Handlers start in the order in which their calls arrived, but for an urgent call passing an
 * ordinary one that waits for its bulk data, or the reverse. The caller of a reply runs before the
 * handler of any later call on that connection. No handler starts once its connection has ended.
 *
 * Bulk data must lie in the endpoint's pool, or in memory that its call names. Any number of
 * endpoints may share a pool, which is registered once per RDMA device.
 */
#pragma once

#include <sys/uio.h>

#include "common/buf.h"
#include "common/settings.h"
#include "lnet/credential.h"
#include "lnet/memory.h"
#include "lnet/nid.h"
#include "proto/ops.h"

#define LNET_MAX_BODY (4 * MIB)
#define LNET_MAX_BULK BUF_MAX_SIZE
#define LNET_MAX_IOV 512

struct lnet;
struct lnet_peer;
struct lnet_conn;

/* A call as its server sees it. All of it is freed when the handler returns. */
struct lnet_request {
	void *owner; /* from lnet_config */
	struct lnet_conn *conn;
	struct identity *who; /* as the handshake proved it; it belongs to the connection */
	enum opcode opcode;
	const void *in;	  /* the request message of that opcode */
	struct buf *bulk; /* what the caller sent, from the buffer's start; or NULL */
	size_t bulk_size;
	bool bulk_deferred; /* `bulk` is not there until lnet_take_bulk has said so */
	size_t reply_room;  /* how much bulk data the caller can take back */
	/* For a handler that fails: its reason in words, which the caller gets. Starts empty. */
	struct error *error;
};

struct lnet_config {
	const struct settings *settings; /* must outlive the endpoint, as must the pool */
	struct key key;	       /* what it proves when it dials, until lnet_set_credential */
	struct buf_pool *pool; /* NULL if it neither sends nor takes bulk data */
	void *owner;
	/*
	 * Returns a negative errno, which is sent as the answer, or 0 after lnet_reply. NULL
	 * refuses every call with -EOPNOTSUPP. A request's bulk data waits for room in the pool
	 * first.
	 */
	MAY_WAIT int (*serve)(struct lnet_request *request);
	/*
	 * Optional: whether a call's bulk data is to stay with its caller until the handler asks
	 * for it. The request has no `in` yet. Must not wait.
	 */
	bool (*defers_bulk)(const struct lnet_request *request);
	/*
	 * Optional: who a dialer's credential stands for, and the secret that it must prove. An
	 * error is sent as the refusal. Without it only `key` is accepted. Must not wait.
	 */
	int (*identify)(void *owner, ProtobufCBinaryData name, struct identity *who,
			uint8_t *secret);
	/* Optional: a connection that had passed its handshake has ended. Must not wait. */
	void (*closed)(void *owner, struct lnet_conn *conn);
};

struct lnet *lnet_create(const struct lnet_config *config);
/*
 * Stops listening and ends every connection. Calls in flight, and all later ones, fail with
 * -ECANCELED. It does not wait for handlers, so that their owner can wake them next.
 */
MAY_WAIT void lnet_shutdown(struct lnet *net);
/* Shuts down if need be, waits for the handlers, and frees. Peers must have been freed. */
MAY_WAIT void lnet_destroy(struct lnet *net);

/* What it proves on the connections that it dials from now on. */
void lnet_set_credential(struct lnet *net, const struct credential *credential);

typedef bool lnet_choice(void *arg, const struct lnet_conn *conn, const struct identity *who);
/* Ends each open connection that the other end dialed and that is @chosen. Does not wait. */
void lnet_drop_if(struct lnet *net, lnet_choice *chosen, void *arg, const char *why);

/* Listens on @nid. A port of 0 is replaced by the one chosen. "[::]" takes IPv4 too. */
MAY_WAIT int lnet_listen(struct lnet *net, struct nid *nid, struct error *error);

/*
 * Adds NIDs with port 0 for this host's other interfaces, and for RDMA on those that have it.
 * @known is one by which others reach it. On loopback there are no others.
 */
MAY_WAIT void lnet_add_local_nids(const struct settings *settings, const struct nid *known,
				  struct nid_list *list);
/* This host's NID, with port 0, on the route to @remote. Sends nothing. */
MAY_WAIT int lnet_local_nid(const struct nid *remote, struct nid *local, struct error *error);
/* The NID, with port 0, of the first active RDMA device that has an address. Blocks the thread. */
int lnet_first_verbs_nid(struct nid *nid, struct error *error);

/*
 * For deferred bulk data. False at @deadline, and it must then be called again before the handler
 * answers or returns. Otherwise the data is there, or the connection has ended.
 */
MAY_WAIT bool lnet_take_bulk(struct lnet_request *request, uint64_t deadline);

/* Answers. The message is packed before the call waits, and the memory is free again on return. */
MAY_WAIT int lnet_reply(struct lnet_request *request, const ProtobufCMessage *reply);
MAY_WAIT int lnet_reply_bulk(struct lnet_request *request, const ProtobufCMessage *reply,
			     const struct iovec *bulk, size_t count);

struct lnet_call {
	enum opcode opcode;
	const ProtobufCMessage *request;
	const struct iovec *send; /* bulk data for the server */
	size_t send_count;
	const struct iovec *receive; /* room for bulk data from it, filled in order */
	size_t receive_count;
	/* Optional: more that bulk data may lie in. -EFAULT if the connection cannot reach it. */
	struct lnet_memory *memory;
	bool same_rail; /* a call on a peer keeps to `rail` if it can */
	/*
	 * 0 waits as long as the connection lives: one that is silent for net.timeout while calls
	 * wait on it, probes included, is dropped.
	 */
	uint64_t deadline;

	/* Set by the call, which may then be made again. */
	bool answered;	 /* the result is the server's own, not a failure of the network */
	void *reply;	 /* on success; the caller frees it with message_free */
	size_t received; /* bulk bytes */
	size_t rail;
	struct error error; /* on any failure: the server's reason if it gave one, else lnet's */
};

/*
 * Makes one attempt, and returns 0 or a negative errno. If that is not `answered`, the server may
 * or may not have acted. On return nothing touches the bulk memory any more: a call that lent some
 * and timed out has destroyed its connection.
 */
MAY_WAIT int lnet_conn_call(struct lnet_conn *conn, struct lnet_call *call);

/* A reference keeps the structure, not the connection, alive. Drop it before lnet_destroy. */
struct lnet_conn *lnet_conn_get(struct lnet_conn *conn);
void lnet_conn_put(struct lnet_conn *conn);
bool lnet_conn_is_open(const struct lnet_conn *conn);
/* The caller at its other end is now heard on @newer. If that is another rail, this may be cut. */
void lnet_conn_doubt(struct lnet_conn *conn, const struct lnet_conn *newer);
/* The other end's NID, for messages. */
const char *lnet_conn_name(const struct lnet_conn *conn);

/*
 * A peer is a server's NIDs and its connections, made on first use and again after they are lost.
 * The server that last answered is tried first, and then its standbys. After a failure the next
 * attempt waits, from 10 ms up to 500 ms, so a caller may simply repeat its call.
 *
 * The server names its other NIDs in the handshake. Bulk data is spread over the best rails that
 * work, RDMA before TCP. A rail that fails is tried again for as long as calls are made.
 */
struct lnet_peer *lnet_peer_new(struct lnet *net, const struct nid_list *nids);
/* Those that it was given, and as many as fit of those that its servers have offered. */
MAY_WAIT void lnet_peer_list_nids(struct lnet_peer *peer, struct nid_list *out);
/* If the NIDs differ, the connection is dropped. */
void lnet_peer_set_nids(struct lnet_peer *peer, const struct nid_list *nids);
/* In place of the endpoint's. A connection that was made for another client is dropped. */
void lnet_peer_set_credential(struct lnet_peer *peer, const struct credential *credential);
/* No call may be running on it. `closed` may run for its connection after this has returned. */
MAY_WAIT void lnet_peer_free(struct lnet_peer *peer);
/*
 * As lnet_conn_call, connecting first if need be. A call with bulk data must be safe to repeat: if
 * its rail fails, it is made again on another.
 */
MAY_WAIT int lnet_peer_call(struct lnet_peer *peer, struct lnet_call *call);
/*
 * Whether an unanswered call failed for a cause that waiting will not mend: a refused key
 * (-EKEYREJECTED, -EKEYREVOKED), a newer protocol (-EPROTONOSUPPORT), no RDMA device (-ENODEV), too
 * little locked memory (-ENOMEM), a message past the limits (-EMSGSIZE), or bulk data outside the
 * pool (-EFAULT).
 */
bool lnet_error_is_lasting(int err);

struct lnet_rail {
	const char *nid;
	enum nid_kind kind;
	const char *interface, *address; /* of this host; empty if there is no route */
	const char *why;		 /* NULL if it works */
	uint64_t moved; /* bulk bytes through that interface, for all peers of the process */
};
typedef void lnet_rail_visit(void *arg, const struct lnet_rail *rail);
/* Tries every rail of the server until @deadline, and then reports each. */
MAY_WAIT void lnet_peer_check(struct lnet_peer *peer, uint64_t deadline, lnet_rail_visit *visit,
			      void *arg);

/* One round trip that lnet itself answers. Gives its time, without that of connecting. */
MAY_WAIT int lnet_peer_ping(struct lnet_peer *peer, uint64_t deadline, uint64_t *round_trip,
			    struct error *error);
/* Whether a Sheen server answers at @nid. Needs no key: it stops at the handshake's first step. */
MAY_WAIT int lnet_probe(struct lnet *net, const struct nid *nid, uint64_t deadline,
			uint64_t *round_trip, struct error *error);
