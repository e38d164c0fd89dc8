#include "mds/service.h"

MAY_WAIT int mds_backup(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
