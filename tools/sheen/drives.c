/* sheen drives */
#include "tools/sheen/drives.h"

#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

static void print_note(const char *kind, const struct drive_row *row, const char *text,
		       const char *more)
{
	SCOPED(heap) char *line = xasprintf("%s%s%s", text, more[0] ? "; " : "", more);
	SCOPED(heap) char *safe = text_escape(line);

	if (text[0])
		printf("%s: %s: %s\n", kind, row->name.text, safe);
}

void drives_print_troubles(const Sheen__StatusReply *status)
{
	SCOPED(drive_rows) struct drive_rows rows = status_drives(status);

	for (const struct drive_row *row = rows.at; row < rows.at + rows.count; row++) {
		print_note("failing drive", row, row->drive->failing, row->drive->advice);
		print_note("drive warning", row, row->drive->warning, "");
	}
}

static void print_latency(uint64_t count, uint64_t time)
{
	if (count)
		printf(" %9.3f", (double)time / (double)count / MSEC);
	else
		printf(" %9s", "-");
}

static void print_counts(const struct drive_row *row)
{
	const Sheen__Drive *drive = row->drive;
	SCOPED(heap) char *device = text_escape(drive->device[0] ? drive->device : "-");

	printf("%-16s %-8s %-10s %9" PRIu64 " %10" PRIu64, row->name.text, drive_row_health(row),
	       device, drive->io_errors, drive->checksum_errors);
	print_latency(drive->reads, drive->read_time);
	print_latency(drive->writes, drive->write_time);
	print_latency(drive->flushes, drive->flush_time);
	putchar('\n');
}

static void print_smart(const struct drive_row *row)
{
	const Sheen__Drive *drive = row->drive;
	const Sheen__Smart *smart = drive->smart;
	SCOPED(heap) char *serial = text_escape(drive->serial);
	SCOPED(heap) char *model = text_escape(drive->model);

	printf("%-16s     0x%02x %4dC %4u%% %4u%% %4u%% %12" PRIu64 " %6" PRIu64 " %6" PRIu64
	       "  %-20s %s\n",
	       row->name.text, smart->critical_warning, smart->temperature, smart->available_spare,
	       smart->spare_threshold, smart->percentage_used, smart->media_errors,
	       smart->power_on_hours, smart->unsafe_shutdowns, serial, model);
}

static void print_drives(const Sheen__StatusReply *status)
{
	SCOPED(drive_rows) struct drive_rows rows = status_drives(status);
	size_t logs = 0;

	puts("TARGET           HEALTH   DEVICE     IO-ERRORS SUM-ERRORS   READ-MS  WRITE-MS  "
	     "FLUSH-MS");
	for (size_t i = 0; i < rows.count; i++)
		print_counts(&rows.at[i]);
	putchar('\n');
	for (size_t i = 0; i < rows.count; i++) {
		if (!rows.at[i].drive->smart)
			continue;
		if (logs++ == 0)
			printf("TARGET           CRITICAL  TEMP SPARE LEAST  WORN MEDIA-ERRORS  "
			       "HOURS "
			       "UNSAFE  %-20s MODEL\n",
			       "SERIAL");
		print_smart(&rows.at[i]);
	}
	if (logs)
		putchar('\n');
	for (size_t i = 0; i < rows.count; i++)
		print_note("no SMART log", &rows.at[i], rows.at[i].drive->unread, "");
	drives_print_troubles(status);
}

static int run(int argc, char **argv)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	static const struct option options[] = { ADMIN_OPTIONS };
	struct admin request = { 0 };
	struct error error;

	admin_option(&request, argc, argv, options);
	admin_arguments(&request, argc, argv, 0, NULL);

	int err = admin_status(&request, &status, &error);

	if (!err && !status->n_drives)
		err = error_set(&error, -EPERM,
				"the MDS tells nothing of drives; use a key that is not confined "
				"to a volume, or upgrade the MDS");
	if (err)
		return cli_finish(err, &error);
	if (request.json)
		report_print(json_pack("{s:o}", "drives", status_drives_report(status)));
	else
		print_drives(status);
	return cli_finish(0, &error);
}

const struct command command_drives = {
	.name = "drives",
	.summary = "show the health of each target's drive",
	.help = "Usage: sheen drives [--json] MOUNT\n"
		"Lists each target's errors and mean latency since its server started, the SMART\n"
		"figures of its NVMe drive, and what to do about a drive that is failing.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen drives /scratch\n",
	.run = run,
};
