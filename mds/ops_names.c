/* Calls that change names. The client's kernel has checked permissions. */
#include <sys/stat.h>

#include "mds/audit.h"
#include "mds/dir.h"
#include "mds/orphan.h"
#include "mds/placement.h"
#include "mds/room.h"
#include "mds/service.h"
#include "mds/volume/volumes.h"
#include "proto/attributes.h"

static bool is_directory(const struct inode *inode)
{
	return inode && S_ISDIR(inode->record->mode);
}

static struct inode *make_inode(struct txn *txn, const Sheen__Create *in, const struct inode *dir,
				const struct inode *root)
{
	struct inode *inode = txn_create_inode(txn, volume_of(in->parent), in->mode);
	const Sheen__Inode *parent = dir->record;
	Sheen__Inode *child = inode->record;

	attributes_inherit(child, parent, in, txn->context->uid, txn->context->gid);
	change_inherit_default(child, parent);
	if (S_ISREG(child->mode)) {
		child->layout = placement_default(parent->layout, root->record->layout);
		Sheen__Component *first = child->layout->components[0];

		/* With no OST yet an empty file can still be made; writing tries again. */
		if (txn->entry && txn->entry->target)
			placement_start_on(txn->mds, child->ino, first, txn->entry->target);
		else
			placement_assign(txn->mds, child->ino, first);
	}
	return inode;
}

static const char *action_of(uint32_t mode)
{
	if (S_ISREG(mode) || S_ISDIR(mode))
		return S_ISREG(mode) ? "create" : "mkdir";
	return S_ISLNK(mode) ? "symlink" : "mknod";
}

MAY_WAIT int mds_create(struct txn *txn, const void *message)
{
	const Sheen__Create *in = message;
	struct name name = { .parent = in->parent, .text = in->name };
	struct mds *mds = txn->mds;
	struct inode *root;
	int err = change_check_create(in);
	/* A name in a log was accepted while there was room, and the reserve is kept for it. */
	bool fits = err || txn->entry || room_await(mds);

	if (!err)
		err = txn_claim_names(txn, &name, 1, false, 0);
	if (!err)
		err = txn_pin(txn, volume_root(volume_of(in->parent)), &root);
	if (!err)
		err = txn_check(txn);
	if (err)
		return err;
	if (name.child) {
		txn->existed = true;
		return in->exclusive || txn->entry ? -EEXIST : mds_report_current(txn, name.child);
	}

	if (!fits)
		return -ENOSPC;
	err = accounts_admit_create(txn, name.dir);
	if (err)
		return err;
	if (txn->entry && inode_is_cached(mds, txn->entry->new_ino))
		return -EAGAIN;

	struct inode *child = make_inode(txn, in, name.dir, root);

	dir_add(mds, name.dir, name.text, child);
	inode_save(mds, child);
	txn_report(txn, child);
	txn_save(txn, name.dir, true);

	audit_name(txn, action_of(in->mode), child, &name, NULL);

	struct holder *holder = lease_hold(mds, child->node.key, txn->session);

	holder->lease->uncovered = true;
	/* A log's entries land before their client has halted. */
	if (!txn->entry && volume_is_halting(mds, in->parent))
		return 0;
	if (in->write)
		lease_grant_range(mds, holder, RANGE_ALL, true, &txn->grant);
	txn->grant.owned = txn->entry || (is_directory(child) && !txn->request->who->root_squash);
	if (txn->grant.owned)
		lease_grant_ownership(holder, is_directory(child));
	return 0;
}

static int check_same_volume(uint64_t from, uint64_t to)
{
	if (ino_is_read_only(to))
		return -EROFS;
	return volume_of(from) == volume_of(to) ? 0 : -EXDEV;
}

