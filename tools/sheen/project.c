/* sheen project */
#include <fts.h>
#include <sys/xattr.h>

#include "common/text.h"
#include "tools/sheen/account.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

enum action {
	ACTION_LIST,
	ACTION_SET,
	ACTION_CHECK
};

struct job {
	enum action action;
	Sheen__Project wish;
	bool recursive, alone, failed;
	json_t *json;
};

static int set(const struct job *job, const FTSENT *entry, struct error *error)
{
	size_t size;
	SCOPED(heap) void *value = message_pack(&job->wish.base, &size);
	int err = lsetxattr(entry->fts_accpath, MOUNT_XATTR_PROJECT, value, size, 0) ? -errno : 0;

	if (err == -EPERM)
		return error_set(error, err, "only root may change the project of %s",
				 entry->fts_path);
	if (err == -EDQUOT)
		return error_set(error, err,
				 "project %" PRIu32 " has no room for %s; raise its limit",
				 job->wish.id, entry->fts_path);
	return err ? query_explain(err, "set the project of", entry->fts_path, error) : 0;
}

static void print_entry(const struct job *job, const FTSENT *entry, const Sheen__Project *found)
{
	SCOPED(heap) char *path = text_escape(entry->fts_path);

	if (job->json) {
		json_array_append_new(job->json, json_pack("{s:o, s:o, s:b}", "path",
							   report_text(entry->fts_path), "project",
							   report_number(found->id), "inherit",
							   found->inherit));
		return;
	}
	if (job->action == ACTION_LIST) {
		printf("%5" PRIu32 " %c %s\n", found->id, found->inherit ? 'P' : '-', path);
		return;
	}
	if (found->id != job->wish.id)
		printf("%s - project identifier is not set (inode=%" PRIu32 ", tree=%" PRIu32 ")\n",
		       path, found->id, job->wish.id);
	if (entry->fts_info == FTS_D && !found->inherit)
		printf("%s - project inheritance flag is not set\n", path);
}

static int look(struct job *job, const FTSENT *entry, struct error *error)
{
	SCOPED(message) Sheen__Project *found = NULL;
	int err = query_project(&found, entry->fts_accpath, entry->fts_path, error);

	if (err)
		return err;
	if (job->action == ACTION_CHECK && !entry->fts_level && job->wish.keep_id)
		job->wish.id = found->id;

	bool strays = found->id != job->wish.id || (entry->fts_info == FTS_D && !found->inherit);
	/* As in Lustre, a directory stands for what is in it. */
	bool stands_for_others = entry->fts_info == FTS_D && !entry->fts_level && !job->alone;

	if (job->action == ACTION_CHECK ? strays : !stands_for_others)
		print_entry(job, entry, found);
	job->failed |= job->action == ACTION_CHECK && strays;
	return 0;
}

static bool descends(const struct job *job, const FTSENT *dir)
{
	return !job->alone && (job->recursive || (!dir->fts_level && job->action != ACTION_SET));
}

static int visit(struct job *job, FTS *walk, FTSENT *entry, struct error *error)
{
	if (entry->fts_info == FTS_DP)
		return 0;
	if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || entry->fts_info == FTS_NS)
		return query_explain(-entry->fts_errno, "read", entry->fts_path, error);
	if (entry->fts_info == FTS_D && !descends(job, entry))
		fts_set(walk, entry, FTS_SKIP);
	return job->action == ACTION_SET ? set(job, entry, error) : look(job, entry, error);
}

/* A directory is changed before it is listed, so what is made in it meanwhile is not missed. */
static void walk_path(struct job *job, char *path)
{
	struct error error;
	int err = query_check_mount(path, &error);
	FTS *walk = err ? NULL : fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_XDEV, NULL);

	if (!walk) {
		text_complain("%s", err ? error.text : strerror(errno));
		job->failed = true;
		return;
	}
	for (FTSENT *entry; err != -EPERM && err != -EDQUOT && (entry = fts_read(walk));) {
		err = visit(job, walk, entry, &error);
		if (!err || (entry->fts_level && (err == -ENOENT || err == -ESTALE)))
			continue;
		text_complain("%s", error.text);
		job->failed = true;
	}
	fts_close(walk);
}

static void parse(struct job *job, int argc, char **argv)
{
	static const struct option options[] = {
		{ "json", no_argument, NULL, CLI_LONG },
		CLI_COMMON_OPTIONS,
	};
	bool given[128] = { 0 };

	for (int option; (option = cli_option(argc, argv, "p:srdcCk", options)) != -1;) {
		if (option == 'p')
			job->wish.id = account_parse_id(ACCOUNT_PROJECT, optarg);
		if (option != CLI_LONG)
			given[option] = true;
		else if (!job->json)
			job->json = json_array();
	}
	if (given['c'] + given['C'] + given['s'] > 1 || (given['C'] && given['p']))
		cli_usage_error("-c checks, -C clears, and -p and -s set; choose one");
	if ((given['k'] && !given['C']) || (given['d'] && given['r']))
		cli_usage_error("-k goes with -C, and -d does not go with -r");
	if (optind == argc)
		cli_usage_error("expected a path");

	job->recursive = given['r'];
	job->alone = given['d'];
	if (given['c'])
		job->action = ACTION_CHECK;
	else if (given['p'] || given['s'] || given['C'])
		job->action = ACTION_SET;
	job->wish.keep_id = given['C'] ? given['k'] : !given['p'];
	/* As in Lustre, a whole tree passes its project on. */
	job->wish.inherit = given['s'] || (given['p'] && given['r']);
	job->wish.keep_inherit = !job->wish.inherit && !given['C'];
}

static int run(int argc, char **argv)
{
	struct job job = { .wish = SHEEN__PROJECT__INIT };

	parse(&job, argc, argv);
	for (int i = optind; i < argc; i++)
		walk_path(&job, argv[i]);
	if (job.json)
		report_print(job.json);
	return cli_finish(0, NULL) || job.failed;
}

const struct command command_project = {
	.name = "project",
	.summary = "show or set the project of files and directories",
	.help = "Usage: sheen project [-d|-r] [--json] PATH...\n"
		"       sheen project [-p ID] [-s] [-r] PATH...\n"
		"       sheen project -c [-p ID] [-d|-r] [--json] PATH...\n"
		"       sheen project -C [-k] [-r] PATH...\n"
		"Lists, sets, checks or clears projects. Only root may set or clear. P in a list "
		"marks\n"
		"a directory that passes its project on to what is made in it.\n"
		"\n"
		"  -p ID   the project's number; with -r it implies -s\n"
		"  -s      have directories pass their project on\n"
		"  -r      all that lies below too; links are not followed\n"
		"  -d      a directory itself, not what is in it\n"
		"  -c      list what is not in the directory's project, or ID; exit 1 if there is "
		"any\n"
		"  -C      go back to project 0, and pass nothing on; with -k the project stays\n"
		"  --json  as JSON\n"
		"\n"
		"Example:\n"
		"  sheen project -p 7 -s -r /scratch/vision\n",
	.run = run,
};
