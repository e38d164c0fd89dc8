/*
 * Bringing in the space that is on its way, before anybody is told ENOSPC. A round has clients send
 * their logs, sees which removed files are about to be destroyed, and takes unused grants back.
 * Callers that come during a round share the next.
 *
 * A round recalls nothing, evicts nobody and waits a second at most for each step, so it may be
 * asked for under any lease. It tells whether all has settled, and the caller repeats it until then
 * or until its patience ends. A client that has been silent for a timeout is no longer waited for.
 */
#pragma once

#include "mds/mds.h"

enum reclaim_goal {
	RECLAIM_OST,	   /* one of them, with its grants */
	RECLAIM_FULL_OSTS, /* what the map says of their space is fresh afterwards */
	RECLAIM_ALL_OSTS,  /* likewise */
	RECLAIM_MDT,
};

/* @target is for RECLAIM_OST. */
MAY_WAIT bool reclaim_round(struct mds *mds, enum reclaim_goal goal, uint32_t target);
/* Just the step about removed files, for one volume, and outside the turns. */
MAY_WAIT bool reclaim_orphans_of(struct mds *mds, uint32_t volume);
