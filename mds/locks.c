#include "mds/locks.h"

struct lock_table *locks_create(void)
{
	return NULL;
}

void locks_drop_session(struct mds *mds, struct session *session)
{
}

void locks_free_all(struct mds *mds)
{
}
