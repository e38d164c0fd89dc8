/*
 * What clients have read, and have open. A client holds a file until the MDS has heard that it read
 * it, so the holders know all that the inode does not. client-fuse/core/uses.h has their side.
 */
#include <sys/stat.h>

#include "mds/policy/state.h"
#include "mds/service.h"

#define CLIENTS_AT_ONCE 256

MAY_WAIT int mds_use(struct txn *txn, const void *message)
{
	const Sheen__Use *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	struct mds *mds = txn->mds;

	for (size_t i = 0; i < in->n_inos && policy_grain(mds) && !txn_check(txn); i++) {
		SCOPED(pin) struct pin file = { 0 };

		if (ino_is_read_only(in->inos[i]) || pin_inode(&file, mds, in->inos[i]))
			continue;

		Sheen__Inode *record = file.inode->record;
		uint64_t now = clock_wall();

		/* A crowd that reads one file changes it once. Clients use half of the grain. */
		if (!S_ISREG(record->mode) || !record->n_links ||
		    (record->read_at > record->moved_at &&
		     now < record->read_at + policy_grain(mds) / 4))
			continue;
		record->read_at = now;
		inode_save(mds, file.inode);
	}
	txn_await_journal(txn);
	txn_reply(txn, &reply.base);
	return txn_check(txn);
}

struct question {
	struct mds *mds;
	struct session *session;
	uint64_t ino;
	bool about_writing;
};

static MAY_WAIT int ask(void *arg)
{
	const struct question *question = arg;
	Sheen__InUse request = SHEEN__IN_USE__INIT;
	struct lnet_call call = { .opcode = OP_IN_USE, .request = &request.base };

	request.epoch = question->mds->epoch;
	request.ino = question->ino;

	int err = session_call(question->mds, question->session, &call);

	session_put(question->session);
	if (err)
		return err == -ESHUTDOWN ? -EBUSY : err;

	SCOPED(message) Sheen__InUseReply *reply = call.reply;

	return reply->written || (reply->used && !question->about_writing) ? -EBUSY : 0;
}

/* A lookup takes no claim, so a client that has answered may have opened the file since. */
static bool was_granted_since(struct mds *mds, uint64_t ino, uint64_t sequence)
{
	const struct lease *lease = lease_find(mds, ino);

	if (!lease)
		return false;
	list_for_each(holder, &lease->holders, struct holder, in_lease)
		if (holder->sequence > sequence)
			return true;
	return false;
}

MAY_WAIT int uses_ask(struct mds *mds, uint64_t ino, bool writers_only)
{
	SCOPED(heap) struct question *questions = NULL;
	const struct lease *lease = lease_find(mds, ino);
	uint64_t sequence = mds->sequence;
	struct group group;
	size_t count = 0;

	if (!lease)
		return 0;
	list_for_each(holder, &lease->holders, struct holder, in_lease) {
		if (writers_only && list_empty(&holder->as_writer))
			continue;
		questions = xrealloc(questions, (count + 1) * sizeof(*questions));
		questions[count++] =
			(struct question){ mds, session_get(holder->session), ino, writers_only };
	}
	group_init(&group, CLIENTS_AT_ONCE);
	for (size_t i = 0; i < count; i++)
		group_spawn(&group, ask, &questions[i]);

	int err = group_join(&group);

	return !err && !writers_only && was_granted_since(mds, ino, sequence) ? -EBUSY : err;
}
