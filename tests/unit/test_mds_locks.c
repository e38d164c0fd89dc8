#include "common/record.h"
#include "mds/locks.h"
#include "mds/service.h"
#include "tests/unit/support.h"

#define NONE LOCK_MODE_NONE
#define SHARED LOCK_MODE_SHARED
#define EXCLUSIVE LOCK_MODE_EXCLUSIVE
#define BYTES 48

static int make_table(void **state)
{
	*state = locks_create();
	return 0;
}

static int free_table(void **state)
{
	struct lock_table *table = *state;

	lock_table_cleanup(table);
	assert_null(tree_first(&table->files));
	assert_true(list_empty(&table->contended) && list_empty(&table->due));
	free(table);
	return 0;
}

/* Each client in these tests is one process, which is one owner. */
static Sheen__FileLock posix(uint64_t start, uint64_t end, enum lock_mode mode)
{
	Sheen__FileLock lock = SHEEN__FILE_LOCK__INIT;

	lock.ino = lock.owner = lock.process = 1;
	lock.kind = LOCK_KIND_POSIX;
	lock_assign_span(&lock, (struct lock_span){ { start, end }, mode });
	return lock;
}

static int try(struct lock_table *table, uint64_t client, Sheen__FileLock lock)
{
	return lock_table_raise(table, lock_table_client(table, client), &lock, 0, 0);
}

static int ask(struct lock_table *table, uint64_t client, Sheen__FileLock lock)
{
	return lock_table_raise(table, lock_table_client(table, client), &lock, 7, 0);
}

static void unlock(struct lock_table *table, uint64_t client)
{
	Sheen__FileLock lock = posix(0, RANGE_END, NONE);

	assert_int_equal(lock_table_lower(table, lock_table_client(table, client), &lock, 0), 0);
}

static bool is_called(struct lock_table *table, uint64_t client)
{
	uint64_t ticket;

	return lock_table_take_turns(lock_table_client(table, client), &ticket, 1);
}

static size_t count_runs(const enum lock_mode *bytes)
{
	size_t runs = 0;

	for (size_t i = 0; i < BYTES; i++)
		runs += bytes[i] && (!i || bytes[i] != bytes[i - 1]);
	return runs;
}

static void a_set_agrees_with_a_mode_for_each_byte(void **state)
{
	uint64_t seed = support_seed();
	enum lock_mode bytes[BYTES] = { NONE };
	SCOPED(lock_set) struct lock_set set = { 0 };

	for (int step = 0; step < 20000; step++) {
		uint64_t start = support_random_below(&seed, BYTES);
		uint64_t end = min_u64(start + 1 + support_random_below(&seed, 12), BYTES);
		struct lock_span span = { { start, end }, support_random_below(&seed, 3) };
		bool raise = support_random_below(&seed, 2), splits = lock_set_splits(&set, span);
		uint64_t weakest = EXCLUSIVE, strongest = NONE, before = count_runs(bytes);

		for (uint64_t i = start; i < end; i++) {
			weakest = min_u64(weakest, bytes[i]);
			strongest = max_u64(strongest, bytes[i]);
			bytes[i] = (raise ? max_u64 : min_u64)(bytes[i], span.mode);
		}
		assert_int_equal(lock_set_covers(&set, span), weakest >= span.mode);
		assert_int_equal(lock_set_strongest(&set, span.range), strongest);
		if (span.mode)
			assert_int_equal(lock_set_obstacle(&set, span).mode != NONE,
					 strongest + span.mode > EXCLUSIVE);

		(raise ? lock_set_raise : lock_set_lower)(&set, span);
		assert_int_equal(lock_set_count(&set), count_runs(bytes));
		assert_true(raise || splits || lock_set_count(&set) <= before);
		for (uint64_t i = 0; i < BYTES; i++)
			assert_int_equal(lock_set_strongest(&set, (struct range){ i, i + 1 }),
					 bytes[i]);
	}
}

