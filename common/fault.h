/*
 * Fault points: named places where a test can make a daemon fail, stall or die. They are armed by
 * the setting debug.faults, a list joined by '+' of
 *
 *	NAME=ACTION[@SKIP][xCOUNT]
 *
 * ACTION is "error", "crash" (SIGKILL), "delay:DURATION" or "jitter:DURATION", which holds one pass
 * in four for a random time up to that, so that the others overtake it. The first SKIP passes go
 * by, and then the point acts COUNT times, or for ever.
 *
 * mkfs.sheen, which reads no settings, takes the list from $SHEEN_FAULTS. A point that acts says so
 * in the log and, since a program that is still starting has none, in the file $SHEEN_FAULT_TRACE.
 */
#pragma once

#include "common/base.h"

/*
 * X(name, programs, help). tests/cluster/test_fault_points.py reads this table, and hits each point
 * as an error and as a crash in each of its programs. One with none has tests of its own, and most
 * of those break a promise on purpose, to show that some test can fail.
 */
/* clang-format off */
#define FAULTS(X) \
	X(net_send, "mds oss client", "Before a message is sent; an error drops the connection.") \
	X(net_after_send, "mds oss client", "After a frame has left; an error, likewise.") \
	X(net_receive, "mds oss client", "Before a message is acted on; an error, likewise.") \
	X(file_before_write, "oss mkfs", "Before a label or a key file is written.") \
	X(file_after_write, "oss mkfs", "After that, before it is flushed.") \
	X(file_before_flush, "oss mkfs", "Before such a file, or a directory, is flushed.") \
	X(file_after_flush, "oss mkfs", "After that.") \
	X(file_before_rename, "oss mkfs", "Before such a file takes its name.") \
	X(file_after_rename, "oss mkfs", "After that, before its directory is flushed.") \
	X(kv_before_commit, "mds oss mkfs", "Before any batch, a new epoch too, goes to RocksDB.") \
	X(kv_after_commit, "mds oss mkfs", "After that.") \
	X(mds_before_commit, "mds", "Before a batch of changes goes to the metadata store.") \
	X(mds_after_commit, "mds", "After a batch is durable, before anyone is told.") \
	X(mds_before_job, "mds", "Before a cut or destroy is sent to an OST.") \
	X(oss_before_grow, "oss mkfs", "Before a data file is made longer.") \
	X(oss_after_grow, "oss mkfs", "After that.") \
	X(oss_before_write, "oss", "Before data is written to the disk.") \
	X(oss_after_write, "oss", "After that, before it is flushed.") \
	X(oss_before_flush, "oss", "Before data files are flushed.") \
	X(oss_after_flush, "oss", "After that, before the index points to the data.") \
	X(oss_before_commit, "oss", "Before a batch goes to the index.") \
	X(oss_after_commit, "oss", "After a batch is durable, before anyone is told.") \
	X(kv_skip_sync, "", "An error makes a commit to RocksDB return without a sync.") \
	X(oss_skip_flush, "", "An error leaves the flush of the data files out.") \
	X(mds_drop_recall, "", "An error makes the MDS take a recall for answered, unsent.") \
	X(mds_after_job_scan, "", "After waiting destroys are read back; only a delay acts.") \
	X(mds_while_restoring, "", "After each page of a snapshot's restore; an error does nothing.") \
	X(mds_before_spill, "", "After the tail of a full component is copied, before the swap.") \
	X(oss_before_read, "", "Before a read is served: a delay makes a slow target.") \
	X(oss_slow_disk, "", "For each MiB read or written, one at a time; only a delay acts.") \
	X(oss_damage_reply, "", "An error flips a bit of the data that a read returns.") \
	X(drive_look, "", "An error makes a drive report a critical warning; a delay, hang.") \
	X(client_before_attributes, "", "Before a getattr is answered; only a delay acts.") \
	X(client_after_create, "", "Before the answer to a create is taken up; only a delay acts.") \
	X(client_before_change, "", "Before a write, copy or punch is taken up; only a delay acts.") \
	X(client_before_removal, "", "Before a removal or rename is taken up; only a delay acts.") \
	X(client_after_write, "", "Before a write's old pages are dropped; only a delay acts.") \
	X(client_before_write_back, "", "Before a write-back is taken up; only a delay acts.") \
	X(client_before_stores, "", "Before mapped pages are written back; only a delay acts.") \
	X(client_before_stale_drop, "", "Before a request drops its stale pages; only a delay acts.") \
	X(client_before_use, "", "Before reads are reported for a policy; an error holds them back.") \
	X(client_disk_io, "", "Before the disk cache is read or written.") \
	X(client_damage_write, "", "An error flips a bit of a write's first checksum.")
/* clang-format on */

enum fault {
#define X(name, programs, help) FAULT_##name,
	FAULTS(X)
#undef X
	FAULT_COUNT
};

/* Replaces what was armed. Call it before other threads run. */
int fault_arm(const char *list, struct error *error);
int fault_arm_from_environment(struct error *error);

extern bool fault_any_armed;
bool fault_has_plan(enum fault point);
MAY_WAIT int fault_act(enum fault point);

/* -EIO where an error is armed, otherwise 0. Safe from any thread; costs one load when unarmed. */
#define fault_point(name) (__builtin_expect(fault_any_armed, 0) ? fault_act(FAULT_##name) : 0)
#define fault_is_armed(name) (__builtin_expect(fault_any_armed, 0) && fault_has_plan(FAULT_##name))
