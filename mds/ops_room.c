#include "mds/service.h"

MAY_WAIT int mds_make_room(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
