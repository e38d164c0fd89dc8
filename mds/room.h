/*
 * The MDT's space. New names and larger xattrs are refused while the store still has room to
 * compact, and a reserve on top for every other change and for the names in clients' logs.
 */
#pragma once

#include "mds/mds.h"

struct room {
	uint64_t spare, reserve, contents; /* bytes, as last measured */
	uint64_t measured_at, measured_position;
	uint64_t freed; /* bytes deleted since the last compaction began */
	bool compacting, compacted, full;

	/* mds/reclaim.c */
	struct list wishes;
	struct mutex turn;
};

/* The caller frees it. */
struct room *room_create(void);

/* What new names may still take. */
uint64_t room_spare(struct mds *mds);
/* How many bytes of new names a client may have in its log. The sum over all fits in the reserve.
 */
uint64_t room_log_window(struct mds *mds);
/*
 * Whether something may be added. Before it says no, it waits for removals and gets their space
 * back. Call it before taking claims.
 */
MAY_WAIT bool room_await(struct mds *mds);
void room_note_freed(struct mds *mds, uint64_t bytes);
