/* sheen scrub */
#include <time.h>

#include "common/fiber.h"
#include "common/text.h"
#include "tools/sheen/command.h"
#include "tools/sheen/findings.h"

/* A pass goes on after a restart of the MDS, so a wait for it outlasts one. */
#define RESTART_TIME (5 * 60 * SEC)

enum {
	OPTION_WAIT = ADMIN_LONG,
	OPTION_RATE,
	OPTION_STATUS,
	OPTION_STOP
};

static const struct option options[] = {
	{ "wait", no_argument, NULL, OPTION_WAIT },
	{ "rate", required_argument, NULL, OPTION_RATE },
	{ "status", no_argument, NULL, OPTION_STATUS },
	{ "stop", no_argument, NULL, OPTION_STOP },
	ADMIN_OPTIONS,
};

static const char *state_name(const Sheen__ScrubRecord *state)
{
	if (!state->pass)
		return "never run";
	if (state->running)
		return "running";
	return state->stopped ? "stopped" : "finished";
}

static char *describe(const Sheen__ScrubReply *reply)
{
	const Sheen__ScrubRecord *state = reply->state;
	time_t when = (time_t)((state->running ? state->began : state->ended) / SEC);
	char date[64] = "";
	struct tm parts;

	if (!state->pass)
		return xstrdup("scrub never run");
	if (localtime_r(&when, &parts))
		strftime(date, sizeof(date), "%F %T", &parts);
	return xasprintf("scrub %s %s %s, %" PRIu64 " of %" PRIu64 " inodes and %s read",
			 state_name(state), state->running ? "since" : "at", date, state->inodes,
			 max_u64(reply->total_inodes, state->inodes), text_size(state->bytes).text);
}

static json_t *state_report(const Sheen__ScrubReply *reply)
{
	const Sheen__ScrubRecord *state = reply->state;

	return json_pack("{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "state",
			 state_name(state), "pass", report_number(state->pass), "rate",
			 report_number(reply->rate), "began", report_number(state->began / SEC),
			 "ended", report_number(state->ended / SEC), "inodes",
			 report_number(state->inodes), "total_inodes",
			 report_number(reply->total_inodes), "bytes", report_number(state->bytes),
			 "unlisted", report_number(state->unlisted));
}

/* Tries until @patience has passed. */
static MAY_WAIT int ask(struct admin *admin, Sheen__Scrub *request, uint64_t patience,
			Sheen__ScrubReply **reply, struct error *error)
{
	uint64_t deadline = clock_now() + patience;
	int err;

	while ((err = admin_call(admin, OP_SCRUB, request, reply, error))) {
		if (err == -EIO || lnet_error_is_lasting(err) || clock_now() >= deadline)
			return err;
		fiber_sleep(200 * MSEC);
	}
	return (*reply)->state ? 0
			       : error_set(error, -EPROTO, "the answer of the MDS is malformed");
}

static MAY_WAIT int await_end(struct admin *admin, struct findings *findings, uint64_t pass,
			      struct error *error)
{
	Sheen__Scrub request = SHEEN__SCRUB__INIT;

	for (request.wait = true;;) {
		SCOPED(message) Sheen__ScrubReply *reply = NULL;
		int err = ask(admin, &request, RESTART_TIME, &reply, error);

		if (err || !reply->state->running || reply->state->pass != pass)
			return err;

		SCOPED(heap) char *progress = describe(reply);

		findings_progress(findings, progress);
	}
}

static MAY_WAIT int list(struct admin *admin, struct findings *findings, bool waited,
			 struct error *error)
{
	Sheen__Scrub request = SHEEN__SCRUB__INIT;

	for (request.list = true;;) {
		SCOPED(message) Sheen__ScrubReply *page = NULL;
		int err = ask(admin, &request, waited ? RESTART_TIME : 0, &page, error);

		if (err)
			return err;
		findings_add(findings, page->findings, page->n_findings);
		request.from_ino = page->next_ino;
		request.from_target = page->next_target;
		if (page->more)
			continue;

		SCOPED(heap) char *summary = describe(page);

		findings->damaged += page->state->unlisted;
		findings_finish(findings, summary, state_report(page));
		err = findings_verdict(findings,
				       "remove the files that are named, and then copy them back",
				       error);
		if (!err && waited && page->state->stopped)
			return error_set(error, -ECANCELED, "the scrub was stopped before its end");
		return err;
	}
}

static MAY_WAIT int scrub(struct admin *admin, void *arg, struct error *error)
{
	SCOPED(findings) struct findings findings = findings_begin(admin);
	SCOPED(message) Sheen__ScrubReply *reply = NULL;
	Sheen__Scrub *request = arg;
	bool wait = request->wait;

	request->wait = false;
	int err = ask(admin, request, 0, &reply, error);

	if (!err && wait && reply->state->running)
		err = await_end(admin, &findings, reply->state->pass, error);
	return err ? err : list(admin, &findings, wait, error);
}

static int run(int argc, char **argv)
{
	Sheen__Scrub request = SHEEN__SCRUB__INIT;
	struct admin admin = { 0 };
	struct error error;

	request.start = true;
	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		if (option == OPTION_RATE)
			request.rate = cli_size("--rate", optarg, 64 * KIB, TIB);
		request.wait |= option == OPTION_WAIT;
		request.stop |= option == OPTION_STOP;
		request.start &= option != OPTION_STOP && option != OPTION_STATUS;
	}
	if (request.stop && (request.wait || request.rate))
		cli_usage_error("--stop does not go with --wait or --rate");
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, scrub, &request, &error), &error);
}

const struct command command_scrub = {
	.name = "scrub",
	.summary = "read everything and check its checksums",
	.help = "Usage: sheen scrub MOUNT [--wait] [--rate SIZE] [--status | --stop]\n"
		"Starts a pass over all data and metadata, unless one is running, and lists the\n"
		"files that are known to be damaged. The pass runs in the background, and goes on\n"
		"after a restart. Exits with 1 if damage remains or a target was down.\n"
		"\n"
		"  --wait          list them when the pass has ended\n"
		"  --rate SIZE     for this pass: bytes a second on each OST (mds.scrub_rate)\n"
		"  --status        start no pass\n"
		"  --stop          end the running pass\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen scrub /scratch --wait --rate 1G\n",
	.run = run,
};
