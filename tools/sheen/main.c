/* sheen: finds the subcommand, and runs it. */
#include <stdio.h>

#include "tools/sheen/command.h"

static const struct command *const commands[] = {
	&command_local_up,
	&command_local_start,
	&command_local_down,
	&command_up,
	&command_down,
	&command_doctor,
	&command_setstripe,
	&command_getstripe,
	&command_migrate,
	&command_df,
	&command_status,
	&command_dashboard,
	&command_drives,
	&command_param_get,
	&command_param_set,
	&command_param_reset,
	&command_param_list,
	&command_ping,
	&command_counters,
	&command_locks,
	&command_client_list,
	&command_client_evict,
	&command_fsck,
	&command_scrub,
	&command_ost_fail,
	&command_ost_drain,
	&command_rebalance,
	&command_find,
	&command_backup,
	&command_restore,
	&command_key_add,
	&command_key_list,
	&command_key_revoke,
	&command_key_recover,
	&command_mdt_move,
	&command_bench,
	&command_prefetch,
	&command_net,
	&command_pool_new,
	&command_pool_add,
	&command_pool_remove,
	&command_pool_destroy,
	&command_pool_list,
	&command_audit,
	&command_volume_create,
	&command_volume_set,
	&command_volume_delete,
	&command_volume_list,
	&command_snapshot_create,
	&command_snapshot_delete,
	&command_snapshot_restore,
	&command_snapshot_list,
	&command_snapshot_schedule,
	&command_policy_set,
	&command_policy_show,
	&command_policy_status,
	&command_policy_run,
	&command_policy_clear,
	&command_setquota,
	&command_quota,
	&command_project,
	&command_du,
	&command_rules_set,
	&command_rules_show,
	&command_rules_clear,
	&command_top,
};

static bool starts_with_word(const char *name, const char *word)
{
	size_t length = strcspn(name, " ");

	return strlen(word) == length && strncmp(name, word, length) == 0;
}

/* Lists the commands whose first word is @group, or all if that is NULL. */
static int print_help(const char *group)
{
	const char *example = "\nExample:\n"
			      "  sheen local up /tmp/demo\n"
			      "  sheen setstripe -c 4 /tmp/demo/mnt\n"
			      "  sheen df -h /tmp/demo/mnt\n";
	bool first = true;

	puts("Usage: sheen COMMAND [ARGUMENT...]\n"
	     "Uses and looks after a Sheen file system. Each command has its own --help.\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		const char *own = strstr(commands[i]->help, "\nExample");

		if (group && !starts_with_word(commands[i]->name, group))
			continue;
		printf("  %-19s%s\n", commands[i]->name, commands[i]->summary);
		if (group && first && own)
			example = own;
		first = false;
	}
	fputs(example, stdout);
	return cli_finish(0, NULL);
}

static bool asks_for_help(const char *word)
{
	return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

static int run(const struct command *command, int argc, char **argv)
{
	static char name[64];

	snprintf(name, sizeof(name), "sheen %s", command->name);
	cli_begin(name, command->help);
	return command->run(argc, argv);
}

int main(int argc, char **argv)
{
	bool is_group = false;

	cli_begin("sheen", NULL);
	if (argc < 2)
		cli_usage_error("expected a command");
	if (asks_for_help(argv[1]))
		return print_help(NULL);
	if (strcmp(argv[1], "--version") == 0)
		cli_print_version();

	for (size_t i = 0; i < ARRAY_SIZE(commands); i++) {
		const char *second_word = strchr(commands[i]->name, ' ');

		if (!starts_with_word(commands[i]->name, argv[1]))
			continue;
		if (!second_word)
			return run(commands[i], argc - 1, argv + 1);
		if (argc > 2 && strcmp(second_word + 1, argv[2]) == 0)
			return run(commands[i], argc - 2, argv + 2);
		is_group = true;
	}
	if (!is_group)
		cli_usage_error("unknown command '%s'", argv[1]);
	if (argc == 2)
		cli_usage_error("expected a command after '%s'", argv[1]);
	if (asks_for_help(argv[2]))
		return print_help(argv[1]);
	cli_usage_error("unknown command '%s %s'", argv[1], argv[2]);
}
