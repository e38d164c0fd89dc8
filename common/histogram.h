/* How long things take, in buckets that are the same for all. Safe from any thread. */
#pragma once

#include <stdatomic.h>

#include "common/base.h"

#define HISTOGRAM_BUCKETS 12

/* The longest duration in each bucket. The last has no end. */
extern const uint64_t histogram_bounds[HISTOGRAM_BUCKETS];

/* Starts zeroed. */
struct histogram {
	_Atomic uint64_t buckets[HISTOGRAM_BUCKETS], sum;
};

void histogram_add(struct histogram *histogram, uint64_t duration);
uint64_t histogram_count(const struct histogram *histogram);
