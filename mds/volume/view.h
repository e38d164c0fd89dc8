/*
 * Reading snapshots. The inodes of a view, and a volume's .snap, are made up whenever they are
 * pinned, so the ordinary handlers serve them. Nothing may change them.
 *
 * A file in a view has the objects of its keeper: the living file, or a `kept` inode. Its ranges
 * are granted under the keeper's claim, and whoever holds that claim to move those objects recalls
 * them.
 */
#pragma once

#include "mds/volume/volumes.h"

/* For mds/inode.c and mds/dir.c, when ino_is_read_only. -ENOENT if there is no such inode. */
MAY_WAIT int view_load(struct mds *mds, uint64_t ino, Sheen__Inode **out);
MAY_WAIT int view_read_entry(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino,
			     uint32_t *type);
MAY_WAIT int view_list(struct mds *mds, uint64_t dir, uint64_t cookie, size_t limit,
		       struct rows *rows);
/* The volume's snapshots have changed. */
void view_refresh_shelf(struct mds *mds, const struct volume *volume);

/* Sets *out to the attributes that the living inode @ino had in @generation, or gives -ENOENT. */
MAY_WAIT int view_find(struct mds *mds, uint64_t ino, uint64_t generation, Sheen__Inode **out);
/* For a file that had data then. It may have another keeper after any wait. */
MAY_WAIT int view_find_keeper(struct mds *mds, uint64_t ino, uint64_t generation, uint64_t *keeper);
/* The file of a `kept` inode in the newest snapshot that reads it, or 0. */
uint64_t view_of_kept(struct mds *mds, const Sheen__Inode *kept);

/* Claims the keeper of a file in a view, brings the file up to date, and pins it. */
MAY_WAIT int view_claim_for_reading(struct txn *txn, uint64_t ino, struct inode **file);
/* Under the claim on a keeper: takes back all that is held of its objects through views. */
MAY_WAIT int view_recall_readers(struct mds *mds, uint64_t keeper);
