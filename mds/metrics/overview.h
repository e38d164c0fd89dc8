/*
 * A copy of the cluster's state and figures. Taking it is quick, and it can then be put into words
 * on another thread.
 */
#pragma once

#include "mds/metrics/metrics.h"
#include "proto/status.h"

struct target_overview {
	struct target_name name;
	const Sheen__Target *ost; /* NULL for the MDT */
	Sheen__Traffic *traffic;  /* NULL if its server has not reported lately */
	struct load load;
};

struct pool_overview {
	const char *name; /* "" for the whole file system */
	Sheen__Space space;
	bool has_trend;
	double growth; /* bytes a second */
	uint64_t span; /* over which that was seen */
};

struct overview {
	Sheen__StatusReply *status;
	struct target_overview *targets; /* the MDT, and the OSTs that are in the file system */
	size_t target_count;
	struct pool_overview pools[POOLS_MAX + 1];
	size_t pool_count;
};

/* Into a zeroed one. Await the journal before showing it. */
MAY_WAIT int overview_take(struct overview *overview, struct mds *mds);
void overview_cleanup(struct overview *overview);

/* Negative if it is not growing. */
double pool_seconds_until_full(const struct pool_overview *pool);
