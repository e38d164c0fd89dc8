/* sheen fsck */
#include "tools/sheen/command.h"
#include "tools/sheen/findings.h"

enum {
	OPTION_REPAIR = ADMIN_LONG
};

static const struct option options[] = {
	{ "repair", no_argument, NULL, OPTION_REPAIR },
	ADMIN_OPTIONS,
};

static MAY_WAIT int check(struct admin *admin, void *arg, struct error *error)
{
	SCOPED(findings) struct findings findings = findings_begin(admin);
	Sheen__Fsck *request = arg;

	for (;;) {
		SCOPED(message) Sheen__FsckReply *reply = NULL;
		int err = admin_call(admin, OP_FSCK, request, &reply, error);

		if (err)
			return err;
		request->started = reply->started;
		findings_add(&findings, reply->findings, reply->n_findings);
		if (!reply->done) {
			SCOPED(heap)
			char *progress = xasprintf("checked %" PRIu64 " of %" PRIu64 " inodes",
						   reply->inodes, reply->total_inodes);

			findings_progress(&findings,
					  reply->started ? progress : "waiting for another fsck");
			continue;
		}

		SCOPED(heap)
		char *summary = xasprintf("checked %" PRIu64 " inodes and %" PRIu64 " objects",
					  reply->inodes, reply->objects);

		findings_finish(&findings, summary,
				json_pack("{s:o, s:o}", "inodes", report_number(reply->inodes),
					  "objects", report_number(reply->objects)));
		return findings_verdict(
			&findings,
			request->repair ? "remove the files that are named, and then copy them back"
					: "--repair mends what can be mended",
			error);
	}
}

static int run(int argc, char **argv)
{
	Sheen__Fsck request = SHEEN__FSCK__INIT;
	struct admin admin = { 0 };
	struct error error;

	while (admin_option(&admin, argc, argv, options) == OPTION_REPAIR)
		request.repair = true;
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, check, &request, &error), &error);
}

const struct command command_fsck = {
	.name = "fsck",
	.summary = "check names, objects and space accounts",
	.help = "Usage: sheen fsck MOUNT [--repair]\n"
		"Checks links, entries, orphan and missing objects and space accounts, while the\n"
		"file system is in use. Exits with 1 if damage remains or a target is down. It "
		"reads\n"
		"no file's bytes; sheen scrub does.\n"
		"\n"
		"  --repair        mend what can be mended. No data is discarded: what has no "
		"name\n"
		"                  goes to lost+found, in the root\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen fsck /scratch --repair\n",
	.run = run,
};
