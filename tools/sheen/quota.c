/* sheen quota */
#include <ctype.h>
#include <unistd.h>

#include "common/text.h"
#include "tools/sheen/account.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

/* As Lustre abbreviates them. */
static const char *const kind_words[ACCOUNT_KINDS] = { "vol", "usr", "grp", "prj" };
static const char *const id_words[ACCOUNT_KINDS] = { "", "uid", "gid", "pid" };

struct view {
	const char *path;
	enum account_kind kind; /* ACCOUNT_VOLUME until one is named */
	bool human, quiet, all, times, defaults, behind;
	json_t *json;
};

static void print_amount(const struct view *view, enum measure measure, uint64_t amount, int width)
{
	if (measure == MEASURE_BYTES && view->human)
		printf(" %*s", width, text_size(amount).text);
	else
		printf(" %*" PRIu64, width,
		       measure == MEASURE_BYTES ? amount / KIB + (amount % KIB != 0) : amount);
}

static bool is_over(const Sheen__Gauge *gauge)
{
	return (gauge->soft && gauge->used > gauge->soft) ||
	       (gauge->hard && gauge->used >= gauge->hard);
}

static void print_gauge(const struct view *view, enum measure measure, const Sheen__Gauge *gauge,
			uint64_t now)
{
	SCOPED(heap)
	char *left = gauge->expires > now ? account_format_grace(gauge->expires - now)
					  : xstrdup(gauge->expires ? "expired" : "-");

	print_amount(view, measure, gauge->used, 7);
	putchar(is_over(gauge) ? '*' : ' ');
	print_amount(view, measure, gauge->soft, 6);
	print_amount(view, measure, gauge->hard, 7);
	printf(" %7s", left);
}

static void print_header(const struct view *view, const char *first)
{
	if (!view->quiet)
		printf("%15s %7s %7s %7s %7s %7s %7s %7s %7s\n", first,
		       view->human ? "used" : "kbytes", "quota", "limit", "grace", "files", "quota",
		       "limit", "grace");
}

static void print_times(const Sheen__Quota *quota)
{
	SCOPED(heap) char *bytes = account_format_grace(quota->bytes->grace);
	SCOPED(heap) char *files = account_format_grace(quota->files->grace);

	printf("Block grace time: %s; Inode grace time: %s\n", bytes, files);
}

static void show_quota(const struct view *view, enum account_kind kind, Sheen__Quota *quota,
		       uint64_t now)
{
	bool of_kind = view->defaults || view->times;
	SCOPED(heap) char *name = account_name(kind, quota->id);
	SCOPED(heap) char *escaped = text_escape(name);
	SCOPED(heap) char *path = text_escape(view->path);

	/* Id 0 comes with the defaults, which do not bind it. */
	if (of_kind)
		quota->bytes->used = quota->files->used = 0;
	else if (!quota->id)
		quota->bytes->soft = quota->bytes->hard = quota->files->soft = quota->files->hard =
			0;
	if (view->json) {
		json_array_append_new(
			view->json,
			json_pack("{s:s, s:o, s:o, s:b, s:o, s:o}", "kind", account_kind_name(kind),
				  "id", of_kind ? json_null() : report_number(quota->id), "name",
				  of_kind ? json_null() : report_text(name), "default",
				  !quota->own_limits, "bytes", report_gauge(quota->bytes, now),
				  "files", report_gauge(quota->files, now)));
		return;
	}
	if (view->times) {
		print_times(quota);
		return;
	}
	if (!view->quiet && view->defaults)
		printf("Disk default %s quota:\n", kind_words[kind]);
	else if (!view->quiet && !view->all)
		printf("Disk quotas for %s %s (%s %" PRIu32 "):\n", kind_words[kind], escaped,
		       id_words[kind], quota->id);
	if (!view->all)
		print_header(view, "Filesystem");
	printf("%15s", view->all ? escaped : path);
	print_gauge(view, MEASURE_BYTES, quota->bytes, now);
	print_gauge(view, MEASURE_FILES, quota->files, now);
	putchar('\n');
}

/* With view->all, those from @id on. */
static int show(struct view *view, enum account_kind kind, uint32_t id, struct error *error)
{
	for (bool first = true;; first = false) {
		SCOPED(message) Sheen__GetQuotaReply *page = NULL;
		int err = query_quota(&page, view->path, kind, id, view->all, error);

		if (err)
			return err;
		if (page->use_withheld && !view->defaults && !view->times)
			return error_set(error, -EPERM, "only root may see the quota of %s 0",
					 account_kind_name(kind));
		if (first && view->all && !view->json)
			print_header(view, account_kind_name(kind));
		view->behind |= page->behind;
		for (size_t i = 0; i < page->n_quotas; i++)
			show_quota(view, kind, page->quotas[i], page->time);
		if (!page->more || !page->n_quotas)
			return 0;
		id = page->quotas[page->n_quotas - 1]->id + 1;
	}
}

