/* Claims, recalls and grants. mds/lease.h has the rules. */
#include <sys/stat.h>

#include "common/counters.h"
#include "common/fault.h"
#include "common/log.h"
#include "mds/inode.h"
#include "mds/jobs.h"
#include "mds/lease.h"
#include "mds/upkeep/upkeep.h"
#include "mds/volume/view.h"

/* For how long an inode counts as fought over. */
#define CONTENTION SEC
/* A directory whose names are recalled this often with no such pause is not leased any more. */
#define MAX_RECALL_STREAK 16
/* A holder with more ranges than this gives them all up, which bounds both ends' memory. */
#define MAX_RANGES 16384

MAY_WAIT struct lease *lease_claim(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_get(mds, ino);

	mutex_lock(&lease->claim);
	return lease;
}

void lease_unclaim(struct mds *mds, struct lease *lease)
{
	mutex_unlock(&lease->claim);
	lease_put(mds, lease);
}

struct recall {
	struct mds *mds;
	struct session *session;
	Sheen__Recall message;
};

static MAY_WAIT int send_recall(void *arg)
{
	SCOPED(heap) struct recall *recall = arg;
	const Sheen__Recall *what = &recall->message;
	struct lnet_call call = { .opcode = OP_RECALL, .request = &what->base };
	int err = fault_point(mds_drop_recall) ? 0
					       : session_call(recall->mds, recall->session, &call);
	struct holder *holder = lease_find_holder(recall->mds, what->ino, recall->session);

	if (!err)
		message_free(call.reply);
	if (!err && holder) {
		struct range range = { what->start, what->end };

		holder->names &= !what->all_names;
		if (what->attributes && !holder->names)
			list_remove(&holder->as_cacher);
		ranges_remove(&holder->writable, range);
		if (!what->keep_reading)
			ranges_remove(&holder->readable, range);
	}
	session_put(recall->session);
	return err == -ESHUTDOWN ? 0 : err;
}

/* Starts a recall of nothing. The caller says what, before it next waits. */
static Sheen__Recall *start_recall(struct mds *mds, struct group *group, struct holder *holder)
{
	struct recall *recall = xmalloc(sizeof(*recall));

	*recall = (struct recall){ mds, session_get(holder->session), SHEEN__RECALL__INIT };
	recall->message.epoch = mds->epoch;
	recall->message.ino = holder->node.key;
	recall->message.sequence = ++mds->sequence;
	counter_add(mds_recalls, 1);
	group_spawn(group, send_recall, recall);
	return &recall->message;
}

static void start_range_recall(struct mds *mds, struct group *group, struct holder *holder,
			       struct range range, bool keep_reading)
{
	Sheen__Recall *recall = start_recall(mds, group, holder);

	recall->start = range.start;
	recall->end = range.end;
	recall->keep_reading = keep_reading;
}

static Sheen__Recall *start_attribute_recall(struct mds *mds, struct group *group,
					     struct holder *holder, struct impending change)
{
	Sheen__Recall *recall = start_recall(mds, group, holder);

	recall->attributes = true;
	recall->names = change.names;
	recall->n_names = change.name_count;
	recall->only_adding = change.only_adding;
	recall->new_owner = change.new_owner;
	return recall;
}

bool lease_was_just_recalled(const struct lease *lease)
{
	return lease->recalled_at && clock_now() < lease->recalled_at + CONTENTION;
}

bool lease_is_fought_over(const struct lease *lease)
{
	return lease->recall_streak >= MAX_RECALL_STREAK && lease_was_just_recalled(lease);
}

MAY_WAIT int lease_recall_for(struct mds *mds, struct lease *lease, struct session *asker,
			      struct impending change)
{
	int err = lease_uncover(mds, lease);

	if (err)
		return err;

	uint64_t changer = asker ? asker->node.key : 0;
	bool all_names = lease_is_fought_over(lease);
	/* While clients take turns at it, it stays fought over with nothing left to recall. */
	bool contested = all_names && changer != lease->last_changer;
	struct group group;

	group_init(&group, 0);
	list_for_each(holder, &lease->cachers, struct holder, as_cacher) {
		if (holder->session == asker)
			continue;
		start_attribute_recall(mds, &group, holder, change)->all_names = all_names;
		contested = true;
	}
	/* A kernel keeps a name, and goes by the owner that came with it, after the attributes have
	 * gone. */
	if (change.new_owner)
		list_for_each(holder, &lease->holders, struct holder, in_lease)
			if (holder->session != asker && list_empty(&holder->as_cacher))
				start_attribute_recall(mds, &group, holder, change);
	if (contested) {
		lease->recall_streak =
			lease_was_just_recalled(lease)
				? min_u64(lease->recall_streak + 1, MAX_RECALL_STREAK)
				: 1;
		lease->recalled_at = clock_now();
	}
	lease->changes_in_a_row = changer == lease->last_changer ? lease->changes_in_a_row + 1 : 1;
	lease->last_changer = changer;
	return group_join(&group);
}

MAY_WAIT int lease_recall_attributes(struct mds *mds, struct lease *lease, struct session *asker)
{
	return lease_recall_for(mds, lease, asker, (struct impending){ 0 });
}

