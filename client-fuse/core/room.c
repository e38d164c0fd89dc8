#include "client-fuse/core/room.h"

#include "client-fuse/core/flush.h"
#include "client-fuse/core/locks_owner.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/rows.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"

#define FIRST_PAUSE (2 * MSEC)
#define LONGEST_PAUSE (100 * MSEC)
/* The MDS waits twice as long for an answer. */
#define ANSWER_WITHIN (500 * MSEC)

static MAY_WAIT int ask_for_room(struct core *core, uint32_t target, bool *settled)
{
	SCOPED(message) Sheen__MakeRoomReply *reply = NULL;
	Sheen__MakeRoom request = SHEEN__MAKE_ROOM__INIT;

	/* Each takes an urgent credit, which the log and the releases that it waits for need too.
	 */
	while (core->room_calls > core->settings->net_credits / 8)
		waitq_wait(&core->cleaned, NEVER);
	core->room_calls++;
	request.target = target;

	int err = session_call(core, NULL, OP_MAKE_ROOM, &request, CALL_LEASED, &reply);

	core->room_calls--;
	waitq_wake_all(&core->cleaned);
	*settled = !err && reply->settled;
	return err;
}

MAY_WAIT bool room_seek(struct room_search *search, struct core *core, uint32_t target)
{
	if (search->settled || !core->client)
		return false;
	if (search->deadline &&
	    (clock_now() > search->deadline || !core_pause(core, search->pause)))
		return false;
	if (ask_for_room(core, target, &search->settled))
		return false;
	/* From the first answer on, for the MDS may have been away. */
	if (!search->deadline)
		search->deadline = clock_now() + core->timeout + OPS_ROOM_PATIENCE;
	search->pause = min_u64(FIRST_PAUSE + 2 * search->pause, LONGEST_PAUSE);
	return true;
}

MAY_WAIT bool room_spill(struct node *node, const struct caller *caller, uint64_t offset,
			 uint64_t object)
{
	Sheen__Spill request = SHEEN__SPILL__INIT;
	uint64_t start;
	const Sheen__Component *component =
		layout_component_at(node->record->layout, offset, &start);

	if (component->object != object)
		return true;
	request.ino = node->node.key;
	request.offset = offset;
	request.object = object;
	if (!component->pool[0] ||
	    node_call(node->core, caller,
		      &(struct node_call){ .opcode = OP_SPILL, .request = &request }))
		return false;
	return layout_component_at(node->record->layout, offset, &start)->object != object;
}

/* Tells whether all that was charged has been answered. */
static MAY_WAIT bool return_grant(struct target *target, uint64_t limit, uint64_t deadline)
{
	struct core *core = target->core;

	target_return_grant(target, limit);
	list_for_each(node, &core->uncommitted, struct node, in_uncommitted) {
		if (node->tail && (node->tail->target == target || node->tail->place.protected))
			flush_seal(node);
		rows_release(node, false);
	}
	while (target->settled < target->charged && !waitq_wait(&core->cleaned, deadline))
		continue;
	return target->settled == target->charged;
}

static bool is_open(struct core *core, uint64_t ino)
{
	const struct node *node = node_find(core, ino);

	return node && node->opens;
}

/* The kernel reports a close late. */
static MAY_WAIT bool is_still_open(struct core *core, uint64_t ino, uint64_t deadline)
{
	lock_catch_up *catch_up = core->locks->catch_up;

	if (catch_up && is_open(core, ino) && clock_now() < deadline) {
		monitor_leave(&core->monitor);
		catch_up(core->config.hooks.owner, ino, true, deadline);
		monitor_enter(&core->monitor);
	}
	return is_open(core, ino);
}

static MAY_WAIT int give_back(struct core *core, const Sheen__GiveBack *in,
			      Sheen__GiveBackReply *reply, Sheen__GrantState *grant)
{
	uint64_t deadline = clock_now() + ANSWER_WITHIN;

	CORE_ENTER(core);
	if (in->client != core->client)
		return -ESTALE;
	for (size_t i = 0; i < in->n_orphans; i++)
		if (is_still_open(core, in->orphans[i], deadline))
			reply->open[reply->n_open++] = in->orphans[i];

	if (in->target) {
		struct target *target = target_get(core, in->target);

		reply->busy = !return_grant(target, in->limit, deadline);
		*grant = target_grant_state(target);
		reply->grant = grant;
	} else if (!in->n_orphans) {
		reply->busy = !log_drain(core, deadline);
	}
	return in->client == core->client ? 0 : -ESTALE;
}

MAY_WAIT int room_serve(struct lnet_request *request)
{
	const Sheen__GiveBack *in = request->in;
	SCOPED(heap) uint64_t *open = xcalloc(in->n_orphans + 1, sizeof(*open));
	Sheen__GiveBackReply reply = SHEEN__GIVE_BACK_REPLY__INIT;
	Sheen__GrantState grant;

	reply.open = open;

	int err = give_back(request->owner, in, &reply, &grant);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
}
