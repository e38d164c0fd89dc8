/*
 * A process that outlives the mount's daemon by a moment, to abort its FUSE connection.
 *
 * A thread that invalidates a page cannot be killed while a request has that page locked, and it
 * keeps /dev/fuse open, so the request never fails. Without the guard a daemon that was killed at
 * such a moment would hang for ever, and its callers with it.
 */
#pragma once

#include <sys/types.h>

#include "common/base.h"

struct guard {
	pid_t pid;
	int line;
};

/* On the main thread, before any other exists and before memory is lent to a device. */
int guard_start(struct guard *guard, struct error *error);
/* Names the connection, by the minor number of the mount's device. */
void guard_arm(const struct guard *guard, uint32_t connection);
void guard_stop(struct guard *guard);