MAY_WAIT int lease_recall_all(struct mds *mds, struct lease *lease)
{
	struct group group;

	group_init(&group, 0);
	list_for_each(holder, &lease->holders, struct holder, in_lease) {
		Sheen__Recall *recall = start_attribute_recall(
			mds, &group, holder, (struct impending){ .new_owner = true });

		recall->all_names = true;
		recall->end = RANGE_END;
	}
	return group_join(&group);
}

void lease_start_recalling_ranges(struct mds *mds, struct group *group, struct lease *lease)
{
	list_for_each(holder, &lease->holders, struct holder, in_lease)
		if (holder->readable.count)
			start_range_recall(mds, group, holder, RANGE_ALL, false);
}

MAY_WAIT int lease_recall_writers(struct mds *mds, struct lease *lease, struct session *asker)
{
	struct group group;

	group_init(&group, 0);
	list_for_each(holder, &lease->writers, struct holder, as_writer)
		if (holder->session != asker && holder->writable.count)
			start_range_recall(mds, &group, holder, RANGE_ALL, true);

	int err = group_join(&group);

	list_for_each(holder, &lease->writers, struct holder, as_writer)
		if (!holder->writable.count)
			lease_set_writer(mds, holder, false);
	return err;
}

/*
 * Makes copies equal, and cuts off what evicted writers sent and never committed, which a longer
 * file would expose.
 */
static MAY_WAIT int settle(struct mds *mds, struct lease *lease)
{
	struct inode *inode = NULL;
	int err = lease_recall_writers(mds, lease, NULL);

	if (!err)
		err = inode_get(mds, lease->node.key, &inode);
	if (err && err != -ESTALE)
		return err;

	err = inode && S_ISREG(inode->record->mode) ? upkeep_equalize(mds, inode) : 0;
	if (!err && inode && S_ISREG(inode->record->mode)) {
		Sheen__Version version = mds_new_version(mds);
		jobs_add_cut(mds, inode->record, &version);
		inode_raise_data_version(inode->record);
		inode_save(mds, inode);
	}
	if (inode)
		inode_put(mds, inode);
	if (err)
		return err;
	for (size_t i = 0; i < lease->dead_count; i++)
		journal_delete(&mds->journal,
			       record_key_2(TAG_WRITER, lease->dead_writers[i], lease->node.key));
	lease->dead_count = 0;
	return 0;
}

MAY_WAIT void lease_settle(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_claim(mds, ino);
	int err = lease->dead_count ? settle(mds, lease) : 0;

	if (err && err != -ECANCELED)
		log_error("cannot settle inode %" PRIu64 ": %s", ino, strerror(-err));
	lease_unclaim(mds, lease);
}

MAY_WAIT int lease_await_cuts(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_get(mds, ino);

	while (lease->cuts && !mds->stopping)
		waitq_wait(&lease->cut_made, NEVER);
	lease_put(mds, lease);
	return mds->stopping ? -ECANCELED : 0;
}

/* What of a holder's stands in the way of another's reading or writing. */
static const struct ranges *obstacles(const struct holder *holder, bool write)
{
	return write ? &holder->readable : &holder->writable;
}

/* Takes the rest of the last range in the way too, for the asker is likely to go on. */
static bool recall_if_in_way(struct mds *mds, struct group *group, struct holder *holder,
			     struct range range, bool write)
{
	const struct ranges *held = obstacles(holder, write);

	if (!ranges_overlap(held, range))
		return false;

	size_t last = ranges_seek(held, range.end - 1);

	if (last < held->count && held->at[last].start < range.end)
		range.end = held->at[last].end;
	start_range_recall(mds, group, holder, range, !write);
	return true;
}

static MAY_WAIT int recall_range(struct mds *mds, struct lease *lease, struct session *asker,
				 struct range range, bool write)
{
	struct holder *own = asker ? lease_find_holder(mds, lease->node.key, asker) : NULL;
	bool collided = false;
	struct group group;

	group_init(&group, 0);
	if (own && own->readable.count + own->writable.count > MAX_RANGES)
		start_range_recall(mds, &group, own, RANGE_ALL, false);

	/* A read looks at writers alone, so a crowd of readers costs nothing. */
	if (write) {
		list_for_each(holder, &lease->holders, struct holder, in_lease)
			if (holder != own)
				collided |= recall_if_in_way(mds, &group, holder, range, write);
	} else {
		list_for_each(holder, &lease->writers, struct holder, as_writer)
			if (holder != own)
				collided |= recall_if_in_way(mds, &group, holder, range, write);
	}

	bool recently = lease->collided_at && clock_now() < lease->collided_at + CONTENTION;
	int err = group_join(&group);

	lease->contended = recently && (collided || lease->contended);
	if (collided)
		lease->collided_at = clock_now();
	return err;
}

MAY_WAIT int lease_make_way(struct mds *mds, struct lease *lease, struct session *asker,
			    struct range range, bool write)
{
	int err = write ? lease_uncover(mds, lease) : 0;

