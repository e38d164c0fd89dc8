/* sheen df */
#include "common/target.h"
#include "common/text.h"
#include "tools/mounts.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

struct view {
	bool human, inodes;
	const char *pool; /* "" for all OSTs */
	json_t *json;	  /* the list of file systems, for --json */
};

static const Sheen__Space no_space = SHEEN__SPACE__INIT;

static void print_amount(const struct view *view, uint64_t amount)
{
	if (view->human)
		printf(" %11s", text_size(amount).text);
	else
		printf(" %11" PRIu64, view->inodes ? amount : round_up(amount, KIB) / KIB);
}

static void print_row(const struct view *view, const char *name, const Sheen__Space *space,
		      const char *where)
{
	uint64_t used = view->inodes ? space->used_files : space->used_bytes;
	uint64_t available = view->inodes ? space->available_files : space->available_bytes;
	unsigned __int128 usable = (unsigned __int128)used + available;
	/* Rounded up, as df does it. */
	unsigned percent =
		used ? (unsigned)((used * (unsigned __int128)100 + usable - 1) / usable) : 0;

	printf("%-20s", name);
	print_amount(view, view->inodes ? used + available : space->total_bytes);
	print_amount(view, used);
	print_amount(view, available);
	printf(" %3u%% %s\n", percent, where);
}

static void print_header(const struct view *view)
{
	if (view->inodes)
		printf("%-20s %11s %11s %11s IUse%% Mounted on\n", "UUID", "Inodes", "IUsed",
		       "IFree");
	else
		printf("%-20s %11s %11s %11s Use%% Mounted on\n", "UUID",
		       view->human ? "bytes" : "1K-blocks", "Used", "Available");
}

/* @ost is NULL for the MDT. */
static void print_target(const struct view *view, const Sheen__StatusReply *status,
			 const Sheen__Target *ost, const char *point)
{
	const Sheen__Space *space = ost ? ost->space : status->mdt;
	uint32_t index = ost ? ost->index : 0;
	SCOPED(heap)
	char *name = xasprintf("%s_UUID", target_name(status->fsname, !ost, index).text);
	SCOPED(heap) char *where = xasprintf("%s[%s:%u]", point, ost ? "OST" : "MDT", index);

	if (ost && !status_target_is_up(ost))
		printf("%-20s: inactive device\n", name);
	else
		print_row(view, name, space ? space : &no_space, where);
}

/* With no @status, the summary alone. */
static void print_table(const struct view *view, const Sheen__StatusReply *status,
			const Sheen__Space *sum, const char *mount)
{
	SCOPED(heap) char *point = text_escape(mount);

	print_header(view);
	if (status)
		print_target(view, status, NULL, point);
	for (size_t i = 0; status && i < status->map->n_targets; i++)
		if (status_target_is_in(status->map->targets[i], view->pool))
			print_target(view, status, status->map->targets[i], point);
	putchar('\n');
	print_row(view, "filesystem_summary:", sum, point);
	putchar('\n');
}

static json_t *target_report(const Sheen__StatusReply *status, const Sheen__Target *ost)
{
	uint32_t index = ost ? ost->index : 0;
	json_t *report =
		json_pack("{s:o, s:o, s:s}", "name",
			  report_text(target_name(status->fsname, !ost, index).text), "index",
			  report_number(index), "state", ost ? status_target_state(ost) : "up");

	json_object_update_new(report, report_space(ost ? ost->space : status->mdt));
	return report;
}

static json_t *mount_report(const Sheen__StatusReply *status, const Sheen__Space *sum,
			    const char *point, const char *pool)
{
	if (!status)
		return json_pack("{s:o, s:o}", "mount", report_text(point), "summary",
				 report_space(sum));

	json_t *osts = json_array();

	for (size_t i = 0; i < status->map->n_targets; i++)
		if (status_target_is_in(status->map->targets[i], pool))
			json_array_append_new(osts, target_report(status, status->map->targets[i]));
	return json_pack("{s:o, s:o, s:o, s:o, s:o}", "mount", report_text(point), "fsname",
			 report_text(status->fsname), "mdt", target_report(status, NULL), "osts",
			 osts, "summary", report_space(sum));
}

