/*
 * A node is trusted to name its users, so one whose key squashes root can still pose as any other
 * user in any other group. The checks here refuse what none of those could do. The mount makes the
 * exact check, for the user behind each call.
 */
#include "mds/rights.h"

#include <sys/stat.h>
#include <unistd.h>

#include "mds/dir.h"
#include "proto/squash.h"
#include "proto/xattrs.h"

#define NAMES (W_OK | X_OK)

static bool claims(const Sheen__Reclaim *in, bool writing)
{
	for (size_t i = 0; i < in->n_holdings; i++)
		if (in->holdings[i]->owned || (writing && in->holdings[i]->n_writable))
			return true;
	return false;
}

int rights_check_read_only(const struct lnet_request *request)
{
	if (request->opcode == OP_ACQUIRE)
		return ((const Sheen__Acquire *)request->in)->write ? -EROFS : 0;
	return request->opcode == OP_RECLAIM && claims(request->in, true) ? -EROFS : 0;
}

Sheen__Context rights_context(const struct lnet_request *request)
{
	const Sheen__Context *given = *op_context(request->in);
	Sheen__Context context = SHEEN__CONTEXT__INIT;

	if (given)
		context = *given;
	if (request->who->root_squash) {
		context.uid = squash_id(context.uid);
		context.gid = squash_id(context.gid);
	}
	return context;
}

/* With an ACL the group's bits are its mask, which bounds every named user and group. */
static bool others_may(const Sheen__Inode *record, unsigned access)
{
	bool by_group = record->gid || xattrs_find(record, xattrs_name(ACL_ACCESS_NAME));

	return record->uid || (record->mode & access) == access ||
	       (by_group && (record->mode >> 3 & access) == access);
}

/* Sets *record, which lasts until the caller waits. A missing inode is the handler's to report. */
static MAY_WAIT int look_at(struct txn *txn, uint64_t ino, const Sheen__Inode **record)
{
	struct inode *inode;
	int err = txn_pin(txn, ino, &inode);

	*record = err ? NULL : inode->record;
	return err == -ESTALE ? 0 : err;
}

static MAY_WAIT int check_access(struct txn *txn, uint64_t ino, unsigned access)
{
	const Sheen__Inode *record;
	int err = look_at(txn, ino, &record);

	return !record || others_may(record, access) ? err : -EACCES;
}

static MAY_WAIT int check_owner(struct txn *txn, uint64_t ino)
{
	const Sheen__Inode *record;
	int err = look_at(txn, ino, &record);

	return !record || record->uid ? err : -EPERM;
}

static MAY_WAIT int check_removal(struct txn *txn, uint64_t parent, ProtobufCBinaryData name)
{
	const Sheen__Inode *dir;
	uint64_t child;
	int err = look_at(txn, parent, &dir);

	if (!dir)
		return err;
	if (!others_may(dir, NAMES))
		return -EACCES;
	if (dir->uid || !(dir->mode & S_ISVTX))
		return 0;
	err = dir_find(txn->mds, parent, name, &child);
	return err || !child ? err : check_owner(txn, child);
}

static MAY_WAIT int check_create(struct txn *txn, const Sheen__Create *in)
{
	const Sheen__Inode *dir;
	int err = look_at(txn, in->parent, &dir);

	if (!dir)
		return err;
	if (!others_may(dir, NAMES))
		return -EACCES;

	bool in_root_group = (dir->mode & S_ISGID) && !dir->gid;

	if (in_root_group && !S_ISDIR(in->mode) && (in->mode & S_ISGID))
		return -EPERM;
	return S_ISCHR(in->mode) || S_ISBLK(in->mode) ? -EPERM : 0;
}

static MAY_WAIT int check_rename(struct txn *txn, const Sheen__Rename *in)
{
	int err = check_removal(txn, in->parent, in->name);

	return err ? err : check_removal(txn, in->new_parent, in->new_name);
}

static MAY_WAIT int check_link(struct txn *txn, const Sheen__AddLink *in)
{
	int err = check_access(txn, in->parent, NAMES);

	return err ? err : check_access(txn, in->ino, R_OK | W_OK);
}

static MAY_WAIT int check_setattr(struct txn *txn, const Sheen__Setattr *in)
{
	const Sheen__Inode *record;
	int err = look_at(txn, in->ino, &record);

	if (!record)
		return err;
	if (!in->set_mode && !in->set_uid && !in->set_gid)
		return others_may(record, W_OK) ? 0 : -EACCES;
	if (!record->uid || (in->set_uid && in->uid != record->uid) ||
	    (in->set_gid && !in->gid && record->gid))
		return -EPERM;

	uint32_t gid = in->set_gid ? in->gid : record->gid;

	return in->set_mode && (in->mode & S_ISGID) && !gid ? -EPERM : 0;
}

static MAY_WAIT int check_set_xattr(struct txn *txn, const Sheen__SetXattr *in)
{
	if (xattrs_name_is_acl(in->name))
		return check_owner(txn, in->ino);
	if (!squash_may_change_xattr(in->name, in->remove))
		return -EPERM;
	return check_access(txn, in->ino, W_OK);
}

/* A lease to read also serves whoever runs a file, or writes part of a block. */
static MAY_WAIT int check_acquire(struct txn *txn, const Sheen__Acquire *in)
{
	const Sheen__Inode *record;
	int err = look_at(txn, in->ino, &record);

	if (!record || others_may(record, W_OK))
		return err;
	return !in->write && (others_may(record, R_OK) || others_may(record, X_OK)) ? 0 : -EACCES;
}

static MAY_WAIT int check(struct txn *txn, const void *in)
{
	const Sheen__Remove *remove = in;
	const Sheen__Readdir *readdir = in;

	switch (txn->request->opcode) {
	case OP_LOOKUP:
		return check_access(txn, ((const Sheen__Lookup *)in)->parent, X_OK);
	case OP_READDIR:
		return check_access(txn, readdir->ino, readdir->inodes ? R_OK | X_OK : R_OK);
	case OP_ACQUIRE:
		return check_acquire(txn, in);
	case OP_CREATE:
		return check_create(txn, in);
	case OP_REMOVE:
		return check_removal(txn, remove->parent, remove->name);
	case OP_LINK:
		return check_link(txn, in);
	case OP_RENAME:
		return check_rename(txn, in);
	case OP_SETATTR:
		return check_setattr(txn, in);
	case OP_SET_XATTR:
		return check_set_xattr(txn, in);
	case OP_MIGRATE:
		return check_owner(txn, ((const Sheen__Migrate *)in)->ino);
	case OP_SPILL:
		return check_access(txn, ((const Sheen__Spill *)in)->ino, W_OK);
	case OP_SET_LAYOUT:
		return check_owner(txn, ((const Sheen__SetLayout *)in)->ino);
	/* An entry of a log cannot be refused, for the client has acted on it. */
	case OP_LOG:
	case OP_RESERVE:
	case OP_OWN:
		return -EPERM;
	case OP_RECLAIM:
		return claims(in, false) ? -EPERM : 0;
	default:
		return 0;
	}
}

MAY_WAIT int rights_check_squashed(const struct txn *txn)
{
	struct txn look = txn_begin(txn->request, txn->context);

	look.session = txn->session;

	int err = check(&look, txn->request->in);

	txn_release(&look);
	return err;
}
