/* Requests about the holes of files, and copying. */
#include "client-fuse/ops/ops.h"

void ops_add_extents(struct fuse_lowlevel_ops *ops)
{
}
