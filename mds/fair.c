#include "common/checksum.h"
#include "mds/fair_state.h"
#include "mds/heard.h"
#include "mds/volume/volumes.h"
#include "proto/rules.h"
#include "proto/volume.h"

/* So many operations start between two looks at the network, while jobs compete. */
#define DEPTH 8
/* A page of a listing or a search takes as long as many others. */
#define PAGE_COST 64
/* A person's calls come seldom, and should not each find the MDS in the middle of a long log. */
#define MEMORY (10 * SEC)
#define REPORT_LIFETIME (3 * SEC)

struct start {
	struct list link;
	struct fair_turn turn;
};

struct fair *fair_create(void)
{
	struct fair *fair = xcalloc(1, sizeof(*fair));

	fair_init(&fair->queue, DEPTH, MEMORY);
	list_init(&fair->turns);
	return fair;
}

static void take_rules(struct fair *fair, Sheen__Rules *rules)
{
	fair_set_rules(&fair->queue, rules);
	free(fair->clocks);
	fair->clocks = xcalloc(rules->n_rules + 1, sizeof(*fair->clocks));
}

MAY_WAIT int fair_load(struct mds *mds)
{
	Sheen__Rules *rules;
	int err = journal_get(&mds->journal, record_key(0, TAG_RULES), &sheen__rules__descriptor,
			      &rules);

	if (err)
		return err == -ENOENT ? 0 : err;
	take_rules(mds->fair, rules);
	for (size_t i = 0; i < rules->n_rules; i++)
		if (rules_check(rules->rules, i, NULL))
			return -EUCLEAN;
	return 0;
}

void fair_destroy(struct fair *fair)
{
	heard_forget(&fair->osts, 0);
	fair_cleanup(&fair->queue);
	message_free(fair->report);
	free(fair->clocks);
	free(fair);
}

const Sheen__Activities *fair_tick(struct mds *mds)
{
	struct fair *fair = mds->fair;

	message_free(fair->report);
	fair->report = fair_report(&fair->queue);
	heard_forget(&fair->osts, REPORT_LIFETIME);
	return fair->report;
}

static void add_report(struct fair_sum *sum, const Sheen__Activities *report)
{
	for (size_t i = 0; report && i < report->n_jobs; i++)
		fair_sum_add(sum, report->jobs[i]);
}

Sheen__Activities *fair_top(struct mds *mds, size_t most)
{
	struct fair *fair = mds->fair;
	struct fair_sum sum;

	fair_sum_init(&sum);
	add_report(&sum, fair->report);
	for (struct tree_node *node = tree_first(&fair->osts); node; node = tree_next(node))
		add_report(&sum, container_of(node, struct heard, node)->report);
	return fair_sum_finish(&sum, most);
}

/* The volume whose rules apply to an inode with those top bits. A view is none of its own. */
static uint32_t volume_behind(struct mds *mds, uint32_t number)
{
	const struct volume *shown = number < VOLUME_FIRST_VIEW ? NULL : volume_find(mds, number);

	return shown ? shown->node.key : number < VOLUME_FIRST_VIEW ? number : 0;
}

struct flow_name fair_name(const struct txn *txn, const Sheen__Context *context, uint32_t volume)
{
	uint32_t confined_to = txn->request->who->volume;

	return flow_name(context->uid, context->job,
			 confined_to ? confined_to : volume_behind(txn->mds, volume),
			 confined_to != 0);
}

static void end_turns(void *arg)
{
	struct fair *fair = arg;

	fiber_yield();
	fair->ending_turns = false;
	list_for_each(start, &fair->turns, struct start, link) {
		list_remove(&start->link);
		fair_turn_cleanup(&start->turn);
		free(start);
	}
}

