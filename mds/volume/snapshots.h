/*
 * Taking and deleting snapshots. The calls need the volume's `changing`, say why they fail, and
 * leave their change in the open batch. @txn is for the audit log, and NULL for the schedule.
 */
#pragma once

#include "mds/volume/volumes.h"

#define SNAPSHOTS_MAX 1024
#define SNAPSHOTS_LEAST_INTERVAL SEC

MAY_WAIT int snapshots_take(struct mds *mds, struct volume *volume, const char *name,
			    struct txn *txn, struct error *error);
/* No client can read it once this returns. Its space comes back later. */
MAY_WAIT int snapshots_delete(struct mds *mds, struct volume *volume, const char *name,
			      struct txn *txn, struct error *error);
/* Sets *out, which is good until the caller gives up `changing`. */
int snapshots_find(const struct volume *volume, const char *name, Sheen__Snapshot **out,
		   struct error *error);
/* A name that is free, of @prefix and the time. The caller frees it. */
char *snapshots_make_name(const struct volume *volume, const char *prefix);

/* A task: takes and prunes scheduled snapshots, and frees what deleted ones had. */
MAY_WAIT void snapshots_run(struct mds *mds, uint64_t unused);
