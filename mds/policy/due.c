/*
 * The files on which a rule is about to be due, so that a fresh checkpoint need not wait for a
 * scan. Each has a mark in the store, made in the batch of the change that queued it. Memory has
 * their times, for as many as fit; the others are read back as room comes free.
 */
#include <sys/stat.h>

#include "mds/policy/state.h"

/* What is due later than this is left to a scan. */
#define HORIZON (900 * SEC)
#define MAX_QUEUED 262144
#define LOAD_PAGE 1024
/* Changes come in bursts. */
#define LEAST_DELAY (250 * MSEC)
/* Nobody tells the MDS when a writer that has long been idle closes its file. */
#define LONGEST_POLL (30 * SEC)

struct entry {
	struct tree_node node;	 /* ino */
	struct tree_node by_due; /* time, ino; unless it is being seen to */
	struct mds *mds;
	uint64_t pause; /* after the last try, if that failed */
	bool taken;
};

static struct entry *find_entry(struct policies *policies, uint64_t ino)
{
	return tree_item(tree_find(&policies->queued, ino, 0), struct entry, node);
}

static void add_entry(struct mds *mds, uint64_t ino, uint64_t due)
{
	struct policies *policies = mds->policies;

	if (policies->queue_size == MAX_QUEUED) {
		policies->unloaded_from = min_u64(policies->unloaded_from, ino);
		return;
	}

	struct entry *entry = xmalloc(sizeof(*entry));

	*entry = (struct entry){ .node.key = ino,
				 .by_due = { .key = due, .subkey = ino },
				 .mds = mds };
	tree_insert(&policies->queued, &entry->node);
	tree_insert(&policies->by_due, &entry->by_due);
	policies->queue_size++;
}

static void bring_forward(struct policies *policies, struct entry *entry, uint64_t due)
{
	if (due >= entry->by_due.key)
		return;
	if (!entry->taken)
		tree_remove(&policies->by_due, &entry->by_due);
	entry->by_due.key = due;
	if (!entry->taken)
		tree_insert(&policies->by_due, &entry->by_due);
}

static void enqueue(struct mds *mds, uint64_t ino, uint64_t due)
{
	struct entry *entry = find_entry(mds->policies, ino);

	if (entry) {
		bring_forward(mds->policies, entry, due);
		return;
	}
	journal_put_mark(&mds->journal, record_key_1(TAG_DUE, ino));
	add_entry(mds, ino, due);
}

/* The first time from @earliest on at which a rule is due, if that is soon; or NEVER. */
static uint64_t next_due(struct policy *policy, const Sheen__Inode *record, uint64_t earliest)
{
	uint64_t next = NEVER;

	policy_for_each_rule(rule, policy) {
		uint64_t due = judge_due(policy, rule, record);

		if (due >= earliest)
			next = min_u64(next, due);
	}
	return next <= clock_wall() + HORIZON ? next : NEVER;
}

void policy_notice(struct mds *mds, const Sheen__Inode *record)
{
	struct policy *policy = mds->policies->current;

	if (!policy || !S_ISREG(record->mode) || !record->n_links || !record->layout)
		return;

	uint64_t due = next_due(policy, record, 0);

	if (due != NEVER)
		enqueue(mds, record->ino, max_u64(due, clock_wall() + LEAST_DELAY));
}

void due_retry(struct mds *mds, uint64_t ino)
{
	/* A scan can fail on more files than would leave room for the fresh ones. */
	if (mds->policies->queue_size < MAX_QUEUED / 4)
		enqueue(mds, ino, clock_wall() + SEC);
}

