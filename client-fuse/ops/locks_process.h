/*
 * What FUSE does not say of a thread that waits in a locking call, read from /proc. Never use these
 * for a close: a thread that closes files in execve(2) keeps readers of its /proc waiting.
 */
#pragma once

#include <sys/types.h>

#include "proto/lock_set.h"

/* Whether its fcntl(2) is for a POSIX or an OFD lock. LOCK_KIND_FCNTL if that cannot be seen. */
MAY_WAIT enum lock_kind process_lock_kind(pid_t thread);
/* Removes from the set of @inos those that it has not mapped shared, if that can be seen. */
MAY_WAIT void process_keep_mapped(pid_t thread, struct ranges *inos);
