/* Carrying out a plan. */
#include "common/log.h"
#include "common/record.h"
#include "mds/jobs.h"
#include "mds/restored.h"
#include "mds/upkeep/plan.h"
#include "mds/upkeep/queue.h"
#include "mds/upkeep/state.h"
#include "mds/upkeep/tending.h"
#include "mds/usage.h"

#define STEPS_AT_ONCE 16
#define COMPARE_PATIENCE (2 * SEC)
#define CHECK_TRIES 4

struct mending {
	struct tending tending;
	struct plan plan;
	Sheen__Version wipe; /* older than the tending's */
	/* As it was when the version was taken. */
	Sheen__Layout *layout;
	uint64_t data_version;
};

static void mending_cleanup(struct mending *mending)
{
	for (size_t i = 0; i < mending->plan.count; i++)
		mending->tending.mds->upkeep->partial_bytes -= mending->plan.steps[i].done;
	plan_cleanup(&mending->plan);
	message_free(mending->layout);
	tending_cleanup(&mending->tending);
}

/* While the file is being mended, a component that has objects keeps them. */
static Sheen__Component *component_of(const struct step *step)
{
	return step->mending->tending.inode->record->layout->components[step->component];
}

/* The file's layout with nothing in it but the step's shard, on @ost. */
static Sheen__Layout *layout_of_shard(const struct step *step, const struct ost *ost)
{
	Sheen__Component *component = message_copy(&component_of(step)->base);
	Sheen__Layout *layout = xmalloc(sizeof(*layout));

	component->end = STRIPE_EOF;
	memset(component->targets, 0, component->n_targets * sizeof(*component->targets));
	component->targets[step->shard] = ost->node.key;
	sheen__layout__init(layout);
	layout->components = xmemdup(&component, sizeof(void *));
	layout->n_components = 1;
	return layout;
}

static void discard(const struct step *step, const struct ost *ost)
{
	const struct tending *tending = &step->mending->tending;
	SCOPED(message)
	Sheen__Layout *layout = ost_is_lost(ost) ? NULL : layout_of_shard(step, ost);

	if (layout)
		jobs_add_discard(tending->mds, tending->inode->node.key, layout);
}

static void take_home(const struct step *step, enum shard_state state)
{
	Sheen__Component *component = component_of(step);

	if (step->from != step->home)
		discard(step, step->from);
	component->targets[step->shard] = step->home->node.key;
	usage_restart(step->mending->tending.inode->record, component, step->shard);
	shard_set_state(component, step->shard, state);
}

static MAY_WAIT int wipe(struct step *step)
{
	return tending_wipe(&step->mending->tending, step->home, component_of(step)->object,
			    step->shard, step->mending->wipe);
}

/* Under the claim. */
static MAY_WAIT void prepare(struct step *step)
{
	struct tending *tending = &step->mending->tending;
	Sheen__Component *component = component_of(step);
	bool blank = group_is_blank(component, component_group_of(component, step->shard));

	if (step->remedy == REMEDY_RENEW)
		step->err = wipe(step);
	if (step->err || (step->err = tending_check(tending)))
		return;
	if (step->remedy == REMEDY_MOVE) {
		SCOPED(message) Sheen__Layout *layout = layout_of_shard(step, step->home);

		step->dormant = jobs_add_dormant(tending->mds, tending->inode->node.key, layout);
	} else if (step->remedy == REMEDY_RENEW) {
		take_home(step, blank ? SHARD_CURRENT : SHARD_CATCHING_UP);
		step->succeeded = blank;
	} else if (step->remedy == REMEDY_CATCH_UP) {
		shard_set_state(component, step->shard, SHARD_CATCHING_UP);
	}
	inode_save(tending->mds, tending->inode);
}

static void take_stock(struct mending *mending)
{
	struct inode *inode = mending->tending.inode;

	tending_take_version(&mending->tending);
	inode_save(mending->tending.mds, inode);
	message_free(mending->layout);
	mending->layout = message_copy(&inode->record->layout->base);
	mending->data_version = inode->record->data_version;
}

