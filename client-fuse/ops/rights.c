#include "client-fuse/ops/rights.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client-fuse/core/ticket.h"
#include "client-fuse/core/xattrs.h"
#include "client-fuse/ops/credentials.h"
#include "common/log.h"
#include "proto/squash.h"

#define NAMES (W_OK | X_OK)
/* The kernel's __FMODE_EXEC, among the flags of an open. */
#define OPEN_TO_RUN 0x20

struct check {
	struct mount *mount;
	struct fuse_in_header *request;
	struct caller caller;
	struct credentials credentials; /* read when first needed, for that is slow */
};

static void *arguments_of(const struct check *check)
{
	return check->request + 1;
}

static MAY_WAIT const struct acl_user *user_of(struct check *check)
{
	struct fuse_ctx context = { check->caller.uid, check->caller.gid,
				    (pid_t)check->request->pid, 0 };

	if (!check->credentials.user.groups)
		check->credentials = credentials_read(check->mount, &context, 0);
	return &check->credentials.user;
}

static MAY_WAIT bool in_group(struct check *check, uint32_t gid)
{
	return check->caller.gid == gid || acl_user_in_group(user_of(check), gid);
}

static MAY_WAIT int look_at(struct check *check, fuse_ino_t ino, struct stat *stat)
{
	struct attributes attributes = { 0 };
	int err = core_getattr(check->mount->core, &check->caller,
			       ino_from_kernel(check->mount, ino), &attributes);

	*stat = attributes.stat;
	return err;
}

/* As in the kernel, an ACL whose mask is empty is not looked at. */
static MAY_WAIT int permit(struct check *check, const struct stat *stat, unsigned access)
{
	SCOPED(xattr_value) struct xattr_value acl = { 0 };
	bool group_may = (stat->st_mode >> 3 & access) == access;
	bool others_may = (stat->st_mode & access) == access;

	if (check->caller.uid == stat->st_uid)
		return (stat->st_mode >> 6 & access) == access ? 0 : -EACCES;

	int err = stat->st_mode & S_IRWXG ? core_get_xattr(check->mount->core, &check->caller,
							   stat->st_ino, ACL_ACCESS_NAME, &acl)
					  : -ENODATA;

	if (!err)
		return acl_permits(acl.bytes, stat->st_gid, user_of(check), access) ? 0 : -EACCES;
	if (err != -ENODATA)
		return err;
	if (group_may != others_may && in_group(check, stat->st_gid))
		return group_may ? 0 : -EACCES;
	return others_may ? 0 : -EACCES;
}

static MAY_WAIT int check_access(struct check *check, fuse_ino_t ino, unsigned access)
{
	struct stat stat;
	int err = look_at(check, ino, &stat);

	return err ? err : permit(check, &stat, access);
}

static MAY_WAIT int check_lookup(struct check *check)
{
	return check_access(check, check->request->nodeid, X_OK);
}

static MAY_WAIT int check_open(struct check *check)
{
	const struct fuse_open_in *in = arguments_of(check);
	unsigned mode = in->flags & O_ACCMODE;
	unsigned access = (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY ? W_OK : 0);

	return check_access(check, check->request->nodeid, in->flags & OPEN_TO_RUN ? X_OK : access);
}

static MAY_WAIT int check_new_name(struct check *check)
{
	return check_access(check, check->request->nodeid, NAMES);
}

static MAY_WAIT int check_new_file(struct check *check, uint32_t *mode)
{
	struct stat dir;
	int err = look_at(check, check->request->nodeid, &dir);

	if (!err)
		err = permit(check, &dir, NAMES);
	if (err)
		return err;
	if ((*mode & S_ISGID) && (dir.st_mode & S_ISGID) && !in_group(check, dir.st_gid))
		*mode &= ~S_ISGID;
	return S_ISCHR(*mode) || S_ISBLK(*mode) ? -EPERM : 0;
}

static MAY_WAIT int check_create(struct check *check)
{
	return check_new_file(check, &((struct fuse_create_in *)arguments_of(check))->mode);
}

