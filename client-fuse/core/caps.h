/*
 * Keeping to the caps on bandwidth and operations. A client buys both from the MDS, a little at a
 * time, and is told how long to wait for them.
 *
 * Work waits only before it is taken up, when it has no lease pinned and nothing to flush. It is
 * charged afterwards for what it really asked of the servers, which may leave its job in debt. So
 * nothing that a recall, a sync or an unmount needs is ever held back. While there are no caps,
 * each call here costs one load.
 */
#pragma once

#include "client-fuse/core/jobs.h"

/* Credit that is set aside while work runs, so that a crowd of threads cannot all pass on it. */
struct cap_hold {
	struct core *core;
	struct job *job; /* NULL if nothing is held */
	enum cap_kind kind;
	uint64_t stamp, amount;
	const _Atomic bool *abandoned; /* may be set beforehand; it ends the wait */
};

static inline bool caps_exist(const struct core *core)
{
	return atomic_load_explicit(&core->jobs->caps_stamp, memory_order_relaxed) != 0;
}

/* Waits until the job has @amount to its credit, or the client or the caller is leaving. */
MAY_WAIT void caps_await(struct core *core, const struct caller *caller, uint64_t ino,
			 enum cap_kind kind, uint64_t amount, struct cap_hold *hold);
/* The same for bytes of an open file. */
MAY_WAIT void caps_await_bytes(struct core_file *file, uint64_t amount, struct cap_hold *hold);
/* Gives the credit back. Takes a zeroed hold too. */
void cap_hold_cleanup(struct cap_hold *hold);

/* Does nothing with no @caller or no @ino. */
void caps_charge(struct core *core, const struct caller *caller, uint64_t ino, enum cap_kind kind,
		 uint64_t amount);
/* Whether the file's job may spend bytes on what nobody has asked for yet. */
bool caps_allow_ahead(struct core_file *file);

/* For the core's user, outside the monitor: around something that may need the MDS. */
MAY_WAIT void core_begin_operation(struct core *core, const struct caller *caller, uint64_t ino,
				   struct cap_hold *hold);
/* Likewise before a write, which then is to be marked `paid`. */
MAY_WAIT void core_begin_write(struct core_file *file, uint64_t size, struct cap_hold *hold);
/* After either. */
void core_end_operation(struct cap_hold *hold);