MAY_WAIT void fair_await_turn(const struct txn *txn, const Sheen__LogEntry *entry)
{
	struct mds *mds = txn->mds;
	struct fair *fair = mds->fair;
	enum opcode opcode = txn->request->opcode;
	const Sheen__Context *context = entry ? entry->caller : txn->context;
	uint64_t ino =
		entry ? rules_subject_of_entry(entry) : rules_subject(opcode, txn->request->in);

	if (!ino || !context)
		return;

	struct flow_name name = fair_name(txn, context, volume_of(ino));
	struct start start;

	fair_enter(&fair->queue, &name, opcode == OP_READDIR || opcode == OP_FIND ? PAGE_COST : 1,
		   &start.turn);
	start.turn.flow->figures.operations++;
	if (!fair_is_contended(&fair->queue)) {
		fair_turn_cleanup(&start.turn);
		return;
	}
	list_append(&fair->turns, &((struct start *)xmemdup(&start, sizeof(start)))->link);
	if (fair->ending_turns)
		return;
	fair->ending_turns = true;
	mds_spawn_always(mds, end_turns, fair);
}

/* The stamp is random, so that an OST also notices the rules of a restored backup. */
static Sheen__Rules *store_rules(struct mds *mds, Sheen__Rules rules)
{
	random_bytes(&rules.stamp, sizeof(rules.stamp));
	rules.stamp |= 1;
	journal_put(&mds->journal, record_key(0, TAG_RULES), &rules.base);
	return message_copy(&rules.base);
}

void fair_replace_rules(struct mds *mds, Sheen__Rule **rules, size_t count)
{
	Sheen__Rules next = *mds->fair->queue.rules;

	next.rules = rules;
	next.n_rules = count;
	take_rules(mds->fair, store_rules(mds, next));
}

uint32_t fair_share(const struct mds *mds, uint32_t volume)
{
	const Sheen__Rules *rules = mds->fair->queue.rules;
	size_t at = rules_seek_share(rules, volume);

	return at < rules->n_shares && rules->shares[at]->volume == volume
		       ? rules->shares[at]->weight
		       : 0;
}

int fair_set_share(struct mds *mds, uint32_t volume, uint32_t weight)
{
	const Sheen__Rules *old = mds->fair->queue.rules;
	Sheen__VolumeShare share = SHEEN__VOLUME_SHARE__INIT;
	Sheen__Rules next = *old;

	if (volume >= VOLUME_FIRST_VIEW || weight > RULES_MAX_WEIGHT)
		return -EINVAL;
	if (weight == fair_share(mds, volume))
		return 0;

	SCOPED(heap) Sheen__VolumeShare **shares = xcalloc(old->n_shares + 1, sizeof(void *));
	size_t place = rules_seek_share(old, volume);

	share.volume = volume;
	share.weight = weight;
	next.shares = shares;
	next.n_shares = 0;
	for (size_t i = 0; i <= old->n_shares; i++) {
		if (i == place && weight)
			shares[next.n_shares++] = &share;
		if (i < old->n_shares && old->shares[i]->volume != volume)
			shares[next.n_shares++] = old->shares[i];
	}
	fair_set_rules(&mds->fair->queue, store_rules(mds, next));
	return 0;
}

/* It is made of those caps alone, so it tells a confined key nothing of changes to others. */
uint64_t fair_caps_stamp(const struct mds *mds, const struct identity *who)
{
	const Sheen__Rules *rules = mds->fair->queue.rules;
	uint32_t sum = 0;
	bool any = false;

	for (size_t i = 0; i < rules->n_rules; i++) {
		const Sheen__Rule *rule = rules->rules[i];
		uint64_t numbers[] = { rule->has_user, rule->user,	rule->has_volume,
				       rule->volume,   rule->bandwidth, rule->operations };

		if ((!rule->bandwidth && !rule->operations) ||
		    (who->volume && (!rule->has_volume || rule->volume != who->volume)))
			continue;
		sum = checksum_extend(sum, numbers, sizeof(numbers));
		sum = checksum_extend(sum, rule->job, strlen(rule->job) + 1);
		any = true;
	}
	return any ? (uint64_t)sum + 1 : 0;
}

Sheen__Rules *fair_hear_ost(struct mds *mds, uint32_t id, const Sheen__Register *in)
{
	struct fair *fair = mds->fair;

	if (in->activities && !in->check_only && in->activities->n_jobs <= FAIR_MAX_REPORTED + 1)
		heard_keep(&fair->osts, id, sizeof(struct heard), &in->activities->base);
	return in->rules_stamp == fair->queue.rules->stamp ? NULL : fair->queue.rules;
}
