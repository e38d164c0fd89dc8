/* Volumes' shares, what a confined key learns of rules, and the MDS's own queue. */
#include "mds/fair_state.h"
#include "mds/service.h"
#include "mds/store/rocksdb.h"
#include "proto/rules.h"
#include "tests/unit/support.h"

static MAY_WAIT void open_mds(struct mds *mds, const char *dir)
{
	struct store_place place = { .dir = dir, .database = "", .cache_size = MIB };
	struct store *store = NULL;
	struct error error;

	assert_int_equal(rocksdb_store_open(&store, &place, true, &error), 0);
	*mds = (struct mds){ .fair = fair_create() };
	waitq_init(&mds->task_ended);
	journal_init(&mds->journal, store);
}

static MAY_WAIT void close_mds(struct mds *mds)
{
	while (mds->tasks)
		waitq_wait(&mds->task_ended, NEVER);
	journal_drain(&mds->journal);
	fair_destroy(mds->fair);
	mds->journal.store->close(mds->journal.store);
}

static uint32_t weight_in(const struct mds *mds, uint32_t volume)
{
	struct flow_name name = flow_name(1, "job", volume, true);
	size_t party;

	return rules_weight(mds->fair->queue.rules, &name, &party);
}

LOOP_TEST(shares_outlast_new_rules_and_a_restart)
{
	struct mds mds;

	open_mds(&mds, state);
	assert_int_equal(fair_set_share(&mds, 9, 900), 0);
	assert_int_equal(fair_set_share(&mds, 2, 1), 0);
	assert_int_equal(fair_set_share(&mds, 5, 500), 0);
	assert_int_equal(fair_set_share(&mds, 2, 200), 0);
	assert_int_equal(fair_set_share(&mds, 5, 0), 0);
	assert_int_equal(fair_set_share(&mds, 9, RULES_MAX_WEIGHT + 1), -EINVAL);
	fair_replace_rules(&mds, NULL, 0);
	journal_drain(&mds.journal);
	fair_destroy(mds.fair);
	mds.fair = fair_create();
	assert_int_equal(fair_load(&mds), 0);
	assert_int_equal(weight_in(&mds, 2), 200);
	assert_int_equal(weight_in(&mds, 5), RULES_DEFAULT_WEIGHT);
	assert_int_equal(weight_in(&mds, 9), 900);
	close_mds(&mds);
}

static MAY_WAIT uint64_t rate_told(struct mds *mds, struct identity *who, uint32_t volume)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Buy allow = SHEEN__BUY__INIT;
	struct lnet_request request = { .owner = mds, .who = who };
	struct txn txn = txn_begin(&request, &context);

	allow.volume = volume;
	assert_int_equal(mds_buy(&txn, &allow), 0);

	SCOPED(message) Sheen__BuyReply *reply = txn.reply;

	return reply->rate;
}

LOOP_TEST(a_confined_key_hears_only_of_its_own_volumes_caps)
{
	Sheen__Rule rules[] = { SHEEN__RULE__INIT, SHEEN__RULE__INIT, SHEEN__RULE__INIT };
	Sheen__Rule *listed[] = { &rules[0], &rules[1], &rules[2] };
	struct identity tenant = { .volume = 3 }, anybody = { 0 };
	struct mds mds;

	rules[0].has_user = rules[1].has_volume = rules[2].has_volume = true;
	rules[0].bandwidth = 2 * MIB;
	rules[1].volume = 4;
	rules[1].bandwidth = MIB;
	rules[2].volume = 3;
	rules[2].bandwidth = 3 * MIB;
	open_mds(&mds, state);
	fair_replace_rules(&mds, listed, 2);
	assert_int_equal(fair_caps_stamp(&mds, &tenant), 0);
	assert_int_equal(rate_told(&mds, &tenant, 4), 0);
	assert_int_equal(rate_told(&mds, &anybody, 4), MIB);

	fair_replace_rules(&mds, listed, 3);
	uint64_t stamp = fair_caps_stamp(&mds, &tenant);

	assert_int_not_equal(stamp, 0);
	assert_int_equal(rate_told(&mds, &tenant, 4), 3 * MIB);
	fair_replace_rules(&mds, listed + 2, 1);
	assert_int_equal(fair_caps_stamp(&mds, &tenant), stamp);
	close_mds(&mds);
}

struct storm {
	struct mds *mds;
	unsigned applied;
};

static MAY_WAIT void start_entry(struct mds *mds, uint32_t uid)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Create create = SHEEN__CREATE__INIT;
	Sheen__LogEntry entry = SHEEN__LOG_ENTRY__INIT;
	struct lnet_request request = { .owner = mds, .who = &(struct identity){ 0 } };
	struct txn txn = txn_begin(&request, &context);

	context.uid = uid;
	create.parent = INODE_ROOT;
	entry.caller = &context;
	entry.create = &create;
	fair_await_turn(&txn, &entry);
}

static MAY_WAIT int apply_log(void *arg)
{
	struct storm *storm = arg;

	for (unsigned i = 0; i < OPS_MAX_LOG_ENTRIES; i++, storm->applied++)
		start_entry(storm->mds, 1);
	return 0;
}

LOOP_TEST(another_user_gets_in_between_the_entries_of_long_logs)
{
	struct mds mds;
	struct storm storm = { &mds, 0 };
	struct group group;

	open_mds(&mds, state);
	start_entry(&mds, 2);
	group_init(&group, 0);
	for (unsigned i = 0; i < 100; i++)
		group_spawn(&group, apply_log, &storm);
	fiber_yield();
	start_entry(&mds, 2);
	assert_in_range(storm.applied, 1, 50);
	group_join(&group);
	close_mds(&mds);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(shares_outlast_new_rules_and_a_restart),
		support_test_in_dir(a_confined_key_hears_only_of_its_own_volumes_caps),
		support_test_in_dir(another_user_gets_in_between_the_entries_of_long_logs),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
