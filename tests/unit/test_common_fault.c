#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/fault.h"
#include "common/fiber.h"
#include "tests/unit/support.h"

static void a_point_skips_and_then_acts_as_often_as_asked(void **state)
{
	assert_int_equal(fault_arm("net_send=error@2x3+oss_before_write=ERROR", NULL), 0);
	for (int pass = 0; pass < 10; pass++) {
		assert_int_equal(fault_point(net_send), pass >= 2 && pass < 5 ? -EIO : 0);
		assert_int_equal(fault_point(oss_before_write), -EIO);
		assert_int_equal(fault_point(oss_before_flush), 0);
	}
	assert_int_equal(fault_arm("", NULL), 0);
	assert_int_equal(fault_point(oss_before_write), 0);
}

static void a_wrong_list_changes_nothing(void **state)
{
	const char *const wrong[] = { "nowhere=error",	    "net_send",
				      "net_send=",	    "net_send=error@",
				      "net_send=errorx1@1", "net_send=delay:soon",
				      "net_send=error+",    "net_send=error+net_send=crash",
				      "net_send=jitter:0",  "net_send=jitter" };
	struct error error;

	assert_int_equal(fault_arm("mds_before_job=error", NULL), 0);
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		assert_int_equal(fault_arm(wrong[i], &error), -EINVAL);
		assert_contains(error.text, "debug.faults");
		assert_int_equal(fault_point(net_send), 0);
		assert_int_equal(fault_point(mds_before_job), -EIO);
	}
}

static MAY_WAIT void pass_delayed_point(void *arg)
{
	uint64_t start = clock_now();

	assert_int_equal(fault_point(net_send), 0);
	assert_true(clock_now() >= start + 2 * MSEC);
}

static void a_delay_works_in_and_outside_a_fiber(void **state)
{
	assert_int_equal(fault_arm("net_send=delay:2msx2", NULL), 0);
	pass_delayed_point(NULL);
	support_run_in_loop(pass_delayed_point, NULL);
}

enum {
	RUNNERS = 200
};

struct race {
	unsigned started, finished, overtaken;
};

static MAY_WAIT int run_past_point(void *arg)
{
	struct race *race = arg;
	unsigned place = ++race->started;
	int err = fault_point(net_send);

	race->overtaken += race->started > place;
	race->finished++;
	return err;
}

static MAY_WAIT void start_race(void *arg)
{
	struct group group;

	group_init(&group, 0);
	for (unsigned i = 0; i < RUNNERS; i++)
		group_spawn(&group, run_past_point, arg);
	assert_int_equal(group_join(&group), 0);
}

static void jitter_lets_some_passes_overtake_others(void **state)
{
	struct race race = { 0 };

	assert_int_equal(fault_arm("net_send=jitter:5ms", NULL), 0);
	support_run_in_loop(start_race, &race);
	assert_int_equal(race.finished, RUNNERS);
	assert_in_range(race.overtaken, 1, RUNNERS / 2);
}

static void a_crash_kills_the_process(void **state)
{
	int status;

	assert_int_equal(fault_arm("net_send=crash", NULL), 0);
	pid_t child = fork();
	if (child == 0)
		_exit(fault_point(net_send));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_point_skips_and_then_acts_as_often_as_asked),
		cmocka_unit_test(a_wrong_list_changes_nothing),
		cmocka_unit_test(a_delay_works_in_and_outside_a_fiber),
		cmocka_unit_test(jitter_lets_some_passes_overtake_others),
		cmocka_unit_test(a_crash_kills_the_process),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
