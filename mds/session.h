/*
 * Clients on record. A session outlives connections and restarts of the MDS, and ends by unmounting
 * or by eviction. A client trusts its leases for one timeout from when it sent a renewal, so it is
 * evicted no sooner than one timeout after it was last heard.
 */
#pragma once

#include "mds/mds.h"

struct session {
	struct tree_node node; /* the client's id */
	unsigned references;
	Sheen__ClientRecord *record;
	struct lnet_conn *conn;	 /* for calls back; may be NULL or closed */
	struct lnet_conn *spare; /* another on which it was heard last, for when that one ends */
	uint64_t heard;
	bool absent; /* it has yet to reclaim in this epoch */
	bool ended;
	struct list holders;
	size_t owned; /* inodes */
	struct mutex logging;
	struct tree answers;
	uint64_t lowest_open;
};

MAY_WAIT int session_load(struct mds *mds);
/* Waits one timeout at most for the clients on record, evicts the rest, and ends recovery. */
MAY_WAIT void session_await_reclaims(struct mds *mds);
void session_tick(struct mds *mds);
void session_free_all(struct mds *mds);

struct session *session_find(struct mds *mds, uint64_t id);
struct session *session_get(struct session *session);
void session_put(struct session *session);
/* Notes that the client is alive, and where to call it; @prefer makes that this connection. */
void session_heard(struct session *session, struct lnet_conn *conn, bool prefer);

/*
 * Notes that somebody gets through. While nobody does it is the MDS that is cut off or frozen, so
 * no client's silence counts until they do again.
 */
void session_note_request(struct mds *mds, enum opcode opcode);

/* The timeout to tell a client, in a reply that awaits the journal. */
uint64_t session_promise_timeout(struct mds *mds);

/* The session of a mount, made if this is not a repeat. It touches none of another @key. */
struct session *session_begin(struct mds *mds, const Sheen__Mount *in, uint64_t key);
void session_reclaimed(struct mds *mds, struct session *session);
void session_save(struct mds *mds, struct session *session);
void session_evict(struct mds *mds, struct session *session, const char *why);
/* The client has sent all that it had, and leaves. */
void session_end(struct mds *mds, struct session *session);

/*
 * Calls the client until it answers, and evicts it if it stays silent. -ESHUTDOWN once the session
 * has ended, -ECANCELED if the MDS is stopping. The caller holds a reference.
 */
MAY_WAIT int session_call(struct mds *mds, struct session *session, struct lnet_call *call);

/* The fence points into the superblock. */
Sheen__Fence session_fence(struct mds *mds);
