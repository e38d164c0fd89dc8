#include "proto/status.h"

bool status_target_is_in(const Sheen__Target *target, const char *pool)
{
	bool found = !pool[0];

	for (size_t i = 0; i < target->n_pools; i++)
		found |= !strcmp(target->pools[i], pool);
	return found && !target->replaced;
}

bool status_target_is_up(const Sheen__Target *target)
{
	return !target->replaced && target->state == SHEEN__TARGET_STATE__TARGET_STATE_UP;
}

const char *status_target_state(const Sheen__Target *target)
{
	if (target->replaced)
		return target->removed ? "removed" : "replaced";
	if (target->departure == SHEEN__DEPARTURE__DEPARTURE_DONE)
		return "drained";
	if (target->state == SHEEN__TARGET_STATE__TARGET_STATE_FAILED)
		return "failed";
	if (!status_target_is_up(target))
		return "down";
	return target->departure ? "draining" : "up";
}

Sheen__Space status_space(const Sheen__StatusReply *status, const char *pool)
{
	Sheen__Space sum = SHEEN__SPACE__INIT;

	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *target = status->map->targets[i];

		if (!status_target_is_in(target, pool) || !status_target_is_up(target) ||
		    !target->space)
			continue;
		sum.total_bytes += target->space->total_bytes;
		sum.used_bytes += target->space->used_bytes;
		sum.available_bytes += target->space->available_bytes;
	}
	if (status->mdt && !pool[0]) {
		sum.used_files = status->mdt->used_files;
		sum.available_files = status->mdt->available_files;
	}
	return sum;
}

json_t *status_pool_report(const Sheen__StatusReply *status, const char *name)
{
	Sheen__Space space = status_space(status, name);
	json_t *osts = json_array();

	for (size_t i = 0; i < status->map->n_targets; i++)
		if (status_target_is_in(status->map->targets[i], name))
			json_array_append_new(osts, report_number(status->map->targets[i]->index));

	json_t *report = json_pack("{s:o, s:o}", "name", report_text(name), "osts", osts);

	json_object_update_new(report, report_space(&space));
	return report;
}

static const Sheen__Drive unknown = SHEEN__DRIVE__INIT;

static const Sheen__Drive *find_drive(const Sheen__StatusReply *status, uint32_t id)
{
	for (size_t i = 0; i < status->n_drives; i++)
		if (status->drives[i]->id == id && status->drives[i]->drive)
			return status->drives[i]->drive;
	return &unknown;
}

struct drive_rows status_drives(const Sheen__StatusReply *status)
{
	struct drive_rows rows = { xcalloc(status->map->n_targets + 1, sizeof(*rows.at)), 1 };

	rows.at[0] = (struct drive_row){ target_name(status->fsname, true, 0), NULL,
					 find_drive(status, 0) };
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *ost = status->map->targets[i];

		if (!ost->replaced)
			rows.at[rows.count++] =
				(struct drive_row){ target_name(status->fsname, false, ost->index),
						    ost, find_drive(status, ost->id) };
	}
	return rows;
}

void drive_rows_cleanup(struct drive_rows *rows)
{
	free(rows->at);
}

const char *drive_row_health(const struct drive_row *row)
{
	if (row->drive->failing[0])
		return "failing";
	if (row->drive == &unknown || (row->ost && !status_target_is_up(row->ost)))
		return "unknown";
	return row->drive->warning[0] ? "warning" : "ok";
}

bool drive_row_endangers_data(const struct drive_row *row)
{
	return row->drive->failing[0] &&
	       !(row->ost && row->ost->departure == SHEEN__DEPARTURE__DEPARTURE_DONE);
}

static int check_drives(const Sheen__StatusReply *status, struct error *error)
{
	SCOPED(drive_rows) struct drive_rows rows = status_drives(status);
	const struct drive_row *first = NULL;
	size_t count = 0;

	for (size_t i = 0; i < rows.count; i++)
		if (drive_row_endangers_data(&rows.at[i]) && count++ == 0)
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

static json_t *row_report(const struct drive_row *row)
{
	const Sheen__Drive *drive = row->drive;
	json_t *report = json_object();

	json_object_set_new(report, "target", report_text(row->name.text));
	json_object_set_new(report, "index",
			    row->ost ? report_number(row->ost->index) : json_null());
	json_object_set_new(report, "health", json_string(drive_row_health(row)));
	json_object_set_new(report, "failing", report_text_or_null(drive->failing));
	json_object_set_new(report, "advice", report_text_or_null(drive->advice));
	json_object_set_new(report, "warning", report_text_or_null(drive->warning));
	json_object_set_new(report, "device", report_text_or_null(drive->device));
	json_object_set_new(report, "model", report_text_or_null(drive->model));
	json_object_set_new(report, "serial", report_text_or_null(drive->serial));
	json_object_set_new(report, "smart", smart_report(drive->smart));
	json_object_set_new(report, "smart_unread", report_text_or_null(drive->unread));
	json_object_set_new(report, "io_errors", report_number(drive->io_errors));
	json_object_set_new(report, "checksum_errors", report_number(drive->checksum_errors));
	json_object_set_new(report, "reads", work_report(drive->reads, drive->read_time));
	json_object_set_new(report, "writes", work_report(drive->writes, drive->write_time));
	json_object_set_new(report, "flushes", work_report(drive->flushes, drive->flush_time));
	return report;
}

json_t *status_drives_report(const Sheen__StatusReply *status)
{
	SCOPED(drive_rows) struct drive_rows rows = status_drives(status);
	json_t *report = json_array();

	for (size_t i = 0; i < rows.count; i++)
		json_array_append_new(report, row_report(&rows.at[i]));
	return report;
}

bool status_awaits_search(const Sheen__StatusReply *status)
{
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *target = status->map->targets[i];

		if (target->replaced && target->departure != SHEEN__DEPARTURE__DEPARTURE_DONE)
			return !status->n_stopped;
	}
	return false;
}