/* A reader may know a new home from an earlier stay, and take the shard there for current. */
static MAY_WAIT int begin(struct mending *mending, bool balance)
{
	SCOPED(hold) struct hold hold = { 0 };
	struct tending *tending = &mending->tending;
	struct mds *mds = tending->mds;
	struct inode *inode = tending->inode;
	bool without_readers = plan_has(&mending->plan, REMEDY_RENEW);
	int err = hold_file(&hold, mds, inode->node.key, without_readers);

	tending->lease->mending = !err;
	if (!err && !(err = tending_check(tending)))
		err = restored_compare(mds, inode, clock_now() + COMPARE_PATIENCE);
	plan_cleanup(&mending->plan);
	if (err || inode->record->overhang)
		return err ? err : -EUCLEAN;
	plan_make(&mending->plan, mds, inode->record, balance);
	if (!without_readers && plan_has(&mending->plan, REMEDY_RENEW)) {
		plan_cleanup(&mending->plan);
		return -EAGAIN;
	}
	mending->wipe = mds_new_version(mds);
	for (size_t i = 0; i < mending->plan.count; i++) {
		mending->plan.steps[i].mending = mending;
		prepare(&mending->plan.steps[i]);
	}
	if (!tending_check(tending))
		take_stock(mending);
	return 0;
}

static void note_result(const struct step *step)
{
	if (step->reply->usage)
		usage_note_written(step->mending->tending.inode->record, step->reply->usage);
}

/* For all but moves. */
static void conclude(struct step *step)
{
	struct tending *tending = &step->mending->tending;
	Sheen__Component *component = component_of(step);
	enum shard_state expected =
		step->remedy == REMEDY_VERIFY ? SHARD_SUSPECT : SHARD_CATCHING_UP;
	/* One that is current may have the only good version of some other block. */
	bool unusable =
		step->err == -EUCLEAN || (step->err == -ENOSPC && step->remedy != REMEDY_VERIFY);

	if (shard_state(component, step->shard) != expected) {
		step->err = -EAGAIN;
		return;
	}
	if (unusable && health_note_miss(tending->mds, component, &step->shard, 1)) {
		shard_set_state(component, step->shard, SHARD_BROKEN);
		step->err = step->remedy == REMEDY_RENEW ? step->err : -EAGAIN;
	} else if (!step->err) {
		note_result(step);
		shard_set_state(component, step->shard, SHARD_CURRENT);
		step->succeeded = true;
		step->err = step->reply->damage_remains ? -EREMOTEIO : 0;
	}
	inode_save(tending->mds, tending->inode);
}

static MAY_WAIT int run_step(void *arg)
{
	struct step *step = arg;
	struct tending *tending = &step->mending->tending;
	Sheen__Mend request = SHEEN__MEND__INIT;

	if (step->remedy == REMEDY_MOVE && !step->reply)
		step->err = wipe(step);
	if (step->err)
		return 0;
	request.component = step->mending->layout->components[step->component];
	request.shard = step->shard;
	request.end = RANGE_END;
	request.verify = step->remedy == REMEDY_VERIFY;
	step->err = tending_mend(tending, step->home, &request, step->balances ? NULL : &step->done,
				 &step->reply);
	if (step->remedy != REMEDY_MOVE && !tending_check(tending))
		conclude(step);
	return 0;
}

static MAY_WAIT void run_steps(struct mending *mending)
{
	struct group group;

	group_init(&group, STEPS_AT_ONCE);
	for (struct step *step = mending->plan.steps;
	     step < mending->plan.steps + mending->plan.count; step++)
		if (!step->err && !step->succeeded &&
		    !(step->err = tending_check(&mending->tending)))
			group_spawn(&group, run_step, step);
	group_join(&group);
}

static bool any_has_arrived(const struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->steps[i].dormant && !plan->steps[i].err)
			return true;
	return false;
}

