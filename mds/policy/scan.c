/* Going over every inode in the store: on the policy's schedule, and when an administrator asks. */
#include "common/log.h"
#include "mds/policy/state.h"

/* While others use the MDS, a scan rests this many times as long as it has read. */
#define REST_FACTOR 4
#define LONGEST_REST SEC
/* A full pool has scans begin early, but they take no more than about a tenth of the time. */
#define LEAST_PAUSE (5 * SEC)
#define PAUSE_FACTOR 10
/* Their deeds have to fit in one reply. */
#define FILES_PER_STEP 256

static void complain(struct check *check, const struct finding *what, Sheen__Finding *finding)
{
	log_warning("the policy passes over some files: %s", finding->detail);
}

static void scan_init(struct scan *scan, struct mds *mds, uint64_t from)
{
	*scan = (struct scan){ .check = { .mds = mds, .take = complain }, .walk.next = from };
}

struct step {
	struct mds *mds;
	struct policy *policy;
	struct rule *rule;
	uint64_t ino;
	Sheen__RunPolicyReply *report;
};

static MAY_WAIT int act(void *arg)
{
	const struct step *step = arg;
	int err = act_on(step->mds, step->policy, step->rule, step->ino, step->report);

	if (err && err != -ESTALE && !step->policy->dry)
		due_retry(step->mds, step->ino);
	return 0;
}

/* Of no more than a page. @began is when reading it did, and @report may be NULL. */
static MAY_WAIT void see_to_files(struct mds *mds, struct policy *policy, const uint64_t *inos,
				  size_t count, uint64_t began, Sheen__RunPolicyReply *report)
{
	SCOPED(heap) struct step *steps = xcalloc(count + 1, sizeof(*steps));
	struct group group;
	size_t due = 0;

	for (size_t i = 0; i < count && policy_holds(mds, policy); i++) {
		SCOPED(subject) struct subject subject = { 0 };

		/* What is in memory is read with no wait, and requests must get in between. */
		if (i % 16 == 0)
			fiber_yield();
		if (subject_read(&subject, mds, inos[i]))
			continue;
		if (report)
			report->examined++;
		steps[due] = (struct step){ mds, policy, judge_file(mds, policy, &subject), inos[i],
					    report };
		due += steps[due].rule != NULL;
	}
	/* Nearly every call of a client takes a number. */
	if (mds->sequence != mds->policies->sequence_seen)
		mds_pause(mds, min_u64(REST_FACTOR * (clock_now() - began), LONGEST_REST));
	mds->policies->sequence_seen = mds->sequence;

	group_init(&group, policy->dry ? 1 : policy->at_once);
	for (size_t i = 0; i < due; i++)
		group_spawn(&group, act, &steps[i]);
	group_join(&group);
}

static MAY_WAIT void scan_all(struct mds *mds)
{
	struct policies *policies = mds->policies;
	SCOPED(policy) struct policy *policy = policy_get(policies->current);
	SCOPED(heap) struct scan *scan = xmalloc(sizeof(*scan));

	policies->position = max_u64(policies->position, INODE_ROOT);
	policies->scan_began = clock_now();
	scan_init(scan, mds, policies->position);
	while (scan->walk.next != RANGE_END) {
		uint64_t began = clock_now();

		walk_next(&scan->check, &scan->walk, NULL);
		see_to_files(mds, policy, scan->walk.inos, scan->walk.count, began, NULL);
		if (!policy_holds(mds, policy))
			return;
		policies->position = scan->walk.next;
		policies->progressed = true;
	}
	policies->position = 0;
	policies->scanned_at = clock_wall();
	policies->scan_took = clock_now() - policies->scan_began;
	policies->hurried = false;
	policies->surveyed = true;
	policy_save_progress(mds);
}

void scan_hurry(struct mds *mds)
{
	mds->policies->hurried = true;
}

static bool is_time_to_scan(const struct policies *policies)
{
	uint64_t pause = policies->current->interval, now = clock_wall();

	if (policies->hurried)
		pause = min_u64(pause, max_u64(LEAST_PAUSE, PAUSE_FACTOR * policies->scan_took));
	return policies->position || now >= policies->scanned_at + pause ||
	       now < policies->scanned_at;
}

MAY_WAIT void scan_run(struct mds *mds, uint64_t unused)
{
	while (policy_pause(mds))
		if (is_time_to_scan(mds->policies))
			scan_all(mds);
}

struct run *run_new(struct mds *mds, struct policy *policy)
{
	struct run *run = xcalloc(1, sizeof(*run));

	while (!run->id)
		random_bytes(&run->id, sizeof(run->id));
	run->policy = policy_get(policy);
	scan_init(&run->scan, mds, INODE_ROOT);
	return run;
}

MAY_WAIT bool run_step(struct mds *mds, struct run *run, Sheen__RunPolicyReply *report)
{
	struct walk *walk = &run->scan.walk;
	uint64_t began = clock_now();

	if (run->taken == walk->count && walk->next == RANGE_END) {
		/* A dry run changes nothing, so the pools would be found as full again. */
		if (!run->relieving)
			pressure_measure(mds, run->policy);
		run->relieving = true;
		return pressure_relieve(mds, run->policy, report);
	}
	if (run->taken == walk->count) {
		walk_next(&run->scan.check, walk, NULL);
		run->taken = 0;
	}

	size_t count = min_u64(walk->count - run->taken, FILES_PER_STEP);

	see_to_files(mds, run->policy, walk->inos + run->taken, count, began, report);
	run->taken += count;
	return true;
}

void run_free(struct run *run)
{
	if (run)
		policy_cleanup(&run->policy);
	free(run);
}
