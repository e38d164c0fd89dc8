/* The calls of sheen rules and sheen top, and that by which clients keep to caps. */
#include "mds/audit.h"
#include "mds/fair_state.h"
#include "mds/service.h"
#include "proto/rules.h"

/* What was not bought in this time still can be, which makes up for round trips and short pauses.
 */
#define CAP_BURST (100 * MSEC)
/* A client gets at most this much time's worth beyond its need. */
#define SPARE_TIME (50 * MSEC)
/* No client waits longer than this for one purchase, however many have bought before it. */
#define LONGEST_DELAY (SEC * 3600 * 24)

static bool has_rule(Sheen__Rule *const *rules, size_t count, const Sheen__Rule *rule)
{
	for (size_t i = 0; i < count; i++) {
		const Sheen__Rule *other = rules[i];

		if (other->user == rule->user && other->has_user == rule->has_user &&
		    other->volume == rule->volume && other->has_volume == rule->has_volume &&
		    other->weight == rule->weight && other->bandwidth == rule->bandwidth &&
		    other->operations == rule->operations && !strcmp(other->job, rule->job))
			return true;
	}
	return false;
}

static void audit_missing(struct txn *txn, const char *action, Sheen__Rule *const *rules,
			  size_t count, Sheen__Rule *const *others, size_t other_count)
{
	for (size_t i = 0; i < count; i++) {
		if (has_rule(others, other_count, rules[i]))
			continue;

		SCOPED(heap) char *detail = rule_describe(rules[i]);

		audit_setting(txn, action, NULL, "%s", detail);
	}
}

MAY_WAIT int mds_set_rules(struct txn *txn, const void *message)
{
	const Sheen__SetRules *in = message;
	struct error *error = txn->request->error;
	const Sheen__Rules *old = txn->mds->fair->queue.rules;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	for (size_t i = 0; i < in->n_rules; i++)
		if (rules_check(in->rules, i, error))
			return error_set(error, -EINVAL, "rule %zu: %s", i + 1, error->text);
	audit_missing(txn, "rule remove", old->rules, old->n_rules, in->rules, in->n_rules);
	audit_missing(txn, "rule add", in->rules, in->n_rules, old->rules, old->n_rules);
	fair_replace_rules(txn->mds, in->rules, in->n_rules);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

MAY_WAIT int mds_get_rules(struct txn *txn, const void *message)
{
	txn_reply(txn, &txn->mds->fair->queue.rules->base);
	txn_await_journal(txn);
	return 0;
}

/* 0 if the rule does not cap that. */
static uint64_t rate_for(const Sheen__Rule *rule, const struct flow_name *name, bool operations)
{
	uint64_t rate = operations ? rule->operations : rule->bandwidth;

	return rate && rule_matches(rule, name) ? rate : 0;
}

/* Returns how long the buyer must wait. */
static uint64_t sell(uint64_t *clock, uint64_t rate, uint64_t amount, uint64_t now)
{
	*clock = max_u64(*clock, now - min_u64(now, CAP_BURST)) + amount * SEC / rate;
	*clock = min_u64(*clock, now + LONGEST_DELAY);
	return *clock - min_u64(*clock, now);
}

MAY_WAIT int mds_buy(struct txn *txn, const void *message)
{
	const Sheen__Buy *in = message;
	struct fair *fair = txn->mds->fair;
	const Sheen__Rules *rules = fair->queue.rules;
	struct flow_name name = fair_name(txn, txn->context, in->volume);
	Sheen__BuyReply reply = SHEEN__BUY_REPLY__INIT;
	uint64_t now = clock_now();

	if (in->needed > RULES_MAX_PURCHASE || in->spare > RULES_MAX_PURCHASE)
		return -EINVAL;
	for (size_t i = 0; i < rules->n_rules; i++) {
		uint64_t rate = rate_for(rules->rules[i], &name, in->operations);

		if (rate && (!reply.rate || rate < reply.rate))
			reply.rate = rate;
	}
	reply.caps_stamp = fair_caps_stamp(txn->mds, txn->request->who);
	reply.granted = in->needed + min_u64(in->spare, reply.rate / (SEC / SPARE_TIME));
	for (size_t i = 0; reply.rate && i < rules->n_rules; i++) {
		uint64_t rate = rate_for(rules->rules[i], &name, in->operations);
		uint64_t *clock =
			in->operations ? &fair->clocks[i].operations : &fair->clocks[i].bytes;

		if (rate)
			reply.delay = max_u64(reply.delay, sell(clock, rate, reply.granted, now));
	}
	if (reply.delay)
		((struct fair_flow *)flows_get(&fair->queue.flows, &name))->figures.capped = true;
	txn_reply(txn, &reply.base);
	return 0;
}

MAY_WAIT int mds_top(struct txn *txn, const void *message)
{
	txn->reply = fair_top(txn->mds, FLOWS_MAX);
	return 0;
}
