/* Work on one file, and the errands that it gives to OSTs. */
#pragma once

#include "mds/inode.h"
#include "mds/upkeep/health.h"

/* Starts zeroed. */
struct tending {
	struct mds *mds;
	struct lease *lease;	/* NULL for work that is done under the claim */
	struct inode *inode;	/* pinned */
	struct lnet_conn *conn; /* of whoever waits for it, or NULL */
	bool background, folding;
	Sheen__Version version;
};

/* Keeps other tending from a regular file. -EBUSY if there is some, unless it is to @wait. */
MAY_WAIT int tending_begin(struct tending *tending, struct mds *mds, uint64_t ino, bool wait);
void tending_cleanup(struct tending *tending);
/* -ECANCELED if the MDS is stopping, or nobody wants the file or the work any more. */
int tending_check(const struct tending *tending);
/* Takes the version for errands, under the claim, in a record that the caller then saves. */
void tending_take_version(struct tending *tending);

/* Beside the worker's own errors, these give -ENOTCONN if @ost does not answer. */

/* Runs a Mend to its end, and sets *last. It adds to *done, unless that is NULL, as it goes. */
MAY_WAIT int tending_mend(struct tending *tending, struct ost *ost, Sheen__Mend *request,
			  uint64_t *done, Sheen__MendReply **last);
/* One call. */
MAY_WAIT int tending_copy(struct tending *tending, struct ost *ost, Sheen__Copy *request,
			  Sheen__CopyReply **reply);
MAY_WAIT int tending_map(struct tending *tending, const Sheen__Component *component, uint32_t shard,
			 uint64_t offset, Sheen__MapReply **reply);
/* Removes what an earlier stay of a shard may have left on @ost. */
MAY_WAIT int tending_wipe(struct tending *tending, struct ost *ost, uint64_t object, uint32_t shard,
			  Sheen__Version version);
