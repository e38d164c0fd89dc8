#include "proto/attributes.h"

#include <sys/stat.h>

#include "common/record.h"
#include "proto/xattrs.h"

static void set_permissions(Sheen__Inode *record, uint32_t mode)
{
	record->mode = (record->mode & ~ACCESSPERMS) | (mode & ACCESSPERMS);
}

/* A default ACL takes the umask's place. */
static void inherit_permissions(Sheen__Inode *child, const Sheen__Inode *parent, uint32_t umask)
{
	const ProtobufCBinaryData *acl = xattrs_find(parent, xattrs_name(ACL_DEFAULT_NAME));

	set_permissions(child, child->mode & (acl ? acl_mode(*acl) : ~umask));
	if (acl && !acl_is_minimal(*acl))
		acl_set_mode(xattrs_put(child, xattrs_name(ACL_ACCESS_NAME), *acl), child->mode);
	if (acl && S_ISDIR(child->mode))
		xattrs_put(child, xattrs_name(ACL_DEFAULT_NAME), *acl);
}

void attributes_inherit(Sheen__Inode *child, const Sheen__Inode *parent, const Sheen__Create *in,
			uint32_t uid, uint32_t gid)
{
	child->mode = in->mode;
	if (!S_ISLNK(in->mode))
		inherit_permissions(child, parent, in->umask);
	child->uid = uid;
	child->gid = parent->mode & S_ISGID ? parent->gid : gid;
	child->project = parent->inherits_project ? parent->project : 0;
	child->inherits_project = parent->inherits_project && S_ISDIR(in->mode);
	if (S_ISDIR(in->mode))
		child->mode |= parent->mode & S_ISGID;
	if (S_ISCHR(in->mode) || S_ISBLK(in->mode))
		child->rdev = in->rdev;
	if (S_ISLNK(in->mode)) {
		child->symlink.data = xmemdup(in->symlink.data, in->symlink.len);
		child->size = child->symlink.len = in->symlink.len;
	}
}

uint32_t attributes_privileged_bits(uint32_t mode, bool drop_setgid)
{
	if (S_ISDIR(mode))
		return 0;
	return mode & (S_ISUID | (drop_setgid || (mode & S_IXGRP) ? S_ISGID : 0));
}

bool attributes_have_capability(const Sheen__Inode *record)
{
	return xattrs_find(record, xattrs_name(XATTRS_CAPABILITY));
}

void attributes_drop_capability(Sheen__Inode *record)
{
	if (!S_ISDIR(record->mode))
		xattrs_remove(record, xattrs_name(XATTRS_CAPABILITY));
}

bool attributes_add_privileges(const Sheen__Setattr *in)
{
	return in->set_mode && (in->mode & (S_ISUID | S_ISGID));
}

static void change_mode(Sheen__Inode *record, uint32_t mode)
{
	const ProtobufCBinaryData *acl = xattrs_find(record, xattrs_name(ACL_ACCESS_NAME));

	record->mode = (record->mode & S_IFMT) | (mode & ALLPERMS);
	if (acl)
		acl_set_mode(*acl, mode);
}

void attributes_apply(Sheen__Inode *record, const Sheen__Setattr *in)
{
	if (in->drop_privileges)
		record->mode &= ~attributes_privileged_bits(record->mode, in->drop_setgid);
	if (in->drop_capability || in->set_uid || in->set_gid)
		attributes_drop_capability(record);
	if (in->set_mode)
		change_mode(record, in->mode);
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

	Sheen__Xattrs *xattrs = from->xattrs ? message_copy(&from->xattrs->base) : NULL;

	message_free(to->xattrs);
	to->xattrs = xattrs;
}

/* Removing an ACL that is not there succeeds, and the flags mean nothing. */
static int check_acl(const Sheen__Inode *record, const Sheen__SetXattr *in)
{
	if (S_ISLNK(record->mode))
		return -EOPNOTSUPP;
	if (in->remove)
		return 0;
	if (xattrs_name_is(in->name, ACL_DEFAULT_NAME) && !S_ISDIR(record->mode))
		return -EACCES;
	return acl_check(in->value);
}

int attributes_check_xattr(const Sheen__Inode *record, const Sheen__SetXattr *in)
{
	int err = xattrs_check_name(in->name);

	if (err)
		return err;
	if (xattrs_name_is_acl(in->name))
		return check_acl(record, in);

	bool exists = xattrs_find(record, in->name);

	if (!exists && (in->remove || in->replace))
		return -ENODATA;
	if (in->remove)
		return 0;
	if (exists && in->create)
		return -EEXIST;
	return xattrs_fit(record, in->name, in->value.len) ? 0 : -ENOSPC;
}

static bool sets_access_acl(const Sheen__SetXattr *in)
{
	return !in->remove && xattrs_name_is(in->name, ACL_ACCESS_NAME);
}

void attributes_set_xattr(Sheen__Inode *record, const Sheen__SetXattr *in)
{
	if (sets_access_acl(in)) {
		set_permissions(record, acl_mode(in->value));
		if (in->drop_setgid)
			record->mode &= ~S_ISGID;
	}
	if (in->remove || (sets_access_acl(in) && acl_is_minimal(in->value)))
		xattrs_remove(record, in->name);
	else
		xattrs_put(record, in->name, in->value);
}

/* An ACL can let the group run a setgid file. */
bool attributes_xattr_adds_privileges(const Sheen__Inode *record, const Sheen__SetXattr *in)
{
	if (sets_access_acl(in))
		return record->mode & S_ISGID;
	return !in->remove && xattrs_name_is(in->name, XATTRS_CAPABILITY);
}