MAY_WAIT int mds_link(struct txn *txn, const void *message)
{
	const Sheen__AddLink *in = message;
	struct name name = { .parent = in->parent, .text = in->name };
	struct inode *file;
	bool fits = room_await(txn->mds);
	int err = check_same_volume(in->ino, in->parent);

	if (!err)
		err = txn_claim_names(txn, &name, 1, false, in->ino);

	if (!err)
		err = txn_pin(txn, in->ino, &file);
	if (err)
		return err;
	if (name.child)
		return -EEXIST;
	if (is_directory(file))
		return -EPERM;
	if (!file->record->nlink)
		return -ENOENT;
	if (file->record->nlink >= INODE_MAX_LINKS)
		return -EMLINK;
	if (!change_project_admits(name.dir->record, file->record))
		return -EXDEV;
	if (!fits)
		return -ENOSPC;

	err = mds_report_current(txn, file);
	if (err)
		return err;
	dir_add(txn->mds, name.dir, name.text, file);
	audit_name(txn, "link", file, &name, NULL);
	txn_save(txn, file, false);
	txn_save(txn, name.dir, true);
	return 0;
}

/* A directory that was taken over may have some. */
static bool has_other_holders(struct txn *txn, const struct inode *owned)
{
	const struct list *holders = &lease_find(txn->mds, owned->node.key)->holders;

	return holders->next != holders->prev;
}

/*
 * Reads names with no claim, and tells whether that shows them as they all were at one moment. A
 * client that hears of a name drops its kernel's entry, and a working directory there loses its
 * path. So a change that is bound to fail is found out first.
 */
static MAY_WAIT bool glance_at(struct txn *txn, struct name *names, size_t count)
{
	uint64_t changes[2];
	bool whole = !txn->entry;

	for (size_t i = 0; whole && i < count; i++) {
		whole = !txn_pin_directory(txn, names[i].parent, &names[i].dir);
		changes[i] = whole ? names[i].dir->name_changes : 0;
		whole = whole &&
			!txn_pin_child(txn, names[i].parent, names[i].text, &names[i].child);
	}
	for (size_t i = 0; whole && i < count; i++)
		whole = changes[i] == names[i].dir->name_changes;
	return whole;
}

/* Tells whether the client has let go of the inode, and nobody else has it. */
static bool release_with_name(struct txn *txn, const struct inode *inode)
{
	struct lease *lease =
		txn->entry && txn->entry->release ? lease_find(txn->mds, inode->node.key) : NULL;

	/* Those are its owner's and this claim's. */
	if (!lease || lease->references != 2 || lease->dead_count)
		return false;
	lease_release(txn->mds, lease->owner);
	return true;
}

static void unlink_name(struct txn *txn, const struct name *name)
{
	dir_remove(txn->mds, name->dir, name->text, name->child);
	room_note_freed(txn->mds, 2 * name->text.len);
	if (!name->child->record->nlink && release_with_name(txn, name->child)) {
		orphan_destroy(txn->mds, name->child);
		return;
	}
	txn_save(txn, name->child, false);
	if (!name->child->record->nlink)
		orphan_add(txn->mds, name->child,
			   !txn->entry || has_other_holders(txn, name->child));
}

MAY_WAIT int mds_remove(struct txn *txn, const void *message)
{
	const Sheen__Remove *in = message;
	struct name name = { .parent = in->parent, .text = in->name };
	int err = in->directory && glance_at(txn, &name, 1) && name.child
			  ? change_check_removal(name.child->record, true)
			  : 0;

	if (!err)
		err = txn_claim_names(txn, &name, 1, true, 0);

	if (!err)
		err = name.child ? change_check_removal(name.child->record, in->directory)
				 : -ENOENT;
	if (!err)
		err = change_check_victim(name.child->record, in->victim);
	if (err)
		return err;
	audit_name(txn, in->directory ? "rmdir" : "unlink", name.child, &name, NULL);
	unlink_name(txn, &name);
	txn_save(txn, name.dir, true);
	return 0;
}

