#include "common/histogram.h"

const uint64_t histogram_bounds[HISTOGRAM_BUCKETS] = {
	25 * USEC, 100 * USEC, 250 * USEC, MSEC, 2500 * USEC, 10 * MSEC,
	25 * MSEC, 100 * MSEC, 250 * MSEC, SEC,	 10 * SEC,    UINT64_MAX,
};

void histogram_add(struct histogram *histogram, uint64_t duration)
{
	size_t bucket = 0;

	while (duration > histogram_bounds[bucket])
		bucket++;
	atomic_fetch_add_explicit(&histogram->buckets[bucket], 1, memory_order_relaxed);
	atomic_fetch_add_explicit(&histogram->sum, duration, memory_order_relaxed);
}

uint64_t histogram_count(const struct histogram *histogram)
{
	uint64_t count = 0;

	for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
		count += histogram->buckets[i];
	return count;
}
