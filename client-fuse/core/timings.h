/* How long this process takes over the kernel's requests, by their kind. */
#pragma once

#include "lnet/lnet.h"

/* clang-format off */
#define TIMINGS(X) \
	X(other) X(lookup) X(getattr) X(setattr) X(open) X(create) X(remove) X(rename) X(readdir) \
	X(read) X(write) X(close) X(fsync)
/* clang-format on */

enum timing {
#define X(name) TIMING_##name,
	TIMINGS(X)
#undef X
	TIMING_COUNT
};

void timings_add(enum timing kind, uint64_t duration);
/* Answers the MDS with these and the counters. */
MAY_WAIT int timings_serve(struct lnet_request *request);
