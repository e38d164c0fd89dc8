#include "client-fuse/core/log.h"

MAY_WAIT void log_await_node(struct node *node)
{
}

MAY_WAIT void log_flush(struct core *core)
{
}

MAY_WAIT bool log_drain(struct core *core, uint64_t deadline)
{
	return true;
}
