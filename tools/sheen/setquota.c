/* sheen setquota */
#include <ctype.h>

#include "tools/sheen/account.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

static const struct option options[] = {
	{ "user", required_argument, NULL, 'u' },
	{ "group", required_argument, NULL, 'g' },
	{ "projid", required_argument, NULL, 'p' },
	{ "default-usr", no_argument, NULL, 'U' },
	{ "default-grp", no_argument, NULL, 'G' },
	{ "default-prj", no_argument, NULL, 'P' },
	{ "default", no_argument, NULL, 'd' },
	{ "block-softlimit", required_argument, NULL, 'b' },
	{ "block-hardlimit", required_argument, NULL, 'B' },
	{ "inode-softlimit", required_argument, NULL, 'i' },
	{ "inode-hardlimit", required_argument, NULL, 'I' },
	ADMIN_OPTIONS,
};

/* With -t the same letters take other arguments. */
static const struct option time_options[] = {
	{ "times", no_argument, NULL, 't' },
	{ "user", no_argument, NULL, 'u' },
	{ "group", no_argument, NULL, 'g' },
	{ "projid", no_argument, NULL, 'p' },
	{ "block-grace", required_argument, NULL, 'b' },
	{ "inode-grace", required_argument, NULL, 'i' },
	ADMIN_OPTIONS,
};

struct wish {
	struct admin admin;
	Sheen__SetQuota request;
	Sheen__GaugeChange bytes, files;
	bool times, changes;
};

static bool asks_for_times(int argc, char **argv)
{
	for (int i = 1; i < argc && strcmp(argv[i], "--") != 0; i++)
		if (!strncmp(argv[i], "-t", 2) || !strcmp(argv[i], "--times"))
			return true;
	return false;
}

static void take_account(struct wish *wish, int option)
{
	enum account_kind kind = account_kind_of_flag(option);

	if (wish->request.kind)
		cli_usage_error("name one user, group or project");
	wish->request.kind = (Sheen__AccountKind)kind;
	if (wish->times || isupper(option))
		return;
	wish->request.id = account_parse_id(kind, optarg);
	if (!wish->request.id)
		cli_usage_error("%s 0 has no limits; -%c sets the default", account_kind_name(kind),
				toupper(option));
}

static void take_limit(struct wish *wish, int option)
{
	Sheen__GaugeChange *change = tolower(option) == 'b' ? &wish->bytes : &wish->files;
	const char flag[] = { '-', (char)option, 0 };

	wish->changes = true;
	if (wish->times) {
		change->grace = account_parse_grace(flag, optarg);
	} else if (isupper(option)) {
		change->set_hard = true;
		change->hard = cli_size(flag, optarg, 0, INT64_MAX);
	} else {
		change->set_soft = true;
		change->soft = cli_size(flag, optarg, 0, INT64_MAX);
	}
}

static void take_option(struct wish *wish, int option)
{
	struct error error;

	if (option == ADMIN_MGSNODE && nid_list_parse(&wish->admin.mds, optarg, &error))
		cli_usage_error("--mgsnode: %s", error.text);
	if (option == ADMIN_KEY)
		wish->admin.key_file = optarg;
	wish->admin.json |= option == ADMIN_JSON;
	wish->request.use_default |= option == 'd';
	if (option < CLI_HELP && strchr("ugpUGP", option))
		take_account(wish, option);
	if (option < CLI_HELP && strchr("bBiI", option))
		take_limit(wish, option);
}

static MAY_WAIT int send_wish(struct admin *admin, void *arg, struct error *error)
{
	Sheen__SetQuota *request = arg;
	struct stat status = { .st_ino = INODE_ROOT };

	if (admin->mount && stat(admin->mount, &status))
		return query_explain(-errno, "find the volume of", admin->mount, error);
	request->ino = status.st_ino;

	int err = admin_call(admin, OP_SET_QUOTA, request, NULL, error);

	if (!err && admin->json)
		report_print(json_pack("{s:s, s:o}", "kind",
				       account_kind_name((enum account_kind)request->kind), "id",
				       request->id ? report_number(request->id) : json_null()));
	return err;
}

static int run(int argc, char **argv)
{
	struct wish wish = { .request = SHEEN__SET_QUOTA__INIT,
			     .bytes = SHEEN__GAUGE_CHANGE__INIT,
			     .files = SHEEN__GAUGE_CHANGE__INIT,
			     .times = asks_for_times(argc, argv) };
	const char *letters = wish.times ? "tugpb:i:" : "u:g:p:UGPdb:B:i:I:";
	struct error error;

	for (int option;
	     (option = cli_option(argc, argv, letters, wish.times ? time_options : options)) != -1;)
		take_option(&wish, option);
	if (!wish.request.kind)
		cli_usage_error("expected -u, -g or -p");
	if (wish.changes == !!wish.request.use_default)
		cli_usage_error(wish.times ? "expected -b or -i"
					   : "expected either -d, or some of -b, -B, -i and -I");
	admin_arguments(&wish.admin, argc, argv, 0, NULL);
	wish.request.bytes = &wish.bytes;
	wish.request.files = &wish.files;
	return cli_finish(admin_run(&wish.admin, send_wish, &wish.request, &error), &error);
}

const struct command command_setquota = {
	.name = "setquota",
	.summary = "limit the bytes and files of a user, group or project",
	.help = "Usage: sheen setquota -u|-g|-p ID [-b SIZE] [-B SIZE] [-i COUNT] [-I COUNT] PATH\n"
		"       sheen setquota -u|-g|-p ID -d PATH\n"
		"       sheen setquota -U|-G|-P [-b SIZE] [-B SIZE] [-i COUNT] [-I COUNT] PATH\n"
		"       sheen setquota -t -u|-g|-p [-b TIME] [-i TIME] PATH\n"
		"Sets limits in the volume that holds PATH. 0 is no limit, and one that is not "
		"named\n"
		"stays. A size with no unit is bytes.\n"
		"\n"
		"  -u, -g, -p ID   a user or group, by name or number; or a project's number\n"
		"  -U, -G, -P      the default, for all that have no limits of their own\n"
		"  -d              go back to the default\n"
		"  -b, -B SIZE     the soft and the hard limit on bytes\n"
		"  -i, -I COUNT    the same on files, directories included\n"
		"  -t              set how long soft limits may be exceeded, such as 3600 or "
		"1w4d\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen setquota -u alice -b 9T -B 10T -I 5M /scratch\n",
	.run = run,
};
