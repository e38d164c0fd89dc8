/* sheen ost fail, sheen ost drain and sheen rebalance */
#include <stdio.h>
#include <unistd.h>

#include "common/fiber.h"
#include "common/record.h"
#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/rebuild.h"

#define POLL (100 * MSEC)
/* The work goes on after a restart of the MDS, so a wait for it outlasts one. */
#define RESTART_TIME (5 * 60 * SEC)

#define TENDING(name) SHEEN__TENDING__TENDING_##name

enum {
	OPTION_WAIT = ADMIN_LONG,
	OPTION_STOP
};

static const struct option options[] = {
	{ "wait", no_argument, NULL, OPTION_WAIT },
	{ "stop", no_argument, NULL, OPTION_STOP },
	ADMIN_OPTIONS,
};

struct order {
	Sheen__Tend request;
	bool wait;
};

static void show_progress(const Sheen__TendReply *reply)
{
	if (!isatty(STDERR_FILENO) || !reply->rebuild)
		return;

	SCOPED(heap)
	char *text = reply->target ? rebuild_describe(reply->rebuild)
				   : xasprintf("%s moved", text_size(reply->moved_bytes).text);

	fprintf(stderr, "\r\033[K%s", reply->done || reply->obstacle[0] ? "" : text);
}

static MAY_WAIT int await_end(struct admin *admin, Sheen__TendReply **reply, struct error *error)
{
	Sheen__Tend look = SHEEN__TEND__INIT;

	look.id = (*reply)->target ? (*reply)->target->id : 0;
	for (uint64_t heard = clock_now(); !(*reply)->done && !(*reply)->obstacle[0];) {
		Sheen__TendReply *next = NULL;

		fiber_sleep(POLL);

		int err = admin_call(admin, OP_TEND, &look, &next, error);

		if (err && (lnet_error_is_lasting(err) || clock_now() > heard + RESTART_TIME))
			return err;
		if (err)
			continue;
		heard = clock_now();
		message_free(*reply);
		show_progress(*reply = next);
	}
	return 0;
}

static void print_outcome(const struct admin *admin, const Sheen__TendReply *reply)
{
	const Sheen__Target *target = reply->target;

	if (admin->json && target)
		report_print(json_pack(
			"{s:o, s:s, s:b, s:o, s:o, s:o}", "index", report_number(target->index),
			"state", status_target_state(target), "done", reply->done, "files",
			report_number(reply->files), "lost_files", report_number(reply->lost_files),
			"rebuild", report_rebuild(reply->rebuild)));
	else if (admin->json)
		report_print(json_pack("{s:b, s:o}", "done", reply->done, "moved_bytes",
				       report_number(reply->moved_bytes)));
	else if (target)
		printf("OST %u is %s%s\n", target->index, status_target_state(target),
		       reply->done ? ", and nothing depends on it" : "");
	else
		printf("%s, %s moved\n",
		       reply->done ? "rebalancing has ended" : "rebalancing has begun",
		       text_size(reply->moved_bytes).text);
	fflush(stdout);
}

static MAY_WAIT int tend(struct admin *admin, void *arg, struct error *error)
{
	SCOPED(message) Sheen__TendReply *reply = NULL;
	struct order *order = arg;
	int err = admin_call(admin, OP_TEND, &order->request, &reply, error);

	if (!err && order->wait)
		err = await_end(admin, &reply, error);
	if (err)
		return err;
	print_outcome(admin, reply);
	SCOPED(heap)
	char *loss = xasprintf("%" PRIu64
			       " files have lost data with OST %u, and 'sheen fsck' lists them",
			       reply->lost_files, order->request.index);

	if (order->wait && reply->obstacle[0])
		return error_set(error, -EAGAIN, "%" PRIu64 " files still depend on OST %u: %s%s%s",
				 reply->files, order->request.index, reply->obstacle,
				 reply->lost_files ? "; " : "", reply->lost_files ? loss : "");
	if (order->wait && reply->lost_files)
		text_complain("%s", loss);
	return 0;
}

/* @undoing is what --stop asks for. */
static int run(int argc, char **argv, Sheen__Tending action, Sheen__Tending undoing)
{
	struct order order = { .request = SHEEN__TEND__INIT };
	struct admin admin = { 0 };
	bool of_one = action != TENDING(REBALANCE), stop = false;
	struct error error;

	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		order.wait |= option == OPTION_WAIT;
		stop |= option == OPTION_STOP;
	}
	if (stop && undoing == action)
		cli_usage_error("that cannot be stopped; 'sheen ost drain --stop' keeps an OST "
				"that still runs");
	if (stop && order.wait)
		cli_usage_error("--stop does not go with --wait");

	char **arguments =
		admin_arguments(&admin, argc, argv, of_one, of_one ? "an OST's index" : NULL);

	order.request.action = stop ? undoing : action;
	if (of_one)
		order.request.index = cli_number("INDEX", arguments[0], 0, TARGET_MAX_INDEX);
	return cli_finish(admin_run(&admin, tend, &order, &error), &error);
}

static int run_fail(int argc, char **argv)
{
	return run(argc, argv, TENDING(FAIL), TENDING(FAIL));
}

static int run_drain(int argc, char **argv)
{
	return run(argc, argv, TENDING(DRAIN), TENDING(KEEP));
}

static int run_rebalance(int argc, char **argv)
{
	return run(argc, argv, TENDING(REBALANCE), TENDING(STOP_REBALANCE));
}

const struct command command_ost_fail = {
	.name = "ost fail",
	.summary = "take an OST out for good, and rebuild what it held",
	.help = "Usage: sheen ost fail MOUNT INDEX [--wait]\n"
		"Declares an OST lost. Its copies and pieces are rebuilt on others, and what only "
		"it\n"
		"held gives EIO from now on. It cannot join again. One that still runs is drained\n"
		"first, so that nothing is lost.\n"
		"\n"
		"  --wait          until nothing depends on it; exits with 1 if that cannot "
		"be\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen ost fail /scratch 7 --wait\n",
	.run = run_fail,
};

const struct command command_ost_drain = {
	.name = "ost drain",
	.summary = "move everything off an OST",
	.help = "Usage: sheen ost drain MOUNT INDEX [--wait | --stop]\n"
		"Gives an OST nothing new, and moves what it has to others while it is in use. "
		"With\n"
		"too little room there, or too few failure domains, the drain stops.\n"
		"\n"
		"  --wait          until nothing depends on it; exits with 1 if that cannot be\n"
		"  --stop          put it back in use\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen ost drain /scratch 7 --wait\n",
	.run = run_drain,
};

const struct command command_rebalance = {
	.name = "rebalance",
	.summary = "even out how full the OSTs are",
	.help = "Usage: sheen rebalance MOUNT [--wait | --stop]\n"
		"Moves whole objects from fuller OSTs to emptier ones, in the background, for as "
		"long\n"
		"as that brings them closer together.\n"
		"\n"
		"  --wait          until it has ended\n"
		"  --stop          start no more moves\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen rebalance /scratch --wait\n",
	.run = run_rebalance,
};
