/*
 * Keeping files protected, and moving them. The MDS decides, and the OSTs' workers move the bytes.
 *
 * Every piece of work starts by having a file's writers flush, and then takes a version. What the
 * workers write has that version, so users go on meanwhile. A shard that is catching up gets their
 * writes, and becomes current unless it misses one. A shard that is being moved gets none, and is
 * compared once more at the end, while the file stands still.
 *
 *   health.c    which shards can be relied on, and misses
 *   queue.c     the stored lists of files to mend and to fold
 *   tending.c   one file at a time, and the calls to workers
 *   plan.c      what a file's shards need, and new homes for them
 *   mend.c      carrying that out
 *   equalize.c  making copies equal after a writer has died
 *   migrate.c   a new layout for a file; fold.c uses it to code an overlay
 *   survey.c    the walk that finds the files on a target
 *   evacuate.c  which targets are drained because their drives are failing
 *   upkeep.c    the task that works through the queue
 */
#pragma once

#include "mds/mds.h"

struct inode;
struct tending;

struct ost_upkeep {
	/* survey.c: the files that have a part on it, as of the last whole walk and of this one. */
	uint64_t files, lost_files, counted_files, counted_lost_files;
	bool in_survey, surveyed;
	int obstacle; /* why one of them could not be seen to */
	int stuck;    /* the obstacle at which the work for it has stopped, or 0 */
	/* plan.c */
	uint64_t incoming; /* bytes */
	int64_t surplus;   /* bytes over its share, while rebalancing */
	unsigned errands;
};

struct upkeep *upkeep_create(void);
/* Tasks for mds_spawn, which last as long as the MDS. */
MAY_WAIT void upkeep_run(struct mds *mds, uint64_t unused);
MAY_WAIT void upkeep_fold(struct mds *mds, uint64_t unused);
/* For stopping. */
void upkeep_wake(struct mds *mds);

/* The map has changed, so what was blocked may go on. */
void upkeep_notice(struct mds *mds);
/* The last file of a kind that held a target up has been mended or removed. */
void upkeep_note_progress(struct mds *mds);
/* A target is absent, lost or to be drained, so its files have to be found. */
void upkeep_survey(struct mds *mds);
/* The same, forgetting what was found and what stood in the way for @ost. */
void upkeep_survey_afresh(struct mds *mds, struct ost *ost);
void upkeep_rebalance(struct mds *mds, bool wanted);
Sheen__Rebuild upkeep_progress(const struct mds *mds);
uint64_t upkeep_rebalanced_bytes(const struct mds *mds);

#define UPKEEP_MOST_STOPS 16

struct upkeep_stops {
	char *lines[UPKEEP_MOST_STOPS];
	char texts[UPKEEP_MOST_STOPS][256];
};

/* Says why the work has stopped for each target that is stuck, and returns how many lines. */
size_t upkeep_list_stops(struct mds *mds, struct upkeep_stops *stops);
/* An obstacle in words. */
const char *upkeep_explain(int obstacle);

/* For a check: sees to a file now. 0 if nothing was left undone. */
MAY_WAIT int upkeep_mend(struct mds *mds, uint64_t ino);
/*
 * Makes the current copies of a file equal, or else stale. It needs the claim, with no writer left,
 * and waits for as long as no copy of a stripe answers. For a `restored` file the newest bytes win.
 */
MAY_WAIT int upkeep_equalize(struct mds *mds, struct inode *inode);
/* Gives a file the layout that placement_accept made of a wish. It ends early if @conn does. */
MAY_WAIT int upkeep_migrate(struct mds *mds, uint64_t ino, const Sheen__Layout *layout,
			    struct lnet_conn *conn);
/*
 * One try at the same, which gives way to users. -EAGAIN if the file is being tended, or is written
 * after it had @data_version.
 */
MAY_WAIT int upkeep_move(struct mds *mds, uint64_t ino, const Sheen__Layout *layout,
			 uint64_t data_version);
/*
 * Under the claim: fills one component of @to, which starts at @start and has new objects, with the
 * file's bytes. What they then hold is added to @to.
 */
MAY_WAIT int upkeep_copy_part(struct tending *tending, Sheen__Inode *to, size_t index,
			      uint64_t start);
