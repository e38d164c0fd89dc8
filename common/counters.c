#include "common/counters.h"

_Atomic uint64_t counter_values[COUNTER_COUNT];

const char *const counter_names[COUNTER_COUNT] = {
#define X(name, help) #name,
	COUNTERS(X)
#undef X
};

const char *const counter_helps[COUNTER_COUNT] = {
#define X(name, help) help,
	COUNTERS(X)
#undef X
};
