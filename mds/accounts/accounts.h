/*
 * What each volume, and each user, group and project in it, has and may have; and the totals of
 * directories. This header is all that the rest of the MDS needs.
 *
 * Each cached inode remembers its share: what was last accounted for it. Saving or deleting it
 * books the difference without waiting, and so in the same batch. The store therefore adds up at
 * every moment, whatever has changed the inode and wherever a restart falls.
 *
 *	ledger.c	the accounts, which are all in memory, and their limits
 *	totals.c	the totals of directories
 *	allowances.c	what clients may use without asking, and getting it back
 *	admit.c		the changes that the MDS itself must find room for
 *	recount.c	counting everything again
 *	ops.c		the calls of tools and mounts
 */
#pragma once

#include "mds/mds.h"
#include "proto/mds.pb-c.h"
#include "proto/quota.h"

struct check;
struct inode;
struct lease;
struct txn;

/* A zeroed one counts for nothing. */
struct inode_share {
	bool counts, unlinked, directory;
	struct payers payers;
	uint64_t bytes, size;
	/* A directory's parent; for others the least of theirs, so that each counts once. Or 0. */
	uint64_t parent;
};

struct inode_share share_of(const Sheen__Inode *record);
/* For inode_save, and for inode_delete once it has marked the inode. */
void accounts_update(struct mds *mds, struct inode *inode);

MAY_WAIT int accounts_load(struct mds *mds);
void accounts_start(struct mds *mds);
/* After the journal has drained, and whether or not they were loaded. */
void accounts_free(struct mds *mds);

/* ---- Volumes. Changes go into the open batch. */

struct volume_usage {
	uint64_t size; /* 0 for no limit */
	uint64_t bytes, files;
};

struct volume_usage accounts_of_volume(struct mds *mds, uint32_t volume);
/* For a volume that clients may have used, call accounts_announce next. */
void accounts_set_volume_size(struct mds *mds, uint32_t volume, uint64_t size);
/* Returns once no client goes by earlier limits. It takes no claim, and may evict. */
MAY_WAIT void accounts_announce(struct mds *mds, uint32_t volume);
/* Forgets its limits too. -ENOTEMPTY while any inode counts, which its root does if it has a name.
 */
int accounts_drop_volume(struct mds *mds, uint32_t volume);
/*
 * While a volume is held back its directories may have any parents, and du of them is refused.
 * That is stored, and so outlasts a restart. Its accounts stay current.
 */
void accounts_hold_back(struct mds *mds, uint32_t volume, bool held);

/*
 * ---- For handlers, under their claims and as their last wait, since nothing is reserved. Each
 * gives -EDQUOT once no more room is on its way, and ends with txn_check. An entry of a log is
 * always admitted: its client had an allowance.
 */

MAY_WAIT int accounts_admit_create(struct txn *txn, const struct inode *dir);
/* Recalls other writers, who would go on charging the old owner. */
MAY_WAIT int accounts_admit_setattr(struct txn *txn, struct lease *lease, const struct inode *inode,
				    const Sheen__Setattr *in);

/* A step of fsck. */
MAY_WAIT void accounts_check(struct check *check);
