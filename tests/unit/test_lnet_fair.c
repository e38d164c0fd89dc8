/* The queue that servers share out among jobs, and the bounds on its tables. */
#include "common/record.h"
#include "lnet/fair.h"
#include "tests/unit/support.h"

#define CROWD ((size_t)3 * FLOWS_MAX)

struct worker {
	struct fair_queue *queue;
	struct flow_name name;
	unsigned done;
	const bool *stop;
};

static MAY_WAIT int work(void *arg)
{
	struct worker *worker = arg;

	while (!*worker->stop) {
		SCOPED(fair_turn) struct fair_turn turn;

		fair_enter(worker->queue, &worker->name, 1, &turn);
		fiber_yield();
		worker->done++;
	}
	return 0;
}

static void set_weight(struct fair_queue *queue, char *job, uint32_t weight)
{
	Sheen__Rule rule = SHEEN__RULE__INIT, *listed = &rule;
	Sheen__Rules rules = SHEEN__RULES__INIT;

	rule.job = job;
	rule.weight = weight;
	rules.rules = &listed;
	rules.n_rules = 1;
	fair_set_rules(queue, message_copy(&rules.base));
}

/* The percentage of the next thousand turns that the first worker gets. */
static MAY_WAIT unsigned share_of_first(struct worker *workers)
{
	for (workers[0].done = workers[1].done = 0; workers[0].done + workers[1].done < 1000;)
		fiber_yield();
	return workers[0].done / 10;
}

LOOP_TEST(turns_go_by_weight_and_not_by_threads)
{
	struct fair_queue queue;
	struct group group;
	bool stop = false;
	struct worker workers[] = { { &queue, flow_name(0, "few", 0, false), 0, &stop },
				    { &queue, flow_name(0, "many", 0, false), 0, &stop } };

	fair_init(&queue, 2, 3600 * SEC);
	group_init(&group, 0);
	for (unsigned i = 0; i < 68; i++)
		group_spawn(&group, work, &workers[i >= 4]);
	assert_in_range(share_of_first(workers), 48, 52);
	set_weight(&queue, "few", 300);
	assert_in_range(share_of_first(workers), 73, 77);
	stop = true;
	group_join(&group);
	fair_cleanup(&queue);
}

LOOP_TEST(a_job_that_is_alone_never_waits)
{
	struct flow_name name = flow_name(0, "alone", 0, false);
	struct fair_turn turns[64];
	struct fair_queue queue;

	fair_init(&queue, 1, 3600 * SEC);
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++)
		fair_enter(&queue, &name, 1000, &turns[i]);
	assert_false(fair_is_contended(&queue));
	for (size_t i = 0; i < ARRAY_SIZE(turns); i++)
		fair_turn_cleanup(&turns[i]);
	fair_cleanup(&queue);
}

LOOP_TEST(the_lightest_job_is_not_neglected)
{
	struct flow_name light = flow_name(0, "light", 0, false);
	struct fair_queue queue;
	struct group group;
	bool stop = false;
	struct worker heavy = { &queue, flow_name(0, "heavy", 0, false), 0, &stop };
	uint64_t start = clock_now();

	fair_init(&queue, 1, 3600 * SEC);
	set_weight(&queue, "light", 1);
	group_init(&group, 0);
	for (unsigned i = 0; i < 4; i++)
		group_spawn(&group, work, &heavy);
	fiber_yield();
	/* By its weight, the second would come after a hundred million of the other's. */
	for (unsigned i = 0; i < 2; i++) {
		SCOPED(fair_turn) struct fair_turn turn;

		fair_enter(&queue, &light, 1000000, &turn);
	}
	assert_in_range(clock_now() - start, FAIR_LONGEST_NEGLECT, 10 * SEC);
	stop = true;
	group_join(&group);
	fair_cleanup(&queue);
}

/* Each turn is another job's, and takes so long that those who wait are always overdue. */
static MAY_WAIT int work_under_new_names(void *arg)
{
	struct worker *worker = arg;

	while (!*worker->stop) {
		SCOPED(heap) char *job = xasprintf("%" PRIu64, worker->queue->serial);
		struct flow_name name = flow_name(worker->name.uid, job, 0, false);
		SCOPED(fair_turn) struct fair_turn turn;

		fair_enter(worker->queue, worker->name.uid ? &name : &worker->name, 1, &turn);
		fiber_sleep(*worker->stop ? 0 : 4 * MSEC);
		worker->done += !*worker->stop;
	}
	return 0;
}

LOOP_TEST(a_users_weight_holds_for_any_number_of_jobs)
{
	Sheen__Rule rule = SHEEN__RULE__INIT, *listed = &rule;
	Sheen__Rules rules = SHEEN__RULES__INIT;
	struct fair_queue queue;
	struct group group;
	bool stop = false;
	struct worker many = { &queue, flow_name(7, "", 0, false), 0, &stop };
	struct worker one = { &queue, flow_name(0, "one", 0, false), 0, &stop };

	fair_init(&queue, 1, 3600 * SEC);
	rule.has_user = true;
	rule.user = 7;
	rule.weight = 100;
	rules.rules = &listed;
	rules.n_rules = 1;
	fair_set_rules(&queue, message_copy(&rules.base));
	group_init(&group, 0);
	for (unsigned i = 0; i < 100; i++)
		group_spawn(&group, work_under_new_names, i < 2 ? &one : &many);
	while (one.done + many.done < 500)
		fiber_sleep(MSEC);
	stop = true;
	group_join(&group);
	assert_in_range(one.done, 175, 325);
	fair_cleanup(&queue);
}

LOOP_TEST(a_crowd_of_jobs_fits_the_table_and_the_report)
{
	SCOPED(heap) struct fair_turn *turns = xcalloc(CROWD, sizeof(*turns));
	struct fair_queue queue;

	fair_init(&queue, CROWD, SEC);
	for (uint32_t uid = 0; uid < CROWD; uid++) {
		struct flow_name name = flow_name(uid, "", 0, false);

		fair_enter(&queue, &name, 1, &turns[uid]);
		turns[uid].flow->figures.calls += uid == 7 ? 100 : 1;
	}
	assert_int_equal(queue.flows.count, FLOWS_MAX);
	assert_ptr_equal(turns[CROWD - 1].flow, queue.flows.others);

	SCOPED(message) Sheen__Activities *report = fair_report(&queue);

	assert_int_equal(report->n_jobs, FAIR_MAX_REPORTED + 1);
	assert_int_equal(report->jobs[0]->user, 7);
	assert_true(report->jobs[FAIR_MAX_REPORTED]->others);
	for (size_t i = 0; i < CROWD; i++)
		fair_turn_cleanup(&turns[i]);

	struct flow_name late = flow_name(0, "late", 0, false);

	assert_string_equal(((struct flow *)flows_get(&queue.flows, &late))->name.job, "late");
	assert_int_equal(queue.flows.count, FLOWS_MAX);
	fair_cleanup(&queue);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(turns_go_by_weight_and_not_by_threads),
		cmocka_unit_test(a_job_that_is_alone_never_waits),
		cmocka_unit_test(the_lightest_job_is_not_neglected),
		cmocka_unit_test(a_users_weight_holds_for_any_number_of_jobs),
		cmocka_unit_test(a_crowd_of_jobs_fits_the_table_and_the_report),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
