/* Finding room for a write that an OST has refused, and giving some up for others. */
#pragma once

#include "client-fuse/core/node.h"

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

/*
 * After a last refusal of @object at @offset: has the MDS place the file in another pool from there
 * on, and tells whether to try again. That recalls the file, so the caller has no pin.
 */
MAY_WAIT bool room_spill(struct node *node, const struct caller *caller, uint64_t offset,
			 uint64_t object);

/* Answers OP_GIVE_BACK. It enters the monitor itself. */
MAY_WAIT int room_serve(struct lnet_request *request);
