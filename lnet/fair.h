/*
 * A server's queue, shared out among flows by weight: start-time fair queuing. It belongs to one
 * loop.
 *
 * While one flow has the server to itself, nothing waits and nothing is counted against it. Once
 * there are two, only so much may run at once, and the flow that has had least for its weight goes
 * next. A flow that has had no turn for FAIR_LONGEST_NEGLECT goes before all others, since somebody
 * may be waiting for its flush. Flows that share a weight are a party, and count as one for both.
 */
#pragma once

#include "common/fiber.h"
#include "common/flows.h"
#include "proto/fair.pb-c.h"

/* The most jobs in one report of activity, beside the sum of the others. */
#define FAIR_MAX_REPORTED 128

#define FAIR_LONGEST_NEGLECT (200 * MSEC)

struct fair_party {
	unsigned sharing; /* its flows that have a turn */
	uint64_t tag;	  /* as a flow's, of them all; so a new name is no fresh start */
	uint64_t started_at;
};

/* Since the last report. */
struct fair_figures {
	uint64_t read, written, calls, operations, queued;
	bool capped;
};

struct fair_flow {
	struct flow flow; /* each turn pins it */
	struct fair_figures figures;
	uint64_t rules_seen;
	uint32_t weight;
	size_t party;
	uint64_t tag; /* what it has had, for its weight */
	/* While it has turns that wait. */
	struct list turns, in_waiting;
	struct tree_node by_tag;
	uint64_t waits_since;
};

struct fair_queue {
	struct flows flows;
	Sheen__Rules *rules;
	uint64_t rules_taken;
	struct fair_party *parties; /* the first stands for none */

	uint64_t memory; /* for how long a flow counts as present after it has asked for a turn */
	uint64_t last_flow, last_asked_at, contended_until;

	/* How much may run at once under contention. Its owner may change it at any time. */
	uint64_t depth;
	uint64_t running, served; /* the second is a running total */
	uint64_t clock, serial;	  /* the tag of the turn that started last */
	struct tree by_tag;
	struct list waiting; /* flows, by waits_since */
	uint64_t reported_at;
};

struct fair_turn {
	struct fair_queue *queue;
	struct fair_flow *flow;
	uint64_t cost;
	bool running, waited;
	struct list in_flow;
	struct waitq started;
};

void fair_init(struct fair_queue *queue, uint64_t depth, uint64_t memory);
void fair_cleanup(struct fair_queue *queue);
/* Takes @rules over. */
void fair_set_rules(struct fair_queue *queue, Sheen__Rules *rules);
bool fair_is_contended(const struct fair_queue *queue);

/*
 * Waits for a turn. Whoever has one must not wait for anything that may need another. A @cost is in
 * any unit, the same as the depth's, and below 2^20.
 */
MAY_WAIT void fair_enter(struct fair_queue *queue, const struct flow_name *name, uint64_t cost,
			 struct fair_turn *turn);
/* Lets others run. The flow stays until the cleanup. It may be repeated. */
void fair_leave(struct fair_turn *turn);
/* Leaves if need be. Takes a zeroed turn too. */
void fair_turn_cleanup(struct fair_turn *turn);

/* The flows' rates since the last report, the busiest first. The caller frees it by message_free.
 */
Sheen__Activities *fair_report(struct fair_queue *queue);

/* The sum of reports, by flow. */
struct fair_sum {
	struct flows flows;
	Sheen__Activity others;
};
void fair_sum_init(struct fair_sum *sum);
void fair_sum_add(struct fair_sum *sum, const Sheen__Activity *activity);
/* The @most busiest and the sum of the others, for message_free. It frees @sum. */
Sheen__Activities *fair_sum_finish(struct fair_sum *sum, size_t most);
