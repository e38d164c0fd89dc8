#include "client-fuse/core/timings.h"

#include "common/record.h"
#include "proto/figures.h"

static struct histogram timings[TIMING_COUNT];

void timings_add(enum timing kind, uint64_t duration)
{
	histogram_add(&timings[kind], duration);
}

static const char *name_of(unsigned kind)
{
	static const char *const names[] = {
#define X(name) #name,
		TIMINGS(X)
#undef X
	};

	return names[kind];
}

MAY_WAIT int timings_serve(struct lnet_request *request)
{
	SCOPED(message) Sheen__Metrics *metrics = figures_pack(timings, TIMING_COUNT, name_of);

	lnet_reply(request, &metrics->base);
	return 0;
}
