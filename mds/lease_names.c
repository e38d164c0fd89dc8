/* Directory leases and ownership. mds/lease.h has the rules. */
#include <sys/stat.h>

#include "common/counters.h"
#include "common/fault.h"
#include "mds/inode.h"
#include "mds/lease.h"

bool lease_grant_names(struct mds *mds, uint64_t dir, struct session *session, Sheen__Grant *grant)
{
	const struct lease *lease = lease_find(mds, dir);

	if (session->ended || (lease && (lease->claim.held || lease_is_fought_over(lease))))
		return false;

	struct holder *holder = lease_hold(mds, dir, session);

	holder->names = true;
	grant->names = true;
	grant->sequence = holder->sequence = ++mds->sequence;
	lease_set_cacher(holder);
	return true;
}

static bool is_quiet(const struct lease *lease)
{
	if (lease->claim.held || lease->owner || lease->dead_count || lease->cuts ||
	    lease_was_just_recalled(lease))
		return false;
	list_for_each(holder, &lease->writers, struct holder, as_writer)
		if (holder->writable.count)
			return false;
	return true;
}

bool lease_cover(struct mds *mds, uint64_t dir, struct session *session, const Sheen__Inode *child)
{
	struct lease *lease = lease_find(mds, child->ino);

	if (S_ISDIR(child->mode) || child->n_links != 1 || child->links[0]->parent != dir)
		return false;
	if (child->restored)
		return false;
	if (lease && (!is_quiet(lease) || lease_find_holder(mds, child->ino, session)))
		return false;
	if (lease)
		lease->uncovered = false;
	lease_set_coverer(lease_find_holder(mds, dir, session));
	return true;
}

struct notice {
	struct mds *mds;
	struct session *session;
	enum opcode opcode;
	Sheen__Notice message;
};

static void adopt_covered(const struct notice *notice)
{
	struct holder *holder = lease_hold(notice->mds, notice->message.ino, notice->session);

	holder->sequence = max_u64(holder->sequence, notice->message.sequence);
	ranges_add(&holder->readable, RANGE_ALL);
	lease_set_cacher(holder);
}

static MAY_WAIT int send_notice(void *arg)
{
	SCOPED(heap) struct notice *notice = arg;
	struct lnet_call call = { .opcode = notice->opcode, .request = &notice->message.base };
	bool uncovers = notice->opcode == OP_UNCOVER;
	bool dropped = uncovers && fault_point(mds_drop_recall);
	int err = dropped ? -ESHUTDOWN : session_call(notice->mds, notice->session, &call);

	if (!err && uncovers && ((Sheen__UncoverReply *)call.reply)->covered &&
	    !notice->session->ended)
		adopt_covered(notice);
	if (!err)
		message_free(call.reply);
	session_put(notice->session);
	return err == -ESHUTDOWN ? 0 : err;
}

static void start_notice(struct mds *mds, struct group *group, struct session *session,
			 enum opcode opcode, uint64_t ino)
{
	struct notice notice = { mds, session_get(session), opcode, SHEEN__NOTICE__INIT };

	notice.message.epoch = mds->epoch;
	notice.message.ino = ino;
	notice.message.sequence = ++mds->sequence;
	counter_add(mds_recalls, 1);
	group_spawn(group, send_notice, xmemdup(&notice, sizeof(notice)));
}

MAY_WAIT int lease_uncover(struct mds *mds, struct lease *lease)
{
	struct inode *inode;

	if (lease->uncovered)
		return 0;

	int err = inode_get(mds, lease->node.key, &inode);

	if (err)
		return err == -ESTALE ? 0 : err;

	const Sheen__Inode *record = inode->record;
	struct lease *dir = S_ISDIR(record->mode) || record->n_links != 1
				    ? NULL
				    : lease_find(mds, record->links[0]->parent);
	struct group group;

	inode_put(mds, inode);
	group_init(&group, 0);
	if (dir)
		list_for_each(holder, &dir->coverers, struct holder, as_coverer)
			start_notice(mds, &group, holder->session, OP_UNCOVER, lease->node.key);
	err = group_join(&group);
	lease->uncovered = !err;
	return err;
}

void lease_grant_ownership(struct mds *mds, struct holder *holder, bool directory)
{
	holder->names = directory;
	lease_set_cacher(holder);
	lease_set_owner(holder->lease, holder);
}

MAY_WAIT int lease_disown(struct mds *mds, uint64_t ino, const struct session *spared)
{
	struct lease *lease = lease_find(mds, ino);
	struct group group;

	if (!lease || !lease->owner || lease->owner->session == spared)
		return 0;
	lease->references++;
	group_init(&group, 0);
	start_notice(mds, &group, lease->owner->session, OP_DISOWN, ino);

	int err = group_join(&group);

	if (!err)
		lease_set_owner(lease, NULL);
	lease_put(mds, lease);
	return err;
}

/* Nobody owns the root, so disowning it takes nothing away. */
MAY_WAIT int lease_collect_logs(struct mds *mds)
{
	struct group group;

	group_init(&group, 0);
	for (struct tree_node *node = tree_first(&mds->sessions); node; node = tree_next(node)) {
		struct session *session = tree_item(node, struct session, node);

		if (session->owned)
			start_notice(mds, &group, session, OP_DISOWN, INODE_ROOT);
	}
	return group_join(&group);
}