/* Returns when to look again, or NEVER. */
static MAY_WAIT uint64_t see_to(struct mds *mds, struct entry *entry)
{
	SCOPED(policy) struct policy *policy = policy_get(mds->policies->current);
	SCOPED(subject) struct subject subject = { 0 };
	uint64_t began = clock_wall();

	if (!policy || subject_read(&subject, mds, entry->node.key))
		return NEVER;

	struct rule *rule = judge_file(mds, policy, &subject);
	int err = rule ? act_on(mds, policy, rule, entry->node.key, NULL) : 0;

	if (!policy_holds(mds, policy))
		return began;
	if (!err || err == -ESTALE) {
		entry->pause = 0;
		return rule && !err ? NEVER : next_due(policy, subject.record, began);
	}
	/* Whoever is still writing it brings it forward again with each commit. */
	entry->pause = max_u64(2 * entry->pause, LEAST_DELAY);
	if (entry->by_due.key != NEVER)
		entry->pause = LEAST_DELAY;
	if (err == -EBUSY && !rule->purges)
		entry->pause = min_u64(entry->pause, LONGEST_POLL);
	return entry->pause > HORIZON ? NEVER : clock_wall() + entry->pause;
}

static void free_entry(struct policies *policies, struct entry *entry)
{
	tree_remove(&policies->queued, &entry->node);
	policies->queue_size--;
	free(entry);
}

static MAY_WAIT int take_entry(void *arg)
{
	struct entry *entry = arg;
	struct mds *mds = entry->mds;
	uint64_t due = see_to(mds, entry);

	entry->by_due.key = min_u64(entry->by_due.key, due);
	entry->taken = false;
	if (entry->by_due.key != NEVER || mds->stopping) {
		tree_insert(&mds->policies->by_due, &entry->by_due);
		return 0;
	}
	journal_delete(&mds->journal, record_key_1(TAG_DUE, entry->node.key));
	free_entry(mds->policies, entry);
	return 0;
}

static MAY_WAIT void load_some(struct mds *mds)
{
	struct policies *policies = mds->policies;
	SCOPED(rows) struct rows rows = { 0 };
	uint64_t from = policies->unloaded_from;

	policies->unloaded_from = NEVER;
	journal_wait(&mds->journal, journal_position(&mds->journal));
	if (journal_scan(&mds->journal, record_key_1(TAG_DUE, from),
			 &sheen__mark_record__descriptor, LOAD_PAGE, &rows))
		return;
	for (size_t i = 0; i < rows.count; i++) {
		uint64_t ino = record_key_number(rows.at[i].key, 0);

		if (!find_entry(policies, ino))
			add_entry(mds, ino, clock_wall());
		if (i + 1 == LOAD_PAGE)
			policies->unloaded_from = min_u64(policies->unloaded_from, ino + 1);
	}
}

static bool has_work(const struct mds *mds)
{
	const struct policies *policies = mds->policies;

	return !mds->recovering && (policies->queue_size || policies->unloaded_from != NEVER);
}

/* More may be taken than are worked on, so that those with nothing to do pass the long moves. */
static unsigned width_for(const struct policy *policy)
{
	return policy ? 4 * (unsigned)policy->at_once : 1;
}

MAY_WAIT void due_run(struct mds *mds, uint64_t unused)
{
	struct policies *policies = mds->policies;
	struct group group;

	group_init(&group, 0);
	/* With no policy left, the marks that there are have still to go. */
	while (has_work(mds) ? mds_pause(mds, POLICY_TICK) : policy_pause(mds)) {
		struct entry *entry;

		if (policies->unloaded_from != NEVER && policies->queue_size < MAX_QUEUED / 2)
			load_some(mds);
		for (uint64_t now = clock_wall();
		     !mds->stopping &&
		     (entry = tree_item(tree_first(&policies->by_due), struct entry, by_due)) &&
		     (entry->by_due.key <= now || !policies->current);) {
			tree_remove(&policies->by_due, &entry->by_due);
			entry->by_due.key = NEVER;
			entry->taken = true;
			group.limit = width_for(policies->current);
			group_spawn(&group, take_entry, entry);
			fiber_yield();
		}
	}
	group_join(&group);
}

void due_free(struct policies *policies)
{
	for (struct tree_node *node; (node = tree_first(&policies->queued));)
		free_entry(policies, container_of(node, struct entry, node));
}
