/* Calls about one inode: attributes, leases and layout. */
#include <sys/stat.h>

#include "mds/audit.h"
#include "mds/placement.h"
#include "mds/restored.h"
#include "mds/service.h"
#include "mds/volume/sharing.h"
#include "mds/volume/view.h"
#include "proto/attributes.h"

#define TENDING_POLL (10 * MSEC)

MAY_WAIT int mds_report_current(struct txn *txn, struct inode *inode)
{
	struct mds *mds = txn->mds;
	uint64_t ino = inode->node.key, truncations;
	/* The reference keeps an orphan from being destroyed before the client holds it. */
	struct lease *lease = lease_get(mds, ino);
	int err;

	/* A size from before a truncation must not be paired with the inode from after it. */
	do {
		truncations = lease->truncations;
		txn->pending_size = 0;
		sheen__time__init(&txn->pending_mtime);
		err = lease_glimpse(mds, ino, txn->session, &txn->pending_size,
				    &txn->pending_mtime);
	} while (!err && truncations != lease->truncations);

	if (!err)
		err = txn_check(txn);
	if (!err)
		lease_hold(mds, ino, txn->session);
	lease_put(mds, lease);
	txn_report(txn, inode);
	return err;
}

MAY_WAIT int mds_getattr(struct txn *txn, const void *message)
{
	const Sheen__Getattr *in = message;
	struct inode *inode;
	int err = txn_pin(txn, in->ino, &inode);

	return err ? err : mds_report_current(txn, inode);
}

MAY_WAIT int mds_sync(struct txn *txn, const void *message)
{
	const Sheen__Getattr *in = message;
	struct lease *lease;
	struct inode *inode;

	if (ino_is_read_only(in->ino))
		return mds_getattr(txn, in);

	int err = txn_claim(txn, in->ino, &lease, &inode);

	if (!err)
		err = lease_recall_writers(txn->mds, lease, txn->session);
	if (!err)
		txn_report(txn, inode);
	return err;
}

MAY_WAIT int mds_setattr(struct txn *txn, const void *message)
{
	const Sheen__Setattr *in = message;
	struct lease *lease;
	struct inode *inode;

	if (!time_is_valid(in->atime) || !time_is_valid(in->mtime))
		return -EINVAL;

	int err = txn_claim(txn, in->ino, &lease, &inode);

	if (!err && in->as_owner && in->owner != inode->record->uid)
		err = -EPERM;
	/* Or a write that came before would set the time after, or a later one keep setuid. */
	if (!err && (in->mtime || attributes_add_privileges(in)))
		err = lease_recall_writers(txn->mds, lease, txn->session);
	if (!err)
		err = lease_recall_for(
			txn->mds, lease, txn->session,
			(struct impending){ .new_owner = in->set_uid || in->set_gid });
	if (!err)
		err = mds_report_current(txn, inode);
	if (!err)
		err = accounts_admit_setattr(txn, lease, inode, in);
	if (err)
		return err;

	change_attributes(inode->record, in, txn_time(txn));
	if (in->set_uid || in->set_gid)
		audit_setting(txn, "chown", inode, "%" PRIu32 ":%" PRIu32, inode->record->uid,
			      inode->record->gid);
	else if (in->set_mode)
		audit_setting(txn, "chmod", inode, "%04" PRIo32, inode->record->mode & ALLPERMS);
	txn_save(txn, inode, false);
	return 0;
}

MAY_WAIT int mds_access(struct txn *txn, const void *message)
{
	const Sheen__Access *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	if (in->n_inos != in->n_times)
		return -EINVAL;
	for (size_t i = 0; i < in->n_inos && !txn_check(txn); i++) {
		struct inode *inode;

		if (ino_is_read_only(in->inos[i]) || inode_get(txn->mds, in->inos[i], &inode))
			continue;
		if (change_access_time(inode->record, in->times[i]))
			inode_save(txn->mds, inode);
		inode_put(txn->mds, inode);
	}
	txn_await_journal(txn);
	txn_reply(txn, &reply.base);
	return txn_check(txn);
}

