#include "client-fuse/core/access.h"

#include "client-fuse/core/session.h"
#include "client-fuse/core/uses.h"

#define REPORT_DELAY (200 * MSEC)
/* Past this many, as while the MDS is away, reads change no access time. */
#define MAX_UNREPORTED 65536
#define DAY (24 * 3600)

Sheen__Time access_time(const struct node *node)
{
	return node->read_at > node->record->atime_since ? time_from_nanoseconds(node->read_at)
							 : *node->record->atime;
}

bool access_is_due(const struct node *node)
{
	const Sheen__Inode *record = node->record;

	if (!record || node->core->config.no_access_times || ino_is_read_only(node->node.key))
		return false;

	Sheen__Time read = access_time(node), now = time_from_nanoseconds(clock_wall());

	/* A time in the future would make every read a change. */
	bool modified = !time_is_after(&read, record->mtime) && !time_is_after(record->mtime, &now);
	bool changed = !time_is_after(&read, record->ctime) && !time_is_after(record->ctime, &now);

	return modified || changed || read.seconds <= now.seconds - DAY ||
	       (node_is_uncommitted(node) && !time_is_after(&read, &node->written_at));
}

Sheen__Access *access_take_report(struct core *core)
{
	Sheen__Access report = SHEEN__ACCESS__INIT;

	report.inos = core->read_inos;
	report.times = core->read_times;
	report.n_inos = report.n_times = core->read_count;
	core->read_count = 0;
	return report.n_inos ? message_copy(&report.base) : NULL;
}

static void report_reads(void *arg)
{
	struct core *core = arg;

	CORE_ENTER(core);
	while (core->read_count && core_pause(core, REPORT_DELAY)) {
		SCOPED(message) Sheen__Access *request = access_take_report(core);

		if (request)
			session_call(core, NULL, OP_ACCESS, request, 0, NULL);
	}
	core->reporting_reads = false;
}

void access_note(struct node *node)
{
	struct core *core = node->core;

	uses_note(node);
	if (!access_is_due(node) || core->read_count == MAX_UNREPORTED)
		return;
	if (!core->read_inos) {
		core->read_inos = xcalloc(MAX_UNREPORTED, sizeof(uint64_t));
		core->read_times = xcalloc(MAX_UNREPORTED, sizeof(uint64_t));
	}
	node->read_at = clock_wall();
	core->read_inos[core->read_count] = node->node.key;
	core->read_times[core->read_count++] = node->read_at;
	if (!core->reporting_reads)
		fiber_spawn(report_reads, core);
	core->reporting_reads = true;
}
