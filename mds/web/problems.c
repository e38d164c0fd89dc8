#include "mds/web/problems.h"

#include "common/text.h"

#define NEARLY_FULL 0.9
/* A forecast is a problem if the day is this near, and it rests on so long a time. */
#define SOON (24 * 3600)
#define LEAST_SPAN (600 * SEC)

struct problems {
	json_t *critical, *warnings;
};

/* Frees @text. */
static void add(struct problems *problems, bool critical, char *text, const char *advice)
{
	json_array_append_new(critical ? problems->critical : problems->warnings,
			      json_pack("{s:s, s:o, s:o}", "severity",
					critical ? "critical" : "warning", "text",
					report_text(text), "advice", report_text(advice)));
	free(text);
}

static bool is_nearly_full(const Sheen__Space *space)
{
	return space->total_bytes &&
	       (double)space->used_bytes >=
		       NEARLY_FULL * (double)(space->used_bytes + space->available_bytes);
}

static void check_files(struct problems *problems, const Sheen__StatusReply *status)
{
	const Sheen__Rebuild *rebuild = status->rebuild;

	if (rebuild->lost_files)
		add(problems, true,
		    xasprintf("Files that have lost data: %" PRIu64, rebuild->lost_files),
		    "'sheen find MOUNT --lost' lists them. Restore or remove each.");
	if (rebuild->degraded_files)
		add(problems, false,
		    xasprintf("Files that lack some protection: %" PRIu64, rebuild->degraded_files),
		    rebuild->running ? "They are being rebuilt. Stop no other OST meanwhile."
				     : "Start the OSTs that are away, and stop no other.");
	else if (status_awaits_search(status))
		add(problems, false, xstrdup("The MDS is looking for the files of a lost OST"),
		    "Wait, and stop no other OST meanwhile.");
	for (size_t i = 0; i < status->n_stopped; i++)
		add(problems, false, xstrdup(status->stopped[i]), "See the log of the MDS.");
}

static void check_mds(struct problems *problems, const Sheen__StatusReply *status)
{
	if (status->recovering)
		add(problems, false, xstrdup("The MDS is waiting for its clients after a restart"),
		    "Wait: this lasts mds.client_timeout at most, or its old value if that has "
		    "just been lowered.");
	if (status->shared_store && !status->standbys)
		add(problems, false, xstrdup("The MDS has no standby"),
		    "Mount the MDT on a second host.");
	if (is_nearly_full(status->mdt))
		add(problems, true, xstrdup("The MDT is nearly full"),
		    "Remove files or snapshots, lower mds.audit_size, or enlarge its disk.");
	if (!status->map->n_targets)
		add(problems, true, xstrdup("There is no OST"),
		    "Run 'sheen up --format' on a host that has one.");
}

static void check_ost(struct problems *problems, const struct target_overview *target)
{
	const Sheen__Target *ost = target->ost;
	bool failed = ost->state == SHEEN__TARGET_STATE__TARGET_STATE_FAILED;

	if (ost->departure == SHEEN__DEPARTURE__DEPARTURE_DONE)
		return;
	if (!status_target_is_up(ost)) {
		SCOPED(heap)
		char *advice = xasprintf("%s If it is gone for good, 'sheen ost fail MOUNT %" PRIu32
					 "' rebuilds its protected files at once.",
					 failed ? "Its disk gave an error: see its log."
						: "Start its server.",
					 ost->index);

		add(problems, true,
		    xasprintf("%s %s", target->name.text, failed ? "has failed" : "is down"),
		    advice);
	} else if (is_nearly_full(ost->space)) {
		add(problems, false, xasprintf("%s is nearly full", target->name.text),
		    "If others have room, 'sheen rebalance MOUNT' moves files there.");
	}
}

static void check_rails(struct problems *problems, const struct target_overview *target)
{
	for (size_t i = 0; target->traffic && i < target->traffic->n_rails; i++)
		if (!target->traffic->rails[i]->up)
			add(problems, false,
			    xasprintf("The rail %s of %s has no link",
				      target->traffic->rails[i]->nid, target->name.text),
			    "Check its cable and its switch. The other rails carry the traffic.");
}

static void check_drive(struct problems *problems, const struct drive_row *row)
{
	if (drive_row_endangers_data(row))
		add(problems, true,
		    xasprintf("The drive of %s is failing: %s", row->name.text,
			      row->drive->failing),
		    row->drive->advice);
	else if (!strcmp(drive_row_health(row), "warning"))
		add(problems, false,
		    xasprintf("The drive of %s: %s", row->name.text, row->drive->warning),
		    "'sheen drives MOUNT' has its figures.");
}

static void check_pool(struct problems *problems, const struct pool_overview *pool)
{
	static const char advice[] = "Remove files or snapshots, or add OSTs.";
	const char *kind = pool->name[0] ? "The pool " : "The file system";
	double left = pool_seconds_until_full(pool);

	/* With no OST up nothing is available, which is another problem. */
	if (is_nearly_full(&pool->space) &&
	    (double)pool->space.used_bytes > (double)pool->space.total_bytes / 2)
		add(problems, false, xasprintf("%s%s is nearly full", kind, pool->name), advice);
	else if (left > 0 && left < SOON && pool->span >= LEAST_SPAN)
		add(problems, false,
		    xasprintf("%s%s will be full in %.1f hours at this rate", kind, pool->name,
			      left / 3600),
		    advice);
}

json_t *problems_report(const struct overview *overview)
{
	SCOPED(drive_rows) struct drive_rows drives = status_drives(overview->status);
	struct problems problems = { json_array(), json_array() };

	check_files(&problems, overview->status);
	check_mds(&problems, overview->status);
	for (size_t i = 0; i < overview->target_count; i++) {
		if (overview->targets[i].ost)
			check_ost(&problems, &overview->targets[i]);
		check_rails(&problems, &overview->targets[i]);
	}
	for (size_t i = 0; i < drives.count; i++)
		check_drive(&problems, &drives.at[i]);
	for (size_t i = 0; i < overview->pool_count; i++)
		check_pool(&problems, &overview->pools[i]);
	json_array_extend(problems.critical, problems.warnings);
	json_decref(problems.warnings);
	return problems.critical;
}