int status_check(const Sheen__StatusReply *status, struct error *error)
{
	const Sheen__Target *first = NULL;
	size_t count = 0;

	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *target = status->map->targets[i];

		if (!target->replaced && target->departure != SHEEN__DEPARTURE__DEPARTURE_DONE &&
		    !status_target_is_up(target) && count++ == 0)
			first = target;
	}
	if (count > 1)
		return error_set(error, -EHOSTDOWN,
				 "%zu OSTs are not up; start their servers, or see their logs",
				 count);
	if (first)
		return error_set(error, -EHOSTDOWN, "%s is %s; start its server, or see its log",
				 target_name(status->fsname, false, first->index).text,
				 status_target_state(first));
	if (status->recovering)
		return error_set(
			error, -EAGAIN,
			"the MDS is waiting for its clients after a restart; try again soon");
	if (status->rebuild && status->rebuild->degraded_files)
		return error_set(
			error, -EAGAIN, "%" PRIu64 " files lack some of their protection; %s",
			status->rebuild->degraded_files,
			status->rebuild->running ? "they are being rebuilt"
						 : "if that stays so, see the log of the MDS");
	if (status_awaits_search(status))
		return error_set(error, -EAGAIN,
				 "the MDS is looking for the files of a lost OST; try again soon");
	if (!status->map->n_targets)
		return error_set(error, -ENOSPC, "%s has no OST yet; make one with mkfs.sheen",
				 status->fsname);
	return check_drives(status, error);
}

const char *status_mds_state(const Sheen__StatusReply *status)
{
	return status->recovering ? "recovering" : "up";
}

json_t *status_ost_report(const Sheen__StatusReply *status, const Sheen__Target *ost)
{
	json_t *report = json_object();

	json_object_set_new(report, "name",
			    report_text(target_name(status->fsname, false, ost->index).text));
	json_object_set_new(report, "index", report_number(ost->index));
	json_object_set_new(report, "id", report_number(ost->id));
	json_object_set_new(report, "state", json_string(status_target_state(ost)));
	json_object_set_new(report, "nids", report_text(ost->nids));
	json_object_set_new(report, "domain", report_text(ost->domain));
	json_object_update_new(report, report_space(ost->space));
	json_object_set_new(report, "counters", report_counters(ost->counters, ost->n_counters));
	return report;
}

static json_t *mdt_report(const Sheen__StatusReply *status)
{
	json_t *report = json_object();

	json_object_set_new(report, "name", report_text(target_name(status->fsname, true, 0).text));
	json_object_set_new(report, "state", json_string(status_mds_state(status)));
	json_object_set_new(report, "nids", report_text(status->nids));
	json_object_set_new(report, "store",
			    json_string(status->shared_store ? "postgresql" : "rocksdb"));
	json_object_set_new(report, "standbys", report_number(status->standbys));
	json_object_update_new(report, report_space(status->mdt));
	return report;
}

json_t *status_report(const Sheen__StatusReply *status, bool healthy)
{
	json_t *report = json_object(), *osts = json_array(), *stopped = json_array();

	for (size_t i = 0; i < status->n_stopped; i++)
		json_array_append_new(stopped, report_text(status->stopped[i]));
	for (size_t i = 0; i < status->map->n_targets; i++)
		json_array_append_new(osts, status_ost_report(status, status->map->targets[i]));
	json_object_set_new(report, "healthy", json_boolean(healthy));
	json_object_set_new(report, "fsname", report_text(status->fsname));
	json_object_set_new(report, "epoch", report_number(status->epoch));
	json_object_set_new(report, "clients", report_number(status->clients));
	json_object_set_new(report, "jobs", report_number(status->jobs));
	json_object_set_new(report, "rebuild", report_rebuild(status->rebuild));
	json_object_set_new(report, "stopped", stopped);
	json_object_set_new(report, "mdt", mdt_report(status));
	json_object_set_new(report, "osts", osts);
	json_object_set_new(report, "drives", status_drives_report(status));
	json_object_set_new(report, "counters",
			    report_counters(status->counters, status->n_counters));
	return report;
}
