/*
 * How fast something grows: a least-squares line through up to a day of samples. They are a second
 * apart at first. Each time that the table fills, every other one goes and the distance doubles.
 */
#pragma once

#include "common/base.h"

#define TREND_SAMPLES 168

/* Starts zeroed. */
struct trend {
	struct {
		uint64_t time, value;
	} at[TREND_SAMPLES];
	size_t count;
	unsigned doublings;
};

/* Keeps the sample if one is due. */
void trend_add(struct trend *trend, uint64_t time, uint64_t value);
/* Growth in a second. False while there are too few samples to tell. */
bool trend_slope(const struct trend *trend, double *slope);
/* The time that the samples span. */
uint64_t trend_span(const struct trend *trend);