/* -EINVAL if @dir is @moved or lies under it. */
static MAY_WAIT int check_not_within(struct txn *txn, uint64_t dir, const struct inode *moved)
{
	for (uint64_t below = 0; is_directory(moved) && dir != below;) {
		struct inode *step;

		if (dir == moved->node.key)
			return -EINVAL;

		int err = inode_get(txn->mds, dir, &step);

		if (err)
			return err;
		below = dir;
		dir = inode_parent(step->record);
		inode_put(txn->mds, step);
	}
	return 0;
}

/* Two directories that moved at once could each end up under the other, so they take turns. */
static MAY_WAIT int claim_for_rename(struct txn *txn, struct name *names)
{
	int err = txn_claim_names(txn, names, 2, true, 0);

	if (err || names[0].parent == names[1].parent ||
	    (!is_directory(names[0].child) && !is_directory(names[1].child)))
		return err;
	if (txn->entry)
		return -EINVAL;

	txn_release(txn);
	txn_freeze_ancestry(txn);
	return txn_claim_names(txn, names, 2, true, 0);
}

static MAY_WAIT int check_rename(struct txn *txn, const Sheen__Rename *in, const struct name *from,
				 const struct name *to)
{
	int err = 0;

	if (!from->child || (in->exchange && !to->child))
		return -ENOENT;
	if (in->no_replace && to->child)
		return -EEXIST;
	if (from->parent != to->parent) {
		if (!change_project_admits(to->dir->record, from->child->record) ||
		    (in->exchange && !change_project_admits(from->dir->record, to->child->record)))
			return -EXDEV;
		err = check_not_within(txn, to->parent, from->child);
		if (!err && in->exchange)
			err = check_not_within(txn, from->parent, to->child);
	}
	if (!err && to->child && to->child != from->child && !in->exchange)
		err = change_check_removal(to->child->record, is_directory(from->child));
	if (!err)
		err = change_check_victim(to->child ? to->child->record : NULL, in->victim);
	return err ? err : txn_check(txn);
}

static MAY_WAIT int foresee_refusal(struct txn *txn, const Sheen__Rename *in, struct name *names)
{
	if (in->exchange)
		return in->no_replace ? -EINVAL : 0;
	if (!glance_at(txn, names, 2) || !names[0].child || !names[1].child)
		return 0;
	if (in->no_replace)
		return -EEXIST;
	/* Moving a directory under itself is an error of its own, which takes claims to find. */
	if (names[0].child == names[1].child ||
	    (in->parent != in->new_parent && names[0].child->record->nlink > 2))
		return 0;
	return names[0].child == names[1].dir
		       ? 0
		       : change_check_removal(names[1].child->record, is_directory(names[0].child));
}

MAY_WAIT int mds_rename(struct txn *txn, const void *message)
{
	const Sheen__Rename *in = message;
	struct name names[] = { { .parent = in->parent, .text = in->name },
				{ .parent = in->new_parent, .text = in->new_name } };
	const struct name *from = &names[0], *to = &names[1];
	struct mds *mds = txn->mds;
	int err = check_same_volume(in->parent, in->new_parent);

	if (!err)
		err = foresee_refusal(txn, in, names);
	if (!err)
		err = claim_for_rename(txn, names);

	if (!err)
		err = check_rename(txn, in, from, to);
	if (err || from->child == to->child)
		return err;

	if (to->child && !in->exchange)
		audit_name(txn, is_directory(to->child) ? "rmdir" : "unlink", to->child, to, NULL);
	audit_name(txn, in->exchange ? "exchange" : "rename", from->child, from, to);
	dir_remove(mds, from->dir, from->text, from->child);
	if (in->exchange) {
		dir_remove(mds, to->dir, to->text, to->child);
		dir_add(mds, from->dir, from->text, to->child);
		txn_save(txn, to->child, false);
	} else if (to->child) {
		unlink_name(txn, to);
	}
	dir_add(mds, to->dir, to->text, from->child);
	txn_save(txn, from->child, false);
	txn_save(txn, from->dir, true);
	txn_save(txn, to->dir, true);
	return 0;
}