static void end_move(struct step *step, int err)
{
	struct tending *tending = &step->mending->tending;

	if (!step->err)
		step->err = err || (ost_is_up(step->home) && !ost_is_departing(step->home))
				    ? err
				    : -EAGAIN;
	jobs_cancel(tending->mds, step->dormant);
	if (step->err) {
		discard(step, step->home);
		return;
	}
	take_home(step, SHARD_CURRENT);
	note_result(step);
	inode_save(tending->mds, tending->inode);
	step->succeeded = true;
	tending->mds->upkeep->rebalanced_bytes += step->balances ? step->bytes : 0;
}

static MAY_WAIT void end_moves(struct mending *mending)
{
	SCOPED(hold) struct hold hold = { 0 };
	struct tending *tending = &mending->tending;
	int err = 0;

	if (any_has_arrived(&mending->plan)) {
		err = hold_file(&hold, tending->mds, tending->inode->node.key, true);
		if (!err && !tending_check(tending) &&
		    tending->inode->record->data_version != mending->data_version) {
			tending->background = false;
			take_stock(mending);
			run_steps(mending);
		}
	}
	for (size_t i = 0; i < mending->plan.count; i++)
		if (mending->plan.steps[i].dormant)
			end_move(&mending->plan.steps[i], err ? err : tending_check(tending));
}

static bool is_lasting(int err)
{
	return err == -EREMOTEIO || err == -ENOSPC || err == -EUCLEAN;
}

static int sum_up(struct mending *mending)
{
	struct upkeep *upkeep = mending->tending.mds->upkeep;
	int obstacle = mending->plan.obstacle;
	bool again = false;

	for (const struct step *step = mending->plan.steps;
	     step < mending->plan.steps + mending->plan.count; step++) {
		upkeep->progressed |= step->succeeded;
		again |= step->err && !is_lasting(step->err);
		if (!is_lasting(step->err))
			continue;
		obstacle = step->err;
		if (step->from)
			step->from->upkeep.obstacle = obstacle;
		log_error("cannot mend or move inode %" PRIu64 ": %s",
			  mending->tending.inode->node.key, upkeep_explain(obstacle));
	}
	return again ? -EAGAIN : obstacle;
}

/* For a file that cannot even be started on. */
static int blame_all(struct mds *mds, const Sheen__Layout *layout, int err)
{
	if (err != -EUCLEAN && err != -EHOSTDOWN && err != -EIO)
		return -EAGAIN;
	for (size_t i = 0; i < layout->n_components; i++) {
		for (uint32_t shard = 0; shard < layout->components[i]->n_targets; shard++) {
			struct ost *ost = health_ost(mds, layout->components[i], shard);

			if (ost)
				ost->upkeep.obstacle = err;
		}
	}
	return err;
}

static MAY_WAIT int mend(struct mds *mds, uint64_t ino, bool balance, bool wait)
{
	SCOPED(mending) struct mending mending = { 0 };
	int err = tending_begin(&mending.tending, mds, ino, wait);

	if (err)
		return err == -EBUSY ? -EAGAIN : err;

	struct inode *inode = mending.tending.inode;

	mending.tending.background = true;
	if (!queue_is_up_to_date(mds, inode->record))
		inode_save(mds, inode);
	plan_make(&mending.plan, mds, inode->record, balance);
	if (!mending.plan.count)
		return mending.plan.obstacle;
	err = begin(&mending, balance);
	if (err)
		return blame_all(mds, inode->record->layout, err);
	run_steps(&mending);
	end_moves(&mending);
	return sum_up(&mending);
}

MAY_WAIT int mend_file(struct mds *mds, uint64_t ino, bool balance)
{
	return mend(mds, ino, balance, false);
}

MAY_WAIT int upkeep_mend(struct mds *mds, uint64_t ino)
{
	int err = -EAGAIN;

	for (int tries = 0; err == -EAGAIN && tries < CHECK_TRIES; tries++)
		err = mend(mds, ino, false, true);
	return err;
}
