/*
 * Fault points: named places where a test can make a daemon fail, stall or die. They are armed by
 * the setting debug.faults, a list joined by '+' of
 *
 *	NAME=ACTION[@SKIP][xCOUNT]
 *
 * ACTION is "error", "crash" (SIGKILL), "delay:DURATION" or "jitter:DURATION", which holds one pass
 * in four for a random time up to that, so that the others overtake it. The first SKIP passes go
 * by, and then the point acts COUNT times, or for ever.
 */
#pragma once

#include "common/base.h"

/* X(name, help) */
/* clang-format off */
#define FAULTS(X) \
	X(net_send, "Before a message is sent; an error drops the connection.") \
	X(net_receive, "Before a call or a reply that has come is acted on; an error, likewise.") \
	X(mds_before_commit, "Before a batch goes to the metadata store.") \
	X(mds_after_commit, "After a batch is durable, before anyone is told.") \
	X(mds_drop_recall, "An error makes the MDS take a recall for answered without sending it.") \
	X(mds_before_job, "Before a cut or destroy is sent to an OST.") \
	X(oss_before_write, "Before data is written to the disk.") \
	X(oss_before_flush, "Before data files are flushed.") \
	X(oss_before_commit, "Before a batch goes to the index.") \
	X(oss_after_commit, "After a batch is durable, before anyone is told.") \
	X(oss_damage_reply, "An error flips a bit of the data that a read returns.") \
	X(client_damage_write, "An error flips a bit of a write's first checksum.")
/* clang-format on */

enum fault {
#define X(name, help) FAULT_##name,
	FAULTS(X)
#undef X
	FAULT_COUNT
};

/* Replaces what was armed. Call it before other threads run. */
int fault_arm(const char *list, struct error *error);

extern bool fault_any_armed;
MAY_WAIT int fault_act(enum fault point);

/* -EIO where an error is armed, otherwise 0. Safe from any thread; costs one load when unarmed. */
#define fault_point(name) (__builtin_expect(fault_any_armed, 0) ? fault_act(FAULT_##name) : 0)
