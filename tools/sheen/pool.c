/* sheen pool new, add, remove, destroy and list */
#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

#define ACTION(name) SHEEN__POOL_ACTION__POOL_ACTION_##name

static const struct option options[] = { ADMIN_OPTIONS };

static MAY_WAIT int send_change(struct admin *admin, void *arg, struct error *error)
{
	const Sheen__ChangePool *request = arg;
	int err = admin_call(admin, OP_CHANGE_POOL, arg, NULL, error);

	if (!err && admin->json)
		report_print(json_pack("{s:o}", "pool", report_text(request->name)));
	return err;
}

static int change(int argc, char **argv, Sheen__PoolAction action)
{
	Sheen__ChangePool request = SHEEN__CHANGE_POOL__INIT;
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	bool has_list = action == ACTION(NEW) ? argc - optind > 1 + !admin.key_file
					      : action != ACTION(DESTROY);
	char **arguments = admin_arguments(&admin, argc, argv, 1 + has_list,
					   has_list ? "a pool and its OSTs' indexes" : "a pool");
	SCOPED(heap)
	uint32_t *indexes =
		has_list ? cli_indexes("INDEXES", arguments[1], &request.n_indexes) : NULL;

	request.action = action;
	request.name = arguments[0];
	request.indexes = indexes;
	return cli_finish(admin_run(&admin, send_change, &request, &error), &error);
}

static int run_new(int argc, char **argv)
{
	return change(argc, argv, ACTION(NEW));
}

static int run_add(int argc, char **argv)
{
	return change(argc, argv, ACTION(ADD));
}

static int run_remove(int argc, char **argv)
{
	return change(argc, argv, ACTION(REMOVE));
}

static int run_destroy(int argc, char **argv)
{
	return change(argc, argv, ACTION(DESTROY));
}

static void print_pool(const Sheen__StatusReply *status, const char *name)
{
	Sheen__Space space = status_space(status, name);
	SCOPED(heap) char *escaped = text_escape(name);
	size_t count = 0;

	printf("%-15s %9s %9s %9s", escaped, text_size(space.total_bytes).text,
	       text_size(space.used_bytes).text, text_size(space.available_bytes).text);
	for (size_t i = 0; i < status->map->n_targets; i++)
		if (status_target_is_in(status->map->targets[i], name))
			printf("%s%" PRIu32, count++ ? "," : "  ", status->map->targets[i]->index);
	putchar('\n');
}

static int run_list(int argc, char **argv)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	SCOPED(report) json_t *pools = json_array();
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	admin_arguments(&admin, argc, argv, 0, NULL);
	int err = admin_status(&admin, &status, &error);
	if (err)
		return cli_finish(err, &error);

	if (!admin.json)
		printf("%-15s %9s %9s %9s  %s\n", "POOL", "SIZE", "USED", "AVAILABLE", "OSTS");
	for (size_t i = 0; i < status->n_pools; i++) {
		if (admin.json)
			json_array_append_new(pools, status_pool_report(status, status->pools[i]));
		else
			print_pool(status, status->pools[i]);
	}
	if (admin.json)
		report_print(json_pack("{s:O}", "pools", pools));
	return cli_finish(0, NULL);
}

const struct command command_pool_new = {
	.name = "pool new",
	.summary = "name a set of OSTs",
	.help = "Usage: sheen pool new MOUNT POOL [INDEXES]\n"
		"Makes a pool, which 'sheen setstripe -p' can confine a layout to. A name is up "
		"to\n"
		"15 letters, digits, '_' and '-'. INDEXES are its OSTs, such as 0,2,4-7.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen pool new /scratch flash 0-3\n",
	.run = run_new,
};

const struct command command_pool_add = {
	.name = "pool add",
	.summary = "put OSTs in a pool",
	.help = "Usage: sheen pool add MOUNT POOL INDEXES\n"
		"Adds all of these OSTs, or none. An OST may be in several pools.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen pool add /scratch flash 8,10-11\n",
	.run = run_add,
};

const struct command command_pool_remove = {
	.name = "pool remove",
	.summary = "take OSTs out of a pool",
	.help = "Usage: sheen pool remove MOUNT POOL INDEXES\n"
		"Removes all of these OSTs, or none. What is stored on them stays there.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen pool remove /scratch flash 8\n",
	.run = run_remove,
};

const struct command command_pool_destroy = {
	.name = "pool destroy",
	.summary = "forget a pool",
	.help = "Usage: sheen pool destroy MOUNT POOL\n"
		"No data is moved or removed. Layouts that name the pool then use every OST.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen pool destroy /scratch flash\n",
	.run = run_destroy,
};

const struct command command_pool_list = {
	.name = "pool list",
	.summary = "list the pools, with their space and OSTs",
	.help = "Usage: sheen pool list MOUNT\n"
		"Any user may run it. The space is that of the OSTs that are up.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen pool list /scratch\n",
	.run = run_list,
};