/* -EAGAIN if it has to start again. */
static MAY_WAIT int claim_range(struct txn *txn, const Sheen__Acquire *in, struct inode **inode)
{
	struct range range = { in->start, in->end };
	struct mds *mds = txn->mds;
	struct lease *lease;

	if (ino_is_in_view(in->ino) && !in->write)
		return view_claim_for_reading(txn, in->ino, inode);
	if (in->write)
		sharing_await_turn(mds, in->ino);

	int err = txn_claim(txn, in->ino, &lease, inode);

	if (!err && !S_ISREG((*inode)->record->mode))
		err = -EINVAL;
	if (!err)
		err = lease_make_way(mds, lease, txn->session, range, in->write);
	if (!err)
		err = restored_admit(txn, *inode, in->write);
	return !err && in->write ? sharing_end(mds, lease, *inode) : err;
}

MAY_WAIT int mds_acquire(struct txn *txn, const void *message)
{
	const Sheen__Acquire *in = message;
	struct range range = { in->start, in->end };
	struct mds *mds = txn->mds;
	struct inode *inode;
	int err;

	if (range.start >= range.end)
		return -EINVAL;
	while ((err = claim_range(txn, in, &inode)) == -EAGAIN)
		txn_release(txn);
	if (err || (err = txn_check(txn)))
		return err;
	lease_grant_range(mds, lease_hold(mds, in->ino, txn->session), range, in->write,
			  &txn->grant);
	txn_report(txn, inode);
	return 0;
}

MAY_WAIT int mds_release(struct txn *txn, const void *message)
{
	const Sheen__Release *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	if (in->n_inos != in->n_sequences)
		return -EINVAL;
	for (size_t i = 0; i < in->n_inos; i++) {
		struct holder *holder = lease_find_holder(txn->mds, in->inos[i], txn->session);

		if (holder && holder->sequence <= in->sequences[i])
			lease_release(txn->mds, holder);
	}
	txn_reply(txn, &reply.base);
	return 0;
}

static MAY_WAIT int claim_for_layout(struct txn *txn, const Sheen__SetLayout *in,
				     struct inode **inode)
{
	struct lease *lease;
	int err;

	/* An empty file may be getting other targets, which must not lose its layout meanwhile. */
	while (!(err = txn_claim(txn, in->ino, &lease, inode)) && lease->tended) {
		txn_release(txn);
		if (!mds_pause(txn->mds, TENDING_POLL))
			return -ECANCELED;
		if (inode_peek(txn->mds, in->ino) && inode_peek(txn->mds, in->ino)->data_version)
			return -EEXIST;
	}

	if (!err && S_ISDIR((*inode)->record->mode))
		err = lease_recall_attributes(txn->mds, lease, NULL);
	/* A file in a log gets the root's default when it lands, and may have been made knowing it.
	 */
	if (!err && ino_is_volume_root(in->ino))
		err = lease_collect_logs(txn->mds);
	if (err || S_ISDIR((*inode)->record->mode))
		return err;
	if (!S_ISREG((*inode)->record->mode) || !in->layout)
		return -EINVAL;

	/* With no asker, so that the caller's own writes are committed too. */
	err = lease_make_way(txn->mds, lease, NULL, RANGE_ALL, true);
	return !err && (*inode)->record->data_version ? -EEXIST : err;
}

MAY_WAIT int mds_set_layout(struct txn *txn, const void *message)
{
	const Sheen__SetLayout *in = message;
	Sheen__Layout *layout = NULL;
	struct inode *inode;
	int err = claim_for_layout(txn, in, &inode);

	if (!err)
		err = txn_check(txn);
	if (!err && in->layout)
		err = placement_accept(txn->mds, in->layout, &layout, txn->request->error);
	if (err)
		return err;

	audit_layout(txn, "setstripe", inode, layout);
	if (layout && S_ISREG(inode->record->mode))
		placement_assign(txn->mds, in->ino, layout->components[0]);
	message_free(inode->record->layout);
	inode->record->layout = layout;
	txn_save(txn, inode, false);
	return 0;
}

MAY_WAIT int mds_default_layout(struct txn *txn, const void *message)
{
	const Sheen__GetDefaultLayout *in = message;
	struct inode *root;
	int err = txn_pin(txn, volume_root(volume_of(in->ino)), &root);

	if (!err)
		txn->reply = placement_default(NULL, root->record->layout);
	return err;
}
