/*
 * Calls to the MDS. Each is sent again until it is answered, across lost connections and restarts.
 * A fiber of the core's own, the keeper, renews the session, reclaims after a restart, and joins
 * again after an eviction.
 */
#pragma once

#include "client-fuse/core/state.h"

enum call_flag {
	/* A change, which is numbered so that it happens once. */
	CALL_ONCE = 1 << 0,
	/* It rests on a lease, so after an eviction it fails with -EIO. */
	CALL_LEASED = 1 << 1,
	/* It names sequence numbers, so it fails with -EIO after a restart too. */
	CALL_ONE_ERA = 1 << 2,
	/* It may pass the changes in the log. Any other call waits until they have landed. */
	CALL_UNORDERED = 1 << 3,
};

/*
 * Fills in the request's context. The request must not point into the core's state. The reply that
 * it sets at @reply, if that is not NULL, is of the present era until the caller next waits.
 */
MAY_WAIT int session_call(struct core *core, const struct caller *caller, enum opcode opcode,
			  void *request, unsigned flags, void *reply);

/* The number of the first create that is still unanswered, or NEVER. */
uint64_t session_oldest_create(const struct core *core);

/* Waits until cached state may be trusted. */
MAY_WAIT int session_await_lease(struct core *core);
/* Logs that the MDS went away, or came back. */
void session_note_reach(struct core *core, const struct lnet_call *call);
