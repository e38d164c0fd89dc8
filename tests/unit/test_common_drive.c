#include "common/drive.h"
#include "tests/unit/support.h"

static void heat_and_wear_only_warn(void **state)
{
	struct smart smart = { .available_spare = 10, .spare_threshold = 10 };

	assert_null(drive_smart_failure(&smart));
	assert_null(drive_smart_warning(&smart));
	smart.percentage_used = 100;
	assert_non_null(strstr(drive_smart_warning(&smart), "endurance"));
	smart.critical_warning = 0x02;
	assert_non_null(strstr(drive_smart_warning(&smart), "temperature"));
	assert_null(drive_smart_failure(&smart));
}

static void every_other_warning_and_too_few_spares_mean_failure(void **state)
{
	for (unsigned bit = 0; bit < 8; bit++) {
		struct smart smart = { .critical_warning = 0x02 | 1U << bit };

		assert_int_equal(drive_smart_failure(&smart) != NULL, bit != 1);
	}

	struct smart smart = { .available_spare = 9, .spare_threshold = 10 };

	assert_non_null(strstr(drive_smart_failure(&smart), "spare"));
}

static void errors_count_only_while_they_grow_fast(void **state)
{
	struct drive_growth growth = { 0 };
	uint64_t count = 5000, now = SEC;

	for (int day = 0; day < 30; day++) {
		assert_false(drive_growth_is_excessive(&growth, count, now));
		count += DRIVE_MOST_ERRORS - 1;
		now += DRIVE_DAY;
	}
	assert_false(drive_growth_is_excessive(&growth, 0, now));
	assert_true(drive_growth_is_excessive(&growth, DRIVE_MOST_ERRORS, now + SEC));
	assert_true(drive_growth_is_excessive(&growth, DRIVE_MOST_ERRORS, now + 9 * DRIVE_DAY));
}

static void a_target_on_no_device_is_judged_by_its_counts(void **state)
{
	struct drive_watch *watch = drive_watch_new("/proc");
	struct drive_counts counts = { .io_errors = DRIVE_MOST_ERRORS - 1 };
	struct drive_health health = drive_watch_poll(watch, SEC, &counts);

	assert_true(!health.failing && !health.smart && !health.device.name[0]);
	assert_non_null(strstr(health.unread, "no block device"));
	counts.io_errors++;
	assert_non_null(strstr(drive_watch_poll(watch, SEC, &counts).failing, "I/O errors"));
	drive_watch_free(watch);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(heat_and_wear_only_warn),
		cmocka_unit_test(every_other_warning_and_too_few_spares_mean_failure),
		cmocka_unit_test(errors_count_only_while_they_grow_fast),
		cmocka_unit_test(a_target_on_no_device_is_judged_by_its_counts),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
