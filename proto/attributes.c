#include "proto/attributes.h"

#include <sys/stat.h>

#include "common/base.h"

void attributes_inherit(Sheen__Inode *child, const Sheen__Inode *parent, const Sheen__Create *in,
			uint32_t uid, uint32_t gid)
{
	child->mode = S_ISLNK(in->mode) ? in->mode : in->mode & ~(in->umask & 0777);
	child->uid = uid;
	child->gid = parent->mode & S_ISGID ? parent->gid : gid;
	child->project = parent->project;
	if (S_ISDIR(in->mode))
		child->mode |= parent->mode & S_ISGID;
	if (S_ISCHR(in->mode) || S_ISBLK(in->mode))
		child->rdev = in->rdev;
	if (S_ISLNK(in->mode)) {
		child->symlink.data = xmemdup(in->symlink.data, in->symlink.len);
		child->size = child->symlink.len = in->symlink.len;
	}
}

static void drop_privileges(Sheen__Inode *record)
{
	if (!S_ISDIR(record->mode))
		record->mode &= ~(S_ISUID | (record->mode & S_IXGRP ? S_ISGID : 0));
}

void attributes_apply(Sheen__Inode *record, const Sheen__Setattr *in)
{
	if (in->drop_privileges)
		drop_privileges(record);
	if (in->set_mode)
		record->mode = (record->mode & S_IFMT) | (in->mode & 07777);
	if (in->set_uid)
		record->uid = in->uid;
	if (in->set_gid)
		record->gid = in->gid;
	if (in->atime)
		time_assign(record->atime, in->atime);
	if (in->mtime)
		time_assign(record->mtime, in->mtime);
}

void attributes_copy(Sheen__Inode *to, const Sheen__Inode *from)
{
	to->mode = from->mode;
	to->uid = from->uid;
	to->gid = from->gid;
}
