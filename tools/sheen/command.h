/* The subcommands of sheen. main.c has the table of them. */
#pragma once

#include "tools/cli.h"

struct command {
	const char *name; /* one word or two */
	const char *summary;
	const char *help;
	/* argv[0] is the name's last word. Returns the exit status. */
	int (*run)(int argc, char **argv);
};

extern const struct command command_local_up, command_local_start, command_local_down;
extern const struct command command_up, command_down, command_doctor, command_dashboard,
	command_drives;
extern const struct command command_param_get, command_param_set, command_param_reset,
	command_param_list;
extern const struct command command_setstripe, command_getstripe, command_df;
extern const struct command command_status, command_ping, command_counters, command_locks;
extern const struct command command_key_add, command_key_list, command_key_revoke,
	command_key_recover;
extern const struct command command_fsck, command_scrub, command_find, command_backup,
	command_restore;
extern const struct command command_client_list, command_client_evict;
extern const struct command command_migrate, command_ost_fail, command_ost_drain, command_rebalance;
extern const struct command command_pool_new, command_pool_add, command_pool_remove,
	command_pool_destroy, command_pool_list, command_audit;
extern const struct command command_policy_set, command_policy_show, command_policy_status,
	command_policy_run, command_policy_clear;
extern const struct command command_setquota, command_quota, command_project, command_du;
extern const struct command command_rules_set, command_rules_show, command_rules_clear, command_top;
extern const struct command command_mdt_move, command_bench, command_prefetch, command_net;
extern const struct command command_volume_create, command_volume_set, command_volume_delete,
	command_volume_list;
extern const struct command command_snapshot_create, command_snapshot_delete,
	command_snapshot_restore, command_snapshot_list, command_snapshot_schedule;