static void a_turn_is_kept_until_it_is_taken_or_given_up(void **state)
{
	struct lock_table *table = *state;
	Sheen__FileLock all = posix(0, RANGE_END, EXCLUSIVE);

	assert_int_equal(try(table, 1, all), 0);
	assert_int_equal(ask(table, 2, all), -EAGAIN);
	assert_int_equal(ask(table, 3, all), -EAGAIN);
	assert_int_equal(ask(table, 2, all), -EAGAIN);
	unlock(table, 1);
	assert_true(is_called(table, 2) && !is_called(table, 3));
	assert_int_equal(try(table, 1, all), -EAGAIN);
	assert_int_equal(ask(table, 3, all), -EAGAIN);

	lock_table_end_wait(table, lock_table_client(table, 2), &all, 7, 0);
	assert_true(is_called(table, 3));
	assert_int_equal(ask(table, 3, posix(0, 1, EXCLUSIVE)), -EINVAL);
	assert_int_equal(ask(table, 3, all), 0);
	assert_int_equal(lock_table_client(table, 2)->count, 0);
	assert_int_equal(lock_table_client(table, 3)->count, 1);
}

static void new_readers_stay_behind_a_waiting_writer(void **state)
{
	struct lock_table *table = *state;

	assert_int_equal(ask(table, 1, posix(0, 10, SHARED)), 0);
	assert_int_equal(ask(table, 2, posix(0, 20, EXCLUSIVE)), -EAGAIN);
	assert_int_equal(ask(table, 3, posix(0, 10, SHARED)), -EAGAIN);
	assert_int_equal(ask(table, 4, posix(20, 30, SHARED)), 0);
	/* But not the one for whom it waits. */
	assert_int_equal(ask(table, 1, posix(10, 20, SHARED)), 0);
	unlock(table, 1);
	assert_true(is_called(table, 2) && !is_called(table, 3));
	lock_table_tick(table, LOCK_COURTESY);
	assert_false(is_called(table, 3));
}

static void courtesy_ends_and_binds_no_call_that_cannot_wait(void **state)
{
	struct lock_table *table = *state;

	assert_int_equal(ask(table, 1, posix(0, 10, SHARED)), 0);
	assert_int_equal(ask(table, 2, posix(0, 10, EXCLUSIVE)), -EAGAIN);
	assert_int_equal(ask(table, 3, posix(0, 10, SHARED)), -EAGAIN);
	assert_int_equal(try(table, 4, posix(0, 10, SHARED)), 0);
	lock_table_tick(table, LOCK_COURTESY - 1);
	assert_false(is_called(table, 3));
	lock_table_tick(table, LOCK_COURTESY);
	assert_true(is_called(table, 3));
}

static void a_deadlock_is_found_behind_any_holder_and_a_long_chain(void **state)
{
	struct lock_table *table = *state;
	const uint64_t last = 100;

	/* This one is in each waiter's way first, and waits for nobody. */
	assert_int_equal(try(table, last + 1, posix(0, RANGE_END, SHARED)), 0);
	for (uint64_t n = 1; n <= last; n++)
		assert_int_equal(try(table, n, posix(n, n + 1, SHARED)), 0);
	for (uint64_t n = 1; n < last; n++)
		assert_int_equal(ask(table, n, posix(n + 1, n + 2, EXCLUSIVE)), -EAGAIN);
	assert_int_equal(try(table, last, posix(1, 2, EXCLUSIVE)), -EAGAIN);
	assert_int_equal(ask(table, last, posix(1, 2, EXCLUSIVE)), -EDEADLK);
	lock_table_drop_client(table, lock_table_client(table, last / 2), 0);
	assert_int_equal(ask(table, last, posix(1, 2, EXCLUSIVE)), -EAGAIN);
}

static void a_client_gets_no_more_than_its_share_of_the_table(void **state)
{
	struct lock_table *table = *state;
	struct lock_client *client = lock_table_client(table, 1);
	Sheen__FileLock middle = posix(1, 2, NONE), more = posix(3, 4, SHARED);

	for (uint64_t n = 0; n < LOCK_MAX_PER_CLIENT; n++)
		assert_int_equal(try(table, 1, posix(4 * n, 4 * n + 3, EXCLUSIVE)), 0);
	assert_int_equal(ask(table, 1, more), -ENOLCK);
	assert_int_equal(lock_table_restore(table, client, &more), -ENOLCK);
	assert_int_equal(lock_table_lower(table, client, &middle, 0), -ENOLCK);
	assert_int_equal(try(table, 2, more), 0);
	unlock(table, 1);
	assert_int_equal(client->count, 0);
}

/* ---- The handlers, for one client that meets no other */

