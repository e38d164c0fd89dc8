/*
 * The totals of directories. Saving an inode cannot wait for the records above it, so it only adds
 * to a pending change of its directory, which is stored too. Carrying a change makes it, and leaves
 * one for the parent. Changes merge on the way up, and moving a directory is two of them.
 *
 * At every moment, for every directory:
 *
 *	its totals + its pending changes
 *		= itself + its files + the totals of the directories that name it as their parent
 *
 * A run carries all that was pending when it began, and keeps later changes apart. So afterwards
 * the totals are those of that one moment, and only damage can have made a ring of parents.
 */
#pragma once

#include "mds/accounts/ledger.h"

void totals_book(struct mds *mds, uint64_t ino, const struct inode_share *old,
		 const struct inode_share *new);
/* Adds to the pending change of @dir. */
void totals_change(struct mds *mds, uint64_t dir, const Sheen__TotalsRecord *change);

/* What one share adds to the directory at *dir, which is 0 for none. */
Sheen__TotalsRecord totals_of_share(uint64_t ino, const struct inode_share *share, uint64_t *dir);
void totals_add(Sheen__TotalsRecord *to, const Sheen__TotalsRecord *from, int sign);
bool totals_are_zero(const Sheen__TotalsRecord *totals);

MAY_WAIT void totals_carry(struct mds *mds);
/* As of the call or later. -EBUSY if they are held back; -EUCLEAN if damage is in the way. */
MAY_WAIT int totals_read(struct mds *mds, uint64_t dir, Sheen__TotalsRecord *out);

MAY_WAIT int totals_load(struct mds *mds, size_t *damaged);
/* A task. */
MAY_WAIT void totals_run(struct mds *mds, uint64_t unused);
void totals_free(struct mds *mds);
