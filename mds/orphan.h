/* Inodes that have lost their last name. Each is on a durable list until no client holds it. */
#pragma once

#include "mds/inode.h"
#include "mds/lease.h"

/* Call in the batch that removes the last name, under the inode's claim. With @announce its holders
 * are told. */
void orphan_add(struct mds *mds, struct inode *inode, bool announce);
/* In its place, for an inode that nobody holds. */
void orphan_destroy(struct mds *mds, struct inode *inode);
/* The inode is about to get a name again. Needs its claim. */
void orphan_cancel(struct mds *mds, struct lease *lease);
/* A task for mds_spawn: destroys the orphan unless somebody holds it. */
MAY_WAIT void orphan_reap(struct mds *mds, uint64_t ino);
/* Takes up the list again, once clients have reclaimed after a restart. */
MAY_WAIT void orphan_sweep(struct mds *mds);
