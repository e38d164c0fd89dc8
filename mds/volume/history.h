/*
 * The versions that only snapshots still have. Each is stored in the batch that replaces it, under
 * the key of what replaces it, with another tag and the last generation that it outlived. So the
 * first from a snapshot's generation on is that snapshot's, unless it was made later.
 *
 * All are listed by that generation too, so deleting a snapshot looks only at what was replaced
 * between it and the next.
 */
#pragma once

#include "mds/volume/volumes.h"

/*
 * Handlers change a record before they save it. So for as long as an inode is pinned whose version
 * a snapshot has, it carries a copy. The second call is for the moment at which one is taken.
 */
void history_watch(struct mds *mds, struct inode *inode);
void history_watch_pinned(struct mds *mds, const struct volume *volume);
/* Before the inode is saved or deleted. */
void history_keep_inode(struct mds *mds, struct inode *inode);
/* Before the entry at @key is deleted. */
void history_keep_entry(struct mds *mds, struct record_key key, Sheen__EntryRecord *entry);
/* Notes that the inode @kept has the bytes that its file had in those generations. */
void history_keep_data(struct mds *mds, const Sheen__Inode *kept);

/* These set *out, which the caller frees, to what @generation had; -ENOENT if not such a record. */
MAY_WAIT int history_find_inode(struct mds *mds, uint64_t ino, uint64_t generation,
				Sheen__Inode **out);
MAY_WAIT int history_find_entry(struct mds *mds, struct record_key key, uint64_t generation,
				Sheen__EntryRecord **out);
MAY_WAIT int history_find_data(struct mds *mds, uint64_t ino, uint64_t generation, uint64_t *kept);
/*
 * Up to @limit entries with those @cookies that @generation had, and that have been deleted since.
 * Their keys are those that they had.
 */
MAY_WAIT int history_list(struct mds *mds, uint64_t dir, uint64_t generation, struct range cookies,
			  size_t limit, struct rows *rows);

/* Frees what the deleted snapshot of @generation had, and no other has. */
MAY_WAIT int history_forget(struct mds *mds, struct volume *volume, uint64_t generation);
