/* sheen restore. The whole backup is checked before the target is touched. */
#include "mds/restore.h"

#include <sys/stat.h>
#include <time.h>

#include "common/target.h"
#include "common/text.h"
#include "mds/numbers.h"
#include "tools/cli.h"
#include "tools/device.h"
#include "tools/files.h"
#include "tools/format.h"
#include "tools/sheen/backup_file.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

struct restoring {
	struct backup_file *file;
	const char *target, *database;
	bool reformat, check_only, json;
	Sheen__BackupHeader *header;
	uint64_t inodes;
};

static struct short_text time_text(uint64_t wall)
{
	time_t seconds = (time_t)(wall / SEC);
	struct short_text text;
	struct tm parts;

	strftime(text.text, sizeof(text.text), "%F %T UTC", gmtime_r(&seconds, &parts));
	return text;
}

/* Goes through the file from its top. With no @store it only checks. */
static int replay(struct restoring *restoring, struct store *store, struct error *error)
{
	struct backup_file *file = restoring->file;
	SCOPED(restore) struct restore restore = { .store = store };
	SCOPED(message) Sheen__BackupHeader *header = NULL;
	int err = backup_file_read_header(file, &header, error);

	for (bool last = false; !err && !last;) {
		SCOPED(message) Sheen__BackupPage *page = NULL;

		err = backup_file_read_page(file, &page, error);
		if (err)
			return err;
		err = restore_page(&restore, page);
		if (err == -EUCLEAN || err == -EPROTONOSUPPORT)
			return backup_file_refuse(file, err, error);
		if (err)
			return error_set(error, err, "cannot write to %s: %s", restoring->target,
					 strerror(-err));
		last = page->last;
		backup_file_show_progress(file, store ? "restored" : "checked", last);
	}
	restoring->inodes = restore.inodes;
	return err;
}

/* Erasing the target must not take the backup with it. */
static int check_apart(const struct restoring *restoring, struct error *error)
{
	SCOPED(heap) char *file = realpath(restoring->file->path, NULL);
	SCOPED(heap) char *target = realpath(restoring->target, NULL);

	if (file && target && files_is_within(file, target))
		return error_set(error, -EINVAL, "%s is inside the target; move it elsewhere",
				 restoring->file->path);
	return 0;
}

/* An OST is no stale copy of what is being restored: it is the data. */
static int check_not_ost(const struct restoring *restoring, struct error *error)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	const char *path = restoring->target;
	struct device device;
	struct stat status;
	bool is_ost;

	if (!stat(path, &status) && S_ISBLK(status.st_mode))
		is_ost = !device_probe(&device, path, NULL) && device.is_target &&
			 strstr(device.holds, "-OST");
	else
		is_ost = !files_read_label(&label, path, NULL) && !label->is_mdt;
	if (is_ost)
		return error_set(error, -EEXIST,
				 "%s holds an OST; name the MDT, or an empty target", path);
	return 0;
}

static int check_all(void *arg, struct error *error)
{
	struct restoring *restoring = arg;
	uint64_t now = clock_wall();

	if (!numbers_are_defined_at(now) || now < restoring->header->time)
		return error_set(
			error, -ERANGE,
			"the backup is from %s, and this host's clock says %s; set the clock",
			time_text(restoring->header->time).text, time_text(now).text);

	struct store_place place = store_place_of(restoring->target, restoring->header->label);
	int err = store_check_new(&place, restoring->reformat, error);

	return err ? err : replay(restoring, NULL, error);
}

static int fill(void *arg, const char *dir, struct error *error)
{
	struct restoring *restoring = arg;
	struct store_place place = store_place_of(dir, restoring->header->label);
	struct store *store;
	int err = store_create(&store, &place, restoring->reformat, error);

	if (err)
		return err;
	err = replay(restoring, store, error);
	if (!err && store_set_state(store, STORE_LIVE))
		err = error_set(error, -EIO, "cannot write to the database");
	store->close(store);
	return err;
}

