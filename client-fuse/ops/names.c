/* Requests that find, make, remove and rename names. */
#include <stdio.h>

#include "client-fuse/ops/kernel_cache.h"
#include "client-fuse/ops/kernel_names.h"
#include "client-fuse/ops/moves.h"
#include "common/fault.h"

/* The kernel applies the answer to a change even after an invalidation, so it gets no time. */
struct fuse_entry_param entry_for(const struct mount *mount, const struct attributes *attributes)
{
	return (struct fuse_entry_param){ .ino = ino_for_kernel(mount, attributes->stat.st_ino),
					  .generation = attributes->life,
					  .attr = attributes->stat };
}

static double seconds_left(uint64_t duration, uint64_t age)
{
	return (double)(duration - min_u64(age, duration)) / SEC;
}

struct fuse_entry_param entry_to_keep(struct mount *mount, const struct attributes *attributes,
				      uint64_t age)
{
	struct fuse_entry_param entry = entry_for(mount, attributes);
	const struct stat *stat = &attributes->stat;

	entry.entry_timeout = seconds_left(attributes->name_valid_for, age);
	/* Where the answer to a GETATTR would be held back, the kernel must send one. */
	if (!attributes->estimated &&
	    !(S_ISDIR(stat->st_mode) ? kernel_names_are_stale(mount, stat->st_ino)
				     : kernel_cache_is_stale(mount, stat->st_ino)))
		entry.attr_timeout = seconds_left(attributes->valid_for, age);
	return entry;
}

static void send_entry(fuse_req_t req, struct fuse_entry_param entry)
{
	struct core *core = mount_of(req)->core;

	if (fuse_reply_entry(req, &entry))
		core_forget(core, entry.attr.st_ino, 1);
}

static void reply_entry(fuse_req_t req, int err, const struct attributes *attributes)
{
	if (err)
		fuse_reply_err(req, -err);
	else
		send_entry(req, entry_for(mount_of(req), attributes));
}

static void op_lookup(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, false);
	struct attributes found;
	int err = core_lookup(mount->core, &caller, ino_from_kernel(mount, parent), name, &found);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}

	uint64_t found_at = clock_now();

	moves_note_entry(req, ino_from_kernel(mount, parent), name, &found.stat);
	send_entry(req, entry_to_keep(mount, &found, clock_now() - found_at));
}

static void op_forget(fuse_req_t req, fuse_ino_t ino, uint64_t lookups)
{
	if (ino != FUSE_ROOT_ID)
		core_forget(mount_of(req)->core, ino, lookups);
	fuse_reply_none(req);
}

static void make(fuse_req_t req, fuse_ino_t parent, const char *name, struct new_inode what)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	struct attributes made;

	what.exclusive = true;
	what.umask = fuse_req_ctx(req)->umask;

	int err =
		core_make(mount->core, &caller, ino_from_kernel(mount, parent), name, &what, &made);

	if (!err)
		moves_note_entry(req, ino_from_kernel(mount, parent), name, &made.stat);
	reply_entry(req, err, &made);
}

static void op_mknod(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode, dev_t rdev)
{
	make(req, parent, name, (struct new_inode){ .mode = mode, .rdev = rdev });
}

static void op_mkdir(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode)
{
	make(req, parent, name, (struct new_inode){ .mode = S_IFDIR | (mode & 07777) });
}

static void op_symlink(fuse_req_t req, const char *target, fuse_ino_t parent, const char *name)
{
	make(req, parent, name, (struct new_inode){ .mode = S_IFLNK | 0777, .symlink = target });
}

static void op_readlink(fuse_req_t req, fuse_ino_t ino)
{
	char target[INODE_MAX_SYMLINK + 1];
	int err = core_readlink(mount_of(req)->core, ino, target);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_readlink(req, target);
}

static void op_link(fuse_req_t req, fuse_ino_t ino, fuse_ino_t parent, const char *name)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	struct attributes linked;

	reply_entry(
		req,
		core_link(mount->core, &caller, ino, ino_from_kernel(mount, parent), name, &linked),
		&linked);
}

static void remove_name(fuse_req_t req, fuse_ino_t parent, const char *name, bool directory)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);

	(void)fault_point(client_before_removal);
	fuse_reply_err(req, -core_remove(mount->core, &caller, ino_from_kernel(mount, parent), name,
					 directory));
}

static void op_unlink(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, false);
}

static void op_rmdir(fuse_req_t req, fuse_ino_t parent, const char *name)
{
	remove_name(req, parent, name, true);
}

static void op_rename(fuse_req_t req, fuse_ino_t parent, const char *name, fuse_ino_t new_parent,
		      const char *new_name, unsigned flags)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);

	(void)fault_point(client_before_removal);

	uint64_t from = ino_from_kernel(mount, parent), to = ino_from_kernel(mount, new_parent);
	int err = core_rename(mount->core, &caller, from, name, to, new_name, flags);

	if (!err)
		kernel_names_follow_rename(mount, from, to);
	if (!err && (flags & RENAME_EXCHANGE))
		kernel_names_follow_rename(mount, to, from);
	fuse_reply_err(req, -err);
}

void ops_add_names(struct fuse_lowlevel_ops *ops)
{
	ops->lookup = op_lookup;
	ops->forget = op_forget;
	ops->mknod = op_mknod;
	ops->mkdir = op_mkdir;
	ops->symlink = op_symlink;
	ops->readlink = op_readlink;
	ops->link = op_link;
	ops->unlink = op_unlink;
	ops->rmdir = op_rmdir;
	ops->rename = op_rename;
}
