/* What fair.c and ops_fair.c share. */
#pragma once

#include "lnet/fair.h"
#include "mds/fair.h"

/* For each of a rule's caps, the time until which all that it has sold will last. */
struct cap_clocks {
	uint64_t bytes, operations;
};

struct fair {
	struct fair_queue queue;   /* it has the rules */
	struct cap_clocks *clocks; /* by rule */
	struct list turns;	   /* that have started */
	bool ending_turns;
	Sheen__Activities *report; /* of its own last second; may be NULL */
	struct tree osts;	   /* the Sheen__Activities that were heard from each */
};

/* Copies @rules, and stores them with the shares that there are. */
void fair_replace_rules(struct mds *mds, Sheen__Rule **rules, size_t count);
/* The flow of @context's work on an inode in @volume, which may be a view. */
struct flow_name fair_name(const struct txn *txn, const Sheen__Context *context, uint32_t volume);
