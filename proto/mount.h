/*
 * How tools talk to a mount: through extended attributes that are not stored and not listed. Each
 * value is one protobuf message of at most MOUNT_XATTR_MAX bytes. A search needs a
 * message each way, and a migration takes long, so those are ioctls.
 */
#pragma once

#include <linux/ioctl.h>
#include <stdint.h>

#define MOUNT_TYPE "fuse.sheen"
#define MOUNT_XATTR_MAX 65536

/*
 * Reading gives a LayoutReport. The owner may write a Layout: to a directory as its default, or to
 * a file that never had data (else EEXIST). ENXIO: an index names no OST. EINVAL: it is malformed.
 * EDOM: there are too few failure domains. Removing it drops a directory's default.
 */
#define MOUNT_XATTR_LAYOUT "system.sheen.layout"
/* In such a report, the state of a protected shard whose OST is out for good. */
#define MOUNT_SHARD_LOST 255

/*
 * Followed by a decimal target id: a StatusReply with the targets from that id on; ask again while
 * more_targets is set. Each OST is asked for its space there and then, and is shown as down if it
 * does not answer. EHOSTDOWN: the MDS does not answer.
 */
#define MOUNT_XATTR_STATUS "system.sheen.status."

/*
 * Followed by a decimal target id, or 0 to start with the MDS: a RailReport, for which every path
 * is tried there and then. Ask again from next_target, while that is not 0.
 */
#define MOUNT_XATTR_RAILS "system.sheen.rails."
/* A CounterReport of the mount's daemon. */
#define MOUNT_XATTR_COUNTERS "system.sheen.counters"

/*
 * Followed by a decimal count: a ListLocksReply with the file's locks, less that many; ask again
 * while `more` is set.
 */
#define MOUNT_XATTR_LOCKS "system.sheen.locks."

/*
 * An AdminReport, with which a tool calls the MDS itself. EPERM unless the caller is root or the
 * mount's owner; EKEYREJECTED unless the mount has an admin key.
 */
#define MOUNT_XATTR_ADMIN "system.sheen.admin"

/*
 * Each is followed by the decimal of an AccountKind times 2^32 plus an id, and gives a
 * GetQuotaReply: of that account, or of a page of those from it on. EPERM: it is another's.
 *
 * For these and the totals, EROFS: the inode is in a snapshot. EAGAIN: the store is being counted.
 */
#define MOUNT_XATTR_QUOTA "system.sheen.quota."
#define MOUNT_XATTR_QUOTAS "system.sheen.quotas."
/* A GetTotalsReply. EBUSY: the volume is being restored. EUCLEAN: the totals are damaged. */
#define MOUNT_XATTR_TOTALS "system.sheen.totals"
/* A GetSpaceReply. */
#define MOUNT_XATTR_SPACE "system.sheen.space"
/* A Project. Root may write one, and so may the owner of a mount with an admin key. */
#define MOUNT_XATTR_PROJECT "system.sheen.project"

/* A packed message. With its size it is as large as an ioctl's number can say. */
#define MOUNT_MESSAGE_MAX 16376
struct mount_message {
	uint32_t size;
	uint8_t bytes[MOUNT_MESSAGE_MAX];
};

/* On an open directory: takes a FindQuery, and gives a FindReply in its place. */
#define MOUNT_IOCTL_FIND _IOWR(0xe5, 1, struct mount_message)

/*
 * On an open file, for its owner: takes a Layout, and returns once the file has it. Beside the
 * errors of setting one, ENOSPC; EHOSTDOWN if OSTs that it needs are away.
 */
#define MOUNT_IOCTL_MIGRATE _IOW(0xe5, 2, struct mount_message)
/* On a file that is open for reading: brings a range into the disk cache, as core_prefetch says. */
struct mount_prefetch {
	uint64_t start, end;
	uint64_t wanted_since; /* nanoseconds since 1970 */
	uint64_t held;	       /* set by the call */
};
#define MOUNT_IOCTL_PREFETCH _IOWR(0xe5, 3, struct mount_prefetch)
#define MOUNT_MAX_PREFETCH ((uint64_t)1 << 28)
/* The most tests in a query, bytes in a test's text, and indexes in a test. */
#define FIND_MAX_TESTS 32
#define FIND_MAX_TEXT 1024
#define FIND_MAX_INDEXES 2048
