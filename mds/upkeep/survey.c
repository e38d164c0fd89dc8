/*
 * Finding the files on a target, by a walk over all inodes. The walk queues them, and counts them
 * for the targets that are being drained or are lost. Such a target is done with when a whole walk
 * finds none, and stuck when a walk and the round after it have changed nothing.
 */
#include <stdio.h>
#include <sys/stat.h>

#include "common/log.h"
#include "common/target.h"
#include "mds/inode.h"
#include "mds/lease.h"
#include "mds/upkeep/plan.h"
#include "mds/upkeep/queue.h"
#include "mds/upkeep/state.h"

#define SLICE (10 * SEC)
/* Clients may start files on a target for this long after it was last offered. */
#define OFFER_TIME SEC

#define DEPARTURE(name) SHEEN__DEPARTURE__DEPARTURE_##name

#define for_each_ost(ost, mds)                                                                     \
	for (struct ost *ost = tree_item(tree_first(&(mds)->osts), struct ost, node); ost;         \
	     ost = tree_item(tree_next(&ost->node), struct ost, node))

static bool is_being_left(const struct ost *ost)
{
	return (ost_is_lost(ost) || ost_is_departing(ost)) &&
	       ost->record->target->departure != DEPARTURE(DONE);
}

static void take_finding(struct check *check, const struct finding *what, Sheen__Finding *finding)
{
	log_error("%s", finding->detail);
}

static MAY_WAIT void begin(struct mds *mds)
{
	struct upkeep *upkeep = mds->upkeep;
	bool draining = false;

	upkeep->survey_wanted = upkeep->survey_is_fresh = upkeep->progressed = false;
	upkeep->balancing = upkeep->surveying = mds->super->rebalancing;
	upkeep->check = (struct check){ .mds = mds, .take = take_finding };
	upkeep->walk = (struct walk){ .next = INODE_ROOT };
	for_each_ost(ost, mds)
	{
		ost->upkeep.in_survey = is_being_left(ost);
		ost->upkeep.counted_files = ost->upkeep.counted_lost_files = 0;
		ost->upkeep.obstacle = 0;
		upkeep->surveying |= ost->upkeep.in_survey || (ost->absent && !ost_is_lost(ost));
		draining |= ost->upkeep.in_survey && !ost_is_lost(ost) && !ost->upkeep.surveyed;
	}
	if (draining || upkeep->balancing)
		mds_pause(mds, OFFER_TIME);
	if (draining)
		lease_collect_logs(mds);
	if (upkeep->balancing)
		plan_measure_shares(mds);
}

/* Tells whether the file has something on a target that has more than its share. */
static bool count(struct mds *mds, const Sheen__Layout *layout)
{
	SCOPED(ranges) struct ranges depends = { 0 };
	SCOPED(ranges) struct ranges lost = { 0 };
	bool overfull = false;

	for (size_t i = 0; i < layout->n_components; i++) {
		const Sheen__Component *component = layout->components[i];

		for (uint32_t shard = 0; shard < component->n_targets; shard++) {
			struct ost *ost = health_ost(mds, component, shard);
			struct range id = { component->targets[shard],
					    (uint64_t)component->targets[shard] + 1 };

			overfull |=
				plan_is_overfull(ost) && component_shard_written(component, shard);
			if (!ost || !ost->upkeep.in_survey)
				continue;

			bool ruined = health_is_ruined(mds, component,
						       component_group_of(component, shard));
			struct ranges *seen = ruined && ost_is_lost(ost) ? &lost : &depends;

			/* What is left of a ruined file cannot be moved, and is not given up
			 * unasked. */
			if (ruined && !ost_is_lost(ost))
				ost->upkeep.obstacle = -EREMOTEIO;
			if (ranges_overlap(seen, id) ||
			    (!ruined && ost_is_lost(ost) && !component_is_protected(component)))
				continue;
			ranges_add(seen, id);
			++*(seen == &lost ? &ost->upkeep.counted_lost_files
					  : &ost->upkeep.counted_files);
		}
	}
	return overfull;
}

void survey_add(struct mds *mds, const Sheen__Layout *layout)
{
	count(mds, layout);
}

