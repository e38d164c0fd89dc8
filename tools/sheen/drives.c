/* sheen drives */
#include "tools/sheen/drives.h"

#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

struct row {
	struct target_name name;
	const Sheen__Target *ost;  /* NULL for the MDT */
	const Sheen__Drive *drive; /* blank if its server has not reported */
};

/* The MDT and then the OSTs that are in the file system. They point into the status. */
struct rows {
	struct row *at;
	size_t count;
};

static const Sheen__Drive unknown = SHEEN__DRIVE__INIT;

static const Sheen__Drive *find_drive(const Sheen__StatusReply *status, uint32_t id)
{
	for (size_t i = 0; i < status->n_drives; i++)
		if (status->drives[i]->id == id && status->drives[i]->drive)
			return status->drives[i]->drive;
	return &unknown;
}

static struct rows rows_of(const Sheen__StatusReply *status)
{
	struct rows rows = { xcalloc(status->map->n_targets + 1, sizeof(*rows.at)), 1 };

	rows.at[0] =
		(struct row){ target_name(status->fsname, true, 0), NULL, find_drive(status, 0) };
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *ost = status->map->targets[i];

		if (!ost->replaced)
			rows.at[rows.count++] =
				(struct row){ target_name(status->fsname, false, ost->index), ost,
					      find_drive(status, ost->id) };
	}
	return rows;
}

static void rows_cleanup(struct rows *rows)
{
	free(rows->at);
}

static const char *health_of(const struct row *row)
{
	if (row->drive->failing[0])
		return "failing";
	if (row->drive == &unknown || (row->ost && !query_target_is_up(row->ost)))
		return "unknown";
	return row->drive->warning[0] ? "warning" : "ok";
}

static bool endangers_data(const struct row *row)
{
	return row->drive->failing[0] &&
	       !(row->ost && row->ost->departure == SHEEN__DEPARTURE__DEPARTURE_DONE);
}

int drives_check(const Sheen__StatusReply *status, struct error *error)
{
	SCOPED(rows) struct rows rows = rows_of(status);
	const struct row *first = NULL;
	size_t count = 0;

	for (size_t i = 0; i < rows.count; i++)
		if (endangers_data(&rows.at[i]) && count++ == 0)
			first = &rows.at[i];
	if (count > 1)
		return error_set(error, -EIO,
				 "the drives of %zu targets are failing; 'sheen drives' says what "
				 "to do for each",
				 count);
	if (first)
		return error_set(error, -EIO, "the drive of %s is failing: %s; %s",
				 first->name.text, first->drive->failing, first->drive->advice);
	return 0;
}

static void print_note(const char *kind, const struct row *row, const char *text, const char *more)
{
	SCOPED(heap) char *line = xasprintf("%s%s%s", text, more[0] ? "; " : "", more);
	SCOPED(heap) char *safe = text_escape(line);

	if (text[0])
		printf("%s: %s: %s\n", kind, row->name.text, safe);
}

void drives_print_troubles(const Sheen__StatusReply *status)
{
	SCOPED(rows) struct rows rows = rows_of(status);

	for (const struct row *row = rows.at; row < rows.at + rows.count; row++) {
		print_note("failing drive", row, row->drive->failing, row->drive->advice);
		print_note("drive warning", row, row->drive->warning, "");
	}
}

static json_t *smart_report(const Sheen__Smart *smart)
{
	if (!smart)
		return json_null();
	return json_pack("{s:o, s:i, s:o, s:o, s:o, s:o, s:o, s:o}", "critical_warning",
			 report_number(smart->critical_warning), "temperature", smart->temperature,
			 "available_spare", report_number(smart->available_spare),
			 "spare_threshold", report_number(smart->spare_threshold),
			 "percentage_used", report_number(smart->percentage_used), "media_errors",
			 report_number(smart->media_errors), "power_on_hours",
			 report_number(smart->power_on_hours), "unsafe_shutdowns",
			 report_number(smart->unsafe_shutdowns));
}

static json_t *work_report(uint64_t count, uint64_t time)
{
	return json_pack("{s:o, s:f}", "count", report_number(count), "seconds",
			 (double)time / SEC);
}

static json_t *text_or_null(const char *text)
{
	return text[0] ? report_text(text) : json_null();
}

static json_t *row_report(const struct row *row)
{
	const Sheen__Drive *drive = row->drive;
	json_t *report = json_object();

	json_object_set_new(report, "target", report_text(row->name.text));
	json_object_set_new(report, "index",
			    row->ost ? report_number(row->ost->index) : json_null());
	json_object_set_new(report, "health", json_string(health_of(row)));
	json_object_set_new(report, "failing", text_or_null(drive->failing));
	json_object_set_new(report, "advice", text_or_null(drive->advice));
	json_object_set_new(report, "warning", text_or_null(drive->warning));
	json_object_set_new(report, "device", text_or_null(drive->device));
	json_object_set_new(report, "model", text_or_null(drive->model));
	json_object_set_new(report, "serial", text_or_null(drive->serial));
	json_object_set_new(report, "smart", smart_report(drive->smart));
	json_object_set_new(report, "smart_unread", text_or_null(drive->unread));
	json_object_set_new(report, "io_errors", report_number(drive->io_errors));
	json_object_set_new(report, "checksum_errors", report_number(drive->checksum_errors));
	json_object_set_new(report, "reads", work_report(drive->reads, drive->read_time));
	json_object_set_new(report, "writes", work_report(drive->writes, drive->write_time));
	json_object_set_new(report, "flushes", work_report(drive->flushes, drive->flush_time));
	return report;
}

json_t *drives_report(const Sheen__StatusReply *status)
{
	SCOPED(rows) struct rows rows = rows_of(status);
	json_t *report = json_array();

	for (size_t i = 0; i < rows.count; i++)
		json_array_append_new(report, row_report(&rows.at[i]));
	return report;
}

static void print_latency(uint64_t count, uint64_t time)
{
	if (count)
		printf(" %9.3f", (double)time / (double)count / MSEC);
	else
		printf(" %9s", "-");
}

static void print_counts(const struct row *row)
{
	const Sheen__Drive *drive = row->drive;
	SCOPED(heap) char *device = text_escape(drive->device[0] ? drive->device : "-");

	printf("%-16s %-8s %-10s %9" PRIu64 " %10" PRIu64, row->name.text, health_of(row), device,
	       drive->io_errors, drive->checksum_errors);
	print_latency(drive->reads, drive->read_time);
	print_latency(drive->writes, drive->write_time);
	print_latency(drive->flushes, drive->flush_time);
	putchar('\n');
}

static void print_smart(const struct row *row)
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
	SCOPED(rows) struct rows rows = rows_of(status);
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
		report_print(json_pack("{s:o}", "drives", drives_report(status)));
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
