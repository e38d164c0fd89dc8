/*
 * Giving a file a new layout. Workers copy it to new objects, which take the place of the old ones
 * if nothing was written meanwhile. After a few such tries a user's migration keeps others out.
 */
#include "common/counters.h"
#include "common/record.h"
#include "mds/check/orphans.h"
#include "mds/jobs.h"
#include "mds/lease.h"
#include "mds/placement.h"
#include "mds/pools.h"
#include "mds/restored.h"
#include "mds/upkeep/queue.h"
#include "mds/upkeep/state.h"
#include "mds/upkeep/tending.h"
#include "mds/usage.h"

#define LANES 4
#define LEAST_LANE (8 * MIB)
#define OPEN_TRIES 2
#define COMPARE_PATIENCE (2 * SEC)
/* With a target that does not answer. By then the MDS knows it for down. */
#define PATIENCE (10 * SEC)
#define RETRY (500 * MSEC)

struct migration {
	struct tending *tending;
	Sheen__Inode *from; /* as it was when the version was taken */
	Sheen__Inode *to;   /* the new layout, and what its objects hold */
	uint64_t dormant;
	int err;
};

struct lane {
	struct migration *migration;
	Sheen__Copy request;
	struct ost *worker;
};

static void migration_cleanup(struct migration *migration)
{
	struct tending *tending = migration->tending;

	/* It has the old layout by now, if all went well. */
	if (migration->dormant) {
		jobs_cancel(tending->mds, migration->dormant);
		jobs_add_discard(tending->mds, tending->inode->node.key, migration->to->layout);
	}
	message_free(migration->from);
	message_free(migration->to);
}

static void take_copied(Sheen__Inode *to, const Sheen__CopyReply *reply)
{
	for (size_t i = 0; i < reply->n_usages; i++)
		usage_note_written(to, reply->usages[i]);
	inode_add_coding(to, ranges_of_pairs(reply->coded, reply->n_coded),
			 ranges_of_pairs(reply->overlaid, reply->n_overlaid));

	/* In new objects, a row that was never written reads as zeros, and its parity fits. */
	struct ranges coded = inode_coded(to);

	ranges_coarsen(&coded, PROTECTION_MANY_CODED / 2);
	ranges_to_pairs(coded, &to->coded, &to->n_coded);
}

static bool was_written(const struct migration *migration)
{
	return migration->tending->inode->record->data_version != migration->from->data_version;
}

static MAY_WAIT int run_lane(void *arg)
{
	SCOPED(heap) struct lane *lane = arg;
	struct migration *migration = lane->migration;

	while (!migration->err && lane->request.offset < lane->request.end) {
		SCOPED(message) Sheen__CopyReply *reply = NULL;
		int err = tending_copy(migration->tending, lane->worker, &lane->request, &reply);

		if (err || was_written(migration)) {
			migration->err = was_written(migration) ? -EAGAIN : err;
			break;
		}
		take_copied(migration->to, reply);
		lane->request.offset = reply->offset;
	}
	return 0;
}

static MAY_WAIT void copy_component(struct migration *migration, Sheen__Component *component,
				    uint64_t start)
{
	uint64_t end = min_u64(component->end, migration->from->size);
	uint64_t grain = component_is_coded(component) ? component->stripe_size * component->ec_data
						       : STRIPE_ALIGN;
	uint64_t share = round_up(max_u64((end - start) / LANES + 1, LEAST_LANE), grain);
	struct group group;

	group_init(&group, 0);
	for (uint64_t at = start, number = 0; at < end; at += share, number++) {
		struct lane lane = { migration, SHEEN__COPY__INIT,
				     health_ost(migration->tending->mds, component,
						number % component->n_targets) };

		lane.request.from = migration->from;
		lane.request.to = component;
		lane.request.start = start;
		lane.request.offset = at;
		lane.request.end = min_u64(at + share, end);
		group_spawn(&group, run_lane, xmemdup(&lane, sizeof(lane)));
	}
	group_join(&group);
}

static bool is_whole(struct mds *mds, const Sheen__Layout *layout)
{
	for (size_t i = 0; i < layout->n_components; i++) {
		const Sheen__Component *component = layout->components[i];

		for (uint32_t shard = 0; shard < component->n_targets; shard++) {
			const struct ost *ost = health_ost(mds, component, shard);

			if (!shard_is_current(component, shard) || !ost_is_up(ost) ||
			    ost_is_departing(ost))
				return false;
		}
	}
	return true;
}

static int place_anywhere(struct mds *mds, uint64_t ino, Sheen__Component *component)
{
	char *pool = component->pool;

	component->pool = "";
	int err = placement_force(mds, ino, component);

	component->pool = pool;
	return err;
}

/*
 * Gives objects to the components that the file reaches. A fold copies those that have no code too,
 * and a full pool of theirs must not stop it.
 */
static int place(struct mds *mds, const Sheen__Inode *record, Sheen__Layout *layout, bool folding)
{
	uint64_t start = 0, bytes = record->usage ? record->usage->blocks * OPS_PIECE_ALIGN : 0;
	double needed = 0;
	bool fits = true;

	for (size_t i = 0; i < layout->n_components && start < record->size; i++) {
		Sheen__Component *component = layout->components[i];
		uint64_t within = min_u64(bytes, min_u64(component->end, record->size) - start);

		double share = (double)within * component_width(component) /
			       max_u64(component->ec_data, 1);
		bool cramped = share > pools_rotation(mds, component)->total.available_bytes;
		bool leaves = folding && !component_is_coded(component) &&
			      (cramped || placement_is_cramped(mds, component));

		if ((leaves ? place_anywhere : placement_force)(mds, record->ino, component))
			return -EHOSTDOWN;
		fits &= leaves || !cramped;
		needed += share;
		start = component->end;
	}
	if (!is_whole(mds, layout))
		return -EHOSTDOWN;
	return !fits || needed > mds->all.total.available_bytes ? -ENOSPC : 0;
}

