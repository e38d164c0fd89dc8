/* Changes that the MDS makes itself, and that add to an account. */
#include <sys/stat.h>

#include "mds/accounts/allowances.h"
#include "mds/audit.h"
#include "mds/service.h"

#define FIRST_PAUSE MSEC
#define LONGEST_PAUSE (50 * MSEC)

static bool is_limited(const struct txn *txn, const struct inode *inode)
{
	const struct account *volume = ledger_volume(txn->mds, volume_of(inode->node.key));

	return !txn->entry && volume && volume->limited;
}

/* What clients do to answer a round takes no claim. */
static MAY_WAIT int await_room(struct txn *txn, struct demand *demand)
{
	struct mds *mds = txn->mds;
	uint64_t waited = 0; /* by the pauses, so that a time in which the MDS was frozen is none */
	int err;

	demand->since = ++mds->sequence;
	for (uint64_t pause = FIRST_PAUSE; (err = allowances_judge(mds, demand)) == -EAGAIN;
	     pause = min_u64(2 * pause, LONGEST_PAUSE)) {
		waited += pause;
		if (waited > mds->settings->mds_client_timeout + OPS_ROOM_PATIENCE)
			return -EDQUOT;
		if (!mds_pause(mds, pause))
			return -ECANCELED;
	}
	return err ? err : txn_check(txn);
}

MAY_WAIT int accounts_admit_create(struct txn *txn, const struct inode *dir)
{
	const Sheen__Context *caller = txn->context;

	if (!is_limited(txn, dir))
		return 0;

	struct demand demand = { payers_of_new(dir->record, caller->uid, caller->gid),
				 .amounts[MEASURE_FILES] = 1 };

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		demand.binds[kind] = account_binds(kind, !caller->uid);
	return await_room(txn, &demand);
}

static MAY_WAIT int admit_transfer(struct txn *txn, struct lease *lease, const struct inode *inode,
				   struct payers to)
{
	struct demand demand = { .payers = to };
	bool moves = false;

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++) {
		bool changes = to.ids[kind] != payers_of(inode->record).ids[kind];

		demand.binds[kind] = changes && account_binds(kind, !txn->context->uid);
		moves |= changes;
	}
	if (!moves || !is_limited(txn, inode))
		return 0;

	int err = lease_recall_writers(txn->mds, lease, txn->session);

	demand.amounts[MEASURE_BYTES] = inode->share.bytes;
	demand.amounts[MEASURE_FILES] = inode->share.counts;
	return err ? err : await_room(txn, &demand);
}

MAY_WAIT int accounts_admit_setattr(struct txn *txn, struct lease *lease, const struct inode *inode,
				    const Sheen__Setattr *in)
{
	struct payers to = payers_of(inode->record);

	if (in->set_uid)
		to.ids[ACCOUNT_USER] = in->uid;
	if (in->set_gid)
		to.ids[ACCOUNT_GROUP] = in->gid;
	return admit_transfer(txn, lease, inode, to);
}

MAY_WAIT int mds_set_project(struct txn *txn, const void *message)
{
	const Sheen__SetProject *in = message;
	const Sheen__Project *wish = in->project;
	const struct identity *who = txn->request->who;
	struct lease *lease;
	struct inode *inode;

	if (!wish)
		return -EINVAL;
	/* Or an owner could leave a project that is full. */
	if (who->root_squash || (txn->context->uid && who->role != KEY_ADMIN))
		return -EPERM;

	int err = txn_claim(txn, in->ino, &lease, &inode);

	if (err)
		return err;

	Sheen__Inode *record = inode->record;
	struct payers to = payers_of(record);

	if (!wish->keep_id)
		to.ids[ACCOUNT_PROJECT] = wish->id;
	err = lease_recall_attributes(txn->mds, lease, txn->session);
	if (!err)
		err = mds_report_current(txn, inode);
	if (!err)
		err = admit_transfer(txn, lease, inode, to);
	if (err)
		return err;

	record->project = to.ids[ACCOUNT_PROJECT];
	if (!wish->keep_inherit)
		record->inherits_project = wish->inherit && S_ISDIR(record->mode);
	audit_setting(txn, "project", inode, "-p %" PRIu32 "%s", record->project,
		      record->inherits_project ? " -s" : "");
	txn_save(txn, inode, false);
	return 0;
}
