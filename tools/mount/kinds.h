/* The two kinds of mount. If either fails, nothing is mounted and nothing runs. */
#pragma once

#include "tools/mount/request.h"

/* Becomes the client's daemon: it returns when the mount has ended. */
int mount_client(const struct request *request, struct error *error);

/* Mounts a block device or a directory, and starts its server. */
int mount_target(const struct request *request, struct error *error);

/* Mounts either kind, and becomes its keeper: it returns when the daemon has ended for good. */
int mount_and_keep(const struct request *request, bool is_client, struct error *error);
