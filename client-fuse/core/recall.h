/*
 * Giving leases up. A recall stops new pins at once, waits for the old ones, flushes, and drops;
 * whoever holds a pin therefore never waits for a lease.
 */
#pragma once

#include "client-fuse/core/node.h"

/* Gives up all that may be cached of an unused node, as if it had been recalled. */
MAY_WAIT void recall_surrender(struct node *node);
/* The same for just the right to write. */
MAY_WAIT void recall_stop_writing(struct node *node);

/* These answer RECALL; and UNCOVER, DISOWN and YIELD. They enter the monitor themselves. */
MAY_WAIT int recall_serve(struct lnet_request *request);
MAY_WAIT int recall_serve_notice(struct lnet_request *request);