static int make_mdt(struct restoring *restoring, struct error *error)
{
	int err = check_apart(restoring, error);

	if (!err)
		err = check_not_ost(restoring, error);
	if (err)
		return err;

	Sheen__TargetLabel *old = restoring->header->label, label = *old;

	label.database = (char *)restoring->database;
	restoring->header->label = message_copy(&label.base);
	message_free(old);
	return format_target(&(struct format){ .path = restoring->target,
					       .label = restoring->header->label,
					       .reformat = restoring->reformat,
					       .prepare = check_all,
					       .fill = fill,
					       .arg = restoring },
			     error);
}

static void report_restore(const struct restoring *restoring)
{
	const Sheen__BackupHeader *header = restoring->header;
	SCOPED(heap)
	char *path = text_escape(restoring->check_only ? restoring->file->path : restoring->target);

	if (restoring->json)
		report_print(json_pack(
			"{s:s, s:s, s:o, s:o}", restoring->check_only ? "file" : "target", path,
			"fsname", header->label->fsname, "time", report_number(header->time / SEC),
			"inodes", report_number(restoring->inodes)));
	else
		printf("%s holds %" PRIu64 " inodes of %s, as of %s.\n", path, restoring->inodes,
		       header->label->fsname, time_text(header->time).text);
	if (restoring->check_only)
		return;
	if (!restoring->json)
		puts("Start its MDS, and then run 'sheen fsck --repair' to save newer data.");
	text_complain("keys revoked since the backup are valid again, and keys added since are "
		      "not; see 'sheen key list'. The dashboard's token and the kept settings are "
		      "the backup's too");
}

static void parse(struct restoring *restoring, int argc, char **argv)
{
	enum {
		REFORMAT = CLI_LONG,
		CHECK,
		DATABASE,
		JSON
	};
	static const struct option options[] = { { "reformat", no_argument, NULL, REFORMAT },
						 { "check", no_argument, NULL, CHECK },
						 { "database", required_argument, NULL, DATABASE },
						 { "json", no_argument, NULL, JSON },
						 CLI_COMMON_OPTIONS };

	struct error error;

	restoring->database = "";
	for (int option; (option = cli_option(argc, argv, "", options)) != -1;) {
		if (option == DATABASE &&
		    store_check_database(restoring->database = optarg, &error))
			cli_usage_error("--database: %s", error.text);
		restoring->reformat |= option == REFORMAT;
		restoring->check_only |= option == CHECK;
		restoring->json |= option == JSON;
	}
	if (restoring->check_only)
		cli_expect_arguments(argc, argv, 1, "a backup");
	else
		cli_expect_arguments(argc, argv, 2, "a backup, and a directory or a device");
	restoring->target = argv[optind + 1];
}

static int run(int argc, char **argv)
{
	SCOPED(backup_file) struct backup_file file = { 0 };
	struct restoring restoring = { .file = &file };
	struct error error;

	parse(&restoring, argc, argv);
	int err = backup_file_open(&file, argv[optind], &error);

	if (!err)
		err = backup_file_read_header(&file, &restoring.header, &error);
	if (!err)
		err = restoring.check_only ? replay(&restoring, NULL, &error)
					   : make_mdt(&restoring, &error);
	if (!err)
		report_restore(&restoring);
	message_free(restoring.header);
	return cli_finish(err, &error);
}

const struct command command_restore = {
	.name = "restore",
	.summary = "make an MDT from a backup",
	.help = "Usage: sheen restore FILE TARGET\n"
		"       sheen restore --check FILE\n"
		"Makes the directory or block device TARGET the MDT that 'sheen backup' saved in\n"
		"FILE. The MDS that served it must never run again. A file whose data has gone\n"
		"since gives an error; 'sheen fsck --repair' saves newer data in lost+found.\n"
		"\n"
		"  --reformat         erase what TARGET holds, and what the database does\n"
		"  --database CONN    restore into this PostgreSQL database\n"
		"  --check            only read FILE through, and say whether it is whole\n"
		"  --json             as JSON\n"
		"\n"
		"Example:\n"
		"  sheen restore /var/backups/scratch.mdt /dev/nvme0n1\n",
	.run = run,
};
