/* Directory leases and ownership. mds/lease.h has the rules. */
#include <sys/stat.h>

#include "common/counters.h"
#include "common/fault.h"
#include "mds/inode.h"
#include "mds/lease.h"
#include "mds/volume/volumes.h"

#define MAX_OWNING_PAUSE (64 * SEC)
#define OWNING_PATIENCE (50 * MSEC)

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

/* Whether it is a file that the lease on @dir could speak for. */
static bool is_only_in(const Sheen__Inode *child, uint64_t dir)
{
	return !S_ISDIR(child->mode) && child->n_links == 1 && child->links[0]->parent == dir &&
	       !child->restored && !ino_is_in_view(dir);
}

bool lease_cover(struct mds *mds, uint64_t dir, struct session *session, const Sheen__Inode *child)
{
	struct lease *lease = lease_find(mds, child->ino);

	if (!is_only_in(child, dir))
		return false;
	if (lease && (!is_quiet(lease) || lease_find_holder(mds, child->ino, session)))
		return false;
	if (lease)
		lease->uncovered = false;
	lease_set_coverer(lease_find_holder(mds, dir, session));
	return true;
}

bool lease_is_owned_by(struct mds *mds, uint64_t ino, const struct session *session)
{
	const struct lease *lease = lease_find(mds, ino);

	return lease && lease->owner && lease->owner->session == session;
}

static bool is_unused_by_others(struct mds *mds, const struct inode *file,
				const struct session *session)
{
	const struct lease *lease = lease_find(mds, file->node.key);

	return file->pins == 1 && (!lease || (lease->references == 1 && !lease->dead_count &&
					      lease_find_holder(mds, file->node.key, session)));
}

bool lease_own_child(struct mds *mds, uint64_t dir, struct session *session,
		     const struct inode *child, Sheen__Grant *grant)
{
	const Sheen__Inode *record = child->record;

	if (!lease_is_owned_by(mds, dir, session) || !is_only_in(record, dir) ||
	    lease_is_owned_by(mds, record->ino, session) ||
	    !is_unused_by_others(mds, child, session) || volume_is_halting(mds, dir))
		return false;

	struct holder *holder = lease_hold(mds, record->ino, session);

	/* This takes the place of any cover that it had. */
	ranges_add(&holder->readable, RANGE_ALL);
	lease_grant_ownership(holder, false);
	grant->end = RANGE_END;
	grant->owned = grant->attributes = true;
	grant->sequence = holder->sequence = ++mds->sequence;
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

static int note_yield(const struct notice *notice, const Sheen__YieldReply *reply)
{
	struct holder *holder =
		lease_find_holder(notice->mds, notice->message.ino, notice->session);

	if (reply->busy)
		return -EBUSY;
	if (holder) {
		holder->names = false;
		list_remove(&holder->as_cacher);
		list_remove(&holder->as_coverer);
	}
	return 0;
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
	SCOPED(message) void *reply = err ? NULL : call.reply;

	if (!err && notice->opcode == OP_YIELD)
		err = note_yield(notice, reply);
	session_put(notice->session);
	return err == -ESHUTDOWN ? 0 : err;
}

/* The caller may add to it, before it next waits. */
static Sheen__Notice *start_notice(struct mds *mds, struct group *group, struct session *session,
				   enum opcode opcode, uint64_t ino)
{
	struct notice *notice = xmalloc(sizeof(*notice));

	*notice = (struct notice){ mds, session_get(session), opcode, SHEEN__NOTICE__INIT };
	notice->message.epoch = mds->epoch;
	notice->message.ino = ino;
	notice->message.sequence = ++mds->sequence;
	counter_add(mds_recalls, 1);
	group_spawn(group, send_notice, notice);
	return &notice->message;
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

void lease_grant_ownership(struct holder *holder, bool directory)
{
	holder->names = directory;
	lease_set_cacher(holder);
	lease_set_owner(holder->lease, holder);
}

static bool must_yield(const struct holder *holder, const struct session *taker)
{
	return holder->session != taker &&
	       (!list_empty(&holder->as_cacher) || !list_empty(&holder->as_coverer));
}

static bool is_cached_by_others(const struct lease *lease, const struct session *taker)
{
	list_for_each(holder, &lease->holders, struct holder, in_lease)
		if (must_yield(holder, taker))
			return true;
	return false;
}

static MAY_WAIT int make_others_yield(struct mds *mds, struct lease *lease,
				      const struct session *session)
{
	struct group group;

	group_init(&group, 0);
	list_for_each(holder, &lease->holders, struct holder, in_lease)
		if (must_yield(holder, session))
			start_notice(mds, &group, holder->session, OP_YIELD, lease->node.key);
	return group_join(&group);
}

/* Each try costs the others all that they have cached of the directory. */
static void put_off_owning(struct lease *lease)
{
	uint64_t now = clock_now();
	bool again = lease->owning_pause && now < lease->ownable_at + MAX_OWNING_PAUSE;

	lease->owning_pause = again ? min_u64(2 * lease->owning_pause, MAX_OWNING_PAUSE) : SEC;
	lease->ownable_at = now + lease->owning_pause;
}

MAY_WAIT bool lease_take_over(struct mds *mds, struct lease *lease, const struct inode *dir,
			      struct session *session)
{
	if (lease->last_changer != session->node.key ||
	    lease->changes_in_a_row < OPS_CHANGES_TO_OWN || !dir->record->nlink)
		return false;
	if (is_cached_by_others(lease, session)) {
		if (clock_now() < lease->ownable_at)
			return false;
		put_off_owning(lease);
		if (make_others_yield(mds, lease, session))
			return false;
	}
	/* Handlers that began earlier get no lease while it is claimed, and soon end. */
	for (uint64_t until = clock_now() + OWNING_PATIENCE;
	     dir->pins > 1 && clock_now() < until && mds_pause(mds, MSEC);)
		continue;
	if (session->ended || dir->pins > 1 || lease->disowning ||
	    volume_is_halting(mds, lease->node.key) || !list_empty(&lease->claim.waiters.waiters))
		return false;
	lease->recalled_at = lease->recall_streak = 0;
	lease_grant_ownership(lease_hold(mds, lease->node.key, session), true);
	return true;
}

MAY_WAIT int lease_disown(struct mds *mds, uint64_t ino, const struct session *spared)
{
	struct lease *lease = lease_find(mds, ino);
	struct group group;

	if (!lease || !lease->owner || lease->owner->session == spared)
		return 0;
	lease->references++;
	lease->disowning++;
	group_init(&group, 0);
	start_notice(mds, &group, lease->owner->session, OP_DISOWN, ino)->for_reader =
		spared != NULL;

	int err = group_join(&group);

	lease->disowning--;
	if (!err)
		lease_set_owner(lease, NULL);
	lease_put(mds, lease);
	return err;
}

/* Nobody owns the root, so disowning it takes nothing away. */
static void start_collecting(struct mds *mds, struct group *group, struct session *session)
{
	start_notice(mds, group, session, OP_DISOWN, INODE_ROOT);
}

MAY_WAIT int lease_collect_log(struct mds *mds, struct session *owner)
{
	struct group group;

	group_init(&group, 0);
	start_collecting(mds, &group, owner);
	return group_join(&group);
}

MAY_WAIT int lease_collect_logs(struct mds *mds)
{
	struct group group;

	group_init(&group, 0);
	for (struct tree_node *node = tree_first(&mds->sessions); node; node = tree_next(node)) {
		struct session *session = tree_item(node, struct session, node);

		if (session->owned)
			start_collecting(mds, &group, session);
	}
	return group_join(&group);
}
