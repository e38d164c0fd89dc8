/* What takes hours or days on a cluster: the forecast's samples, the timeline and idle jobs. */
#include "mds/metrics/job_totals.h"
#include "mds/metrics/timeline.h"
#include "mds/metrics/trend.h"
#include "tests/unit/support.h"

#define DAY ((uint64_t)24 * 3600)

static void a_trend_follows_the_last_day(void **state)
{
	struct trend trend = { 0 };
	uint64_t value = (uint64_t)1 << 60;
	double slope;

	for (uint64_t second = 1; second <= 4 * DAY; second++) {
		value += second <= 2 * DAY ? 1000 : -300;
		trend_add(&trend, second * SEC, value);
		assert_int_equal(trend_slope(&trend, &slope), second >= 5);
		if (second >= 5 && second <= 2 * DAY)
			assert_float_equal(slope, 1000, 0.01);
	}
	assert_float_equal(slope, -300, 0.01);
	assert_in_range(trend_span(&trend) / SEC, DAY * 9 / 10, DAY);
}

static void the_timeline_keeps_its_last_seconds_and_the_means_of_minutes(void **state)
{
	SCOPED(heap) struct timeline *timeline = xcalloc(1, sizeof(*timeline));
	size_t count;

	for (uint64_t second = 1; second <= DAY + 150; second++)
		timeline_add(timeline,
			     &(struct sample){ second, { .reads = second % 2 ? 10 : 0 } });

	SCOPED(heap) struct sample *seconds = timeline_list(timeline, false, &count);

	assert_int_equal(count, TIMELINE_SECONDS);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(seconds[i].time, DAY + 151 - count + i);

	SCOPED(heap) struct sample *minutes = timeline_list(timeline, true, &count);

	assert_int_equal(count, TIMELINE_MINUTES);
	for (size_t i = 0; i < count; i++) {
		assert_int_equal(minutes[i].time, 60 * (i + 3));
		assert_float_equal(minutes[i].load.reads, 5, 0.001);
	}
}

/* Two bytes, at a byte a second. */
static void report(struct job_totals *totals, uint32_t user, uint64_t now)
{
	Sheen__Activity job = SHEEN__ACTIVITY__INIT, *jobs = &job;
	Sheen__Activities activities = SHEEN__ACTIVITIES__INIT;

	job.user = user;
	job.read = 1;
	activities.jobs = &jobs;
	activities.n_jobs = 1;
	activities.duration = 2 * SEC;
	job_totals_add(totals, &activities, 2, now);
}

static void assert_totals(const struct job_totals *totals, const char *expected)
{
	size_t count;
	SCOPED(heap) struct job_total *listed = job_totals_list(totals, &count);
	char text[100] = "";

	for (size_t i = 0; i < count; i++)
		snprintf(text + strlen(text), sizeof(text) - strlen(text), "%" PRIu32 ":%g ",
			 listed[i].name.uid, listed[i].read);
	assert_string_equal(text, expected);
}

static void an_idle_job_gives_its_place_up(void **state)
{
	struct job_totals totals;

	job_totals_init(&totals);
	report(&totals, 1, 0);
	report(&totals, 2, 0);
	for (uint32_t user = 3; user < 3003; user++)
		report(&totals, user, JOB_TOTALS_GRACE - 1);
	report(&totals, 1, JOB_TOTALS_GRACE);
	assert_totals(&totals, "2:2 1:4 0:6000 ");
	report(&totals, 3, JOB_TOTALS_GRACE + 1);
	report(&totals, 2, JOB_TOTALS_GRACE + 1);
	assert_totals(&totals, "1:4 3:2 0:6002 ");
	job_totals_trim(&totals, 2, JOB_TOTALS_GRACE + JOB_TOTALS_LIFETIME);
	assert_totals(&totals, "3:2 0:6002 ");
	job_totals_cleanup(&totals);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_trend_follows_the_last_day),
		cmocka_unit_test(the_timeline_keeps_its_last_seconds_and_the_means_of_minutes),
		cmocka_unit_test(an_idle_job_gives_its_place_up),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
