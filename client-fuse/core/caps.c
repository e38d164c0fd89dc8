#include "client-fuse/core/caps.h"

#include "client-fuse/core/file.h"
#include "proto/rules.h"
#include "proto/volume.h"

#define ASKING_TIME SEC
/* A job that has used up a purchase within this time asks for more the next time. */
#define BUYING_INTERVAL (50 * MSEC)
/* How soon a wait notices that the caps have changed, or that the client is leaving. */
#define LOOK_INTERVAL (100 * MSEC)

/* What a caller that has gone still does is left as its job's debt, for others may wait behind it.
 */
static MAY_WAIT bool is_abandoned(const struct cap_hold *hold)
{
	struct core *core = hold->core;
	const struct core_hooks *hooks = &core->config.hooks;

	if (hold->abandoned || !hooks->is_deserted)
		return hold->abandoned && *hold->abandoned;
	monitor_leave(&core->monitor);

	bool deserted = hooks->is_deserted(hooks->owner);

	monitor_enter(&core->monitor);
	return deserted;
}

static MAY_WAIT bool still_applies(const struct cap_hold *hold)
{
	const struct core *core = hold->core;

	return !is_abandoned(hold) && core->jobs->caps_stamp == hold->stamp && !core->draining &&
	       !core->stopping;
}

/* Sets reply->rate only if the MDS answers. It is tried once, so no cap waits for a restart. */
static MAY_WAIT bool ask(struct core *core, const struct caller *caller, Sheen__Buy request,
			 Sheen__BuyReply *reply)
{
	Sheen__Context context = core_context(core, caller);
	struct lnet_call call = { .opcode = OP_BUY,
				  .request = &request.base,
				  .deadline = clock_now() + ASKING_TIME };
	struct lane *lane = core_lane(core);

	request.context = &context;
	if (core->mds_away || core_call(core, lane, lane->mds, &call))
		return false;

	SCOPED(message) Sheen__BuyReply *answer = call.reply;

	/* The caps may have changed since the last renewal, and the rate is of the new ones. */
	core->jobs->caps_stamp = reply->caps_stamp = answer->caps_stamp;
	reply->rate = answer->rate;
	reply->delay = answer->delay;
	reply->granted = request.needed + min_u64(answer->granted - request.needed, request.spare);
	return true;
}

static MAY_WAIT void buy(const struct caller *caller, const struct cap_hold *hold)
{
	struct core *core = hold->core;
	struct job_cap *cap = &hold->job->caps[hold->kind];
	Sheen__Buy request = SHEEN__BUY__INIT;
	Sheen__BuyReply reply = SHEEN__BUY_REPLY__INIT;

	request.volume = hold->job->flow.name.volume;
	request.operations = hold->kind == CAP_OPERATIONS;
	request.needed = min_u64((int64_t)hold->amount - cap->credit, RULES_MAX_PURCHASE);
	request.spare = clock_now() < cap->bought_at + BUYING_INTERVAL
				? min_u64(2 * cap->spare + request.needed, RULES_MAX_PURCHASE)
				: cap->spare / 2;
	if (!ask(core, caller, request, &reply)) {
		/* Until the MDS is back, this client keeps to the whole cap by itself. */
		reply.rate = cap->rate;
		reply.granted = request.needed;
		reply.delay = cap->rate ? request.needed * SEC / cap->rate : 0;
	} else {
		cap->stamp = reply.caps_stamp;
	}

	uint64_t now = clock_now(), until = now + min_u64(reply.delay, NEVER - now);

	cap->rate = reply.rate;
	cap->spare = reply.granted - request.needed;
	for (; now < until && still_applies(hold); now = clock_now())
		fiber_sleep(min_u64(until - now, LOOK_INTERVAL));
	cap->credit += (int64_t)reply.granted;
	cap->bought_at = now;
}

static bool is_uncapped(const struct job_cap *cap, uint64_t stamp)
{
	return cap->stamp == stamp && !cap->rate;
}

/* What was bought or owed under other caps counts for nothing. */
static void forget_old_caps(struct job_cap *cap, uint64_t stamp)
{
	if (cap->stamp && cap->stamp != stamp) {
		cap->stamp = cap->spare = 0;
		cap->credit = 0;
	}
}

MAY_WAIT void caps_await(struct core *core, const struct caller *caller, uint64_t ino,
			 enum cap_kind kind, uint64_t amount, struct cap_hold *hold)
{
	if (!caps_exist(core))
		return;

	struct job *job = job_of(core, caller, ino);
	struct job_cap *cap = &job->caps[kind];

	if (is_uncapped(cap, core->jobs->caps_stamp))
		return;
	*hold = (struct cap_hold){ core, job, kind, 0, amount, hold->abandoned };
	job->flow.pins++;
	mutex_lock(&cap->buying);
	for (;;) {
		hold->stamp = core->jobs->caps_stamp;
		forget_old_caps(cap, hold->stamp);
		if (!hold->stamp || is_uncapped(cap, hold->stamp) ||
		    cap->credit >= (int64_t)amount || !still_applies(hold))
			break;
		buy(caller, hold);
	}
	cap->credit -= (int64_t)amount;
	mutex_unlock(&cap->buying);
}

MAY_WAIT void caps_await_bytes(struct core_file *file, uint64_t amount, struct cap_hold *hold)
{
	caps_await(file->node->core, &file->caller, file->node->node.key, CAP_BYTES, amount, hold);
}

void cap_hold_cleanup(struct cap_hold *hold)
{
	if (!hold->job)
		return;
	hold->job->caps[hold->kind].credit += (int64_t)hold->amount;
	hold->job->flow.pins--;
	hold->job = NULL;
}

void caps_charge(struct core *core, const struct caller *caller, uint64_t ino, enum cap_kind kind,
		 uint64_t amount)
{
	if (!caps_exist(core) || !caller || !ino)
		return;

	struct job_cap *cap = &job_of(core, caller, ino)->caps[kind];

	if (!is_uncapped(cap, core->jobs->caps_stamp))
		cap->credit -= (int64_t)amount;
}

bool caps_allow_ahead(struct core_file *file)
{
	struct core *core = file->node->core;

	if (!caps_exist(core))
		return true;

	const struct job_cap *cap =
		&job_of(core, &file->caller, file->node->node.key)->caps[CAP_BYTES];

	return !cap->rate || cap->credit > 0;
}

MAY_WAIT void core_begin_operation(struct core *core, const struct caller *caller, uint64_t ino,
				   struct cap_hold *hold)
{
	if (!caps_exist(core))
		return;

	CORE_ENTER(core);
	caps_await(core, caller, ino, CAP_OPERATIONS, 1, hold);
}

MAY_WAIT void core_begin_write(struct core_file *file, uint64_t size, struct cap_hold *hold)
{
	if (!caps_exist(file->node->core))
		return;

	CORE_ENTER(file->node->core);
	caps_await_bytes(file, size, hold);
}

void core_end_operation(struct cap_hold *hold)
{
	if (!hold->job)
		return;

	CORE_ENTER(hold->core);
	cap_hold_cleanup(hold);
}
