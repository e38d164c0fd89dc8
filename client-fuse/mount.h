/* Serving a mount. */
#pragma once

#include "common/daemon.h"
#include "lnet/key.h"
#include "lnet/nid.h"

struct mount_config {
	const char *source; /* as it was written, for the mount table */
	struct nid_list mds;
	const char *fsname;
	const char *subdir;	/* "" for the root */
	const char *mountpoint; /* absolute */
	/* For the kernel, joined by commas: ro, nosuid, noexec and the like; or "". */
	const char *kernel_options;
	struct key key;
	const char *key_file; /* absolute */
	bool patient;	      /* it mounts even if the MDS is away, and calls wait for that */
	struct daemon_options *daemon; /* its settings follow those that the MDS keeps */
};

/*
 * Call after daemon_start. Joins the file system, mounts it, calls daemon_ready, and serves until
 * it is unmounted or told to stop; then sends what is still buffered and leaves. If it cannot
 * start, nothing is mounted. A mount made by root is open to all users.
 */
int mount_serve(const struct mount_config *config, struct error *error);
