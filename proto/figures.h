/* This process's counters and histograms, as messages. */
#pragma once

#include "common/counters.h"
#include "common/histogram.h"
#include "proto/metrics.pb-c.h"

struct counter_list {
	Sheen__Counter at[COUNTER_COUNT], *listed[COUNTER_COUNT];
};

/* Fills @list, and returns its COUNTER_COUNT pointers. */
Sheen__Counter **figures_list_counters(struct counter_list *list);
/* The counters, and each of @latencies that has a name and is not empty. For message_free. */
Sheen__Metrics *figures_pack(const struct histogram *latencies, size_t count,
			     const char *(*name_of)(unsigned index));
