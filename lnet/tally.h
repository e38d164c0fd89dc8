/* What an endpoint has served: how long each kind of call took, and the traffic on each rail. */
#pragma once

#include "common/histogram.h"
#include "lnet/address.h"
#include "lnet/lnet.h"

/* A rail here is an address at which the endpoint listens. */
struct rail_tally {
	char *nid;
	union address address;
	bool seen, down; /* an interface has had its address; that is gone, or has no link */
	uint32_t connections;
	uint64_t received, sent; /* the bodies and bulk data of calls and of their replies */
};

struct tally {
	struct histogram *calls; /* by opcode; NULL until it listens */
	struct rail_tally rails[NID_LIST_MAX];
	size_t rail_count;
};

/* NULL if there are too many. */
struct rail_tally *tally_add_rail(struct tally *tally, const struct nid *nid,
				  const union address *address);
void tally_cleanup(struct tally *tally);

/* The rest needs an endpoint that listens. */

/* From when a call had come until its reply had left. */
const struct histogram *tally_calls(const struct lnet *net, enum opcode opcode);
/* With the process's counters, and those calls of which there have been any. For message_free. */
Sheen__Metrics *tally_metrics(const struct lnet *net);
/* A report that has just the rails. For message_free. */
Sheen__Traffic *tally_rails(const struct lnet *net);

#define TALLY_LOOK_INTERVAL (3 * SEC)
/* Finds out which rails have lost their links. */
MAY_WAIT void tally_look_at_links(struct lnet *net);
