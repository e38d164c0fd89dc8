/* What the files of this folder share. */
#pragma once

#include "mds/check/check.h"
#include "mds/map.h"

struct upkeep {
	struct waitq changed;
	bool wanted;		/* another round */
	bool interrupted;	/* the order of the queue may have changed */
	bool retry, progressed; /* from the files of a round */
	unsigned running;

	/* survey.c */
	bool survey_wanted, surveying, survey_is_fresh, balancing;
	struct check check;
	struct walk walk;
	uint64_t rebalanced_bytes;

	/* Bytes that have been seen to since @began, and those of them in files that are not done.
	 */
	uint64_t began, done_bytes, partial_bytes;
};

/* Mends a file in a task of its own, once there is room for another. */
MAY_WAIT void upkeep_dispatch(struct mds *mds, uint64_t ino, bool balance);

/* Walks on for a few seconds. At the end it clears `surveying`. */
MAY_WAIT void survey_go_on(struct mds *mds);
/* Objects have passed to another inode, which the walk may not meet. */
void survey_add(struct mds *mds, const Sheen__Layout *layout);
/* Once the walk and a round after it have ended: says what has become of each target. */
void survey_conclude(struct mds *mds);
/* The queue has been worked off, so a target that was stuck may be done with. */
void survey_after_progress(struct mds *mds);

/*
 * 0 if nothing is left to do that can be done now, -EAGAIN if another try may do more, and
 * otherwise the obstacle. With @balance it also moves shards from targets that have more than their
 * share.
 */
MAY_WAIT int mend_file(struct mds *mds, uint64_t ino, bool balance);
/* Migrates a file to the layout that it has, unless it is written meanwhile. */
MAY_WAIT int migrate_fold(struct mds *mds, uint64_t ino);
