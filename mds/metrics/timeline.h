/* The cluster's load over the last ten minutes by the second, and the last day by the minute. */
#pragma once

#include "common/base.h"

#define TIMELINE_SECONDS 600
#define TIMELINE_MINUTES 1440

/* The times are nanoseconds that the reads, the writes and the calls to the MDS took together. */
#define LOAD_FIGURES(X)                                                                            \
	X(read_bytes)                                                                              \
	X(written_bytes)                                                                           \
	X(reads) X(writes) X(read_time) X(write_time) X(operations) X(calls) X(call_time)

/* Each figure is for one second. */
struct load {
#define X(name) double name;
	LOAD_FIGURES(X)
#undef X
};

void load_add(struct load *sum, const struct load *load, double factor);

struct sample {
	uint64_t time; /* nanoseconds since 1970, at its end */
	struct load load;
};

/* Starts zeroed. */
struct timeline {
	struct sample seconds[TIMELINE_SECONDS], minutes[TIMELINE_MINUTES];
	uint64_t count; /* of seconds */
	struct load minute;
};

/* Once a second. */
void timeline_add(struct timeline *timeline, const struct sample *sample);
/* The oldest comes first. The caller frees them. */
struct sample *timeline_list(const struct timeline *timeline, bool by_minute, size_t *count);
