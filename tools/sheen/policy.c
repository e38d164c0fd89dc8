/* sheen policy set, show, status, run and clear */
#include <time.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"
#include "tools/mounts.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

#define ACTION(name) SHEEN__POLICY_ACTION__POLICY_ACTION_##name
#define OUTCOME(name) SHEEN__DEED_OUTCOME__DEED_OUTCOME_##name
#define MAX_TEXT (64 * KIB)

static const struct option options[] = { ADMIN_OPTIONS };

static int read_text(const char *path, char **text, ProtobufCBinaryData *out, struct error *error)
{
	int err = file_read(path, MAX_TEXT, text, &out->len);

	out->data = (uint8_t *)*text;
	if (err == -EFBIG)
		return error_set(error, err, "%s is larger than %s; is it a policy?", path,
				 text_exact_size(MAX_TEXT).text);
	return err ? error_set(error, err, "cannot read %s: %s", path, strerror(-err)) : 0;
}

/* "" if there is none. */
static char *mount_point_of(const struct admin *admin)
{
	struct mount_info info;
	struct error ignored;

	return xstrdup(admin->mount && !mounts_find(&info, admin->mount, &ignored) ? info.point
										   : "");
}

/* The MDS says which line has a mistake, and this says of which file. */
static int name_file(int err, const char *path, struct error *error)
{
	return err == -EINVAL && path ? error_set(error, err, "%s, %s", path, error->text) : err;
}

static struct short_text time_text(uint64_t nanoseconds)
{
	struct short_text out;
	time_t seconds = (time_t)((nanoseconds + SEC - 1) / SEC);
	struct tm parts;

	strftime(out.text, sizeof(out.text), "%FT%TZ", gmtime_r(&seconds, &parts));
	return out;
}

static json_t *time_or_null(uint64_t nanoseconds)
{
	return nanoseconds ? json_string(time_text(nanoseconds).text) : json_null();
}

static void tell_of_purges(uint64_t begin)
{
	if (begin)
		printf("Purges begin at %s, once reads have been watched for the grace time.\n",
		       time_text(begin).text);
}

/* ---- set, show, status and clear */

struct inquiry {
	Sheen__Policy request;
	Sheen__PolicyReply *reply;
};

static MAY_WAIT int inquire(struct admin *admin, void *arg, struct error *error)
{
	struct inquiry *inquiry = arg;

	return admin_call(admin, OP_POLICY, &inquiry->request, &inquiry->reply, error);
}

static json_t *tally_report(const Sheen__RuleTally *tally)
{
	return json_pack("{s:o, s:s, s:o, s:o, s:o, s:o}", "name", report_text(tally->name),
			 "action", tally->purges ? "purge" : "move", "files",
			 report_number(tally->files), "bytes", report_number(tally->bytes),
			 "failures", report_number(tally->failures), "last_failure",
			 tally->failures ? report_text(tally->last_failure) : json_null());
}

static void print_json(const Sheen__PolicyReply *reply)
{
	static const Sheen__PolicyProgress none = SHEEN__POLICY_PROGRESS__INIT;
	const Sheen__PolicyProgress *progress = reply->progress ? reply->progress : &none;
	const Sheen__PolicyRecord *policy = reply->policy;
	json_t *text = policy ? json_stringn((char *)policy->text.data, policy->text.len) : NULL;
	json_t *rules = json_array();

	for (size_t i = 0; i < progress->n_rules; i++)
		json_array_append_new(rules, tally_report(progress->rules[i]));
	report_print(json_pack(
		"{s:o, s:o, s:o, s:o, s:b, s:o, s:o, s:o}", "text", text ? text : json_null(),
		"set_at", time_or_null(policy ? policy->set_at : 0), "purges_from",
		time_or_null(reply->purges_from), "scanned_at", time_or_null(progress->scanned_at),
		"scanning", progress->position != 0, "queued", report_number(reply->queued),
		"working", report_number(reply->working), "rules", rules));
}

static void print_change(const Sheen__PolicyReply *reply)
{
	tell_of_purges(reply->purges_from);
}

/* YAML allows no control characters, so the text of a policy that was accepted has none. */
static void print_text(const Sheen__PolicyReply *reply)
{
	if (reply->policy && reply->policy->text.len)
		fwrite(reply->policy->text.data, 1, reply->policy->text.len, stdout);
}

