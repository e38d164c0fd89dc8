/* sheen snapshot create, delete, restore, list and schedule */
#include <time.h>

#include "common/text.h"
#include "tools/sheen/command.h"
#include "tools/sheen/place.h"
#include "tools/sheen/report.h"

#define ACTION(name) SHEEN__SNAPSHOT_ACTION__SNAPSHOT_ACTION_##name
#define MAX_INTERVAL (8760 * 3600 * SEC)
#define MAX_KEPT 1023

static const struct option options[] = { ADMIN_OPTIONS };

static json_t *snapshots_report(const Sheen__ManageSnapshotsReply *reply)
{
	const Sheen__VolumeRecord *volume = reply->volume;
	json_t *snapshots = json_array(), *schedule = json_null();
	size_t freeing = 0;

	for (size_t i = 0; i < volume->n_snapshots; i++) {
		const Sheen__Snapshot *snapshot = volume->snapshots[i];

		freeing += snapshot->deleted;
		if (!snapshot->deleted)
			json_array_append_new(snapshots,
					      json_pack("{s:o, s:o, s:b}", "name",
							report_text(snapshot->name), "time",
							report_number(snapshot->time / SEC),
							"scheduled", snapshot->scheduled));
	}
	if (volume->schedule)
		schedule = json_pack("{s:o, s:o}", "every_seconds",
				     report_number(volume->schedule->interval / SEC), "keep",
				     report_number(volume->schedule->keep));

	json_t *report = json_pack("{s:o, s:o, s:o, s:b}", "snapshots", snapshots, "schedule",
				   schedule, "being_freed", report_number(freeing), "restoring",
				   volume->restoring != 0);

	if (reply->replaced[0])
		json_object_set_new(report, "replaced", report_text(reply->replaced));
	return report;
}

static void print_snapshot(const Sheen__Snapshot *snapshot)
{
	SCOPED(heap) char *name = text_escape(snapshot->name);
	time_t seconds = (time_t)(snapshot->time / SEC);
	char taken[32] = "-";
	struct tm local;

	if (localtime_r(&seconds, &local))
		strftime(taken, sizeof(taken), "%Y-%m-%d %H:%M:%S", &local);
	printf("%-19s  %-9s  %s\n", taken,
	       snapshot->deleted     ? "deleted"
	       : snapshot->scheduled ? "scheduled"
				     : "manual",
	       name);
}

static void print_list(const Sheen__VolumeRecord *volume)
{
	printf("%-19s  %-9s  %s\n", "TAKEN", "KIND", "NAME");
	for (size_t i = 0; i < volume->n_snapshots; i++)
		print_snapshot(volume->snapshots[i]);
	if (volume->schedule)
		printf("One is taken every %" PRIu64 " s, and the last %" PRIu32 " are kept.\n",
		       volume->schedule->interval / SEC, volume->schedule->keep);
	if (volume->restoring)
		puts("One is being restored.");
}

static MAY_WAIT int send_request(struct admin *admin, void *arg, struct error *error)
{
	SCOPED(message) Sheen__ManageSnapshotsReply *reply = NULL;
	const Sheen__ManageSnapshots *request = arg;
	int err = admin_call(admin, OP_SNAPSHOTS, arg, &reply, error);

	if (err && !admin->answered && request->action != ACTION(LIST))
		return error_set(error, err,
				 "%s; it may still be done, as 'sheen snapshot list' will show",
				 error->text);
	if (err || !reply->volume)
		return err ? err : error_set(error, -EPROTO, "the MDS sent a malformed answer");

	SCOPED(heap) char *replaced = text_escape(reply->replaced);

	if (admin->json)
		report_print(snapshots_report(reply));
	else if (request->action == ACTION(LIST))
		print_list(reply->volume);
	else if (request->action == ACTION(RESTORE))
		printf("Restored. What it replaced is kept as the snapshot %s.\n", replaced);
	return 0;
}

static int run(struct admin *admin, const char *path, Sheen__ManageSnapshots request,
	       const char *what)
{
	struct error error;
	Sheen__Place place;
	int err = place_find(&place, admin, path, &error);

	request.place = &place;
	if (!err)
		err = place_explain(admin_run(admin, send_request, &request, &error), what, path,
				    &error);
	return cli_finish(err, &error);
}

