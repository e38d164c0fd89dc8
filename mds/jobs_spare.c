/* Letting a cut end without the shards that are away. Catching up removes what they keep of it. */
#include "mds/inode.h"
#include "mds/jobs_parts.h"
#include "mds/lease.h"
#include "mds/upkeep/health.h"

#define FIRST_POLL (10 * MSEC)
#define LONGEST_POLL (200 * MSEC)

static bool is_held_up(const struct part *part)
{
	const struct ost *ost = part->ost;
	uint64_t since = ost_is_up(ost) ? ost->failing_since : ost->down_since;

	return !part->ended && since && clock_now() >= since + HEALTH_RESTART_TIME;
}

static bool is_made_by_enough(const struct job *job, const Sheen__Component *component,
			      struct shard_group group)
{
	uint32_t made = 0;

	list_for_each(part, &job->all_parts, struct part, in_job)
		made += part->made && part->object.id == component->object &&
			part->object.shard < component->n_targets &&
			component_group_of(component, part->object.shard).first == group.first &&
			shard_is_current(component, part->object.shard);
	return made >= group.need;
}

/* Tells whether the inode has changed. */
static bool spare_parts(struct mds *mds, struct job *job, Sheen__Inode *record)
{
	bool changed = false;

	list_for_each(part, &job->all_parts, struct part, in_job) {
		Sheen__Component *component =
			layout_component_of(record->layout, part->object.id, NULL);
		uint32_t shard = part->object.shard;

		if (!is_held_up(part) || !component || shard >= component->n_targets ||
		    !component_is_protected(component))
			continue;
		if (is_made_by_enough(job, component, component_group_of(component, shard)))
			changed |= health_note_miss(mds, component, &shard, 1);
		if (shard_takes_writes(component, shard))
			continue;
		/* Half a clone is no start for catching up. */
		if (job->source) {
			shard_set_state(component, shard, SHARD_BROKEN);
			changed = true;
		}
		jobs_finish_part(mds, part);
	}
	return changed;
}

static bool any_is_held_up(const struct job *job)
{
	list_for_each(part, &job->all_parts, struct part, in_job)
		if (is_held_up(part))
			return true;
	return false;
}

MAY_WAIT void jobs_spare(struct mds *mds, uint64_t id)
{
	struct job *job;

	for (uint64_t poll = FIRST_POLL; mds_pause(mds, poll) && (job = jobs_find(mds, id));
	     poll = min_u64(2 * poll, LONGEST_POLL)) {
		SCOPED(pin) struct pin file = { 0 };

		if (!any_is_held_up(job) || pin_inode(&file, mds, job->lease->node.key))
			continue;
		job = jobs_find(mds, id);
		if (job && spare_parts(mds, job, file.inode->record))
			inode_save(mds, file.inode);
	}
}
