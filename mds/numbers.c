#include "mds/numbers.h"

/* 2026-01-01. From then 2^31 seconds use up the 48 bits of an id and the 32 of a target's. */
#define ORIGIN (1767225600 * SEC)
#define LIFETIME (INT32_MAX * SEC)
#define IDS_PER_SECOND ((uint64_t)1 << 17)
#define TARGETS_PER_SECOND 2

/* A counter that is further ahead than this shows a clock that was set back, and is not held up. */
#define MAX_LEAD_SECONDS 2
#define LEAST_RATION 64
#define RATIONS_IN_STOCK 16

static uint64_t earned(uint64_t age, uint64_t per_second)
{
	return age / SEC * per_second + age % SEC * per_second / SEC;
}

struct numbers numbers_at(uint64_t wall)
{
	uint64_t age = min_u64(max_u64(wall, ORIGIN) - ORIGIN, LIFETIME);

	return (struct numbers){ .id = earned(age, IDS_PER_SECOND),
				 .target = earned(age, TARGETS_PER_SECOND),
				 .serial = age / USEC };
}

bool numbers_are_defined_at(uint64_t wall)
{
	return wall > ORIGIN && wall < ORIGIN + LIFETIME;
}

MAY_WAIT int numbers_skip_ahead(struct mds *mds, struct error *error)
{
	struct store *store = mds->journal.store;
	Sheen__Superblock *super = mds->super;
	uint64_t now = clock_wall();
	struct numbers limits = numbers_at(now);

	if (!numbers_are_defined_at(now) || limits.id < super->next_id ||
	    limits.target < super->next_target ||
	    limits.serial <= max_u64(super->map, store->epoch))
		return error_set(
			error, -ERANGE,
			"%s was restored, and by this host's clock its backup has yet to be "
			"made; set the clock",
			mds->dir);

	int err = store->raise_epoch(store, limits.serial);

	if (err)
		return error_set(error, err, "%s: cannot start a new epoch: %s; check the disk",
				 mds->dir, strerror(-err));
	mds->epoch = store->epoch;
	super->next_id = limits.id;
	super->next_target = super->restored_targets = limits.target;
	super->map = limits.serial;
	mds_save_superblock(mds);
	return 0;
}

/* By how much @next has passed @limit, if waiting will mend that. */
static uint64_t lead_of(uint64_t next, uint64_t limit, uint64_t per_second)
{
	return limit && next > limit && next - limit <= MAX_LEAD_SECONDS * per_second ? next - limit
										      : 0;
}

void numbers_pace(struct mds *mds)
{
	uint64_t lead = lead_of(mds->super->next_id, numbers_at(clock_wall()).id, IDS_PER_SECOND);

	if (lead)
		mds->journal.not_before = clock_now() + lead * SEC / IDS_PER_SECOND;
}

uint64_t numbers_ration(const struct mds *mds, uint64_t wanted)
{
	uint64_t limit = numbers_at(clock_wall()).id, next = mds->super->next_id;

	if (next > limit)
		return lead_of(next, limit, IDS_PER_SECOND) ? LEAST_RATION : wanted;
	return min_u64(wanted, max_u64((limit - next) / RATIONS_IN_STOCK, LEAST_RATION));
}

bool numbers_allow_target(const struct mds *mds)
{
	return !lead_of((uint64_t)mds->super->next_target + 1, numbers_at(clock_wall()).target,
			TARGETS_PER_SECOND);
}
