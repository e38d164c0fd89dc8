/* What the MDS remembers of the cluster's work. It is all in memory, and starts afresh with it. */
#pragma once

#include "mds/heard.h"
#include "mds/metrics/job_totals.h"
#include "mds/metrics/timeline.h"
#include "mds/metrics/trend.h"
#include "mds/pools.h"

/* The last report of an OST, and the load since the one before. */
struct ost_traffic {
	struct heard heard; /* a Sheen__Traffic */
	struct load load;
};

struct pool_trend {
	char name[POOL_MAX_NAME + 1];
	size_t osts;
	struct trend used;
};

struct metrics {
	struct tree osts;
	struct timeline timeline;
	struct job_totals jobs;
	struct pool_trend pools[POOLS_MAX + 1]; /* the first is the whole file system */
	size_t pool_count;
	uint64_t calls, call_time; /* at the last tick */
};

struct metrics *metrics_create(void);
void metrics_destroy(struct metrics *metrics);

/* Every second, with the work of the MDS in that. */
void metrics_tick(struct mds *mds, const Sheen__Activities *own);
/* A task. */
MAY_WAIT void metrics_watch_rails(struct mds *mds, uint64_t unused);
/* Takes in the heartbeat of the OST @id. */
void metrics_hear(struct mds *mds, uint32_t id, const Sheen__Register *in);

/* NULL if that OST has not reported lately. Valid until a wait, as is the next. */
const struct ost_traffic *metrics_traffic(const struct mds *mds, uint32_t id);
/* Of the bytes used in a pool, or for "" in all. NULL if it is new. */
const struct trend *metrics_trend(const struct mds *mds, const char *pool);
