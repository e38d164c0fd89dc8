/*
 * Applies a client's log. Each entry runs the handler of its change, and lands in one batch with
 * the note that it has. Nothing here waits for a recall, since recalls wait for this.
 */
#include <sys/stat.h>

#include "mds/fair.h"
#include "mds/numbers.h"
#include "mds/service.h"

#define RESERVED_INODES 16384
#define REPLY_BUDGET MIB

MAY_WAIT int mds_reserve(struct txn *txn, const void *message)
{
	const Sheen__Reserve *in = message;
	Sheen__ClientRecord *record = txn->session->record;
	Sheen__ReserveReply reply = SHEEN__RESERVE_REPLY__INIT;

	if (in->used_up == record->end_ino) {
		uint64_t count = numbers_ration(txn->mds, RESERVED_INODES);

		record->next_ino = mds_new_ids(txn->mds, count);
		record->end_ino = record->next_ino + count;
		session_save(txn->mds, txn->session);
	}
	reply.start = record->next_ino;
	reply.end = record->end_ino;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

MAY_WAIT int mds_own(struct txn *txn, const void *message)
{
	const Sheen__Getattr *in = message;
	struct lease *lease;
	struct inode *dir;
	int err = txn_claim(txn, in->ino, &lease, &dir);

	if (!err && (!S_ISDIR(dir->record->mode) || ino_is_volume_root(in->ino)))
		err = -EINVAL;
	if (err)
		return err;
	txn->grant.owned = lease_take_over(txn->mds, lease, dir, txn->session);
	txn_report(txn, dir);
	return txn_check(txn);
}

static MAY_WAIT int run_change(struct txn *step)
{
	const Sheen__LogEntry *entry = step->entry;
	const Sheen__ClientRecord *record = step->session->record;

	if (!!entry->create + !!entry->remove + !!entry->rename + !!entry->setattr != 1)
		return -EINVAL;
	if (entry->remove)
		return mds_remove(step, entry->remove);
	if (entry->rename)
		return mds_rename(step, entry->rename);
	if (entry->setattr)
		return mds_setattr(step, entry->setattr);

	uint64_t id = volume_number(0, entry->new_ino);

	if (id < record->next_ino || id >= record->end_ino ||
	    volume_of(entry->new_ino) != volume_of(entry->create->parent))
		return -ERANGE;
	return mds_create(step, entry->create);
}

static MAY_WAIT int apply(struct txn *txn, const Sheen__LogEntry *entry, uint64_t number)
{
	Sheen__ClientRecord *record = txn->session->record;
	int err;

	if (!entry->caller)
		return -EINVAL;
	fair_await_turn(txn, entry);
	/* -EAGAIN: some request is looking for the new number, and is about to fail. */
	do {
		struct txn step = txn_begin(txn->request, entry->caller);

		step.session = txn->session;
		step.entry = entry;
		err = run_change(&step);
		txn_release(&step);
	} while (err == -EAGAIN && mds_pause(txn->mds, MSEC));
	if (!err)
		err = txn_check(txn);
	if (err)
		return err;

	record->logged = number;
	if (entry->create)
		record->next_ino = volume_number(0, entry->new_ino) + 1;
	session_save(txn->mds, txn->session);
	return 0;
}

/* The inodes of a reply. */
struct touched {
	struct pins *pins;
	uint64_t stamp;
	size_t bytes;
};

static MAY_WAIT int add_touched(struct touched *touched, const Sheen__LogEntry *entry)
{
	if (entry->n_inos > TXN_MAX_CLAIMS)
		return -EINVAL;
	for (size_t i = 0; i < entry->n_inos; i++) {
		struct inode *inode;
		int err = inode_get(touched->pins->mds, entry->inos[i], &inode);

		/* A repeat may come after the client has let go. */
		if (err == -ESTALE)
			continue;
		if (err)
			return err;
		if (inode->in_reply == touched->stamp) {
			inode_put(touched->pins->mds, inode);
			continue;
		}
		inode->in_reply = touched->stamp;
		touched->pins->at[touched->pins->count++] = inode;
		touched->bytes += sheen__inode__get_packed_size(inode->record);
	}
	return 0;
}

static MAY_WAIT int apply_all(struct txn *txn, const Sheen__Log *in)
{
	SCOPED(pins) struct pins pins = { .mds = txn->mds };
	struct touched touched = { &pins, .stamp = ++txn->mds->sequence };
	size_t done = 0;

	if (!in->first || !in->n_entries || in->n_entries > OPS_MAX_LOG_ENTRIES ||
	    in->first > UINT64_MAX - in->n_entries)
		return -EINVAL;
	pins.at = xcalloc(in->n_entries * TXN_MAX_CLAIMS, sizeof(void *));
	for (; done < in->n_entries && touched.bytes < REPLY_BUDGET; done++) {
		uint64_t number = in->first + done;
		int err = number > txn->session->record->logged
				  ? apply(txn, in->entries[done], number)
				  : 0;

		if (!err)
			err = add_touched(&touched, in->entries[done]);
		if (err)
			return err;
	}
	txn_reply_with_inodes(txn, pins.at, pins.count);
	((Sheen__InodeReply *)txn->reply)->logged = in->first + done - 1;
	return 0;
}

MAY_WAIT int mds_log(struct txn *txn, const void *message)
{
	struct session *session = txn->session;

	/* A repeat may arrive while the first try runs. */
	mutex_lock(&session->logging);
	int err = apply_all(txn, message);

	mutex_unlock(&session->logging);
	/* The client has acted on the change, and only joining again makes it forget that. */
	if (err && !txn_check(txn)) {
		SCOPED(heap)
		char *why = xasprintf("its log cannot be applied (%s)", strerror(-err));

		session_evict(txn->mds, session, why);
	}
	txn_await_journal(txn);
	return txn_check(txn);
}
