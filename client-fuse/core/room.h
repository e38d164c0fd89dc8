/* Finding room for a write that an OST has refused, and giving some up for others. */
#pragma once

#include "client-fuse/core/state.h"

/* One write's search. It starts zeroed. */
struct room_search {
	uint64_t deadline, pause;
	bool settled;
};

/*
 * After a refusal: has the MDS bring in the space that is on its way to @target, or with 0 to any,
 * and tells whether to try again. It waits for no lease, and for silent clients and OSTs about one
 * timeout in all.
 */
MAY_WAIT bool room_seek(struct room_search *search, struct core *core, uint32_t target);

/* Answers OP_GIVE_BACK. It enters the monitor itself. */
MAY_WAIT int room_serve(struct lnet_request *request);