static int serve(struct lock_table *table, bool absent, service_handler *handle, const void *in)
{
	struct mds mds = { .locks = table };
	struct session session = { .node.key = 1, .absent = absent };
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	struct lnet_request request = { .who = &(struct identity){ 0 } };
	struct txn txn = {
		.mds = &mds, .session = &session, .context = &context, .request = &request
	};
	int err = handle(&txn, in);

	message_free(txn.reply);
	return err;
}

/* A lock of no mode is sent as an Unlock. */
static int call(struct lock_table *table, uint32_t index, uint64_t number, Sheen__FileLock lock)
{
	Sheen__LockSlot slot = { .index = index, .number = number };

	if (lock.mode)
		return serve(table, false, mds_lock,
			     &(Sheen__Lock){ .slot = &slot, .lock = &lock });
	return serve(table, false, mds_unlock, &(Sheen__Unlock){ .slot = &slot, .lock = &lock });
}

static void a_call_that_comes_again_or_late_changes_nothing(void **state)
{
	struct lock_table *table = *state;
	const struct lock_client *client = lock_table_client(table, 1);

	assert_int_equal(call(table, 0, 1, posix(0, 9, EXCLUSIVE)), 0);
	assert_int_equal(call(table, 1, 2, posix(0, 9, NONE)), 0);
	assert_int_equal(call(table, 0, 1, posix(0, 9, EXCLUSIVE)), 0);
	assert_int_equal(client->count, 0);

	assert_int_equal(call(table, 0, 3, posix(0, 5, EXCLUSIVE)), 0);
	assert_int_equal(call(table, 1, 2, posix(0, 9, NONE)), 0);
	assert_int_equal(call(table, 0, 1, posix(7, 9, EXCLUSIVE)), -EALREADY);
	assert_int_equal(client->count, 1);
}

static void a_claim_counts_only_until_the_client_is_back(void **state)
{
	struct lock_table *table = *state;
	Sheen__FileLock lock = posix(0, 9, EXCLUSIVE), *locks[] = { &lock };
	Sheen__ReclaimLocks claim = { .n_locks = 1, .locks = locks };

	assert_int_equal(serve(table, false, mds_reclaim_locks, &claim), 0);
	assert_null(lock_table_find_file(table, 1));
	assert_int_equal(serve(table, true, mds_reclaim_locks, &claim), 0);
	assert_int_equal(serve(table, true, mds_reclaim_locks, &claim), 0);
	assert_int_equal(lock_table_client(table, 1)->count, 1);
	lock.end = 0;
	assert_int_equal(serve(table, true, mds_reclaim_locks, &claim), -EINVAL);
}

static void malformed_calls_are_refused(void **state)
{
	struct lock_table *table = *state;
	Sheen__FileLock odd_kind = posix(0, 1, SHARED);

	odd_kind.kind = LOCK_KIND_COUNT;
	assert_int_equal(call(table, 0, 1, odd_kind), -EINVAL);
	assert_int_equal(call(table, 0, 1, posix(0, 1, EXCLUSIVE + 1)), -EINVAL);
	assert_int_equal(call(table, 0, 1, posix(5, 5, SHARED)), -EINVAL);
	assert_int_equal(call(table, 0, 1, posix(0, RANGE_END - 1, NONE)), -EINVAL);
	assert_int_equal(call(table, LOCK_SLOTS, 1, posix(0, 1, SHARED)), -EINVAL);
	assert_int_equal(call(table, 0, 0, posix(0, 1, NONE)), -EINVAL);
	assert_int_equal(serve(table, false, mds_lock, &(Sheen__Lock){ 0 }), -EINVAL);
	assert_int_equal(serve(table, false, mds_unlock, &(Sheen__Unlock){ 0 }), -EINVAL);
	assert_null(tree_first(&table->files));
}

#define with_table(test) cmocka_unit_test_setup_teardown(test, make_table, free_table)

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_set_agrees_with_a_mode_for_each_byte),
		with_table(a_turn_is_kept_until_it_is_taken_or_given_up),
		with_table(new_readers_stay_behind_a_waiting_writer),
		with_table(courtesy_ends_and_binds_no_call_that_cannot_wait),
		with_table(a_deadlock_is_found_behind_any_holder_and_a_long_chain),
		with_table(a_client_gets_no_more_than_its_share_of_the_table),
		with_table(a_call_that_comes_again_or_late_changes_nothing),
		with_table(a_claim_counts_only_until_the_client_is_back),
		with_table(malformed_calls_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
