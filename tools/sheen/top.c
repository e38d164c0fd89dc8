/* sheen top */
#include <pwd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/fiber.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

#define CLEAR_SCREEN "\033[H\033[2J"

enum {
	OPTION_ONCE = ADMIN_LONG,
	OPTION_COUNT,
	OPTION_INTERVAL
};

struct watch {
	uint64_t count; /* 0 goes on for ever */
	uint64_t interval;
};

static void print_json(const Sheen__Activities *report)
{
	SCOPED(report) json_t *all = json_pack("{s:[]}", "jobs");

	for (size_t i = 0; i < report->n_jobs; i++)
		json_array_append_new(json_object_get(all, "jobs"), report_job(report->jobs[i]));
	json_dumpf(all, stdout, JSON_REAL_PRECISION(6));
	putchar('\n');
}

/* The job comes last, so that no name can pass for figures or push them out of line. */
static void print_row(const Sheen__Activity *job)
{
	const struct passwd *known = job->others ? NULL : getpwuid(job->user);
	SCOPED(heap) char *name = text_escape(job->job);
	SCOPED(heap) char *user = known ? text_escape(known->pw_name) : xasprintf("%u", job->user);
	SCOPED(heap) char *volume = xasprintf("%" PRIu32, job->volume);

	printf("%8s %8s %7" PRIu64 " %7" PRIu64 " %8.1f %-6s %6s %-10s %s\n",
	       text_size(job->read).text, text_size(job->written).text, job->calls, job->operations,
	       report_queued_ms(job), job->capped ? "yes" : "no", job->others ? "-" : volume,
	       job->others ? "(others)" : user, *name ? name : "-");
}

static void print_table(const Sheen__Activities *report, bool live)
{
	struct winsize window;
	size_t rows = report->n_jobs;

	if (live && !ioctl(STDOUT_FILENO, TIOCGWINSZ, &window)) {
		fputs(CLEAR_SCREEN, stdout);
		if (window.ws_row > 3)
			rows = min_u64(rows, window.ws_row - 3);
	}
	printf("%8s %8s %7s %7s %8s %-6s %6s %-10s %s\n", "READ/s", "WRITE/s", "CALLS/s", "OPS/s",
	       "QUEUE_MS", "CAPPED", "VOLUME", "USER", "JOB");
	for (size_t i = 0; i < rows; i++)
		print_row(report->jobs[i]);
	if (rows < report->n_jobs)
		printf("and %zu more\n", report->n_jobs - rows);
}

static MAY_WAIT int watch_jobs(struct admin *admin, void *arg, struct error *error)
{
	const struct watch *watch = arg;

	for (uint64_t shown = 1;; shown++) {
		SCOPED(message) Sheen__Activities *report = NULL;
		Sheen__Top request = SHEEN__TOP__INIT;
		int err = admin_call(admin, OP_TOP, &request, &report, error);

		if (err)
			return err;
		if (admin->json)
			print_json(report);
		else
			print_table(report, watch->count != 1);
		if (fflush(stdout) || shown == watch->count)
			return 0;
		fiber_sleep(watch->interval);
	}
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "once", no_argument, NULL, OPTION_ONCE },
						 { "count", required_argument, NULL, OPTION_COUNT },
						 { "interval", required_argument, NULL,
						   OPTION_INTERVAL },
						 ADMIN_OPTIONS };
	struct watch watch = { .count = !isatty(STDOUT_FILENO), .interval = SEC };
	struct admin admin = { 0 };
	struct error error;

	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		if (option == OPTION_INTERVAL)
			watch.interval = cli_duration("--interval", optarg, 100 * MSEC, 3600 * SEC);
		else if (option == OPTION_COUNT)
			watch.count = cli_number("--count", optarg, 0, UINT32_MAX);
		else
			watch.count = 1;
	}
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, watch_jobs, &watch, &error), &error);
}

const struct command command_top = {
	.name = "top",
	.summary = "show what each job is asking of the servers",
	.help = "Usage: sheen top [--once] [--count N] [--interval TIME] MOUNT\n"
		"Shows the last second's work of each job, the busiest first. On a terminal it\n"
		"goes on until it is interrupted; elsewhere it reports once. JSON is a line each.\n"
		"\n"
		"  --once          report once\n"
		"  --count N       report N times; 0 is for ever\n"
		"  --interval TIME between reports; 1s by default\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen top /scratch\n",
	.run = run,
};
