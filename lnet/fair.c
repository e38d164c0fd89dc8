#include "lnet/fair.h"

#include "common/record.h"
#include "proto/rules.h"

/* A turn of at most this part of the depth may pass it, so as not to wait for a large one to end.
 */
#define SMALL_PART 64

void fair_init(struct fair_queue *queue, uint64_t depth, uint64_t memory)
{
	Sheen__Rules none = SHEEN__RULES__INIT;

	*queue =
		(struct fair_queue){ .depth = depth, .memory = memory, .reported_at = clock_now() };
	flows_init(&queue->flows, sizeof(struct fair_flow));
	list_init(&queue->waiting);
	fair_set_rules(queue, message_copy(&none.base));
}

void fair_cleanup(struct fair_queue *queue)
{
	flows_cleanup(&queue->flows);
	message_free(queue->rules);
	free(queue->parties);
}

static void weigh(struct fair_queue *queue, struct fair_flow *flow)
{
	flow->weight = rules_weight(queue->rules, &flow->flow.name, &flow->party);
	flow->rules_seen = queue->rules_taken;
}

void fair_set_rules(struct fair_queue *queue, Sheen__Rules *rules)
{
	message_free(queue->rules);
	free(queue->parties);
	queue->rules = rules;
	queue->rules_taken++;
	queue->parties = xcalloc(rules_parties(rules) + 1, sizeof(*queue->parties));
	list_for_each(flow, &queue->flows.all, struct fair_flow, flow.in_table) {
		if (!flow->flow.pins)
			continue;
		weigh(queue, flow);
		queue->parties[flow->party].sharing++;
	}
}

bool fair_is_contended(const struct fair_queue *queue)
{
	return !list_empty(&queue->waiting) ||
	       (queue->contended_until && clock_now() < queue->contended_until);
}

static void line_up(struct fair_queue *queue, struct fair_flow *flow, uint64_t now)
{
	flow->by_tag.key = flow->tag;
	flow->by_tag.subkey = ++queue->serial;
	flow->waits_since = now;
	tree_insert(&queue->by_tag, &flow->by_tag);
	list_append(&queue->waiting, &flow->in_waiting);
}

static struct fair_turn *first_turn(struct fair_flow *flow)
{
	return container_of(flow->turns.next, struct fair_turn, in_flow);
}

static bool has_room(const struct fair_queue *queue, uint64_t cost)
{
	return queue->running < (cost <= queue->depth / SMALL_PART ? 2 : 1) * queue->depth;
}

static void start_next(struct fair_queue *queue, struct fair_flow *flow, uint64_t now)
{
	struct fair_turn *turn = first_turn(flow);
	struct fair_party *party = &queue->parties[flow->party];
	uint64_t sharing = flow->party ? party->sharing : 1;

	tree_remove(&queue->by_tag, &flow->by_tag);
	list_remove(&flow->in_waiting);
	list_remove(&turn->in_flow);
	flow->tag += turn->cost * sharing * RULES_MAX_WEIGHT / flow->weight;
	party->tag += turn->cost * RULES_MAX_WEIGHT / flow->weight;
	party->started_at = now;
	if (!list_empty(&flow->turns))
		line_up(queue, flow, now);
	queue->running += turn->cost;
	turn->running = true;
	waitq_wake_one(&turn->started);
}

static void start_turns(struct fair_queue *queue)
{
	uint64_t now = clock_now();

	while (!list_empty(&queue->waiting)) {
		struct fair_flow *oldest =
			list_first(&queue->waiting, struct fair_flow, in_waiting);
		struct fair_flow *least =
			container_of(tree_first(&queue->by_tag), struct fair_flow, by_tag);
		bool overdue = now > oldest->waits_since + FAIR_LONGEST_NEGLECT;
		struct fair_flow *next = overdue ? oldest : least;

		if (overdue && oldest->party &&
		    now < queue->parties[oldest->party].started_at + FAIR_LONGEST_NEGLECT) {
			oldest->waits_since = now;
			list_remove(&oldest->in_waiting);
			list_append(&queue->waiting, &oldest->in_waiting);
			continue;
		}
		if (!has_room(queue, first_turn(next)->cost))
			return;
		queue->clock = max_u64(queue->clock, least->tag);
		start_next(queue, next, now);
	}
}

static struct fair_flow *pin_flow(struct fair_queue *queue, const struct flow_name *name)
{
	struct fair_flow *flow = flows_get(&queue->flows, name);

	if (flow->flow.pins++)
		return flow;
	if (flow->rules_seen != queue->rules_taken)
		weigh(queue, flow);
	list_init(&flow->turns);
	queue->parties[flow->party].sharing++;
	return flow;
}