static MAY_WAIT void visit(struct mds *mds, uint64_t ino)
{
	SCOPED(pin) struct pin file = { 0 };
	int err = pin_inode(&file, mds, ino);

	mds->upkeep->check.blind |= err && err != -ESTALE;
	if (err || !S_ISREG(file.inode->record->mode))
		return;
	if (!queue_is_up_to_date(mds, file.inode->record))
		inode_save(mds, file.inode);
	if (count(mds, file.inode->record->layout) && mds->upkeep->balancing &&
	    mds->super->rebalancing)
		upkeep_dispatch(mds, ino, true);
}

MAY_WAIT void survey_go_on(struct mds *mds)
{
	struct upkeep *upkeep = mds->upkeep;
	struct walk *walk = &upkeep->walk;

	if (upkeep->survey_wanted)
		begin(mds);
	for (uint64_t deadline = clock_now() + SLICE; upkeep->surveying && !upkeep->survey_wanted &&
						      !mds->stopping && clock_now() < deadline;) {
		walk_next(&upkeep->check, walk, NULL);
		for (size_t i = 0; i < walk->count && !mds->stopping; i++)
			visit(mds, walk->inos[i]);
		fiber_yield();
		if (walk->next != RANGE_END || mds->stopping)
			continue;
		upkeep->surveying = false;
		upkeep->survey_is_fresh = true;
	}
}

void upkeep_survey_afresh(struct mds *mds, struct ost *ost)
{
	ost->upkeep.stuck = 0;
	ost->upkeep.surveyed = ost->upkeep.in_survey = false;
	upkeep_survey(mds);
}

static void finish(struct mds *mds, struct ost *ost)
{
	const Sheen__Target *target = ost->record->target;
	bool leaves = target->departure == DEPARTURE(LEAVING);

	log_info("nothing depends on %s any more",
		 target_name(mds->label->fsname, false, target->index).text);
	map_set_departure(mds, ost, DEPARTURE(DONE));
	if (leaves)
		map_remove(mds, ost);
}

static char *describe_stop(const struct mds *mds, const struct ost *ost, char *text, size_t size)
{
	snprintf(text, size, "%" PRIu64 " files still depend on %s: %s", ost->upkeep.files,
		 target_name(mds->label->fsname, false, ost->record->target->index).text,
		 upkeep_explain(ost->upkeep.stuck));
	return text;
}

size_t upkeep_list_stops(struct mds *mds, struct upkeep_stops *stops)
{
	size_t count = 0;

	for_each_ost(ost, mds)
	{
		if (!ost->upkeep.stuck || count == UPKEEP_MOST_STOPS)
			continue;
		stops->lines[count] =
			describe_stop(mds, ost, stops->texts[count], sizeof(*stops->texts));
		count++;
	}
	return count;
}

static void give_up(struct mds *mds, struct ost *ost)
{
	int obstacle = ost->upkeep.obstacle;
	char text[256];

	ost->upkeep.stuck = obstacle;
	log_warning("%s", describe_stop(mds, ost, text, sizeof(text)));
	if (!ost_is_lost(ost) && (obstacle == -ENOSPC || obstacle == -EDOM))
		map_set_departure(mds, ost, DEPARTURE(NONE));
}

void survey_after_progress(struct mds *mds)
{
	for_each_ost(ost, mds) mds->upkeep->survey_wanted |=
		is_being_left(ost) && ost->upkeep.stuck;
}

void survey_conclude(struct mds *mds)
{
	struct upkeep *upkeep = mds->upkeep;

	upkeep->survey_is_fresh = false;
	if (upkeep->balancing && mds->super->rebalancing) {
		mds->super->rebalancing = upkeep->progressed || upkeep->retry;
		upkeep->survey_wanted |= mds->super->rebalancing;
		mds_save_superblock(mds);
	}
	for_each_ost(ost, mds)
	{
		if (!ost->upkeep.in_survey || !is_being_left(ost))
			continue;
		ost->upkeep.surveyed = true;
		ost->upkeep.stuck = 0;
		ost->upkeep.files = ost->upkeep.counted_files;
		ost->upkeep.lost_files = ost->upkeep.counted_lost_files;
		if (upkeep->check.blind)
			ost->upkeep.obstacle = -EIO;
		if (!ost->upkeep.files && !upkeep->check.blind)
			finish(mds, ost);
		else if (ost->upkeep.obstacle && !upkeep->progressed)
			give_up(mds, ost);
		else
			upkeep->survey_wanted = true;
	}
}
