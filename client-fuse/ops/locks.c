#include "client-fuse/ops/locks.h"

MAY_WAIT void locks_flush(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *info)
{
}

MAY_WAIT void locks_release(fuse_req_t req, fuse_ino_t ino, const struct fuse_file_info *info)
{
}

void ops_add_locks(struct fuse_lowlevel_ops *ops)
{
}

MAY_WAIT int locks_report(fuse_req_t req, fuse_ino_t ino, const char *suffix, void **report)
{
	return -EOPNOTSUPP;
}
