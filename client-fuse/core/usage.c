#include "client-fuse/core/node.h"

uint64_t usage_bytes(const struct node *node, uint64_t size, const Sheen__InodeState *state)
{
	return S_ISREG(node->record->mode) ? round_up(size, 512) : 0;
}

void usage_free(struct node *node)
{
}
