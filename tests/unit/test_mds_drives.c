#include "mds/drives.h"
#include "mds/map.h"
#include "tests/unit/support.h"

static void a_report_is_cut_short_and_made_plain(void **state)
{
	Sheen__TargetLabel label = SHEEN__TARGET_LABEL__INIT;
	Sheen__TargetRecord record = SHEEN__TARGET_RECORD__INIT;
	Sheen__Target target = SHEEN__TARGET__INIT;
	Sheen__Register in = SHEEN__REGISTER__INIT;
	Sheen__Drive drive = SHEEN__DRIVE__INIT;
	Sheen__Smart smart = SHEEN__SMART__INIT;
	struct ost ost = { .node.key = 1, .record = &record };
	struct mds mds = { .label = &label };
	char text[8192] = "a\n\x1b\xff";

	memset(text + 4, 'b', sizeof(text) - 5);
	record.target = &target;
	tree_insert(&mds.osts, &ost.node);
	drive.device = drive.model = drive.serial = drive.advice = text;
	drive.failing = drive.warning = drive.unread = text;
	smart.temperature = INT32_MIN;
	smart.available_spare = UINT32_MAX;
	drive.smart = &smart;
	in.drive = &drive;
	drives_hear(&mds, 1, &in);
	drives_hear(&mds, 2, &in);

	const Sheen__Drive *kept = drives_find(&mds, 1);

	assert_in_range(sheen__drive__get_packed_size(kept), 1, 512);
	assert_memory_equal(kept->model, "a???b", 5);
	assert_null(strchr(kept->advice, '?'));
	assert_int_equal(kept->smart->temperature, 0);
	assert_int_equal(kept->smart->available_spare, 255);
	assert_null(drives_find(&mds, 2));

	/* As from a release that knows nothing of drives. */
	in.drive = NULL;
	drives_hear(&mds, 1, &in);
	assert_null(drives_find(&mds, 1));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_report_is_cut_short_and_made_plain),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
