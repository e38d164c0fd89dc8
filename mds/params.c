#include "mds/params.h"

MAY_WAIT int params_load(struct mds *mds)
{
	return 0;
}

void params_free(struct mds *mds)
{
}

MAY_WAIT int mds_set_params(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int mds_get_params(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
