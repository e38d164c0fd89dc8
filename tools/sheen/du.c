/* sheen du */
#include "common/text.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

enum {
	FLAG_JSON = CLI_LONG,
	FLAG_APPARENT,
	FLAG_INODES
};

struct view {
	bool human, exact, apparent, inodes;
	json_t *json;
};

static void print_totals(const struct view *view, const Sheen__GetTotalsReply *totals,
			 const char *path)
{
	SCOPED(heap) char *escaped = text_escape(path);
	uint64_t amount = view->apparent ? totals->size : totals->bytes;

	if (view->inodes)
		amount = totals->files + totals->directories;
	if (view->human)
		printf("%s\t%s\n", text_size(amount).text, escaped);
	else if (view->exact || view->inodes)
		printf("%" PRIu64 "\t%s\n", amount, escaped);
	else
		printf("%" PRIu64 "\t%s\n", amount / KIB + (amount % KIB != 0), escaped);
	if (totals->behind)
		text_complain("%s: some client is late, so its latest changes may be missing",
			      path);
}

static int show(const struct view *view, const char *path, struct error *error)
{
	SCOPED(message) Sheen__GetTotalsReply *totals = NULL;
	int err = query_totals(&totals, path, error);

	if (err == -EOPNOTSUPP || err == -ENODATA)
		query_check_mount(path, error);
	if (err)
		return err;
	if (view->json)
		json_array_append_new(
			view->json,
			json_pack("{s:o, s:o, s:o, s:o, s:o, s:b}", "path", report_text(path),
				  "bytes", report_number(totals->bytes), "apparent_bytes",
				  report_number(totals->size), "files",
				  report_number(totals->files), "directories",
				  report_number(totals->directories), "current", !totals->behind));
	else
		print_totals(view, totals, path);
	return 0;
}

static int run(int argc, char **argv)
{
	static const struct option options[] = {
		{ "human-readable", no_argument, NULL, 'h' },
		{ "bytes", no_argument, NULL, 'b' },
		{ "summarize", no_argument, NULL, 's' },
		{ "apparent-size", no_argument, NULL, FLAG_APPARENT },
		{ "inodes", no_argument, NULL, FLAG_INODES },
		{ "json", no_argument, NULL, FLAG_JSON },
		CLI_COMMON_OPTIONS,
	};
	struct view view = { 0 };
	struct error error;
	bool failed = false;

	for (int option; (option = cli_option(argc, argv, "hbs", options)) != -1;) {
		view.human |= option == 'h';
		view.exact |= option == 'b';
		view.apparent |= option == 'b' || option == FLAG_APPARENT;
		view.inodes |= option == FLAG_INODES;
		if (option == FLAG_JSON && !view.json)
			view.json = json_array();
	}
	if (optind == argc)
		cli_usage_error("expected a path");
	for (int i = optind; i < argc; i++) {
		if (!show(&view, argv[i], &error))
			continue;
		text_complain("%s", error.text);
		failed = true;
	}
	if (view.json)
		report_print(view.json);
	return cli_finish(0, NULL) || failed;
}

const struct command command_du = {
	.name = "du",
	.summary = "show at once how much lies under a directory",
	.help = "Usage: sheen du [-h] [-b] [--apparent-size] [--inodes] [--json] PATH...\n"
		"Prints the KiB stored in and below each PATH, as 'du -s' does, but from totals "
		"that\n"
		"the MDS keeps. A file with several links counts once, in the directory of theirs\n"
		"that has the lowest inode number.\n"
		"\n"
		"  -h, --human-readable  in K, M, G and T\n"
		"      --apparent-size   the sum of the sizes, holes included\n"
		"  -b, --bytes           the same, in bytes\n"
		"      --inodes          the count of files and directories\n"
		"      --json            all of these, as JSON\n"
		"\n"
		"Example:\n"
		"  sheen du -h /scratch/*\n",
	.run = run,
};
