/*
 * Restoring a snapshot. The volume is closed to clients, and a new snapshot keeps its present
 * state. Two walks then visit the inodes that have changed since the old one: the first takes away
 * the names that they did not have, and the second gives them the names, attributes and bytes that
 * they had. Both make ordinary changes, so later snapshots stay whole.
 *
 * Each step is safe to repeat, and the volume's record says how far the walks are. After a restart
 * the volume stays closed until they have ended.
 */
#pragma once

#include "mds/volume/volumes.h"

/* Needs the volume's `changing`. Sets *replaced, which the caller frees, to the new snapshot. */
MAY_WAIT int rollback_start(struct txn *txn, struct volume *volume, const char *name,
			    char **replaced);
/* Goes on with those that a restart has interrupted. */
void rollback_resume_all(struct mds *mds);
