#include "mds/upkeep/plan.h"

#include <math.h>

#include "common/record.h"
#include "mds/placement.h"
#include "mds/pools.h"
#include "mds/usage.h"

/* What a step counts for beside its bytes, so that empty shards are spread too. */
#define STEP_WEIGHT (64 * KIB)
/* An OST within this share of what it holds is balanced. */
#define BALANCE_SHARE 32

static const Sheen__Space *space_of(const struct ost *ost)
{
	return ost->record->target->space;
}

static bool takes_shards(const struct ost *ost)
{
	return ost_is_up(ost) && !ost_is_departing(ost);
}

/* Its smallest pool, or POOLS_MAX for the OSTs that are in none. */
static size_t tier_of(const struct mds *mds, const struct ost *ost)
{
	size_t tier = POOLS_MAX;

	for (size_t i = 0; i < mds->pool_count; i++)
		if (ost_is_in_pool(ost, mds->pools[i].name) &&
		    (tier == POOLS_MAX ||
		     mds->pools[i].rotation.size < mds->pools[tier].rotation.size))
			tier = i;
	return tier;
}

void plan_measure_shares(struct mds *mds)
{
	double used[POOLS_MAX + 1] = { 0 }, total[POOLS_MAX + 1] = { 0 };

	for (size_t i = 0; i < mds->all.size; i++) {
		const struct ost *ost = mds->all.osts[i];

		if (!takes_shards(ost))
			continue;
		used[tier_of(mds, ost)] += space_of(ost)->used_bytes;
		total[tier_of(mds, ost)] += space_of(ost)->total_bytes;
	}
	for (size_t i = 0; i < mds->all.size; i++) {
		struct ost *ost = mds->all.osts[i];
		size_t tier = tier_of(mds, ost);
		double surplus = space_of(ost)->used_bytes -
				 used[tier] / (total[tier] + 1) * space_of(ost)->total_bytes;

		ost->upkeep.surplus =
			takes_shards(ost) && fabs(surplus) < 0x1p60 ? (int64_t)surplus : 0;
	}
}

bool plan_is_overfull(const struct ost *ost)
{
	return takes_shards(ost) &&
	       ost->upkeep.surplus > (int64_t)(space_of(ost)->used_bytes / BALANCE_SHARE);
}

struct planning {
	struct plan *plan;
	struct mds *mds;
	const Sheen__Component *component;
	struct shard_group group;
	size_t first_step; /* of this group */
};

static bool same_domain(const struct ost *a, const struct ost *b)
{
	return !ost_is_lost(a) && !strcmp(a->record->target->domain, b->record->target->domain);
}

static bool is_domain_taken(const struct planning *planning, uint32_t shard, const struct ost *ost)
{
	for (uint32_t i = 0; i < planning->group.count; i++) {
		uint32_t other = group_shard(planning->group, i);

		if (other != shard &&
		    same_domain(health_ost(planning->mds, planning->component, other), ost))
			return true;
	}
	for (size_t i = planning->first_step; i < planning->plan->count; i++)
		if (same_domain(planning->plan->steps[i].home, ost))
			return true;
	return false;
}

/* Two stripes on one target would halve the rate of both. */
static bool has_other_stripe(const struct planning *planning, const struct step *step,
			     const struct ost *ost)
{
	const Sheen__Component *component = planning->component;

	if (component_is_protected(component))
		return false;
	for (size_t i = 0; i < component->n_targets; i++)
		if (component->targets[i] == ost->node.key)
			return true;
	for (size_t i = 0; i < planning->plan->count; i++)
		if (planning->plan->steps[i].component == step->component &&
		    planning->plan->steps[i].home == ost)
			return true;
	return false;
}

static bool has_room_for(const struct ost *ost, uint64_t bytes)
{
	return placement_has_room(ost) &&
	       space_of(ost)->available_bytes > ost->upkeep.incoming + bytes;
}

static bool is_better(const struct step *step, const struct ost *a, const struct ost *b)
{
	if (ost_is_failing(a) != ost_is_failing(b))
		return ost_is_failing(b);
	if (step->balances)
		return a->upkeep.surplus < b->upkeep.surplus;
	if (a->upkeep.incoming != b->upkeep.incoming)
		return a->upkeep.incoming < b->upkeep.incoming;
	return space_of(a)->available_bytes > space_of(b)->available_bytes;
}

/*
 * Sets the step's home to another target, which lies outside the component's pool only if it has
 * to. -EDOM if no domain is free, and otherwise -ENOSPC.
 */
