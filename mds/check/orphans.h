/*
 * Finds the objects that no file has. An object's id is in its inode before any byte is written,
 * and in a job from when the inode goes until the object has. So an id that was given out before a
 * walk began, and is met neither in the walk nor then in a job, must be on no OST after that.
 */
#pragma once

#include "mds/check/probes.h"

/* The ids that are in use, out of a span that shrinks to keep their memory bounded. */
struct known {
	struct range span;
	uint64_t horizon; /* the first id that had not been given out */
	struct tree chunks;
	size_t count;
};

/* Call it before the walk. */
void known_init(struct known *known, struct mds *mds, uint64_t from);
void known_add_layout(struct known *known, const Sheen__Layout *layout);
void known_cleanup(struct known *known);

/* After the walk: checks the objects in the span. The ids past it need another walk. */
MAY_WAIT void orphans_check(struct check *check, struct known *known);
