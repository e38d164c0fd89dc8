/* The client's log of changes. */
#pragma once

#include "client-fuse/core/node.h"

/* Waits until the MDS has every change so far that touches @node. */
MAY_WAIT void log_await_node(struct node *node);
/* Waits until it has every change so far. */
MAY_WAIT void log_flush(struct core *core);
/* Tells whether it has them all by @deadline. */
MAY_WAIT bool log_drain(struct core *core, uint64_t deadline);
