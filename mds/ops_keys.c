#include "mds/service.h"

MAY_WAIT int mds_add_key(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_list_keys(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_revoke_key(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
