/*
 * What the mount's key forbids, and the kernel would allow. The kernel lets root do anything, so
 * where the key squashes root every request is checked again here, for a caller who has no
 * capability and whose user or group 0 is nobody.
 */
#pragma once

#include <linux/fuse.h>

#include "client-fuse/ops/ops.h"

/*
 * Takes a request as the kernel sent it, with its arguments behind it, and rewrites it as the key
 * has it. Tells whether to serve it; if not, it has been answered on @fd.
 */
MAY_WAIT bool rights_admit(struct mount *mount, struct fuse_in_header *request, int fd);
