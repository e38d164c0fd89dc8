/* sheen param get, set, reset and list */
#include <fnmatch.h>

#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

struct request {
	struct admin admin;
	char **words;
	size_t count;
	bool chosen[SETTING_COUNT];
	Sheen__SetParams change;
};

static void parse(struct request *request, int argc, char **argv, const char *what)
{
	static const struct option options[] = { ADMIN_OPTIONS };

	admin_option(&request->admin, argc, argv, options);

	int given = argc - optind - !request->admin.key_file;

	request->count = !what ? 0 : given > 1 ? given : 1;
	request->words = admin_arguments(&request->admin, argc, argv, request->count, what);
}

static void print_setting(const Sheen__Params *kept, int index, bool as_table)
{
	const struct setting *setting = &settings_table[index];
	const char *given = report_kept_value(kept, index);
	SCOPED(heap) char *name = xasprintf("%s.%s", setting->section, setting->key);
	SCOPED(heap) char *value = text_escape(given ? given : setting->preset);

	if (as_table)
		printf("%-24s %-8s %-8s %s\n", name, setting_scope_name(setting->scope),
		       given ? "set" : "default", value);
	else
		printf("%s=%s\n", name, value);
}

static MAY_WAIT int show(struct admin *admin, void *arg, struct error *error)
{
	const struct request *request = arg;
	Sheen__GetParams get = SHEEN__GET_PARAMS__INIT;
	SCOPED(message) Sheen__Params *kept = NULL;

	if (admin->key.role != KEY_ADMIN)
		return error_set(error, -EPERM, "that is a %s key; use an admin key",
				 key_role_name(admin->key.role));

	int err = admin_call(admin, OP_GET_PARAMS, &get, &kept, error);

	if (err)
		return err;
	if (admin->json) {
		report_print(report_params(kept, request->chosen));
		return 0;
	}
	if (!request->count)
		printf("%-24s %-8s %-8s %s\n", "SETTING", "APPLIES", "SOURCE", "VALUE");
	for (int i = 0; i < SETTING_COUNT; i++)
		if (request->chosen[i])
			print_setting(kept, i, !request->count);
	return 0;
}

static int choose(struct request *request, const char *pattern, struct error *error)
{
	bool any = false;

	for (int i = 0; i < SETTING_COUNT; i++) {
		SCOPED(heap)
		char *name = xasprintf("%s.%s", settings_table[i].section, settings_table[i].key);

		if (!fnmatch(pattern, name, 0))
			any = request->chosen[i] = true;
	}
	if (any)
		return 0;
	return error_set(error, -ENOENT, "no setting is named '%.100s'; see 'sheen param list'",
			 pattern);
}

static int run_get(int argc, char **argv)
{
	struct request request = { 0 };
	struct error error;
	int err = 0;

	parse(&request, argc, argv, "names of settings");
	for (size_t i = 0; !err && i < request.count; i++)
		err = choose(&request, request.words[i], &error);
	return cli_finish(err ? err : admin_run(&request.admin, show, &request, &error), &error);
}

static int run_list(int argc, char **argv)
{
	struct request request = { 0 };
	struct error error;

	parse(&request, argc, argv, NULL);
	choose(&request, "*", &error);
	return cli_finish(admin_run(&request.admin, show, &request, &error), &error);
}

static MAY_WAIT int change(struct admin *admin, void *arg, struct error *error)
{
	struct request *request = arg;
	int err = admin_call(admin, OP_SET_PARAMS, &request->change, NULL, error);

	if (err)
		return err;
	for (size_t i = 0; i < request->count; i++) {
		int index = settings_find_name(request->words[i], NULL);

		if (index < 0)
			continue;
		request->chosen[index] = true;
		if (settings_table[index].scope == SETTING_START && !admin->json)
			printf("%s takes effect as each daemon that reads it next starts\n",
			       request->words[i]);
	}
	return admin->json ? show(admin, request, error) : 0;
}

static int run_set(int argc, char **argv)
{
	struct request request = { .change = SHEEN__SET_PARAMS__INIT };
	struct error error;

	parse(&request, argc, argv, "one or more of NAME=VALUE");
	for (size_t i = 0; i < request.count; i++)
		if (!strchr(request.words[i], '='))
			cli_usage_error("'%.100s' has no value; write NAME=VALUE",
					request.words[i]);

	SCOPED(heap) Sheen__Param *params = xcalloc(request.count, sizeof(*params));
	SCOPED(heap) Sheen__Param **listed = xcalloc(request.count, sizeof(void *));

	for (size_t i = 0; i < request.count; i++) {
		sheen__param__init(listed[i] = &params[i]);
		params[i].value = request.words[i];
		params[i].name = strsep(&params[i].value, "=");
	}
	request.change.set = listed;
	request.change.n_set = request.count;
	return cli_finish(admin_run(&request.admin, change, &request, &error), &error);
}

static int run_reset(int argc, char **argv)
{
	struct request request = { .change = SHEEN__SET_PARAMS__INIT };
	struct error error;

	parse(&request, argc, argv, "names of settings");
	request.change.unset = request.words;
	request.change.n_unset = request.count;
	return cli_finish(admin_run(&request.admin, change, &request, &error), &error);
}

const struct command command_param_get = {
	.name = "param get",
	.summary = "show settings that the MDS keeps",
	.help = "Usage: sheen param get MOUNT NAME...\n"
		"Prints NAME=VALUE for each, with the default where none is set. A name may be a\n"
		"pattern. A host's own file and options are not looked at.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen param get /scratch 'client.*'\n",
	.run = run_get,
};

const struct command command_param_set = {
	.name = "param set",
	.summary = "change settings on every server and client",
	.help = "Usage: sheen param set MOUNT NAME=VALUE...\n"
		"Has the MDS keep these, or with any mistake none. A live setting reaches running\n"
		"daemons within seconds, and another as each next starts. They win over a host's\n"
		"settings file, and lose to its flags and mount options.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen param set /scratch client.read_ahead=64M mds.rebuild_delay=2m\n",
	.run = run_set,
};

const struct command command_param_reset = {
	.name = "param reset",
	.summary = "leave settings to each host again",
	.help = "Usage: sheen param reset MOUNT NAME...\n"
		"Undoes 'sheen param set'. Each daemon goes back to its file's value, or the "
		"default.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen param reset /scratch client.read_ahead\n",
	.run = run_reset,
};

const struct command command_param_list = {
	.name = "param list",
	.summary = "list every setting",
	.help = "Usage: sheen param list MOUNT\n"
		"Lists each setting with its value, and when a change applies: live, at a "
		"daemon's\n"
		"next start, or only from its host's file. JSON also says what each means.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen param list /scratch\n",
	.run = run_list,
};
