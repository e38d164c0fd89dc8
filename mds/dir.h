/* The entries of directories. A name changes only under a claim on its directory. */
#pragma once

#include "mds/inode.h"

int dir_init(struct mds *mds);
void dir_free(struct mds *mds);

struct record_key dir_entry_key(struct mds *mds, uint64_t dir, ProtobufCBinaryData name);

/* Sets *ino to 0 if the name is absent. */
MAY_WAIT int dir_find(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino);
/* The same, with the S_IFMT bits that the entry has. */
MAY_WAIT int dir_read(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino,
		      uint32_t *type);

/* These keep the links and counts of both inodes right, and leave it to the caller to save them. */
void dir_add(struct mds *mds, struct inode *dir, ProtobufCBinaryData name, struct inode *child);
void dir_remove(struct mds *mds, struct inode *dir, ProtobufCBinaryData name, struct inode *child);

/* For restoring a snapshot: each changes both sides of a name, and no count. */
void dir_put_link(struct mds *mds, struct inode *child, const Sheen__Link *link);
void dir_drop_link(struct mds *mds, struct inode *child, const Sheen__Link *link);

/* For repairs: each changes one side of a name, and no count. A NULL @child removes the entry. */
void dir_set_entry(struct mds *mds, const Sheen__Link *link, const struct inode *child);
void dir_set_link(Sheen__Inode *child, const Sheen__Link *link, bool present);
bool dir_has_link(const Sheen__Inode *child, const Sheen__Link *link);

/* Up to @limit durable EntryRecords whose cookie is greater than @cookie. */
MAY_WAIT int dir_list(struct mds *mds, uint64_t dir, uint64_t cookie, size_t limit,
		      struct rows *rows);
/* The entry points into the row. */
Sheen__DirectoryEntry dir_entry_of(const struct row *row);
