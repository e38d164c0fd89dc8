/*
 * Relieving a pool that is too full, coldest file first. What the OSTs say of their space is
 * seconds behind, so a rule works out how many bytes have to go, takes that many, and only then
 * looks again.
 */
#include "mds/policy/state.h"
#include "mds/volume/sharing.h"

#define MAX_COLDEST 65536
/* For the destroys to be made, and a heartbeat to tell of it. */
#define SETTLING_TIME (4 * SEC)
/* A full pool waits no longer than this for a scan to find colder files. */
#define SCAN_PATIENCE (10 * SEC)
#define FILES_AT_ONCE 256

void pressure_offer(struct rule *rule, const Sheen__Inode *record)
{
	struct pressure *pressure = &rule->pressure;
	uint64_t used = policy_last_use(record);

	if (tree_find(&pressure->coldest, used, record->ino))
		return;

	struct tree_node *node = xmalloc(sizeof(*node));

	*node = (struct tree_node){ .key = used, .subkey = record->ino };
	tree_insert(&pressure->coldest, node);
	if (pressure->count < MAX_COLDEST) {
		pressure->count++;
		return;
	}
	node = tree_last(&pressure->coldest);
	tree_remove(&pressure->coldest, node);
	free(node);
}

/* By how many bytes the pool is fuller than @percent, once it has taken @added. */
static uint64_t excess_over(struct mds *mds, const char *name, uint64_t percent, uint64_t added)
{
	const struct pool *pool = pools_find(mds, name);

	if (!pool)
		return 0;

	uint64_t used = 0, capacity = 0;

	/* Others have no room to offer, which must not pass for being full. */
	for (size_t i = 0; i < pool->rotation.size; i++) {
		const struct ost *ost = pool->rotation.osts[i];
		const Sheen__Space *space = ost->record->target->space;

		if (!ost_is_up(ost) || ost_is_departing(ost))
			continue;
		used += space->used_bytes;
		capacity += space->used_bytes + space->available_bytes;
	}
	return used + added - min_u64(used + added, capacity / 100 * percent);
}

bool pressure_would_rise(struct mds *mds, struct policy *policy, const char *pool, uint64_t bytes)
{
	policy_for_each_rule(rule, policy) {
		if (rule->when.fuller_than && !strcmp(rule->when.pool.text, pool) &&
		    (rule->pressure.pressed ||
		     excess_over(mds, pool, rule->when.fuller_than, bytes)))
			return true;
	}
	return false;
}

void pressure_measure(struct mds *mds, struct policy *policy)
{
	policy_for_each_rule(rule, policy) {
		const struct conditions *when = &rule->when;
		struct pressure *pressure = &rule->pressure;

		if (!when->fuller_than || pressure->leaving || clock_now() < pressure->settles_at)
			continue;
		pressure->pressed |= excess_over(mds, when->pool.text, when->fuller_than, 0) > 0;
		pressure->excess =
			pressure->pressed ? excess_over(mds, when->pool.text, when->down_to, 0) : 0;
		pressure->pressed = pressure->excess;
	}
}

struct leaver {
	struct mds *mds;
	struct policy *policy;
	struct rule *rule;
	uint64_t ino, bytes;
	Sheen__RunPolicyReply *report;
};

static MAY_WAIT int send_off(void *arg)
{
	SCOPED(heap) struct leaver *leaver = arg;
	struct pressure *pressure = &leaver->rule->pressure;

	if (act_on(leaver->mds, leaver->policy, leaver->rule, leaver->ino, leaver->report))
		pressure->excess += leaver->bytes;
	else
		pressure->settles_at = clock_now() + SETTLING_TIME;
	pressure->leaving--;
	return 0;
}

/* Takes the coldest file off the list, and sends it off unless it has been used since. */
static MAY_WAIT void take_coldest(struct group *group, struct leaver leaver)
{
	struct pressure *pressure = &leaver.rule->pressure;
	SCOPED(heap) struct tree_node *node = tree_first(&pressure->coldest);
	SCOPED(subject) struct subject subject = { 0 };

	tree_remove(&pressure->coldest, node);
	pressure->count--;
	if (subject_read(&subject, leaver.mds, node->subkey) ||
	    !judge_rule(leaver.mds, leaver.policy, leaver.rule, &subject))
		return;
	if (policy_last_use(subject.record) != node->key || !pressure->excess) {
		pressure_offer(leaver.rule, subject.record);
		return;
	}
	leaver.ino = node->subkey;
	leaver.bytes = min_u64(judge_bytes_in(subject.record, leaver.rule->when.pool.text),
			       pressure->excess);
	/* Taking it would not help. */
	if (!leaver.bytes || (leaver.rule->purges && sharing_is_shared(leaver.mds, subject.record)))
		return;
	pressure->excess -= leaver.bytes;
	pressure->leaving++;
	group_spawn(group, send_off, xmemdup(&leaver, sizeof(leaver)));
}

MAY_WAIT bool pressure_relieve(struct mds *mds, struct policy *policy,
			       Sheen__RunPolicyReply *report)
{
	struct group group;
	size_t taken = 0;

	group_init(&group, policy->dry ? 1 : policy->at_once);
	policy_for_each_rule(rule, policy) {
		for (; rule->pressure.excess && rule->pressure.count && taken < FILES_AT_ONCE &&
		       policy_holds(mds, policy);
		     taken++)
			take_coldest(&group,
				     (struct leaver){ mds, policy, rule, .report = report });
	}
	group_join(&group);
	return taken;
}

/* The lists are in memory, so until a scan has got some way they have only the freshest files. */
static bool knows_the_coldest(const struct policies *policies)
{
	return policies->surveyed ||
	       (policies->position && clock_now() >= policies->scan_began + SCAN_PATIENCE);
}

MAY_WAIT void pressure_run(struct mds *mds, uint64_t unused)
{
	while (policy_pause(mds)) {
		SCOPED(policy) struct policy *policy = policy_get(mds->policies->current);

		pressure_measure(mds, policy);
		while (knows_the_coldest(mds->policies) && pressure_relieve(mds, policy, NULL))
			fiber_yield();
		policy_for_each_rule(rule, policy) {
			if (rule->pressure.excess)
				scan_hurry(mds);
		}
	}
}
