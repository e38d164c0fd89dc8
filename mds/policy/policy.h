/*
 * Lifecycle policies: moving and purging files by an administrator's rules, and spilling over.
 *
 * Files come up in three ways. One that has just changed or been read waits in a stored queue until
 * a rule is due. A scan of all inodes finds the others. Both keep a list of the coldest files for
 * each rule that goes by how full a pool is, and those are taken when it is. All of that is only a
 * hint: a file is judged anew when its turn comes, and for a purge once more under its claims.
 *
 *	parse.c, rules.c	a policy's text and its sense
 *	policy.c		the one that is set, and its records
 *	judge.c			which rule a file falls to, and when
 *	due.c, scan.c		the files that have just changed; all files
 *	pressure.c		relieving a full pool
 *	act.c, purge.c		doing what a rule says
 *	uses.c			what clients have read, and have open
 *	spill.c			new data for a pool that is full
 */
#pragma once

#include "mds/mds.h"

struct policies *policy_create(void);
MAY_WAIT int policy_load(struct mds *mds);
void policy_start(struct mds *mds);
void policy_free(struct mds *mds);

/* For inode_save: queues the file, in the open batch, if a rule may soon be due. */
void policy_notice(struct mds *mds, const Sheen__Inode *record);
/* For clients: how exactly they have to report reads; 0 is not at all. */
uint64_t policy_grain(const struct mds *mds);
bool policy_names_pool(const struct mds *mds, const char *pool);

/* When a file was last read, or 0; and when it was last read or changed in any way. */
uint64_t policy_last_read(const Sheen__Inode *record);
uint64_t policy_last_use(const Sheen__Inode *record);

/* If the pool of a component with no objects is full, gives it the one that is to take over. */
void policy_spill_new(struct mds *mds, Sheen__Component *component);