	if (!err)
		err = recall_range(mds, lease, asker, range, write);
	if (!err && write)
		err = lease_recall_attributes(mds, lease, asker);
	if (!err && write && !asker)
		err = view_recall_readers(mds, lease->node.key);
	while (!err && (lease->dead_count || lease->cuts))
		err = lease->dead_count ? settle(mds, lease)
					: lease_await_cuts(mds, lease->node.key);
	return err;
}

/* Shrinks @room, which lies around @range, until it touches nothing of the holder's. */
static void keep_clear_of(const struct holder *holder, bool write, struct range range,
			  struct range *room)
{
	const struct ranges *held = obstacles(holder, write);
	size_t next = ranges_seek(held, range.start);

	if (next < held->count)
		room->end = min_u64(room->end, held->at[next].start);
	if (next > 0)
		room->start = max_u64(room->start, held->at[next - 1].end);
}

void lease_grant_range(struct mds *mds, struct holder *holder, struct range range, bool write,
		       Sheen__Grant *grant)
{
	struct lease *lease = holder->lease;
	struct range room = lease->contended ? range : RANGE_ALL;

	if (write) {
		list_for_each(other, &lease->holders, struct holder, in_lease)
			if (other != holder)
				keep_clear_of(other, write, range, &room);
		ranges_add(&holder->writable, room);
		lease_set_writer(mds, holder, true);
	} else {
		list_for_each(other, &lease->writers, struct holder, as_writer)
			if (other != holder)
				keep_clear_of(other, write, range, &room);
	}
	assert(room.start <= range.start && range.end <= room.end);
	ranges_add(&holder->readable, room);
	grant->start = room.start;
	grant->end = room.end;
	grant->write = write;
}

static bool may_cache_attributes(const struct holder *holder)
{
	const struct lease *lease = holder->lease;

	/* Every path through a directory needs its attributes, so those are given back at once. */
	if (holder->names ? lease_is_fought_over(lease) : lease_was_just_recalled(lease))
		return false;
	list_for_each(other, &lease->writers, struct holder, as_writer)
		if (other != holder && other->writable.count)
			return false;
	return true;
}

void lease_grant(struct mds *mds, struct holder *holder, bool claimed, Sheen__Grant *grant)
{
	struct lease *lease = holder->lease;

	grant->sequence = holder->sequence = ++mds->sequence;
	grant->attributes =
		!mds->recovering && (claimed || !lease->claim.held) && may_cache_attributes(holder);
	if (grant->attributes)
		lease_set_cacher(holder);
}

struct glimpses {
	struct mds *mds;
	Sheen__Glimpse message;
	uint64_t *size;
	Sheen__Time *mtime;
	unsigned asked, idle;
};

struct glimpse {
	struct glimpses *all;
	struct session *session;
};

static MAY_WAIT int send_glimpse(void *arg)
{
	SCOPED(heap) struct glimpse *glimpse = arg;
	struct glimpses *all = glimpse->all;
	struct lnet_call call = { .opcode = OP_GLIMPSE, .request = &all->message.base };
	int err = session_call(all->mds, glimpse->session, &call);

	session_put(glimpse->session);
	if (err)
		return err == -ESHUTDOWN ? 0 : err;

	SCOPED(message) Sheen__GlimpseReply *reply = call.reply;

	*all->size = max_u64(*all->size, min_u64(reply->size, INT64_MAX));
	if (reply->mtime && time_is_after(reply->mtime, all->mtime))
		time_assign(all->mtime, reply->mtime);
	all->idle += reply->idle;
	return 0;
}

static MAY_WAIT void retire_writers(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_claim(mds, ino);

	lease_recall_writers(mds, lease, NULL);
	lease_unclaim(mds, lease);
}

MAY_WAIT int lease_glimpse(struct mds *mds, uint64_t ino, struct session *asker, uint64_t *size,
			   Sheen__Time *mtime)
{
	struct glimpses all = { mds, SHEEN__GLIMPSE__INIT, size, mtime, 0, 0 };
	struct lease *lease = lease_find(mds, ino);
	struct group group;

	if (!lease)
		return 0;
	all.message.epoch = mds->epoch;
	all.message.ino = ino;
	group_init(&group, 0);
	list_for_each(holder, &lease->writers, struct holder, as_writer) {
		if (holder->session == asker || !holder->writable.count)
			continue;

		struct glimpse glimpse = { &all, session_get(holder->session) };

		all.asked++;
		group_spawn(&group, send_glimpse, xmemdup(&glimpse, sizeof(glimpse)));
	}

	int err = group_join(&group);

	/* The file is finished, so let its readers cache the attributes from now on. */
	if (all.asked && all.idle == all.asked)
		mds_spawn(mds, retire_writers, ino);
	return err;
}

MAY_WAIT void lease_announce_orphan(struct mds *mds, uint64_t ino)
{
	struct group group;

	journal_wait(&mds->journal, journal_position(&mds->journal));

	struct lease *lease = lease_find(mds, ino);

	if (!lease || !lease->orphan)
		return;
	group_init(&group, 0);
	list_for_each(holder, &lease->holders, struct holder, in_lease)
		start_recall(mds, &group, holder)->unlinked = true;
	group_join(&group);
}