static void print_status(const Sheen__PolicyReply *reply)
{
	const Sheen__PolicyProgress *progress = reply->progress;

	if (!reply->policy || !progress) {
		puts("There is no policy.");
		return;
	}
	printf("set:        %s\nlast scan:  %s%s\nfiles:      %" PRIu64 " queued, %" PRIu32
	       " being worked on\n",
	       time_text(reply->policy->set_at).text,
	       progress->scanned_at ? time_text(progress->scanned_at).text : "none",
	       progress->position ? "; one is under way" : "", reply->queued, reply->working);
	tell_of_purges(reply->purges_from);
	if (progress->n_rules)
		printf("\n%-20s %-6s %10s %9s %9s\n", "RULE", "ACTION", "FILES", "SIZE",
		       "FAILURES");
	for (size_t i = 0; i < progress->n_rules; i++) {
		const Sheen__RuleTally *tally = progress->rules[i];
		SCOPED(heap) char *name = text_escape(tally->name);
		SCOPED(heap) char *failure = text_escape(tally->last_failure);

		printf("%-20s %-6s %10" PRIu64 " %9s %9" PRIu64 "%s%s\n", name,
		       tally->purges ? "purge" : "move", tally->files, text_size(tally->bytes).text,
		       tally->failures, tally->failures ? "  last: " : "", failure);
	}
}

static int ask(int argc, char **argv, Sheen__PolicyAction action,
	       void (*print)(const Sheen__PolicyReply *reply))
{
	struct inquiry inquiry = { SHEEN__POLICY__INIT, NULL };
	SCOPED(heap) char *text = NULL;
	struct admin admin = { 0 };
	bool sets = action == ACTION(SET);
	struct error error;

	admin_option(&admin, argc, argv, options);

	char **arguments = admin_arguments(&admin, argc, argv, sets, sets ? "a file" : NULL);
	const char *path = sets ? arguments[0] : NULL;
	int err = path ? read_text(path, &text, &inquiry.request.text, &error) : 0;

	SCOPED(heap) char *mount = mount_point_of(&admin);

	inquiry.request.mount = mount;
	inquiry.request.action = action;
	if (!err)
		err = name_file(admin_run(&admin, inquire, &inquiry, &error), path, &error);
	if (!err)
		(admin.json ? print_json : print)(inquiry.reply);
	message_free(inquiry.reply);
	return cli_finish(err, &error);
}

static int run_set(int argc, char **argv)
{
	return ask(argc, argv, ACTION(SET), print_change);
}

static int run_clear(int argc, char **argv)
{
	return ask(argc, argv, ACTION(CLEAR), print_change);
}

static int run_show(int argc, char **argv)
{
	return ask(argc, argv, ACTION(SHOW), print_text);
}

static int run_status(int argc, char **argv)
{
	return ask(argc, argv, ACTION(SHOW), print_status);
}

/* ---- run */

struct running {
	Sheen__RunPolicy request;
	uint64_t examined, shown, purges_from;
	uint64_t moved, purged, spared, failed, bytes;
};

static const char *verb_of(const struct running *running, const Sheen__Deed *deed)
{
	if (deed->outcome != OUTCOME(DONE))
		return deed->outcome == OUTCOME(SPARED) ? "spared" : "failed";
	if (running->request.dry)
		return deed->pool[0] ? "would move" : "would purge";
	return deed->pool[0] ? "moved" : "purged";
}

static void print_deed_json(struct running *running, const Sheen__Deed *deed)
{
	SCOPED(report)
	json_t *entry =
		json_pack("{s:o, s:o, s:o, s:o, s:o, s:s, s:o}", "path", report_text(deed->path),
			  "inode", report_number(deed->ino), "size", report_number(deed->size),
			  "rule", report_text(deed->rule), "pool",
			  deed->pool[0] ? report_text(deed->pool) : json_null(), "outcome",
			  verb_of(running, deed), "reason",
			  deed->reason[0] ? report_text(deed->reason) : json_null());

	fputs(running->shown++ ? ",\n" : "[\n", stdout);
	json_dumpf(entry, stdout, 0);
}

static void print_deed(struct running *running, const Sheen__Deed *deed)
{
	SCOPED(heap)
	char *line = xasprintf("%s: %s %s%s%s%s%s", deed->rule, verb_of(running, deed), deed->path,
			       deed->pool[0] ? " -> " : "", deed->pool, deed->reason[0] ? ": " : "",
			       deed->reason);
	SCOPED(heap) char *escaped = text_escape(line);

	puts(escaped);
}

static void count_deed(struct running *running, const Sheen__Deed *deed)
{
	bool done = deed->outcome == OUTCOME(DONE);

	running->moved += done && deed->pool[0];
	running->purged += done && !deed->pool[0];
	running->spared += deed->outcome == OUTCOME(SPARED);
	running->failed += deed->outcome == OUTCOME(FAILED);
	running->bytes += done ? deed->size : 0;
}

