/* sheen status */
#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/drives.h"
#include "tools/sheen/query.h"
#include "tools/sheen/rebuild.h"
#include "tools/sheen/report.h"

static int check_health(const Sheen__StatusReply *status, struct error *error)
{
	const Sheen__Target *first = NULL;
	size_t count = 0;

	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *target = status->map->targets[i];

		if (!target->replaced && target->departure != SHEEN__DEPARTURE__DEPARTURE_DONE &&
		    !query_target_is_up(target) && count++ == 0)
			first = target;
	}
	if (count > 1)
		return error_set(error, -EHOSTDOWN,
				 "%zu OSTs are not up; start their servers, or see their logs",
				 count);
	if (first)
		return error_set(error, -EHOSTDOWN, "%s is %s; start its server, or see its log",
				 target_name(status->fsname, false, first->index).text,
				 query_target_state(first));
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
	if (!status->map->n_targets)
		return error_set(error, -ENOSPC, "%s has no OST yet; make one with mkfs.sheen",
				 status->fsname);
	return drives_check(status, error);
}

static void print_target(const char *name, const char *state, const Sheen__Space *space,
			 const char *domain, const char *nids)
{
	SCOPED(heap) char *safe_domain = text_escape(domain);
	SCOPED(heap) char *safe_nids = text_escape(nids);

	printf("%-16s %-10s %7s %9s  %-12s %s\n", name, state,
	       text_size(space ? space->used_bytes : 0).text,
	       text_size(space ? space->available_bytes : 0).text, safe_domain, safe_nids);
}

static const char *mds_state(const Sheen__StatusReply *status)
{
	return status->recovering ? "recovering" : "up";
}

static void print_rebuild(const Sheen__StatusReply *status)
{
	const Sheen__Rebuild *rebuild = status->rebuild;
	SCOPED(heap) char *progress = rebuild_describe(rebuild);

	if (rebuild->degraded_files || rebuild->moving_files)
		printf("rebuild: %s\n", progress);
	for (size_t i = 0; i < status->n_stopped; i++) {
		SCOPED(heap) char *stopped = text_escape(status->stopped[i]);

		printf("stopped: %s\n", stopped);
	}
	if (rebuild->lost_files)
		printf("lost: %" PRIu64 " files have lost data, and 'sheen fsck' lists them\n",
		       rebuild->lost_files);
}

static void print_status(const Sheen__StatusReply *status, bool healthy)
{
	printf("%s: %s\n", status->fsname, healthy ? "healthy" : "degraded");
	printf("epoch %" PRIu64 ", clients %u, jobs waiting %" PRIu64 "\n", status->epoch,
	       status->clients, status->jobs);
	if (status->shared_store)
		printf("metadata in PostgreSQL, standbys %u\n", status->standbys);
	if (status->rebuild)
		print_rebuild(status);
	drives_print_troubles(status);
	putchar('\n');
	printf("%-16s %-10s %7s %9s  %-12s %s\n", "TARGET", "STATE", "USED", "AVAILABLE", "DOMAIN",
	       "NIDS");
	print_target(target_name(status->fsname, true, 0).text, mds_state(status), status->mdt, "-",
		     status->nids);
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *ost = status->map->targets[i];

		print_target(target_name(status->fsname, false, ost->index).text,
			     query_target_state(ost), ost->space, ost->domain, ost->nids);
	}
}

static json_t *ost_report(const Sheen__StatusReply *status, const Sheen__Target *ost)
{
	json_t *report = json_object();

	json_object_set_new(report, "name",
			    report_text(target_name(status->fsname, false, ost->index).text));
	json_object_set_new(report, "index", report_number(ost->index));
	json_object_set_new(report, "id", report_number(ost->id));
	json_object_set_new(report, "state", json_string(query_target_state(ost)));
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
	json_object_set_new(report, "state", json_string(mds_state(status)));
	json_object_set_new(report, "nids", report_text(status->nids));
	json_object_set_new(report, "store",
			    json_string(status->shared_store ? "postgresql" : "rocksdb"));
	json_object_set_new(report, "standbys", report_number(status->standbys));
	json_object_update_new(report, report_space(status->mdt));
	return report;
}

static json_t *status_report(const Sheen__StatusReply *status, bool healthy)
{
	json_t *report = json_object(), *osts = json_array(), *stopped = json_array();

	for (size_t i = 0; i < status->n_stopped; i++)
		json_array_append_new(stopped, report_text(status->stopped[i]));
	for (size_t i = 0; i < status->map->n_targets; i++)
		json_array_append_new(osts, ost_report(status, status->map->targets[i]));
	json_object_set_new(report, "healthy", json_boolean(healthy));
	json_object_set_new(report, "fsname", report_text(status->fsname));
	json_object_set_new(report, "epoch", report_number(status->epoch));
	json_object_set_new(report, "clients", report_number(status->clients));
	json_object_set_new(report, "jobs", report_number(status->jobs));
	json_object_set_new(report, "rebuild", rebuild_report(status->rebuild));
	json_object_set_new(report, "stopped", stopped);
	json_object_set_new(report, "mdt", mdt_report(status));
	json_object_set_new(report, "osts", osts);
	json_object_set_new(report, "drives", drives_report(status));
	json_object_set_new(report, "counters",
			    report_counters(status->counters, status->n_counters));
	return report;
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
	if (err) {
		if (request.json)
			report_print(json_pack("{s:b, s:o}", "healthy", false, "error",
					       report_text(error.text)));
		return cli_finish(err, &error);
	}

	err = check_health(status, &error);
	if (request.json)
		report_print(status_report(status, !err));
	else
		print_status(status, !err);
	return cli_finish(err, &error);
}

const struct command command_status = {
	.name = "status",
	.summary = "show the health of the servers",
	.help = "Usage: sheen status [--json] MOUNT\n"
		"       sheen status [--json] --mgsnode NIDS --key FILE\n"
		"Lists the targets and their state, and how far a rebuild is. Exits with 1 unless\n"
		"the MDS is serving, every OST is up, every file has its protection, and no\n"
		"failing drive holds anything.\n"
		"\n"
		"  --mgsnode NIDS  ask this MDS, with no mount\n"
		"  --key FILE      the file system's key, for --mgsnode\n"
		"  --json          as JSON, with the servers' counters\n"
		"\n"
		"Example:\n"
		"  sheen status /scratch\n",
	.run = run,
};
