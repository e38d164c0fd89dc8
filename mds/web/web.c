#include "mds/web/web.h"

MAY_WAIT int mds_web_access(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
