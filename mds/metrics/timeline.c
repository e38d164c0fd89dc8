#include "mds/metrics/timeline.h"

#define MINUTE 60

void load_add(struct load *sum, const struct load *load, double factor)
{
#define X(name) sum->name += load->name * factor;
	LOAD_FIGURES(X)
#undef X
}

void timeline_add(struct timeline *timeline, const struct sample *sample)
{
	timeline->seconds[timeline->count++ % TIMELINE_SECONDS] = *sample;
	load_add(&timeline->minute, &sample->load, 1.0 / MINUTE);
	if (timeline->count % MINUTE)
		return;
	timeline->minutes[(timeline->count / MINUTE - 1) % TIMELINE_MINUTES] =
		(struct sample){ sample->time, timeline->minute };
	timeline->minute = (struct load){ 0 };
}

struct sample *timeline_list(const struct timeline *timeline, bool by_minute, size_t *count)
{
	const struct sample *ring = by_minute ? timeline->minutes : timeline->seconds;
	uint64_t size = by_minute ? TIMELINE_MINUTES : TIMELINE_SECONDS;
	uint64_t end = by_minute ? timeline->count / MINUTE : timeline->count;

	*count = min_u64(end, size);

	struct sample *samples = xcalloc(*count + 1, sizeof(*samples));

	for (size_t i = 0; i < *count; i++)
		samples[i] = ring[(end - *count + i) % size];
	return samples;
}