/* Under the claim. */
static MAY_WAIT int begin(struct migration *migration, const Sheen__Layout *layout)
{
	struct tending *tending = migration->tending;
	struct mds *mds = tending->mds;
	struct inode *inode = tending->inode;
	int err = tending_check(tending);

	if (!err)
		err = restored_compare(mds, inode, clock_now() + COMPARE_PATIENCE);
	if (err || inode->record->overhang || inode->record->n_gone)
		return err ? err : -EUCLEAN;
	sheen__inode__init(migration->to = xmalloc(sizeof(*migration->to)));
	migration->to->layout = message_copy(&layout->base);
	err = place(mds, inode->record, migration->to->layout, tending->folding);
	if (err)
		return err;
	tending->version = mds_new_version(mds);
	migration->from = message_copy(&inode->record->base);
	migration->dormant = jobs_add_dormant(mds, inode->node.key, migration->to->layout);
	return 0;
}

static void swap_in(struct migration *migration)
{
	struct mds *mds = migration->tending->mds;
	Sheen__Inode *record = migration->tending->inode->record, *to = migration->to;

	SWAP(record->layout, to->layout);
	SWAP(record->usage, to->usage);
	SWAP(record->coded, to->coded);
	SWAP(record->n_coded, to->n_coded);
	SWAP(record->overlaid, to->overlaid);
	SWAP(record->n_overlaid, to->n_overlaid);
	record->overlay_left = queue_overlay_blocks(record);
	inode_save(mds, migration->tending->inode);
	/* A check that has passed the inode would take these for orphans. */
	if (mds->known)
		known_add_layout(mds->known, record->layout);
	counter_add(mds_migrations, 1);
}

/* -EAGAIN if the file was written meanwhile. */
static MAY_WAIT int try_once(struct tending *tending, const Sheen__Layout *layout, bool alone)
{
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(migration) struct migration migration = { .tending = tending };
	struct mds *mds = tending->mds;
	uint64_t ino = tending->inode->node.key, start = 0;
	int err = hold_file(&hold, mds, ino, alone);

	if (!err)
		err = begin(&migration, layout);
	if (err)
		return err;
	if (!alone)
		hold_cleanup(&hold);
	for (size_t i = 0; i < layout->n_components && start < migration.from->size; i++) {
		copy_component(&migration, migration.to->layout->components[i], start);
		start = layout->components[i]->end;
	}
	err = migration.err || alone ? migration.err : hold_file(&hold, mds, ino, true);
	if (err || (err = tending_check(tending)))
		return err;
	if (was_written(&migration) || tending->inode->record->size != migration.from->size)
		return -EAGAIN;
	if (!is_whole(mds, migration.to->layout))
		return -EHOSTDOWN;
	swap_in(&migration);
	return 0;
}

MAY_WAIT int upkeep_migrate(struct mds *mds, uint64_t ino, const Sheen__Layout *layout,
			    struct lnet_conn *conn)
{
	SCOPED(tending) struct tending tending = { 0 };
	uint64_t deadline = 0;
	int err = tending_begin(&tending, mds, ino, true);

	tending.conn = conn;
	if (err)
		return err == -EBUSY ? -ECANCELED : err;
	for (unsigned overtaken = 0;; overtaken += err == -EAGAIN) {
		err = try_once(&tending, layout, overtaken >= OPEN_TRIES);
		if (err == -EAGAIN)
			continue;
		if (err != -ENOTCONN && err != -EHOSTDOWN)
			return err == -EREMOTEIO ? -EIO : err;
		if (tending.inode->record->ruined && tending.inode->record->size)
			return -EIO;
		if (!deadline)
			deadline = clock_now() + PATIENCE;
		if (clock_now() >= deadline)
			return -EHOSTDOWN;
		if (!mds_pause(mds, RETRY))
			return -ECANCELED;
	}
}

MAY_WAIT int upkeep_move(struct mds *mds, uint64_t ino, const Sheen__Layout *layout,
			 uint64_t data_version)
{
	SCOPED(tending) struct tending tending = { 0 };
	int err = tending_begin(&tending, mds, ino, false);

	if (err || tending.inode->record->data_version != data_version)
		return !err || err == -EBUSY ? -EAGAIN : err;
	tending.background = true;
	return try_once(&tending, layout, false);
}

MAY_WAIT int upkeep_copy_part(struct tending *tending, Sheen__Inode *to, size_t index,
			      uint64_t start)
{
	SCOPED(message) Sheen__Inode *from = message_copy(&tending->inode->record->base);
	struct migration migration = { tending, from, to, 0, 0 };

	tending->version = mds_new_version(tending->mds);
	if (start < from->size)
		copy_component(&migration, to->layout->components[index], start);
	return migration.err || is_whole(tending->mds, to->layout) ? migration.err : -EHOSTDOWN;
}

MAY_WAIT int migrate_fold(struct mds *mds, uint64_t ino)
{
	SCOPED(tending) struct tending tending = { 0 };
	int err = tending_begin(&tending, mds, ino, false);

	if (err)
		return err == -EBUSY ? -EAGAIN : err;

	SCOPED(message)
	Sheen__Layout *layout = layout_without_objects(tending.inode->record->layout);

	tending.background = tending.folding = true;
	return try_once(&tending, layout, false);
}