static MAY_WAIT int check_mknod(struct check *check)
{
	return check_new_file(check, &((struct fuse_mknod_in *)arguments_of(check))->mode);
}

/* By the rule of fs.protected_hardlinks. */
static MAY_WAIT int check_link(struct check *check)
{
	const struct fuse_link_in *in = arguments_of(check);
	struct stat file;
	int err = look_at(check, in->oldnodeid, &file);

	if (!err && file.st_uid != check->caller.uid)
		err = S_ISREG(file.st_mode) && !(file.st_mode & (S_ISUID | S_ISGID))
			      ? permit(check, &file, R_OK | W_OK)
			      : -EPERM;
	if (err)
		return err == -EACCES ? -EPERM : err;
	return check_new_name(check);
}

/* A name that is absent is the handler's to report. With @leaves, a directory's ".." changes. */
static MAY_WAIT int check_removal(struct check *check, fuse_ino_t parent, const char *name,
				  bool leaves)
{
	struct core *core = check->mount->core;
	struct attributes child;
	struct stat dir;
	int err = look_at(check, parent, &dir);

	if (!err)
		err = permit(check, &dir, NAMES);
	if (err)
		return err;

	bool guarded = (dir.st_mode & S_ISVTX) && dir.st_uid != check->caller.uid;

	if (!guarded && !leaves)
		return 0;
	err = core_lookup(core, &check->caller, dir.st_ino, name, &child);
	if (err)
		return err == -ENOENT ? 0 : err;
	if (guarded && child.stat.st_uid != check->caller.uid)
		err = -EPERM;
	else if (leaves && S_ISDIR(child.stat.st_mode))
		err = permit(check, &child.stat, W_OK);
	core_forget(core, child.stat.st_ino, 1);
	return err;
}

static MAY_WAIT int check_unlink(struct check *check)
{
	return check_removal(check, check->request->nodeid, arguments_of(check), false);
}

static MAY_WAIT int check_rename(struct check *check)
{
	const struct fuse_rename_in *in = arguments_of(check);
	const struct fuse_rename2_in *wide = arguments_of(check);
	bool has_flags = check->request->opcode == FUSE_RENAME2;
	const char *name = has_flags ? (const char *)(wide + 1) : (const char *)(in + 1);
	bool moves = in->newdir != check->request->nodeid;
	int err = check_removal(check, check->request->nodeid, name, moves);

	return err ? err
		   : check_removal(check, in->newdir, name + strlen(name) + 1,
				   moves && has_flags && (wide->flags & RENAME_EXCHANGE));
}

/* That the caller owns the inode is checked where the change is made. */
static MAY_WAIT int check_setattr(struct check *check)
{
	struct fuse_setattr_in *in = arguments_of(check);
	bool by_name = (in->valid & FATTR_SIZE) && !(in->valid & FATTR_FH);
	bool touches = !(in->valid & FATTR_SIZE) && (in->valid & FATTR_MTIME_NOW);
	struct stat stat;

	if (in->valid & FATTR_SIZE)
		in->valid |= FATTR_KILL_SUIDGID;
	if (!by_name && !touches && !(in->valid & (FATTR_MODE | FATTR_UID | FATTR_GID)))
		return 0;

	int err = look_at(check, check->request->nodeid, &stat);

	if (!err && (by_name || (touches && stat.st_uid != check->caller.uid)))
		err = permit(check, &stat, W_OK);
	if (err)
		return err;

	uint32_t gid = in->valid & FATTR_GID ? in->gid : stat.st_gid;

	if (((in->valid & FATTR_UID) && in->uid != stat.st_uid) ||
	    (gid != stat.st_gid && !in_group(check, gid)))
		return -EPERM;
	if ((in->valid & FATTR_MODE) && (in->mode & S_ISGID) && !in_group(check, gid))
		in->mode &= ~S_ISGID;
	return 0;
}

static MAY_WAIT int check_write(struct check *check)
{
	struct fuse_write_in *in = arguments_of(check);

	if (!(in->write_flags & FUSE_WRITE_CACHE))
		in->write_flags |= FUSE_WRITE_KILL_SUIDGID;
	return 0;
}

