/* The cluster map: the OSTs that have joined, where they are and how full. */
#pragma once

#include "mds/mds.h"

#include "mds/upkeep/upkeep.h"

struct ost {
	struct tree_node node;	   /* id */
	struct tree_node by_index; /* unless it was replaced */
	Sheen__TargetRecord *record;
	uint64_t heard;
	struct lnet_peer *peer;
	uint64_t down_since;
	bool absent;	       /* it has not been up for mds.rebuild_delay */
	uint64_t credit;       /* mds/placement.c */
	struct list cuts;      /* mds/jobs.c */
	size_t pressing_parts; /* of those, that may not be deferred */
	uint64_t pressed_until;
	bool cutting, parked;
	uint64_t failing_since;
	struct ost_upkeep upkeep;
	Sheen__Drive *drive; /* mds/drives.c */
	bool has_reported;
	uint64_t sound_since;
};

/* These take NULL, for a shard that has no target. */
static inline bool ost_is_lost(const struct ost *ost)
{
	return !ost || ost->record->target->replaced;
}

static inline bool ost_is_up(const struct ost *ost)
{
	return !ost_is_lost(ost) &&
	       ost->record->target->state == SHEEN__TARGET_STATE__TARGET_STATE_UP;
}

static inline bool ost_is_departing(const struct ost *ost)
{
	return !ost_is_lost(ost) &&
	       ost->record->target->departure != SHEEN__DEPARTURE__DEPARTURE_NONE;
}

static inline bool ost_is_failing(const struct ost *ost)
{
	return !ost_is_lost(ost) && ost->drive && ost->drive->failing[0];
}

/* Whether what it has is to be rebuilt elsewhere. */
static inline bool ost_is_absent(const struct ost *ost)
{
	return ost_is_lost(ost) || ost->absent || (ost_is_departing(ost) && !ost_is_up(ost));
}

MAY_WAIT int map_load(struct mds *mds);
/* Notices targets that have fallen silent, and adds up the space. */
void map_tick(struct mds *mds);
void map_add_up_space(struct mds *mds);
MAY_WAIT void map_free(struct mds *mds);

struct ost *map_find(struct mds *mds, uint64_t id);
struct ost *map_find_index(struct mds *mds, uint32_t index);
/* The one that has the index, or else the last that had it. */
struct ost *map_find_latest(struct mds *mds, uint32_t index);

/* After a change to its record. It raises the map number. */
void map_save(struct mds *mds, struct ost *ost);
/* One attempt, whose context and address it fills in. */
MAY_WAIT int map_call(struct mds *mds, struct ost *ost, struct lnet_call *call);
void map_set_departure(struct mds *mds, struct ost *ost, Sheen__Departure departure);
/* Takes it out for good. */
void map_remove(struct mds *mds, struct ost *ost);

/* Takes a first registration or a heartbeat. *id is 0 for a check of a new target. */
int map_register(struct mds *mds, const Sheen__Register *in, uint64_t key, uint32_t *id,
		 struct error *error);
