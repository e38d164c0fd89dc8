/*
 * Takes names back from the kernel.
 *
 * Removing an entry blocks while a call has its directory locked, and that call may be waiting for
 * the very recall. So a recall does not wait for it. Every step of a path checks the directory's
 * permissions, and so asks for the attributes that the recall took away; that answer is held back
 * until the entry has been removed or has timed out.
 */
#pragma once

#include "client-fuse/ops/ops.h"

/* The core's hook. */
void kernel_names_drop(void *owner, uint64_t dir, ProtobufCBinaryData name, uint64_t until);
/* Whether the kernel may have entries in @dir that it must not use; and a wait until it has none.
 */
bool kernel_names_are_stale(struct mount *mount, uint64_t dir);
MAY_WAIT void kernel_names_await_fresh(struct mount *mount, uint64_t dir);
/* Before a rename is answered: an entry that is on its way out of @from may be moving to @to. */
void kernel_names_follow_rename(struct mount *mount, uint64_t from, uint64_t to);
/* Removes an entry that has timed out, and waits for that until @deadline. */
MAY_WAIT void kernel_names_remove(struct mount *mount, uint64_t dir, const char *name,
				  uint64_t deadline);
/* Once no loop runs. */
void kernel_names_free(struct mount *mount);
