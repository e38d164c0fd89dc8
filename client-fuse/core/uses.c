#include "client-fuse/core/uses.h"

#include <sys/stat.h>

#include "client-fuse/core/session.h"
#include "common/fault.h"

#define REPORT_DELAY (50 * MSEC)
#define MAX_REPORTED 65536
/* From the answer to a lookup until the open that it was made for. */
#define OPENING_TIME (50 * MSEC)

Sheen__Use *uses_report(struct core *core)
{
	Sheen__Use report = SHEEN__USE__INIT;

	report.inos = core->used_inos;
	report.n_inos = min_u64(core->used_count, MAX_REPORTED);
	return report.n_inos ? message_copy(&report.base) : NULL;
}

static void forget_reported(struct core *core, const Sheen__Use *report)
{
	core->used_count -= report->n_inos;
	memmove(core->used_inos, core->used_inos + report->n_inos,
		core->used_count * sizeof(*core->used_inos));
	for (size_t i = 0; i < report->n_inos; i++) {
		SCOPED(node) struct node *node = node_find(core, report->inos[i]);

		node->unreported = false;
	}
}

static void report_uses(void *arg)
{
	struct core *core = arg;

	CORE_ENTER(core);
	while (core->used_count &&
	       core_pause(core, core->used_count < MAX_REPORTED ? REPORT_DELAY : 0)) {
		SCOPED(message) Sheen__Use *report = uses_report(core);

		if (fault_point(client_before_use) ||
		    session_call(core, NULL, OP_USE, report, 0, NULL))
			core_pause(core, REPORT_DELAY);
		else
			forget_reported(core, report);
	}
	core->reporting_uses = false;
}

/* A time from the future is that of a clock that is wrong, and vouches for nothing. */
static bool is_known(const struct node *node, uint64_t now)
{
	uint64_t half = node->core->grain / 2;
	uint64_t last = max_u64(node->used_at, node->record->read_at);

	return last > node->record->moved_at && now < last + half && last < now + half;
}

void uses_note(struct node *node)
{
	struct core *core = node->core;

	if (!core->grain || !node->record || !S_ISREG(node->record->mode) || node->unreported ||
	    ino_is_read_only(node->node.key))
		return;

	uint64_t now = clock_wall();

	if (is_known(node, now))
		return;
	if (core->used_count == core->used_capacity) {
		core->used_capacity = 2 * core->used_capacity + 1024;
		core->used_inos =
			xrealloc(core->used_inos, core->used_capacity * sizeof(*core->used_inos));
	}
	node->used_at = now;
	node->unreported = true;
	core->used_inos[core->used_count++] = node_ref(node)->node.key;
	if (!core->reporting_uses)
		fiber_spawn(report_uses, core);
	core->reporting_uses = true;
}

void uses_note_close(struct node *node)
{
	if (node->user_cached)
		uses_note(node);
}

void uses_take_grain(struct core *core, uint64_t grain)
{
	core->grain = grain;
	if (!grain || clock_now() < core->opens_noted_at + grain / 2)
		return;
	core->opens_noted_at = clock_now();
	for (struct tree_node *at = tree_first(&core->nodes); at; at = tree_next(at)) {
		struct node *node = container_of(at, struct node, node);

		if (node->opens > node->write_opens || (node->opens && node->user_cached))
			uses_note(node);
	}
}

static int look_at(struct core *core, const Sheen__InUse *in, Sheen__InUseReply *reply)
{
	CORE_ENTER(core);
	const struct node *node = node_find(core, in->ino);

	if (in->epoch != core->epoch)
		return -ESTALE;
	if (!node)
		return 0;
	reply->written = node->write_opens || node_is_uncommitted(node);
	reply->used = node->opens || node->unreported ||
		      (node->looked_up_at && clock_now() < node->looked_up_at + OPENING_TIME);
	return 0;
}

int uses_serve(struct lnet_request *request)
{
	Sheen__InUseReply reply = SHEEN__IN_USE_REPLY__INIT;
	int err = look_at(request->owner, request->in, &reply);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
}
