#include "mds/service.h"

MAY_WAIT int mds_fsck(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_scrub(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
