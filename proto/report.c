#include "proto/report.h"

#include "common/settings.h"
#include "common/text.h"

json_t *report_text(const char *text)
{
	SCOPED(heap) char *escaped = text_escape(text);

	return json_string(escaped);
}

json_t *report_text_or_null(const char *text)
{
	return text && text[0] ? report_text(text) : json_null();
}

json_t *report_number(uint64_t number)
{
	return json_integer((json_int_t)min_u64(number, INT64_MAX));
}

json_t *report_space(const Sheen__Space *space)
{
	static const Sheen__Space none = SHEEN__SPACE__INIT;
	json_t *report = json_object();

	if (!space)
		space = &none;
	json_object_set_new(report, "total_bytes", report_number(space->total_bytes));
	json_object_set_new(report, "used_bytes", report_number(space->used_bytes));
	json_object_set_new(report, "available_bytes", report_number(space->available_bytes));
	json_object_set_new(report, "used_files", report_number(space->used_files));
	json_object_set_new(report, "available_files", report_number(space->available_files));
	return report;
}

json_t *report_counters(Sheen__Counter *const *counters, size_t count)
{
	json_t *report = json_object();

	for (size_t i = 0; i < count; i++)
		json_object_set_new(report, counters[i]->name, report_number(counters[i]->value));
	return report;
}

void report_cleanup(json_t **report)
{
	json_decref(*report);
}

json_t *report_rebuild(const Sheen__Rebuild *rebuild)
{
	if (!rebuild)
		return json_null();
	return json_pack("{s:b, s:o, s:o, s:o, s:o, s:o, s:o}", "running", rebuild->running,
			 "degraded_files", report_number(rebuild->degraded_files), "moving_files",
			 report_number(rebuild->moving_files), "lost_files",
			 report_number(rebuild->lost_files), "bytes_done",
			 report_number(rebuild->bytes_done), "bytes_left",
			 report_number(rebuild->bytes_left), "seconds_left",
			 rebuild->time_left ? report_number(rebuild->time_left / SEC + 1)
					    : json_null());
}

double report_queued_ms(const Sheen__Activity *job)
{
	return (double)job->queued / MSEC / (double)max_u64(job->calls + job->operations, 1);
}

json_t *report_job(const Sheen__Activity *job)
{
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:f, s:b}", "job",
			 *job->job ? report_text(job->job) : json_null(), "user",
			 job->others ? json_null() : report_number(job->user), "volume",
			 job->others ? json_null() : report_number(job->volume), "read_bytes",
			 report_number(job->read), "written_bytes", report_number(job->written),
			 "calls", report_number(job->calls), "operations",
			 report_number(job->operations), "queued_ms", report_queued_ms(job),
			 "capped", job->capped);
}

const char *report_kept_value(const Sheen__Params *kept, int index)
{
	for (size_t i = 0; i < kept->n_params; i++)
		if (settings_find_name(kept->params[i]->name, NULL) == index)
			return kept->params[i]->value;
	return NULL;
}

json_t *report_params(const Sheen__Params *kept, const bool *chosen)
{
	json_t *listed = json_array();

	for (int i = 0; i < SETTING_COUNT; i++) {
		const struct setting *setting = &settings_table[i];
		const char *value = report_kept_value(kept, i);

		if (chosen && !chosen[i])
			continue;
		json_array_append_new(listed,
				      json_pack("{s:s++, s:o, s:b, s:s, s:s, s:s}", "name",
						setting->section, ".", setting->key, "value",
						report_text(value ? value : setting->preset), "set",
						value != NULL, "default", setting->preset,
						"applies", setting_scope_name(setting->scope),
						"meaning", setting->help));
	}
	return json_pack("{s:o}", "params", listed);
}

json_t *report_volume(const Sheen__VolumeReport *volume)
{
	return json_pack(
		"{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:b}", "number", report_number(volume->number),
		"path", report_text(volume->path), "size", report_number(volume->size),
		"used_bytes", report_number(volume->used_bytes), "used_files",
		report_number(volume->used_files), "share", report_number(volume->share),
		"snapshots", report_number(volume->snapshots), "restoring", volume->restoring);
}

json_t *report_gauge(const Sheen__Gauge *gauge, uint64_t now)
{
	uint64_t left = gauge->expires - min_u64(gauge->expires, now);

	return json_pack("{s:o, s:o, s:o, s:o, s:o}", "used", report_number(gauge->used), "soft",
			 report_number(gauge->soft), "hard", report_number(gauge->hard), "grace",
			 report_number(gauge->grace / SEC), "grace_left",
			 gauge->expires ? report_number(round_up(left, SEC) / SEC) : json_null());
}

const char *report_client_state(const Sheen__ClientReport *client)
{
	if (client->absent)
		return "awaited";
	return client->nid[0] ? "connected" : "away";
}

json_t *report_client(const Sheen__ClientReport *client)
{
	return json_pack("{s:o, s:s, s:f, s:o, s:o}", "id", report_number(client->id), "state",
			 report_client_state(client), "silent_seconds",
			 (double)client->silent / SEC, "nid", report_text(client->nid), "name",
			 report_text(client->name));
}
