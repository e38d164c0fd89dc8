#include "proto/figures.h"

#include "common/record.h"

Sheen__Counter **figures_list_counters(struct counter_list *list)
{
	for (size_t i = 0; i < COUNTER_COUNT; i++) {
		sheen__counter__init(list->listed[i] = &list->at[i]);
		list->at[i].name = (char *)counter_names[i];
		list->at[i].value = counter_values[i];
	}
	return list->listed;
}

static Sheen__Latency *pack_latency(const char *name, const struct histogram *histogram)
{
	Sheen__Latency latency = SHEEN__LATENCY__INIT;
	uint64_t buckets[HISTOGRAM_BUCKETS];

	for (size_t i = 0; i < HISTOGRAM_BUCKETS; i++)
		buckets[i] = histogram->buckets[i];
	latency.name = (char *)name;
	latency.buckets = buckets;
	latency.n_buckets = HISTOGRAM_BUCKETS;
	latency.sum = histogram->sum;
	return message_copy(&latency.base);
}

Sheen__Metrics *figures_pack(const struct histogram *latencies, size_t count,
			     const char *(*name_of)(unsigned index))
{
	Sheen__Metrics counters = SHEEN__METRICS__INIT;
	struct counter_list list;

	counters.counters = figures_list_counters(&list);
	counters.n_counters = COUNTER_COUNT;
	counters.version = SHEEN_VERSION;

	Sheen__Metrics *metrics = message_copy(&counters.base);

	metrics->latencies = xcalloc(count, sizeof(void *));
	for (unsigned i = 0; i < count; i++)
		if (name_of(i) && histogram_count(&latencies[i]))
			metrics->latencies[metrics->n_latencies++] =
				pack_latency(name_of(i), &latencies[i]);
	return metrics;
}
