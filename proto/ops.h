/* Every call, declared once: its number on the wire, its request and its reply. */
#pragma once

#include <stdbool.h>

#include "common/base.h"
#include "proto/audit.pb-c.h"
#include "proto/backup.pb-c.h"
#include "proto/check.pb-c.h"
#include "proto/clients.pb-c.h"
#include "proto/fair.pb-c.h"
#include "proto/files.pb-c.h"
#include "proto/find.pb-c.h"
#include "proto/keys.pb-c.h"
#include "proto/locks.pb-c.h"
#include "proto/log.pb-c.h"
#include "proto/mds.pb-c.h"
#include "proto/metrics.pb-c.h"
#include "proto/oss.pb-c.h"
#include "proto/params.pb-c.h"
#include "proto/policy.pb-c.h"
#include "proto/pools.pb-c.h"
#include "proto/quota.pb-c.h"
#include "proto/room.pb-c.h"
#include "proto/upkeep.pb-c.h"
#include "proto/volume.pb-c.h"
#include "proto/web.pb-c.h"

/* The most pieces in one call to an OST, and the multiple at which each starts in bulk data. */
#define OPS_MAX_PIECES 256
#define OPS_PIECE_ALIGN 4096
/* The most entries of a log in one call. */
#define OPS_MAX_LOG_ENTRIES 512
/* The most files in one commit, and the most OSTs offered for new files. */
#define OPS_MAX_COMMITS 256
#define OPS_MAX_OFFERED 16
/* A client may own a directory after so many changes of its own in a row. */
#define OPS_CHANGES_TO_OWN 16
/* A call that has run out of space waits for some this much longer than mds.client_timeout. */
#define OPS_ROOM_PATIENCE (5 * SEC)

/*
 * X(NAME, number, request, reply, urgent). Numbers below 16 are lnet's own. An urgent call is one
 * that others may be waiting for: it has credits of its own, and never waits for an ordinary call.
 */
