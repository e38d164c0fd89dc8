#include "mds/metrics/trend.h"

#define MOST_DOUBLINGS 9
#define FEWEST_SAMPLES 5

static void make_room(struct trend *trend)
{
	if (trend->doublings == MOST_DOUBLINGS) {
		memmove(trend->at, trend->at + 1, --trend->count * sizeof(*trend->at));
		return;
	}
	trend->doublings++;
	trend->count /= 2;
	for (size_t i = 0; i < trend->count; i++)
		trend->at[i] = trend->at[2 * i];
}

void trend_add(struct trend *trend, uint64_t time, uint64_t value)
{
	if (trend->count && time < trend->at[trend->count - 1].time + (SEC << trend->doublings))
		return;
	if (trend->count == TREND_SAMPLES)
		make_room(trend);
	trend->at[trend->count].time = time;
	trend->at[trend->count++].value = value;
}

bool trend_slope(const struct trend *trend, double *slope)
{
	double count = (double)trend->count, sum_x = 0, sum_y = 0, sum_xx = 0, sum_xy = 0;

	if (trend->count < FEWEST_SAMPLES)
		return false;
	/* From the first sample, so that a flat line comes out as exactly 0. */
	for (size_t i = 0; i < trend->count; i++) {
		double x = (double)(trend->at[i].time - trend->at[0].time) / SEC;
		double y = (double)(int64_t)(trend->at[i].value - trend->at[0].value);

		sum_x += x;
		sum_y += y;
		sum_xx += x * x;
		sum_xy += x * y;
	}
	*slope = (count * sum_xy - sum_x * sum_y) / (count * sum_xx - sum_x * sum_x);
	return true;
}

uint64_t trend_span(const struct trend *trend)
{
	return trend->count ? trend->at[trend->count - 1].time - trend->at[0].time : 0;
}
