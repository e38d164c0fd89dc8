/* Calls about extended attributes. */
#include "mds/service.h"

MAY_WAIT int mds_set_xattr(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
