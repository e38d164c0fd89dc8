/* sheen status */
#include "common/target.h"
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/drives.h"
#include "tools/sheen/query.h"
#include "tools/sheen/rebuild.h"
#include "tools/sheen/report.h"

static void print_target(const char *name, const char *state, const Sheen__Space *space,
			 const char *domain, const char *nids)
{
	SCOPED(heap) char *safe_domain = text_escape(domain);
	SCOPED(heap) char *safe_nids = text_escape(nids);

	printf("%-16s %-10s %7s %9s  %-12s %s\n", name, state,
	       text_size(space ? space->used_bytes : 0).text,
	       text_size(space ? space->available_bytes : 0).text, safe_domain, safe_nids);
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
	print_target(target_name(status->fsname, true, 0).text, status_mds_state(status),
		     status->mdt, "-", status->nids);
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *ost = status->map->targets[i];

		print_target(target_name(status->fsname, false, ost->index).text,
			     status_target_state(ost), ost->space, ost->domain, ost->nids);
	}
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

	err = status_check(status, &error);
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
