/* File locks. */
#pragma once

#include "client-fuse/core/core.h"

struct lock_state *locks_state_create(void);
void locks_state_free(struct core *core);
/* For the keeper, inside the monitor. @call_mds makes one attempt and fills in the context. */
MAY_WAIT int locks_reclaim(struct core *core, int (*call_mds)(struct core *, struct lnet_call *));
void locks_lose_all(struct core *core);
/* core->stopping has been set. */
void locks_stop(struct core *core);
/* Answers OP_LOCK_NOTICE. It enters the monitor itself. */
MAY_WAIT int locks_serve(struct lnet_request *request);
