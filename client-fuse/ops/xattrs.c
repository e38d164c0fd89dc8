/* Requests about extended attributes and ACLs. */
#include "client-fuse/ops/ops.h"

void ops_want_acls(struct fuse_conn_info *connection)
{
}

void ops_add_xattrs(struct fuse_lowlevel_ops *ops)
{
}
