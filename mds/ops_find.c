#include "mds/service.h"

MAY_WAIT int mds_find(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