static MAY_WAIT int run_pages(struct admin *admin, void *arg, struct error *error)
{
	struct running *running = arg;
	bool shows_progress = isatty(STDERR_FILENO);

	do {
		SCOPED(message) Sheen__RunPolicyReply *page = NULL;

		if (shows_progress)
			fprintf(stderr, "%" PRIu64 " files examined", running->examined);

		int err = admin_call(admin, OP_RUN_POLICY, &running->request, &page, error);

		if (shows_progress)
			fputs("\r\033[K", stderr);
		if (err)
			return err;
		for (size_t i = 0; i < page->n_deeds; i++) {
			count_deed(running, page->deeds[i]);
			(admin->json ? print_deed_json : print_deed)(running, page->deeds[i]);
		}
		running->examined += page->examined;
		running->purges_from = page->purges_from;
		running->request.run = page->run;
		running->request.text.len = 0;
	} while (running->request.run && !fflush(stdout));
	return 0;
}

static void print_totals(const struct running *running)
{
	printf("%" PRIu64 " files examined: %" PRIu64 " %s and %" PRIu64 " %s (%s)",
	       running->examined, running->moved, running->request.dry ? "to move" : "moved",
	       running->purged, running->request.dry ? "to purge" : "purged",
	       text_size(running->bytes).text);
	if (!running->request.dry)
		printf(", %" PRIu64 " spared, %" PRIu64 " failed", running->spared,
		       running->failed);
	putchar('\n');
	tell_of_purges(running->purges_from);
}

static int run_run(int argc, char **argv)
{
	enum {
		DRY_RUN = ADMIN_LONG,
		TRY_FILE
	};
	static const struct option own[] = { { "dry-run", no_argument, NULL, DRY_RUN },
					     { "file", required_argument, NULL, TRY_FILE },
					     ADMIN_OPTIONS };
	struct running running = { .request = SHEEN__RUN_POLICY__INIT };
	SCOPED(heap) char *text = NULL;
	struct admin admin = { 0 };
	const char *path = NULL;
	struct error error;

	for (int option; (option = admin_option(&admin, argc, argv, own)) != -1;) {
		running.request.dry |= option == DRY_RUN;
		if (option == TRY_FILE)
			path = optarg;
	}
	if (path && !running.request.dry)
		cli_usage_error("--file goes with --dry-run; 'sheen policy set' puts it to work");
	admin_arguments(&admin, argc, argv, 0, NULL);
	running.request.has_text = path != NULL;

	SCOPED(heap) char *mount = path ? mount_point_of(&admin) : NULL;
	int err = path ? read_text(path, &text, &running.request.text, &error) : 0;

	running.request.mount = mount;
	if (!err)
		err = name_file(admin_run(&admin, run_pages, &running, &error), path, &error);
	if (admin.json && (running.shown || !err))
		puts(running.shown ? "\n]" : "[]");
	else if (!err)
		print_totals(&running);
	if (!err && running.failed)
		err = error_set(&error, -EIO, "%" PRIu64 " files failed, for the reasons given",
				running.failed);
	return cli_finish(err, &error);
}

const struct command command_policy_set = {
	.name = "policy set",
	.summary = "have the MDS move, purge and spill files by rules",
	.help = "Usage: sheen policy set MOUNT FILE\n"
		"Replaces the policy by the one in FILE. One with a mistake is refused whole.\n"
		"\n"
		"  spill:\n"
		"    flash: disk\n"
		"  rules:\n"
		"    - name: drain\n"
		"      when: {path: /checkpoints, unchanged_for: 10s}\n"
		"      move: {pool: disk, ec: 8+2}\n"
		"    - name: scratch\n"
		"      when: {path: /tmp, unused_for: 30d}\n"
		"      purge: true\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen policy set /scratch policy.yaml\n",
	.run = run_set,
};

const struct command command_policy_show = {
	.name = "policy show",
	.summary = "print the policy",
	.help = "Usage: sheen policy show MOUNT\n"
		"Prints it as it was set, or nothing if there is none.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen policy show /scratch > policy.yaml\n",
	.run = run_show,
};

const struct command command_policy_status = {
	.name = "policy status",
	.summary = "show what each rule has done",
	.help = "Usage: sheen policy status MOUNT\n"
		"The counts are from when the policy was set.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen policy status /scratch\n",
	.run = run_status,
};

const struct command command_policy_run = {
	.name = "policy run",
	.summary = "apply the policy now, or show what it would do",
	.help = "Usage: sheen policy run [--dry-run [--file FILE]] MOUNT\n"
		"Goes over all files at once, and lists those that are moved or purged.\n"
		"\n"
		"  --dry-run       change nothing\n"
		"  --file FILE     try this policy, in place of the one that is set\n" ADMIN_HELP
		"\n"
		"Example:\n"
		"  sheen policy run --dry-run --file policy.yaml /scratch\n",
	.run = run_run,
};

const struct command command_policy_clear = {
	.name = "policy clear",
	.summary = "remove the policy",
	.help = "Usage: sheen policy clear MOUNT\n"
		"Nothing more is purged or spilled. Moves that are under way are finished.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen policy clear /scratch\n",
	.run = run_clear,
};
