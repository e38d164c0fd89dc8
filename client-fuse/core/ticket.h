/* What the mount's key allows, and the ticket by which OSTs know the client. */
#pragma once

#include "client-fuse/core/core.h"

struct core_rights {
	bool read_only, root_squash;
};

/* Fixed once core_join has succeeded. */
struct core_rights core_rights(const struct core *core);

/*
 * Within the core, but outside its monitor: as lnet_peer_call, to an OST. A ticket that the OST no
 * longer takes makes the call fail as if the OST were away, and sets *stale.
 */
MAY_WAIT int ticket_call(struct lnet_peer *ost, const struct credential *ticket,
			 struct lnet_call *call, bool *stale);
