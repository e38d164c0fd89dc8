/* The policy that is set, and its records. */
#include "common/log.h"
#include "mds/policy/state.h"

#define SAVE_INTERVAL SEC

static struct record_key progress_key(void)
{
	return record_key_1(TAG_POLICY, 1);
}

struct policies *policy_create(void)
{
	struct policies *policies = xcalloc(1, sizeof(*policies));

	mutex_init(&policies->line);
	waitq_init(&policies->turn);
	return policies;
}

void policy_free(struct mds *mds)
{
	struct policies *policies = mds->policies;

	for (size_t i = 0; i < POLICY_MAX_RUNS; i++)
		run_free(policies->runs[i]);
	due_free(policies);
	policy_cleanup(&policies->current);
	free(policies);
}

Sheen__PolicyProgress *policy_progress(const struct mds *mds)
{
	const struct policies *policies = mds->policies;
	Sheen__RuleTally tallies[POLICY_MAX_RULES], *listed[POLICY_MAX_RULES];
	Sheen__PolicyProgress progress = SHEEN__POLICY_PROGRESS__INIT;

	progress.position = policies->position;
	progress.scanned_at = policies->scanned_at;
	progress.rules = listed;
	policy_for_each_rule(rule, policies->current) {
		Sheen__RuleTally *tally = listed[progress.n_rules] = &tallies[progress.n_rules];

		progress.n_rules++;
		sheen__rule_tally__init(tally);
		tally->name = rule->name;
		tally->purges = rule->purges;
		tally->files = rule->files;
		tally->bytes = rule->bytes;
		tally->failures = rule->failures;
		tally->last_failure = rule->last_failure;
	}
	return message_copy(&progress.base);
}

void policy_save_progress(struct mds *mds)
{
	SCOPED(message) Sheen__PolicyProgress *progress = policy_progress(mds);

	journal_put(&mds->journal, progress_key(), &progress->base);
	mds->policies->progressed = false;
}

/* It only saves work and keeps count, so the policy goes on without it. */
static MAY_WAIT void load_progress(struct mds *mds, struct policy *policy)
{
	SCOPED(message) Sheen__PolicyProgress *progress = NULL;

	if (journal_get(&mds->journal, progress_key(), &sheen__policy_progress__descriptor,
			&progress))
		return;
	mds->policies->position = progress->position;
	mds->policies->scanned_at = progress->scanned_at;
	for (size_t i = 0; i < min_u64(progress->n_rules, policy->rule_count); i++) {
		const Sheen__RuleTally *tally = progress->rules[i];
		struct rule *rule = &policy->rules[i];

		rule->files = tally->files;
		rule->bytes = tally->bytes;
		rule->failures = tally->failures;
		snprintf(rule->last_failure, sizeof(rule->last_failure), "%s", tally->last_failure);
	}
}

/* A client that has not renewed for so long, and so learnt the grain, reads nothing. */
static uint64_t when_all_know(const struct mds *mds)
{
	return clock_wall() + mds->settings->mds_client_timeout;
}

MAY_WAIT int policy_load(struct mds *mds)
{
	SCOPED(message) Sheen__PolicyRecord *record = NULL;
	struct policies *policies = mds->policies;
	struct error error;
	int err = journal_get(&mds->journal, record_key(0, TAG_POLICY),
			      &sheen__policy_record__descriptor, &record);

	if (err == -ENOENT)
		return 0;
	if (err || policy_parse(record->text, &policies->current, &error)) {
		log_error("the stored policy cannot be read, and is not applied (%s); set it again",
			  err ? strerror(-err) : error.text);
		return 0;
	}

	struct policy *policy = policies->current;

	policies->grain = policy->record.grain = policy_grain_of(policy);
	policy->record.set_at = record->set_at;
	policy->record.watched_since = record->watched_since;
	/* A backup lacks the reads that came after it. */
	if (mds->super->just_restored || policies->grain < record->grain)
		policy->record.watched_since = when_all_know(mds);
	load_progress(mds, policy);
	return 0;
}

void policy_install(struct mds *mds, struct policy *policy)
{
	struct policies *policies = mds->policies;
	SCOPED(policy) struct policy *old = policies->current;
	uint64_t grain = policy ? policy_grain_of(policy) : 0;
	bool known_enough = policies->grain && policies->grain <= grain;

	policies->current = policy_get(policy);
	policies->grain = grain;
	policies->position = policies->scanned_at = 0;
	policies->surveyed = false;
	waitq_wake_all(&mds->state_changed);
	waitq_wake_all(&policies->turn);
	if (!policy) {
		journal_delete(&mds->journal, record_key(0, TAG_POLICY));
		journal_delete(&mds->journal, progress_key());
		return;
	}
	policy->record.set_at = clock_wall();
	policy->record.grain = grain;
	policy->record.watched_since =
		known_enough ? old->record.watched_since : when_all_know(mds);
	journal_put(&mds->journal, record_key(0, TAG_POLICY), &policy->record.base);
	policy_save_progress(mds);
}

static bool has_rules(const struct mds *mds)
{
	return mds->policies->current && mds->policies->current->rule_count;
}

MAY_WAIT bool policy_pause(struct mds *mds)
{
	mds_pause(mds, POLICY_TICK);
	while (!mds->stopping && (mds->recovering || !has_rules(mds)))
		waitq_wait(&mds->state_changed, NEVER);
	return !mds->stopping;
}

bool policy_holds(const struct mds *mds, const struct policy *policy)
{
	return !mds->stopping && (policy->dry || policy == mds->policies->current);
}

static MAY_WAIT void keep_progress(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, SAVE_INTERVAL) && policy_pause(mds))
		if (mds->policies->progressed)
			policy_save_progress(mds);
}

void policy_start(struct mds *mds)
{
	struct policy *policy = mds->policies->current;

	if (policy && mds->super->just_restored)
		journal_put(&mds->journal, record_key(0, TAG_POLICY), &policy->record.base);
	mds_spawn(mds, due_run, 0);
	mds_spawn(mds, scan_run, 0);
	mds_spawn(mds, pressure_run, 0);
	mds_spawn(mds, keep_progress, 0);
}

uint64_t policy_grain(const struct mds *mds)
{
	return mds->policies->grain;
}

bool policy_names_pool(const struct mds *mds, const char *pool)
{
	struct policy *policy = mds->policies->current;

	if (!policy)
		return false;
	for (size_t i = 0; i < policy->spill_count; i++)
		if (!strcmp(policy->spills[i].from.text, pool) ||
		    !strcmp(policy->spills[i].to.text, pool))
			return true;
	policy_for_each_rule(rule, policy) {
		if (!strcmp(rule->when.pool.text, pool) || !strcmp(rule->to.pool.text, pool))
			return true;
	}
	return false;
}
