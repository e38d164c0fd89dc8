/* Calls about extended attributes. Clients read them from the inode. */
#include "mds/service.h"
#include "proto/attributes.h"

MAY_WAIT int mds_set_xattr(struct txn *txn, const void *message)
{
	const Sheen__SetXattr *in = message;
	struct lease *lease;
	struct inode *inode;
	int err = txn_claim(txn, in->ino, &lease, &inode);

	if (!err && in->as_owner && txn->context->uid != inode->record->uid)
		err = -EPERM;
	/* Under the claim this stays true: a truncation takes none, but only removes. */
	if (!err)
		err = attributes_check_xattr(inode->record, in);
	if (!err && attributes_xattr_adds_privileges(inode->record, in))
		err = lease_recall_writers(txn->mds, lease, txn->session);
	if (!err)
		err = lease_recall_attributes(txn->mds, lease, txn->session);
	if (!err)
		err = mds_report_current(txn, inode);
	if (err)
		return err;

	attributes_set_xattr(inode->record, in);
	txn_save(txn, inode, false);
	return 0;
}
