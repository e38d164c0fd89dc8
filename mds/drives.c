#include "mds/drives.h"

void drives_start(struct mds *mds)
{
}

void drives_free(struct mds *mds)
{
}

void drives_hear(struct mds *mds, uint32_t id, const Sheen__Register *in)
{
}

const Sheen__Drive *drives_find(struct mds *mds, uint32_t id)
{
	return NULL;
}

void drives_add_to_status(struct mds *mds, Sheen__StatusReply *reply)
{
}
