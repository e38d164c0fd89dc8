/* The MDS's calls. A handler gets its request as @message, and answers through the transaction. */
#pragma once

#include "mds/txn.h"

MAY_WAIT int service_serve(struct lnet_request *request);

/* The answer for a key that has been revoked since it connected. */
int service_refuse_revoked(struct txn *txn);

typedef MAY_WAIT int service_handler(struct txn *txn, const void *message);

/* mds/ops_cluster.c */
service_handler mds_register, mds_status, mds_mount, mds_renew, mds_unmount, mds_reclaim;
/* mds/ops_lookup.c */
service_handler mds_lookup, mds_readdir;
/* mds/ops_names.c */
service_handler mds_create, mds_link, mds_remove, mds_rename;
/* mds/ops_inodes.c */
service_handler mds_getattr, mds_setattr, mds_access, mds_sync, mds_acquire, mds_release,
	mds_set_layout, mds_default_layout;
/* mds/ops_log.c */
service_handler mds_log, mds_reserve, mds_own;
/* mds/ops_files.c */
service_handler mds_trouble, mds_extend, mds_commit, mds_commit_many, mds_truncate, mds_punch;
/* mds/ops_xattrs.c */
service_handler mds_set_xattr;
/* mds/ops_locks.c */
service_handler mds_lock, mds_unlock, mds_list_locks, mds_reclaim_locks;
/* mds/ops_clients.c */
service_handler mds_list_clients, mds_evict;
/* mds/ops_keys.c */
service_handler mds_add_key, mds_list_keys, mds_revoke_key;
/* mds/ops_check.c */
service_handler mds_fsck, mds_scrub;
/* mds/ops_find.c */
service_handler mds_find;
/* mds/ops_backup.c */
service_handler mds_backup;
/* mds/ops_upkeep.c */
service_handler mds_migrate, mds_tend;
/* mds/ops_pools.c */
service_handler mds_change_pool;
/* mds/ops_volumes.c */
service_handler mds_change_volume, mds_list_volumes, mds_snapshots;
/* mds/ops_policy.c, mds/policy/spill.c and mds/policy/uses.c */
service_handler mds_policy, mds_run_policy, mds_spill, mds_use;
/* mds/ops_audit.c */
service_handler mds_read_audit;
/* mds/accounts/ */
service_handler mds_allow, mds_set_quota, mds_get_quota, mds_set_project, mds_get_totals,
	mds_get_space;
/* mds/ops_fair.c */
service_handler mds_set_rules, mds_get_rules, mds_buy, mds_top;
/* mds/ops_room.c */
service_handler mds_make_room;

/* Reports an inode with what its other writers have yet to commit. */
MAY_WAIT int mds_report_current(struct txn *txn, struct inode *inode);
