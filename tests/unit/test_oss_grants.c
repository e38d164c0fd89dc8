/* Grants of space: how much is given, and when it is taken back. */
#include "oss/grants.h"
#include "tests/unit/support.h"

static const char first_conn, second_conn;

static void hear(struct grants *grants, uint64_t client, uint64_t settled, uint64_t limit,
		 uint64_t wanted)
{
	Sheen__GrantState state = SHEEN__GRANT_STATE__INIT;

	state.settled = settled;
	state.limit = limit;
	state.wanted = wanted;
	grants_hear(grants, client, &state, &first_conn, 10);
}

static uint64_t renew(struct grants *grants, uint64_t client, uint64_t available)
{
	return grants_renew(grants, client, available, grants_plan(grants, client, available));
}

static void a_client_gets_what_it_wants_while_space_is_plentiful(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };

	assert_int_equal(renew(&grants, 1, TIB), 0);
	hear(&grants, 1, 0, 0, 64 * MIB);
	assert_int_equal(renew(&grants, 1, TIB), 64 * MIB);
	hear(&grants, 1, 10 * MIB, 64 * MIB, 74 * MIB);
	assert_int_equal(renew(&grants, 1, TIB), 74 * MIB);
	assert_int_equal(grants.kept, 64 * MIB);
}

static void grants_shrink_as_space_does_and_never_pass_it(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };
	uint64_t last = UINT64_MAX;

	for (uint64_t client = 1; client <= 100; client++) {
		hear(&grants, client, 0, 0, GIB);

		uint64_t limit = renew(&grants, client, 100 * MIB);

		assert_true(limit <= last);
		last = limit;
	}
	assert_int_equal(last, 0);
	assert_in_range(grants.kept, 90 * MIB, 100 * MIB);
}

static void a_late_or_repeated_call_changes_nothing(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };

	hear(&grants, 1, 8 * MIB, 20 * MIB, 0);
	hear(&grants, 1, 2 * MIB, 10 * MIB, 0);
	assert_int_equal(renew(&grants, 1, 0), 20 * MIB);
	assert_int_equal(grants.kept, 12 * MIB);
}

static void absurd_totals_do_not_wrap_around(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };

	hear(&grants, 1, UINT64_MAX - 1, 5, UINT64_MAX);
	assert_int_equal(renew(&grants, 1, TIB), UINT64_MAX);
	hear(&grants, 2, 0, UINT64_MAX, 0);
	assert_in_range(grants.kept, 1, TIB);
}

static void a_grant_expires_only_once_silent_and_unconnected(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };
	Sheen__GrantState nothing_new = SHEEN__GRANT_STATE__INIT;

	hear(&grants, 1, 0, MIB, 0);
	grants_hear(&grants, 1, &nothing_new, &second_conn, 20);
	grants_conn_closed(&grants, &second_conn);
	grants_expire(&grants, 100);
	assert_int_equal(grants.kept, MIB);
	grants_conn_closed(&grants, &first_conn);
	grants_expire(&grants, 15);
	assert_int_equal(grants.kept, MIB);
	grants_expire(&grants, 100);
	assert_int_equal(grants.kept, 0);
}

static bool is_first(void *arg, uint64_t client)
{
	return client == 1;
}

static void a_revoked_grant_keeps_nothing(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };

	hear(&grants, 1, 0, MIB, GIB);
	hear(&grants, 2, 0, 2 * MIB, 0);
	grants_revoke(&grants, is_first, NULL);
	assert_int_equal(renew(&grants, 1, TIB), 0);
	assert_int_equal(grants.kept, 2 * MIB);
}

static void note_ceiling(void *ceiling, uint64_t client, uint64_t bytes)
{
	*(uint64_t *)ceiling = bytes;
}

static void no_more_is_granted_than_was_recorded(void **state)
{
	uint64_t ceiling = 0;
	SCOPED(grants) struct grants grants = { .record = note_ceiling, .owner = &ceiling };

	hear(&grants, 1, 0, 0, 64 * MIB);
	assert_int_equal(grants_renew(&grants, 1, TIB, TIB), 0);
	assert_int_equal(grants_plan(&grants, 1, 32 * MIB), 8 * MIB);
	assert_int_equal(ceiling, 8 * MIB);
	assert_int_equal(grants_renew(&grants, 1, TIB, 2 * MIB), 2 * MIB);
	assert_int_equal(grants_renew(&grants, 1, TIB, TIB), 8 * MIB);
	grants_return(&grants, 1, NULL);
	assert_int_equal(ceiling, 0);
	assert_int_equal(grants.kept, 0);
}

static void after_a_restart_the_ceiling_is_kept_until_it_is_given_back(void **state)
{
	SCOPED(grants) struct grants grants = { 0 };
	Sheen__GrantState totals;

	grants_inherit(&grants, 7, 8 * MIB, 0);
	hear(&grants, 7, MIB, 2 * MIB, 0);
	hear(&grants, 9, MIB, MIB, 0);
	assert_int_equal(grants.kept, 8 * MIB);
	assert_int_equal(grants_next_holder(&grants, 0, &totals), 7);
	assert_int_equal(grants_next_holder(&grants, 7, &totals), 0);

	/* One MiB that it has charged is still on its way. */
	totals.limit = 9 * MIB;
	totals.settled = 8 * MIB;
	grants_return(&grants, 7, &totals);
	assert_int_equal(grants.kept, MIB);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_client_gets_what_it_wants_while_space_is_plentiful),
		cmocka_unit_test(grants_shrink_as_space_does_and_never_pass_it),
		cmocka_unit_test(a_late_or_repeated_call_changes_nothing),
		cmocka_unit_test(absurd_totals_do_not_wrap_around),
		cmocka_unit_test(a_grant_expires_only_once_silent_and_unconnected),
		cmocka_unit_test(a_revoked_grant_keeps_nothing),
		cmocka_unit_test(no_more_is_granted_than_was_recorded),
		cmocka_unit_test(after_a_restart_the_ceiling_is_kept_until_it_is_given_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