/* The caller's user and groups, and the project of the path. */
static int show_own(struct view *view, struct error *error)
{
	SCOPED(message) Sheen__Project *project = NULL;
	SCOPED(heap) char *real = realpath(view->path, NULL);
	int count = getgroups(0, NULL);
	SCOPED(heap) gid_t *groups = xcalloc(count + 2, sizeof(*groups));
	int err = show(view, ACCOUNT_USER, geteuid(), error);

	count = getgroups(count, groups);
	if (!err)
		err = show(view, ACCOUNT_GROUP, getegid(), error);
	for (int i = 0; !err && i < count; i++)
		if (groups[i] != getegid())
			err = show(view, ACCOUNT_GROUP, groups[i], error);
	if (!err)
		err = query_project(&project, real ? real : view->path, view->path, error);
	return err || !project->id ? err : show(view, ACCOUNT_PROJECT, project->id, error);
}

static void parse(struct view *view, int argc, char **argv)
{
	static const struct option options[] = {
		{ "human-readable", no_argument, NULL, 'h' },
		{ "quiet", no_argument, NULL, 'q' },
		{ "all", no_argument, NULL, 'a' },
		{ "times", no_argument, NULL, 't' },
		{ "user", no_argument, NULL, 'u' },
		{ "group", no_argument, NULL, 'g' },
		{ "projid", no_argument, NULL, 'p' },
		{ "json", no_argument, NULL, CLI_LONG },
		CLI_COMMON_OPTIONS,
	};

	for (int option; (option = cli_option(argc, argv, "hqatugpUGP", options)) != -1;) {
		view->human |= option == 'h';
		view->quiet |= option == 'q';
		view->all |= option == 'a';
		view->times |= option == 't';
		if (option == CLI_LONG && !view->json)
			view->json = json_array();
		if (option == CLI_LONG || !strchr("ugpUGP", option))
			continue;
		if (view->kind)
			cli_usage_error("name one of -u, -g and -p");
		view->kind = account_kind_of_flag(option);
		view->defaults = isupper(option);
	}
	if ((view->all || view->times) && !view->kind)
		cli_usage_error("-a and -t need one of -u, -g and -p");
	if (view->all && (view->times || view->defaults))
		cli_usage_error("-a goes with -u, -g or -p alone");
}

static int run(int argc, char **argv)
{
	struct view view = { 0 };
	struct error error;

	parse(&view, argc, argv);

	/* As in Lustre, the id is an argument, so that -t and -a can do without. */
	bool has_id = view.kind && !view.all && !view.times && !view.defaults;

	cli_expect_arguments(argc, argv, 1 + has_id, has_id ? "an id and a path" : "a path");
	view.path = argv[optind + has_id];

	uint32_t id = has_id ? account_parse_id(view.kind, argv[optind]) : 0;
	int err = query_check_mount(view.path, &error);

	if (!err)
		err = view.kind ? show(&view, view.kind, id, &error) : show_own(&view, &error);
	if (view.json && !err)
		report_print(json_pack("{s:O, s:b}", "quotas", view.json, "current", !view.behind));
	else if (view.behind && !err)
		text_complain("some client is late, so its latest changes may be missing");
	json_decref(view.json);
	return cli_finish(err, &error);
}

const struct command command_quota = {
	.name = "quota",
	.summary = "show what users, groups and projects have, and may have",
	.help = "Usage: sheen quota [-h] [-q] [--json] [-u|-g|-p ID] PATH\n"
		"       sheen quota [-h] [-q] [--json] -a -u|-g|-p PATH\n"
		"       sheen quota [--json] -t -u|-g|-p PATH\n"
		"Shows use and limits in the volume that holds PATH. By default they are those of "
		"your\n"
		"user, your groups and the project of PATH; only root may see others. 'quota' is "
		"the\n"
		"soft limit and 'limit' the hard one; * marks one that has been reached.\n"
		"\n"
		"  -u, -g, -p ID  a user or group, by name or number; or a project's number\n"
		"  -U, -G, -P     the default limits\n"
		"  -a             all of that kind\n"
		"  -t             the grace times\n"
		"  -h             in K, M, G and T\n"
		"  -q             no headings\n"
		"  --json         as JSON\n"
		"\n"
		"Example:\n"
		"  sheen quota -h -u alice /scratch\n",
	.run = run,
};
