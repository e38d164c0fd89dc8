/*
 * Callers that stop waiting. The kernel lets not even a killed process leave a request that the
 * daemon has read, and it reports no signal for a close at exit or for asynchronous I/O. So the
 * callers of requests that take long are looked up in /proc, and one that is dying gets an answer
 * at once. So does umount(8), which examines the mount point first and can do without.
 *
 * The handler goes on, for its change may be half made, and its own answer is refused. The kernel
 * has dropped its locks by then, so later requests that must not overtake it are held back here.
 */
#pragma once

#include <linux/fuse.h>

#include "client-fuse/ops/ops.h"

/* The requests of one loop. */
struct deserters {
	struct mount *mount;
	int fd; /* that they came from */
	struct list running;
	uint64_t serial;
	bool watching;
	struct waitq changed;
};

/* One request, from its fiber's start to its end. */
struct attendance {
	struct list link; /* among the running, and then among the mount's deserted */
	struct deserters *loop;
	const struct fuse_in_header *header; /* which its arguments follow */
	struct fiber *fiber;
	uint64_t serial, began;
	uint64_t deserted; /* its place in the order of desertions, or 0 */
};

void deserters_init(struct deserters *loop, struct mount *mount, int fd);
/* Once no request runs. */
MAY_WAIT void deserters_stop(struct deserters *loop);

/* Waits for the deserted requests that this one must follow, unless its handler does so itself. */
MAY_WAIT void deserters_begin(struct deserters *loop, struct attendance *request,
			      const struct fuse_in_header *header);
MAY_WAIT void deserters_end(struct attendance *request);

/* For core_hooks. */
bool deserters_include_caller(void *mount);

/* For a write or a change of attributes, once it has said which pages it may have locked. */
MAY_WAIT void deserters_follow_changes(struct mount *mount, uint64_t ino);