static MAY_WAIT int check_getxattr(struct check *check)
{
	const struct fuse_getxattr_in *in = arguments_of(check);
	ProtobufCBinaryData name = xattrs_name((const char *)(in + 1));

	if (xattrs_name_is_trusted(name))
		return -ENODATA;
	return squash_is_user_xattr(name) ? check_access(check, check->request->nodeid, R_OK) : 0;
}

/* ACLs and layouts take the owner, which is checked where they are changed. */
static MAY_WAIT int check_xattr_change(struct check *check)
{
	bool remove = check->request->opcode == FUSE_REMOVEXATTR;
	const char *arguments = arguments_of(check);
	ProtobufCBinaryData name =
		xattrs_name(arguments + (remove ? 0 : FUSE_COMPAT_SETXATTR_IN_SIZE));
	struct stat stat;

	if (xattrs_name_is_acl(name) || xattrs_check_name(name))
		return 0;
	if (!squash_may_change_xattr(name, remove))
		return -EPERM;

	int err = look_at(check, check->request->nodeid, &stat);

	if (err)
		return err;
	if (S_ISDIR(stat.st_mode) && (stat.st_mode & S_ISVTX) && stat.st_uid != check->caller.uid)
		return -EPERM;
	return permit(check, &stat, W_OK);
}

/* Whatever else changes a file needs a descriptor that was opened for writing. */
static const struct rule {
	MAY_WAIT int (*check_squashed)(struct check *check);
	bool changes;
} rules[] = {
	[FUSE_LOOKUP] = { check_lookup, false },
	[FUSE_OPEN] = { check_open, false },
	[FUSE_OPENDIR] = { check_open, false },
	[FUSE_GETXATTR] = { check_getxattr, false },
	[FUSE_CREATE] = { check_create, true },
	[FUSE_MKNOD] = { check_mknod, true },
	[FUSE_MKDIR] = { check_new_name, true },
	[FUSE_SYMLINK] = { check_new_name, true },
	[FUSE_LINK] = { check_link, true },
	[FUSE_UNLINK] = { check_unlink, true },
	[FUSE_RMDIR] = { check_unlink, true },
	[FUSE_RENAME] = { check_rename, true },
	[FUSE_RENAME2] = { check_rename, true },
	[FUSE_SETATTR] = { check_setattr, true },
	[FUSE_WRITE] = { check_write, true },
	[FUSE_SETXATTR] = { check_xattr_change, true },
	[FUSE_REMOVEXATTR] = { check_xattr_change, true },
};

static struct rule rule_of(const struct fuse_in_header *request)
{
	return request->opcode < ARRAY_SIZE(rules) ? rules[request->opcode] : (struct rule){ 0 };
}

/* The kernel refuses these itself, unless the mount was made before the MDS had answered. */
static bool would_change(const struct fuse_in_header *request)
{
	const struct fuse_open_in *open = (const void *)(request + 1);

	return rule_of(request).changes ||
	       (request->opcode == FUSE_OPEN && (open->flags & O_ACCMODE) != O_RDONLY);
}

static MAY_WAIT int squash(struct mount *mount, struct fuse_in_header *request)
{
	request->uid = squash_id(request->uid);
	request->gid = squash_id(request->gid);

	struct check check = { mount, request,
			       .caller = { .uid = request->uid, .gid = request->gid } };
	struct rule rule = rule_of(request);
	int err = rule.check_squashed ? rule.check_squashed(&check) : 0;

	credentials_cleanup(&check.credentials);
	return err;
}

MAY_WAIT bool rights_admit(struct mount *mount, struct fuse_in_header *request, int fd)
{
	if (!mount->joined)
		return true;

	struct core_rights rights = core_rights(mount->core);
	struct fuse_out_header answer = { sizeof(answer), 0, request->unique };

	if (rights.read_only && would_change(request))
		answer.error = -EROFS;
	else if (rights.root_squash)
		answer.error = squash(mount, request);
	if (answer.error && write(fd, &answer, sizeof(answer)) < 0)
		log_debug("cannot refuse a request: %m");
	return !answer.error;
}
