#include "mds/upkeep/evacuate.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/drive.h"
#include "common/log.h"
#include "common/target.h"
#include "mds/audit.h"
#include "mds/pools.h"

/* A drain must leave this share of the sound OSTs' size free. */
#define RESERVE_SHARE 20
#define MAX_ADVICE 256

#define ACTION(name) SHEEN__DRIVE_ACTION__DRIVE_ACTION_##name
#define DEPARTURE(name) SHEEN__DEPARTURE__DEPARTURE_##name

/* Of the file system or a pool. The bytes are peers' figures, whose sum no integer holds. */
struct tally {
	bool counted;
	size_t unheard;	 /* since the MDS started, though they are taken to be up */
	size_t sound;	 /* that are up, and stay */
	size_t failing;	 /* those too that were drained for it, until they are taken out */
	size_t draining; /* for that cause, and not held up */
	double spare;	 /* bytes, once the drains that are under way have ended */
};

struct round {
	struct mds *mds;
	struct tally all, pools[POOLS_MAX];
};

static void add_to_tally(struct tally *tally, const struct ost *ost)
{
	const Sheen__Target *target = ost->record->target;
	bool drained = ost_is_departing(ost) && ost->record->drive_action == ACTION(DRAINED);
	bool moving = ost_is_departing(ost) && target->departure != DEPARTURE(DONE);

	tally->failing += drained || ost_is_failing(ost);
	tally->draining += drained && moving && !ost->upkeep.stuck;
	if (moving)
		tally->spare -= (double)target->space->used_bytes;
	tally->unheard += ost_is_up(ost) && !ost->has_reported;
	if (!ost_is_up(ost) || ost_is_departing(ost) || ost_is_failing(ost))
		return;
	tally->sound++;
	tally->spare += (double)target->space->available_bytes -
			(double)target->space->total_bytes / RESERVE_SHARE;
}

static const struct tally *tally_of(struct tally *tally, const struct rotation *rotation)
{
	for (size_t i = 0; !tally->counted && i < rotation->size; i++)
		add_to_tally(tally, rotation->osts[i]);
	tally->counted = true;
	return tally;
}

/* Many drives that warn at once more likely share a bug in their firmware than die together. */
static const char *obstacle_within(const struct tally *tally, const struct ost *ost)
{
	if (!tally->sound)
		return "no sound OST is left";
	if (tally->failing > tally->sound)
		return "more OSTs are failing than are sound";
	if (tally->spare < (double)ost->record->target->space->used_bytes)
		return "the sound OSTs have too little room";
	return NULL;
}

static PRINTF(2, 3) void advise(struct ost *ost, const char *format, ...)
{
	SCOPED(message) Sheen__Drive *old = ost->drive;
	Sheen__Drive drive = *old;
	char advice[MAX_ADVICE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(advice, sizeof(advice), format, arguments);
	va_end(arguments);
	drive.advice = advice;
	ost->drive = message_copy(&drive.base);
}

/* If not, it leaves the reason as the drive's advice. */
static bool is_safe(struct round *round, struct ost *ost)
{
	struct mds *mds = round->mds;
	const char *obstacle = obstacle_within(tally_of(&round->all, &mds->all), ost);
	const char *pool = "";

	for (size_t i = 0; !obstacle && i < mds->pool_count; i++) {
		if (!ost_is_in_pool(ost, mds->pools[i].name))
			continue;
		pool = mds->pools[i].name;
		obstacle =
			obstacle_within(tally_of(&round->pools[i], &mds->pools[i].rotation), ost);
	}
	if (obstacle)
		advise(ost, "it is not drained, since %s%s%s; add OSTs, or see 'sheen ost drain'",
		       obstacle, pool[0] ? " in the pool " : "", pool);
	return !obstacle;
}

/* Likewise. */
static bool is_due(struct round *round, struct ost *ost)
{
	const struct tally *all = tally_of(&round->all, &round->mds->all);
	uint64_t limit = round->mds->settings->mds_drain_failing;
	uint32_t index = ost->record->target->index;

	if (ost->record->drive_action == ACTION(KEPT))
		advise(ost, "an administrator has kept it in use; 'sheen ost drain' drains it");
	else if (ost->record->drive_action == ACTION(DRAINED))
		advise(ost, "its drain found too little room or too few failure domains; add OSTs, "
			    "and run 'sheen ost drain'");
	else if (!ost_is_up(ost))
		advise(ost, "start it again and run 'sheen ost drain', or else 'sheen ost fail'");
	else if (!limit)
		advise(ost, "move its data with 'sheen ost drain MOUNT %" PRIu32 "'", index);
	else if (all->unheard || round->mds->recovering)
		advise(ost, "the MDS has just started, and will soon decide on a drain");
	else if (all->draining >= limit)
		advise(ost, "it waits for other drains; raise mds.drain_failing to begin now");
	else
		return true;
	return false;
}

static void begin_drain(struct round *round, struct ost *ost)
{
	struct mds *mds = round->mds;
	uint32_t index = ost->record->target->index;

	log_warning("draining %s, since its drive is failing",
		    target_name(mds->label->fsname, false, index).text);
	ost->record->drive_action = ACTION(DRAINED);
	map_set_departure(mds, ost, DEPARTURE(DRAINING));
	upkeep_survey_afresh(mds, ost);
	audit_drain(mds, index, ost->drive->failing);
	*round = (struct round){ .mds = mds };
}

static void tend_failing(struct round *round, struct ost *ost)
{
	if (!ost_is_departing(ost) && is_due(round, ost) && is_safe(round, ost))
		begin_drain(round, ost);
	if (ost->record->target->departure == DEPARTURE(DONE))
		advise(ost,
		       "it is drained; run 'sheen ost fail MOUNT %" PRIu32
		       "' and replace the drive",
		       ost->record->target->index);
	else if (ost_is_departing(ost) && ost->upkeep.stuck)
		advise(ost, "its drain is held up: %s", upkeep_explain(ost->upkeep.stuck));
	else if (ost_is_departing(ost))
		advise(ost, "it is being drained; leave it running until that has ended");
}

/* A server that has just started knows of no errors, and has yet to read its drive's log. */
static void forget_if_long_sound(struct mds *mds, struct ost *ost)
{
	if (!ost->sound_since || !ost_is_up(ost) || ost_is_departing(ost))
		ost->sound_since = clock_now();
	if (ost->record->drive_action == ACTION(NONE) || clock_now() - ost->sound_since < DRIVE_DAY)
		return;
	ost->record->drive_action = ACTION(NONE);
	map_save(mds, ost);
}

void evacuate_tick(struct mds *mds)
{
	struct round round = { .mds = mds };

	/* Not by a rotation, which a drain puts in another order. */
	for (struct tree_node *node = tree_first(&mds->osts_by_index); node;
	     node = tree_next(node)) {
		struct ost *ost = tree_item(node, struct ost, by_index);

		if (!ost_is_failing(ost)) {
			forget_if_long_sound(mds, ost);
			continue;
		}
		ost->sound_since = 0;
		tend_failing(&round, ost);
	}
}

void evacuate_forbid(struct ost *ost)
{
	if (ost_is_failing(ost) || ost->record->drive_action != ACTION(NONE))
		ost->record->drive_action = ACTION(KEPT);
}
