/*
 * What changes to the namespace do to inode records, on the MDS and in a client that logs them.
 * A record owns every part, all from malloc.
 */
#pragma once

#include "proto/inode.h"
#include "proto/mds.pb-c.h"

/* -ENAMETOOLONG, or -EINVAL for what cannot be a name. */
int change_check_name(ProtobufCBinaryData name);
/* Checks all but the name. */
int change_check_create(const Sheen__Create *in);
/* Whether a name that leads to @victim may be removed by, or replaced with, a directory or not. */
int change_check_removal(const Sheen__Inode *victim, bool as_directory);
/* -ESTALE unless @victim, which may be NULL, is the inode that was @meant, or that is 0. */
int change_check_victim(const Sheen__Inode *victim, uint64_t meant);
/* Whether @child may get a name in @dir, from elsewhere. If not that is EXDEV, so that mv copies.
 */
bool change_project_admits(const Sheen__Inode *dir, const Sheen__Inode *child);

/* A record with no links. Times here are nanoseconds since 1970. */
Sheen__Inode *change_new_record(uint64_t ino, uint32_t mode, uint64_t now);
/* Gives a new directory its parent's default layout. */
void change_inherit_default(Sheen__Inode *child, const Sheen__Inode *parent);
/* These keep the links and counts of both records right. */
void change_add_name(Sheen__Inode *dir, ProtobufCBinaryData name, Sheen__Inode *child);
void change_remove_name(Sheen__Inode *dir, ProtobufCBinaryData name, Sheen__Inode *child);
/* Both leave the change time to change_touch. */
void change_attributes(Sheen__Inode *record, const Sheen__Setattr *in, uint64_t now);
bool change_access_time(Sheen__Inode *record, uint64_t read_at);
/* Sets the change time, and with @modified the other. */
void change_touch(Sheen__Inode *record, uint64_t now, bool modified);

/* Of a directory. The root, and one that was removed, is its own parent. */
static inline uint64_t inode_parent(const Sheen__Inode *dir)
{
	return dir->n_links ? dir->links[0]->parent : dir->ino;
}