static bool has_pool(const Sheen__StatusReply *status, const char *pool)
{
	for (size_t i = 0; i < status->n_pools; i++)
		if (!strcmp(status->pools[i], pool))
			return true;
	return false;
}

static int show_path(const struct view *view, const char *path, struct error *error)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	SCOPED(message) Sheen__GetSpaceReply *own = NULL;
	struct mount_info mount;
	int err = query_check_mount(path, error);

	if (!err)
		err = mounts_find(&mount, path, error);
	/* First, since this one gives up on an MDS that is away. */
	if (!err)
		err = query_status(&status, mount.point, error);
	if (!err)
		err = query_limited_space(&own, path, error);
	if (err)
		return err;

	const Sheen__StatusReply *shown = own->confined ? NULL : status;

	if (view->pool[0] && (!shown || !has_pool(shown, view->pool)))
		return error_set(error, -ESRCH,
				 "%s has no pool '%.64s'; 'sheen pool list' shows them",
				 mount.point, view->pool);

	Sheen__Space sum = !shown || (own->limited && !view->pool[0])
				   ? *(own->space ? own->space : &no_space)
				   : status_space(shown, view->pool);

	if (view->json)
		json_array_append_new(view->json,
				      mount_report(shown, &sum, mount.point, view->pool));
	else
		print_table(view, shown, &sum, mount.point);
	return 0;
}

/* One mount that fails does not hide the others. Those of other users are passed over. */
static int show_all(const struct view *view, struct error *error)
{
	SCOPED(mounts) struct libmnt_table *table = NULL;
	struct libmnt_fs *fs;
	bool any = false;
	int err = mounts_load(&table, error);

	if (err)
		return err;
	for (size_t i = 0; (fs = mounts_at(table, i)); i++) {
		struct error failure;

		if (!mounts_is_client(fs))
			continue;
		int result = show_path(view, mnt_fs_get_target(fs), &failure);
		if (result == -EACCES)
			continue;
		any = true;
		if (result && !err)
			err = error_set(error, result, "%s", failure.text);
	}
	if (!any)
		return error_set(
			error, -ENOENT,
			"no Sheen file system is mounted; mount one, or try 'sheen local up'");
	return err;
}

static int run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "human-readable", no_argument, NULL, 'h' },
		{ "inodes", no_argument, NULL, 'i' },
		{ "pool", required_argument, NULL, 'p' },
		{ "json", no_argument, NULL, CLI_LONG },
		CLI_COMMON_OPTIONS,
	};
	struct view view = { .pool = "" };
	struct error error;

	for (int option; (option = cli_option(argc, argv, "hip:", options)) != -1;) {
		view.pool = option == 'p' ? optarg : view.pool;
		view.human |= option == 'h';
		view.inodes |= option == 'i';
		if (option == CLI_LONG && !view.json)
			view.json = json_array();
	}
	if (optind < argc)
		cli_expect_arguments(argc, argv, 1, "a path");
	int err = optind < argc ? show_path(&view, argv[optind], &error) : show_all(&view, &error);

	if (view.json)
		report_print(view.json);
	return cli_finish(err, &error);
}

const struct command command_df = {
	.name = "df",
	.summary = "show the space on each target",
	.help = "Usage: sheen df [-h] [-i] [-p POOL] [--json] [PATH]\n"
		"Shows the space on each target of the file system that holds PATH, or of all "
		"that\n"
		"are mounted. Used is stored data, as of now. In a volume that has a size, or a\n"
		"project that has a limit, the summary shows that.\n"
		"\n"
		"  -h, --human-readable  in K, M, G and T\n"
		"  -i, --inodes          inodes on the MDT and objects on the OSTs, not bytes\n"
		"  -p, --pool POOL       only the OSTs of this pool\n"
		"      --json            as JSON\n"
		"\n"
		"Example:\n"
		"  sheen df -h /scratch\n",
	.run = run,
};