/* clang-format off */
#define OPS(X) \
	X(REGISTER,       16, register,           register_reply, true) \
	X(STATUS,         17, status,             status_reply,   true) \
	X(MOUNT,          18, mount,              mount_reply,    true) \
	X(RENEW,          19, session,            session_reply,  true) \
	X(UNMOUNT,        20, session,            session_reply,  true) \
	X(RECLAIM,        21, reclaim,            reclaim_reply,  true) \
	X(ACQUIRE,        22, acquire,            inode_reply,    false) \
	X(RELEASE,        23, release,            empty,          true) \
	X(LOOKUP,         24, lookup,             inode_reply,    false) \
	X(GETATTR,        25, getattr,            inode_reply,    true) \
	X(CREATE,         26, create,             inode_reply,    false) \
	X(REMOVE,         27, remove,             inode_reply,    false) \
	X(LINK,           28, add_link,           inode_reply,    false) \
	X(RENAME,         29, rename,             inode_reply,    false) \
	X(SETATTR,        30, setattr,            inode_reply,    false) \
	X(READDIR,        31, readdir,            readdir_reply,  false) \
	X(EXTEND,         32, extend,             inode_reply,    true) \
	X(COMMIT,         33, commit,             inode_reply,    true) \
	X(TRUNCATE,       34, truncate,           inode_reply,    true) \
	X(SET_LAYOUT,     35, set_layout,         inode_reply,    false) \
	X(DEFAULT_LAYOUT, 36, get_default_layout, layout,         false) \
	X(SYNC,           37, getattr,            inode_reply,    false) \
	X(SET_XATTR,      38, set_xattr,          inode_reply,    false) \
	X(PUNCH,          39, punch,              inode_reply,    true) \
	X(LOCK,           40, lock,               lock_reply,     false) \
	X(UNLOCK,         41, unlock,             empty,          true) \
	X(LIST_LOCKS,     42, list_locks,         list_locks_reply, false) \
	X(RECLAIM_LOCKS,  43, reclaim_locks,      empty,          true) \
	X(LIST_CLIENTS,   44, list_clients,       list_clients_reply, false) \
	X(EVICT,          45, evict,              empty,          false) \
	X(LOG,            50, log,                inode_reply,    true) \
	X(RESERVE,        51, reserve,            reserve_reply,  false) \
	X(ACCESS,         52, access,             empty,          false) \
	X(ADD_KEY,        53, add_key,            add_key_reply,  false) \
	X(LIST_KEYS,      54, list_keys,          list_keys_reply, false) \
	X(REVOKE_KEY,     55, revoke_key,         revoke_key_reply, false) \
	X(FSCK,           56, fsck,               fsck_reply,     false) \
	X(SCRUB,          57, scrub,              scrub_reply,    false) \
	X(FIND,           58, find,               find_reply,     false) \
	X(BACKUP,         59, backup,             backup_reply,   false) \
	X(MAKE_ROOM,      60, make_room,          make_room_reply, true) \
	X(OWN,            61, getattr,            inode_reply,    false) \
	X(COMMIT_MANY,    62, commit_many,        inode_reply,    true) \
	X(TROUBLE,        46, trouble,            inode_reply,    true) \
	X(MIGRATE,        47, migrate,            inode_reply,    false) \
	X(TEND,           48, tend,               tend_reply,     false) \
	X(CHANGE_POOL,    49, change_pool,        empty,          false) \
	X(READ_AUDIT,     63, read_audit,         audit_events,   false) \
	X(CHANGE_VOLUME,  91, change_volume,      volume_report,  false) \
	X(LIST_VOLUMES,   92, list_volumes,       list_volumes_reply, false) \
	X(SNAPSHOTS,      93, manage_snapshots,   manage_snapshots_reply, false) \
	X(ALLOW,          67, allow,              allow_reply,    true) \
	X(END_ALLOWANCE,  68, end_allowance,      end_allowance_reply, true) \
	X(SET_QUOTA,      85, set_quota,          empty,          false) \
	X(GET_QUOTA,      86, get_quota,          get_quota_reply, false) \
	X(SET_PROJECT,    87, set_project,        inode_reply,    false) \
	X(GET_TOTALS,     88, get_totals,         get_totals_reply, false) \
	X(GET_SPACE,      89, get_space,          get_space_reply, true) \
	X(RECALL,         64, recall,             empty,          false) \
	X(GLIMPSE,        65, glimpse,            glimpse_reply,  true) \
	X(LOCK_NOTICE,    66, lock_notice,        lock_notice_reply, true) \
	X(UNCOVER,        70, notice,             uncover_reply,  true) \
	X(DISOWN,         71, notice,             empty,          false) \
	X(GIVE_BACK,      72, give_back,          give_back_reply, true) \
	X(FLUSH,          73, notice,             empty,          false) \
	X(YIELD,          74, notice,             yield_reply,    false) \
	X(HALT,           69, notice,             empty,          false) \
	X(POLICY,         80, policy,             policy_reply,   false) \
	X(RUN_POLICY,     81, run_policy,         run_policy_reply, false) \
	X(SPILL,          82, spill,              inode_reply,    false) \
	X(USE,            83, use,                empty,          false) \
	X(IN_USE,         84, in_use,             in_use_reply,   true) \
	X(BUY,            75, buy,                buy_reply,      true) \
	X(SET_RULES,      76, set_rules,          empty,          false) \
	X(GET_RULES,      77, get_rules,          rules,          false) \
	X(TOP,            78, top,                activities,     false) \
	X(SET_PARAMS,     94, set_params,         empty,          false) \
	X(GET_PARAMS,     95, get_params,         params,         true) \
	X(WEB_ACCESS,     90, web_access,         web_access_reply, false) \
	X(METRICS,        79, get_metrics,        metrics,        false) \
	X(WRITE,          96, write,              write_reply,    false) \
	X(READ,           97, read,               read_reply,     false) \
	X(CUT,            98, cut,                cut_reply,      false) \
	X(SEEK,           100, seek,               seek_reply,     false) \
	X(LIST_OBJECTS,   101, list_objects,       list_objects_reply, false) \
	X(VERIFY,         102, verify,             verify_reply,   false) \
	X(MAP,            103, map,               map_reply,      false) \
	X(MEND,           104, mend,              mend_reply,     false) \
	X(COPY,           105, copy,              copy_reply,     false) \
	X(SHOW_TICKET,    110, show_ticket,        empty,          true) \
	X(TAKE_GRANTS,    111, take_grants,       take_grants_reply, true) \
	X(STATFS,         99, statfs,             statfs_reply,   true)
/* clang-format on */

enum opcode {
#define X(name, number, ...) OP_##name = (number),
	OPS(X)
#undef X
	OP_LIMIT = 128
};

struct op {
	const char *name;
	const ProtobufCMessageDescriptor *request, *reply;
	bool urgent;
};

/* NULL if there is no such call. */
const struct op *op_find(unsigned opcode);

/* Where a request keeps its context, or NULL for a type that has none. */
Sheen__Context **op_context(const ProtobufCMessage *request);
/* Where a request to an OST keeps its address. */
Sheen__Address **op_address(const ProtobufCMessage *request);

/* What a piece costs against a grant of space. */
static inline uint64_t op_piece_charge(uint64_t length)
{
	return (length + OPS_PIECE_ALIGN - 1) / OPS_PIECE_ALIGN * OPS_PIECE_ALIGN + OPS_PIECE_ALIGN;
}