static void note_asker(struct fair_queue *queue, const struct fair_flow *flow, uint64_t now)
{
	uint64_t serial = flow->flow.node.subkey;

	if (queue->last_asked_at && serial != queue->last_flow)
		queue->contended_until = queue->last_asked_at + queue->memory;
	queue->last_flow = serial;
	queue->last_asked_at = now;
}

/*
 * A flow saves up little while it asks for nothing: one depth's worth, which covers the gaps of one
 * that waits for its answers.
 */
static void catch_up(struct fair_queue *queue, struct fair_flow *flow)
{
	uint64_t slack = queue->depth * RULES_MAX_WEIGHT / flow->weight;
	uint64_t least = queue->clock - min_u64(queue->clock, slack);
	struct fair_party *party = &queue->parties[flow->party];

	party->tag = max_u64(party->tag, least);
	flow->tag = max_u64(flow->tag, flow->party ? party->tag : least);
}

MAY_WAIT void fair_enter(struct fair_queue *queue, const struct flow_name *name, uint64_t cost,
			 struct fair_turn *turn)
{
	struct fair_flow *flow = pin_flow(queue, name);
	uint64_t now = clock_now();

	*turn = (struct fair_turn){ .queue = queue, .flow = flow, .cost = cost };
	note_asker(queue, flow, now);
	if (now >= queue->contended_until && list_empty(&queue->waiting)) {
		queue->running += cost;
		turn->running = true;
		return;
	}
	if (list_empty(&flow->turns)) {
		catch_up(queue, flow);
		line_up(queue, flow, now);
	}
	waitq_init(&turn->started);
	list_append(&flow->turns, &turn->in_flow);
	start_turns(queue);
	turn->waited = !turn->running;
	while (!turn->running)
		waitq_wait(&turn->started, NEVER);
	if (turn->waited)
		flow->figures.queued += clock_now() - now;
}

void fair_leave(struct fair_turn *turn)
{
	struct fair_queue *queue = turn->queue;

	if (!turn->running)
		return;
	turn->running = false;
	queue->running -= turn->cost;
	queue->served += turn->cost;
	if (!list_empty(&queue->waiting))
		start_turns(queue);
}

void fair_turn_cleanup(struct fair_turn *turn)
{
	if (!turn->flow)
		return;
	fair_leave(turn);
	if (!--turn->flow->flow.pins)
		turn->queue->parties[turn->flow->party].sharing--;
	turn->flow = NULL;
}

/* Only differences of tags matter, so taking the same from all keeps them from ever wrapping. */
static void rewind_clock(struct fair_queue *queue)
{
	struct tree_node *first = tree_first(&queue->by_tag);
	uint64_t by = first ? min_u64(first->key, queue->clock) : UINT64_MAX;

	list_for_each(flow, &queue->flows.all, struct fair_flow, flow.in_table) {
		flow->tag -= min_u64(flow->tag, by);
		flow->by_tag.key = flow->tag;
	}
	for (size_t i = 0; i <= rules_parties(queue->rules); i++)
		queue->parties[i].tag -= min_u64(queue->parties[i].tag, by);
	queue->clock -= min_u64(queue->clock, by);
}

static uint64_t per_second(uint64_t amount, uint64_t duration)
{
	return amount ? max_u64((uint64_t)((double)amount * SEC / (double)duration + 0.5), 1) : 0;
}

Sheen__Activities *fair_report(struct fair_queue *queue)
{
	uint64_t now = clock_now(), duration = max_u64(now - queue->reported_at, MSEC);
	struct fair_sum sum;

	fair_sum_init(&sum);
	list_for_each(flow, &queue->flows.all, struct fair_flow, flow.in_table) {
		const struct fair_figures *figures = &flow->figures;
		Sheen__Activity activity = SHEEN__ACTIVITY__INIT;

		if (!figures->calls && !figures->operations && !figures->capped)
			continue;
		activity.job = flow->flow.name.job;
		activity.user = flow->flow.name.uid;
		activity.volume = flow->flow.name.volume;
		activity.others = &flow->flow == queue->flows.others;
		activity.read = per_second(figures->read, duration);
		activity.written = per_second(figures->written, duration);
		activity.calls = per_second(figures->calls, duration);
		activity.operations = per_second(figures->operations, duration);
		activity.queued = per_second(figures->queued, duration);
		activity.capped = figures->capped;
		fair_sum_add(&sum, &activity);
		flow->figures = (struct fair_figures){ 0 };
	}
	queue->reported_at = now;
	rewind_clock(queue);

	Sheen__Activities *report = fair_sum_finish(&sum, FAIR_MAX_REPORTED);

	report->duration = duration;
	return report;
}
