#include "client-fuse/core/access.h"

bool access_is_due(const struct node *node)
{
	return false;
}

void access_note(struct node *node)
{
}
