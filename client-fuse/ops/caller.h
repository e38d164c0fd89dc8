/*
 * The process behind a request: its user and its job.
 *
 * The job is read from the process's environment. A lookup or a getattr must not wait for that, for
 * the kernel makes them while it has that locked. So they start a search and go on, and a process
 * that makes no other requests counts as its user for its first moments.
 */
#pragma once

#include "client-fuse/ops/ops.h"

/* As caller_of, for a request that libfuse has yet to see. */
MAY_WAIT struct caller caller_of_process(struct mount *mount, const struct fuse_ctx *context,
					 bool find_job);
