/* Calls about file locks. */
#include "mds/service.h"

MAY_WAIT int mds_lock(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_unlock(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_list_locks(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_reclaim_locks(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
