/* sheen rules set, show and clear */
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"
#include "tools/sheen/rules_file.h"

enum {
	OPTION_DRY_RUN = ADMIN_LONG
};

static const struct option options[] = { ADMIN_OPTIONS };

static json_t *number_if(bool given, uint64_t number)
{
	return given ? report_number(number) : json_null();
}

static void show(const struct admin *admin, const Sheen__Rules *rules)
{
	if (!admin->json) {
		rules_file_print(rules);
		return;
	}

	json_t *listed = json_array(), *shares = json_array();

	for (size_t i = 0; i < rules->n_rules; i++) {
		const Sheen__Rule *rule = rules->rules[i];

		json_array_append_new(
			listed, json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "job",
					  *rule->job ? report_text(rule->job) : json_null(), "user",
					  number_if(rule->has_user, rule->user), "volume",
					  number_if(rule->has_volume, rule->volume), "weight",
					  number_if(rule->weight, rule->weight), "bandwidth",
					  number_if(rule->bandwidth, rule->bandwidth), "operations",
					  number_if(rule->operations, rule->operations)));
	}
	for (size_t i = 0; i < rules->n_shares; i++)
		json_array_append_new(shares,
				      json_pack("{s:o, s:o}", "volume",
						report_number(rules->shares[i]->volume), "weight",
						report_number(rules->shares[i]->weight)));
	report_print(json_pack("{s:o, s:o}", "rules", listed, "shares", shares));
}

static MAY_WAIT int fetch_rules(struct admin *admin, void *arg, struct error *error)
{
	Sheen__GetRules request = SHEEN__GET_RULES__INIT;
	SCOPED(message) Sheen__Rules *rules = NULL;
	int err = admin_call(admin, OP_GET_RULES, &request, &rules, error);

	if (!err)
		show(admin, rules);
	return err;
}

static MAY_WAIT int send_rules(struct admin *admin, void *arg, struct error *error)
{
	int err = admin_call(admin, OP_SET_RULES, arg, NULL, error);

	return err || !admin->json ? err : fetch_rules(admin, NULL, error);
}

static int run_set(int argc, char **argv)
{
	static const struct option set_options[] = {
		{ "dry-run", no_argument, NULL, OPTION_DRY_RUN }, ADMIN_OPTIONS
	};
	SCOPED(message) Sheen__SetRules *request = NULL;
	Sheen__Rules read = SHEEN__RULES__INIT;
	struct admin admin = { 0 };
	struct error error;
	bool dry_run = false;

	while (admin_option(&admin, argc, argv, set_options) == OPTION_DRY_RUN)
		dry_run = true;
	const char *path = admin_arguments(&admin, argc, argv, 1, "a file of rules")[0];
	int err = rules_file_read(path, admin.mount, &request, &error);

	if (err || !dry_run)
		return cli_finish(err ? err : admin_run(&admin, send_rules, request, &error),
				  &error);
	read.rules = request->rules;
	read.n_rules = request->n_rules;
	show(&admin, &read);
	return cli_finish(0, NULL);
}

static int run_plain(int argc, char **argv, admin_step *step, void *arg)
{
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, step, arg, &error), &error);
}

static int run_show(int argc, char **argv)
{
	return run_plain(argc, argv, fetch_rules, NULL);
}

static int run_clear(int argc, char **argv)
{
	Sheen__SetRules none = SHEEN__SET_RULES__INIT;

	return run_plain(argc, argv, send_rules, &none);
}

const struct command command_rules_set = {
	.name = "rules set",
	.summary = "set the weights and caps of jobs, users and volumes",
	.help = "Usage: sheen rules set [--dry-run] MOUNT FILE\n"
		"Replaces all rules by those of a YAML file. A mistake changes nothing.\n"
		"A rule names a job, a user, a volume, or several of these, and sets any of:\n"
		"\n"
		"  weight          its share of a busy server, 1 to 10000; a job has 100\n"
		"  bandwidth       the most bytes a second, over all clients and OSTs\n"
		"  operations      the most metadata operations a second\n"
		"\n"
		"  --dry-run       only show what was read\n" ADMIN_HELP "\n"
		"Example:\n"
		"  echo 'rules: [{user: alice, bandwidth: 500M}]' > rules.yaml\n"
		"  sheen rules set /scratch rules.yaml\n",
	.run = run_set,
};

const struct command command_rules_show = {
	.name = "rules show",
	.summary = "show the weights and caps",
	.help = "Usage: sheen rules show MOUNT\n"
		"Prints the rules as a file that 'sheen rules set' takes.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen rules show /scratch > rules.yaml\n",
	.run = run_show,
};

const struct command command_rules_clear = {
	.name = "rules clear",
	.summary = "remove all weights and caps",
	.help = "Usage: sheen rules clear MOUNT\n"
		"Jobs then share the servers equally. Volumes keep their shares.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen rules clear /scratch\n",
	.run = run_clear,
};
