/*
 * Numbers that no restore uses again. A backup cannot know what was handed out after it, and the
 * MDT that knew may be gone. So every counter is kept below a limit that rises with the time of
 * day, and the first start after a restore moves it up to that limit.
 *
 * A file system that was never restored is years behind its limits. One that has just been
 * restored has earned only what the time since then gives it.
 */
#pragma once

#include "mds/mds.h"

/* The limits at @wall, a clock_wall time. They are 0 before 2026, and last until 2094. */
struct numbers {
	uint64_t id;	 /* of inodes, objects, clients and jobs: 2^17 a second */
	uint32_t target; /* two a second */
	uint64_t serial; /* epochs and maps, which cannot rise this fast */
};
struct numbers numbers_at(uint64_t wall);
bool numbers_are_defined_at(uint64_t wall);

/* For the first start after a restore: moves every counter, and the epoch, up to its limit. */
MAY_WAIT int numbers_skip_ahead(struct mds *mds, struct error *error);
/* After taking ids: holds the open batch back until the limit has passed them. */
void numbers_pace(struct mds *mds);
/* How many ids to put in a client's range: @wanted, or fewer while they are scarce. */
uint64_t numbers_ration(const struct mds *mds, uint64_t wanted);
/* Whether the next target id may be given out yet. */
bool numbers_allow_target(const struct mds *mds);
