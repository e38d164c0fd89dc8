/* sheen audit */
#include <time.h>

#include "common/fiber.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

#define RETRY_PAUSE SEC

struct following {
	uint64_t next;
	bool follows;
	bool placed; /* so a gap before `next` is news */
};

static const Sheen__AuditSource nowhere = SHEEN__AUDIT_SOURCE__INIT;

static struct short_text time_text(uint64_t nanoseconds)
{
	struct short_text out;
	time_t seconds = (time_t)(nanoseconds / SEC);
	struct tm parts;
	size_t length = strftime(out.text, sizeof(out.text), "%FT%T", gmtime_r(&seconds, &parts));

	snprintf(out.text + length, sizeof(out.text) - length, ".%06uZ",
		 (unsigned)(nanoseconds % SEC / 1000));
	return out;
}

static char *path_text(const Sheen__AuditPath *path)
{
	if (!path)
		return NULL;
	if (path->start)
		return xasprintf("#%" PRIu64 "%s", path->start, path->text);
	return xstrdup(path->text[0] ? path->text : "/");
}

static json_t *number_or_null(uint64_t number)
{
	return number ? report_number(number) : json_null();
}

static void print_json(const Sheen__AuditEvent *event, const Sheen__AuditSource *source)
{
	SCOPED(heap) char *path = path_text(event->path);
	SCOPED(heap) char *new_path = path_text(event->new_path);
	SCOPED(heap) char *key = xasprintf(KEY_NUMBER_FORMAT, source->key);
	SCOPED(report) json_t *report = json_object();

	json_object_set_new(report, "number", report_number(event->number));
	json_object_set_new(report, "time", json_string(time_text(event->time).text));
	json_object_set_new(report, "action", report_text(event->action));
	json_object_set_new(report, "path", report_text_or_null(path));
	json_object_set_new(report, "new_path", report_text_or_null(new_path));
	json_object_set_new(report, "inode", number_or_null(event->ino));
	json_object_set_new(report, "detail", report_text_or_null(event->detail));
	json_object_set_new(report, "uid", report_number(event->uid));
	json_object_set_new(report, "gid", report_number(event->gid));
	json_object_set_new(report, "job", report_text_or_null(event->job));
	json_object_set_new(report, "client", number_or_null(source->client));
	json_object_set_new(report, "mount", report_text_or_null(source->name));
	json_object_set_new(report, "nid", report_text(source->nid));
	json_object_set_new(report, "key", json_string(key));
	json_dumpf(report, stdout, JSON_COMPACT);
	putchar('\n');
}

static void print_word(const char *before, const char *text)
{
	SCOPED(heap) char *escaped = text_escape(text ? text : "");

	if (escaped[0])
		printf("%s%s", before, escaped);
}

static void print_line(const Sheen__AuditEvent *event, const Sheen__AuditSource *source)
{
	SCOPED(heap) char *path = path_text(event->path);
	SCOPED(heap) char *new_path = path_text(event->new_path);

	printf("%" PRIu64 " %s uid=%" PRIu32, event->number, time_text(event->time).text,
	       event->uid);
	print_word(" ", source->nid);
	print_word(" ", event->action);
	print_word(" ", event->detail);
	print_word(" ", path);
	print_word(" -> ", new_path);
	putchar('\n');
}

static void skip_to(struct following *following, uint64_t number)
{
	if (following->placed && number > following->next)
		text_complain("the events from %" PRIu64 " to %" PRIu64 " are not kept",
			      following->next, number - 1);
	following->next = max_u64(following->next, number);
}

static void print_page(struct following *following, const Sheen__AuditEvents *page, bool json)
{
	if (!page->n_events)
		skip_to(following, page->end);
	for (size_t i = 0; i < page->n_events; i++) {
		const Sheen__AuditEvent *event = page->events[i];

		skip_to(following, event->number);
		(json ? print_json : print_line)(event, event->source ? event->source : &nowhere);
		following->next = event->number + 1;
		following->placed = true;
	}
}

static bool is_outage(int err)
{
	return err != -EPERM && err != -EIO && err != -EKEYREVOKED && err != -EKEYREJECTED;
}

static MAY_WAIT int read_log(struct admin *admin, void *arg, struct error *error)
{
	struct following *following = arg;
	Sheen__ReadAudit request = SHEEN__READ_AUDIT__INIT;
	uint64_t end = UINT64_MAX;
	bool away = false;

	while (following->next < end && !fflush(stdout)) {
		SCOPED(message) Sheen__AuditEvents *page = NULL;

		request.from = following->next;
		int err = admin_call(admin, OP_READ_AUDIT, &request, &page, error);

		if (err && !(request.wait && is_outage(err)))
			return err;
		if (err && !away)
			text_complain("%s; trying again", error->text);
		away = err;
		if (away) {
			fiber_sleep(RETRY_PAUSE);
			continue;
		}
		print_page(following, page, admin->json);
		request.wait = following->follows;
		if (!following->follows)
			end = page->n_events ? min_u64(end, page->end) : 0;
	}
	return 0;
}

static int run(int argc, char **argv)
{
	enum {
		FROM = ADMIN_LONG,
		FOLLOW
	};
	static const struct option options[] = { { "from", required_argument, NULL, FROM },
						 { "follow", no_argument, NULL, FOLLOW },
						 ADMIN_OPTIONS };
	struct following following = { 0 };
	struct admin admin = { 0 };
	struct error error;

	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		following.follows |= option == FOLLOW;
		following.placed |= option == FROM;
		if (option == FROM)
			following.next = cli_number("--from", optarg, 0, INT64_MAX);
	}
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, read_log, &following, &error), &error);
}

const struct command command_audit = {
	.name = "audit",
	.summary = "show who has changed which name or setting",
	.help = "Usage: sheen audit [--from NUMBER] [--follow] MOUNT\n"
		"Prints the audit log, oldest first, with one line for each change. With --json\n"
		"each line is an object.\n"
		"\n"
		"  --from NUMBER   start at this event\n"
		"  --follow        go on with each new one, through restarts of the "
		"MDS\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen audit --follow --json /scratch >> audit.jsonl\n",
	.run = run,
};