static int run_plain(int argc, char **argv, Sheen__SnapshotAction action, const char *what)
{
	Sheen__ManageSnapshots request = SHEEN__MANAGE_SNAPSHOTS__INIT;
	struct admin admin = { 0 };
	bool named = action != ACTION(LIST);

	admin_option(&admin, argc, argv, options);

	char **arguments = place_arguments(&admin, argc, argv, named,
					   named ? "a volume and a snapshot's name" : "a volume");

	request.action = action;
	request.name = named ? arguments[1] : "";
	return run(&admin, arguments[0], request, what);
}

static int run_create(int argc, char **argv)
{
	return run_plain(argc, argv, ACTION(CREATE), "take a snapshot of");
}

static int run_delete(int argc, char **argv)
{
	return run_plain(argc, argv, ACTION(DELETE), "delete a snapshot of");
}

static int run_restore(int argc, char **argv)
{
	return run_plain(argc, argv, ACTION(RESTORE), "restore");
}

static int run_list(int argc, char **argv)
{
	return run_plain(argc, argv, ACTION(LIST), "list the snapshots of");
}

static int run_schedule(int argc, char **argv)
{
	enum {
		EVERY = ADMIN_LONG,
		KEEP,
		OFF
	};
	static const struct option own_options[] = {
		{ "every", required_argument, NULL, EVERY },
		{ "keep", required_argument, NULL, KEEP },
		{ "off", no_argument, NULL, OFF },
		ADMIN_OPTIONS,
	};
	Sheen__ManageSnapshots request = SHEEN__MANAGE_SNAPSHOTS__INIT;
	Sheen__Schedule schedule = SHEEN__SCHEDULE__INIT;
	struct admin admin = { 0 };
	bool off = false;

	for (int option; (option = admin_option(&admin, argc, argv, own_options)) != -1;) {
		if (option == EVERY)
			schedule.interval = cli_duration("--every", optarg, SEC, MAX_INTERVAL);
		if (option == KEEP)
			schedule.keep = cli_number("--keep", optarg, 1, MAX_KEPT);
		off |= option == OFF;
	}
	if (off ? schedule.interval || schedule.keep : !schedule.interval || !schedule.keep)
		cli_usage_error("expected --every and --keep, or else --off");
	request.action = ACTION(SCHEDULE);
	request.schedule = off ? NULL : &schedule;
	return run(&admin, place_arguments(&admin, argc, argv, 0, "a volume")[0], request,
		   "schedule snapshots of");
}

const struct command command_snapshot_create = {
	.name = "snapshot create",
	.summary = "keep a volume as it is now",
	.help = "Usage: sheen snapshot create VOLUME NAME\n"
		"Copies nothing. It has every change that has returned on any node, and is read "
		"at\n"
		"VOLUME/.snap/NAME.\n"
		"\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen snapshot create /scratch/vision before-cleanup\n",
	.run = run_create,
};

const struct command command_snapshot_delete = {
	.name = "snapshot delete",
	.summary = "delete a snapshot",
	.help = "Usage: sheen snapshot delete VOLUME NAME\n"
		"The space that it alone has kept comes back in the background.\n"
		"\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen snapshot delete /scratch/vision before-cleanup\n",
	.run = run_delete,
};

const struct command command_snapshot_restore = {
	.name = "snapshot restore",
	.summary = "put a volume back as a snapshot has it",
	.help = "Usage: sheen snapshot restore VOLUME NAME\n"
		"What it replaces is kept as a new snapshot, and no snapshot is lost. Calls in "
		"the\n"
		"volume wait until it has ended.\n"
		"\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen snapshot restore /scratch/vision before-cleanup\n",
	.run = run_restore,
};

const struct command command_snapshot_list = {
	.name = "snapshot list",
	.summary = "list a volume's snapshots and their schedule",
	.help = "Usage: sheen snapshot list VOLUME\n"
		"The oldest comes first. Any user can list their names with 'ls VOLUME/.snap'.\n"
		"\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen snapshot list /scratch/vision\n",
	.run = run_list,
};

const struct command command_snapshot_schedule = {
	.name = "snapshot schedule",
	.summary = "take snapshots regularly, and keep the last few",
	.help = "Usage: sheen snapshot schedule VOLUME --every TIME --keep COUNT\n"
		"       sheen snapshot schedule VOLUME --off\n"
		"They are named auto-DATE-TIME, in UTC. No other snapshot is ever deleted.\n"
		"\n"
		"  --every TIME    such as 30m or 24h\n"
		"  --keep COUNT    older ones are deleted once a new one is taken\n"
		"  --off           take no more, and leave those that there are\n" PLACE_HELP "\n"
		"Example:\n"
		"  sheen snapshot schedule /scratch/vision --every 1h --keep 48\n",
	.run = run_schedule,
};
