#include "client-fuse/core/locks.h"

struct lock_state *locks_state_create(void)
{
	return NULL;
}

void locks_state_free(struct core *core)
{
}

MAY_WAIT int locks_reclaim(struct core *core, int (*call_mds)(struct core *, struct lnet_call *))
{
	return 0;
}

void locks_lose_all(struct core *core)
{
}

void locks_stop(struct core *core)
{
}

MAY_WAIT int locks_serve(struct lnet_request *request)
{
	return -EOPNOTSUPP;
}
