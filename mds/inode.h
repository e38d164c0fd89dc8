/*
 * The cache of inodes. A pinned inode is the one copy that everybody reads and changes; unpinned
 * ones are kept up to mds.cached_inodes.
 */
#pragma once

#include "mds/accounts/accounts.h"
#include "mds/mds.h"
#include "proto/change.h"
#include "proto/volume.h"

struct inode {
	struct tree_node node; /* ino */
	struct list idle;
	unsigned pins;
	bool loading;
	struct waitq loaded;
	uint64_t position;	  /* of its last change, in the journal */
	Sheen__Inode *record;	  /* it owns every part, all from malloc */
	struct inode_share share; /* what was last accounted for it */
	bool deleted;
	uint64_t name_changes; /* of a directory, since it was loaded */
	uint64_t in_reply;     /* mds/ops_log.c */
	void *before;	       /* packed: mds/volume/history.h */
	size_t before_size;
};

/* Pins. -ESTALE if there is no such inode. */
MAY_WAIT int inode_get(struct mds *mds, uint64_t ino, struct inode **out);
void inode_put(struct mds *mds, struct inode *inode);

/* For SCOPED(pin): an inode that is pinned, or NULL. */
struct pin {
	struct mds *mds;
	struct inode *inode;
};

/* As inode_get, into an empty pin. */
MAY_WAIT int pin_inode(struct pin *pin, struct mds *mds, uint64_t ino);
/* Leaves it empty. */
void pin_cleanup(struct pin *pin);

/* For SCOPED(pins): inodes that are pinned, or NULL, in an array from malloc. */
struct pins {
	struct mds *mds;
	struct inode **at;
	size_t count;
};
void pins_cleanup(struct pins *pins);
/* Whether it is in memory, or being looked for. */
bool inode_is_cached(struct mds *mds, uint64_t ino);
/* Its record if that is in memory, or NULL. Good until the caller waits. */
const Sheen__Inode *inode_peek(struct mds *mds, uint64_t ino);
/* A new inode, pinned and not yet saved: with a number that is not cached, or with any. */
struct inode *inode_create(struct mds *mds, uint64_t ino, uint32_t mode, uint64_t now);
struct inode *inode_create_in(struct mds *mds, uint32_t volume, uint32_t mode, uint64_t now);
/* It starts from the clock, so that a restored file has none again that a disk cache has seen. */
void inode_raise_data_version(Sheen__Inode *record);
void inode_save(struct mds *mds, struct inode *inode);
void inode_delete(struct mds *mds, struct inode *inode);

void inode_free_all(struct mds *mds);