static int find_home(const struct planning *planning, struct step *step)
{
	/* In the pool with no other stripe, and with one; and the same outside it. */
	struct ost *best[4] = { NULL };
	int err = -EDOM;

	for (size_t i = 0; i < planning->mds->all.size; i++) {
		struct ost *ost = planning->mds->all.osts[i];

		if (!takes_shards(ost) || ost == step->from ||
		    is_domain_taken(planning, step->shard, ost))
			continue;
		err = -ENOSPC;
		if (!has_room_for(ost, step->bytes) ||
		    (step->balances &&
		     ost->upkeep.surplus + (int64_t)step->bytes >= step->from->upkeep.surplus))
			continue;

		bool outside = !pools_admit(planning->mds, planning->component, ost);
		struct ost **rival = &best[2 * outside + has_other_stripe(planning, step, ost)];

		if (!*rival || is_better(step, ost, *rival))
			*rival = ost;
	}
	step->home = best[0];
	for (size_t i = 1; i < ARRAY_SIZE(best) && !step->home && !step->balances; i++)
		step->home = best[i];
	return step->home ? 0 : err;
}

static void account(const struct step *step, int sign)
{
	if (step->remedy >= REMEDY_RENEW)
		step->home->upkeep.incoming += sign * (step->bytes + STEP_WEIGHT);
	if (step->balances && !step->succeeded) {
		step->from->upkeep.surplus -= sign * (int64_t)step->bytes;
		step->home->upkeep.surplus += sign * (int64_t)step->bytes;
	}
}

static void add_step(struct plan *plan, struct step step, enum remedy remedy)
{
	step.remedy = remedy;
	if (!step.home)
		step.home = step.from;
	account(&step, 1);
	plan->steps = xrealloc(plan->steps, (plan->count + 1) * sizeof(step));
	plan->steps[plan->count++] = step;
}

static void note_obstacle(struct plan *plan, struct ost *ost, int err)
{
	plan->obstacle = err;
	if (ost)
		ost->upkeep.obstacle = err;
}

/* Tells whether it is to have a new home. */
static bool plan_departure(const struct planning *planning, struct step step, uint32_t sources)
{
	const Sheen__Component *component = planning->component;
	bool blank = group_is_blank(component, planning->group);
	bool needed = shard_is_current(component, step.shard) &&
		      (blank ? ost_is_up(step.from) : !ost_is_lost(step.from));
	int err =
		sources >= planning->group.need || blank ? find_home(planning, &step) : -EHOSTDOWN;

	if (err && !step.balances)
		note_obstacle(planning->plan, step.from, err);
	if (!err)
		add_step(planning->plan, step, needed ? REMEDY_MOVE : REMEDY_RENEW);
	return !err;
}

static void plan_shard(const struct planning *planning, struct step step, bool balance)
{
	const Sheen__Component *component = planning->component;
	enum shard_state state = shard_state(component, step.shard);
	uint32_t sources = health_ready(planning->mds, component, planning->group);
	bool leaves = ost_is_departing(step.from) || state == SHARD_BROKEN ||
		      (component_is_protected(component) && ost_is_absent(step.from));

	step.balances = balance && !leaves && state == SHARD_CURRENT && step.bytes &&
			plan_is_overfull(step.from);
	if ((leaves || step.balances) && plan_departure(planning, step, sources))
		return;
	if (state == SHARD_CURRENT || !ost_is_up(step.from))
		return;
	if (state != SHARD_SUSPECT && group_is_blank(component, planning->group))
		add_step(planning->plan, step, REMEDY_RENEW);
	else if (sources - (state == SHARD_SUSPECT) < planning->group.need)
		note_obstacle(planning->plan, step.from, -EHOSTDOWN);
	else if (state == SHARD_BROKEN && has_room_for(step.from, step.bytes))
		add_step(planning->plan, step, REMEDY_RENEW);
	else if (state != SHARD_BROKEN)
		add_step(planning->plan, step,
			 state == SHARD_SUSPECT ? REMEDY_VERIFY : REMEDY_CATCH_UP);
}

void plan_make(struct plan *plan, struct mds *mds, const Sheen__Inode *record, bool balance)
{
	for (size_t i = 0; i < record->layout->n_components; i++) {
		const Sheen__Component *component = record->layout->components[i];

		for (uint32_t number = 0; number < component_groups(component); number++) {
			struct shard_group group = component_group(component, number);
			struct planning planning = { plan, mds, component, group, plan->count };
			struct step step = {
				.component = i,
				.bytes = min_u64(usage_of_group(record, component, group), TIB) *
					 OPS_PIECE_ALIGN
			};

			if (health_is_ruined(mds, component, group))
				continue;
			for (uint32_t member = 0; member < group.count; member++) {
				step.shard = group_shard(group, member);
				step.from = health_ost(mds, component, step.shard);
				plan_shard(&planning, step, balance);
			}
		}
	}
}

bool plan_has(const struct plan *plan, enum remedy remedy)
{
	for (size_t i = 0; i < plan->count; i++)
		if (plan->steps[i].remedy == remedy)
			return true;
	return false;
}

void plan_cleanup(struct plan *plan)
{
	for (size_t i = 0; i < plan->count; i++) {
		account(&plan->steps[i], -1);
		message_free(plan->steps[i].reply);
	}
	free(plan->steps);
	*plan = (struct plan){ 0 };
}
