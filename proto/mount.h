/*
 * How tools talk to a mount: through extended attributes that are not stored and not listed. Each
 * value is one protobuf message of at most MOUNT_XATTR_MAX bytes.
 */
#pragma once

#define MOUNT_TYPE "fuse.sheen"
#define MOUNT_XATTR_MAX 65536

/*
 * Reading gives a LayoutReport. The owner may write a Layout: to a directory as its default, or to
 * a file that never had data (else EEXIST). ENXIO: an index names no OST. EINVAL: it is malformed.
 * Removing it drops a directory's default.
 */
#define MOUNT_XATTR_LAYOUT "system.sheen.layout"

/*
 * Followed by a decimal target id: a StatusReply with the targets from that id on; ask again while
 * more_targets is set. Each OST is asked for its space there and then, and is shown as down if it
 * does not answer. EHOSTDOWN: the MDS does not answer.
 */
#define MOUNT_XATTR_STATUS "system.sheen.status."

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
