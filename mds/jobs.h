/*
 * Cuts and destroys. A job is stored in the batch of the change that causes it, and deleted when
 * every OST has done its part. Each OST has a queue of its own, so one that is away delays only the
 * jobs that it has a part in. No range of a file is granted while it has a cut to be made. A cut
 * ends by putting in the inode what its objects now hold. Destroying small files gives way to a
 * burst of removals, for two seconds at most.
 *
 * A cut does not wait for a protected shard that is away once enough others have made it: that
 * shard becomes stale. Destroys for an OST that stays away wait in the store alone.
 */
#pragma once

#include "common/ranges.h"
#include "mds/mds.h"

MAY_WAIT int jobs_load(struct mds *mds);
void jobs_free_all(struct mds *mds);

/* Removes what lies in @range of a file and is older than @version. The caller saves @inode. */
void jobs_add_punch(struct mds *mds, Sheen__Inode *inode, struct range range,
		    Sheen__Version *version);
/* For settling: the same for what lies past the inode's size, and counts all its objects again. */
void jobs_add_cut(struct mds *mds, Sheen__Inode *inode, Sheen__Version *version);
/* Makes the objects of @inode as clones of those of @source. It counts as a cut of both. */
void jobs_add_clone(struct mds *mds, const Sheen__Inode *inode, const Sheen__Inode *source);
void jobs_add_destroy(struct mds *mds, const Sheen__Inode *inode);
/* Destroys the objects of a layout that no file has any more. A target of 0 is passed over. */
void jobs_add_discard(struct mds *mds, uint64_t ino, Sheen__Layout *layout);
/* The same for one that no file has yet, but only if the MDS restarts before jobs_cancel. */
uint64_t jobs_add_dormant(struct mds *mds, uint64_t ino, Sheen__Layout *layout);
bool jobs_is_dormant(const Sheen__JobRecord *record);
void jobs_cancel(struct mds *mds, uint64_t id);
/* The OST is up, or lost. */
void jobs_resume(struct mds *mds, struct ost *ost);
/* Somebody waits for room on @ost, so nothing that it has to do is deferred. */
void jobs_press(struct ost *ost);
