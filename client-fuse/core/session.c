#include "client-fuse/core/session.h"

#include "client-fuse/core/caps.h"
#include "client-fuse/core/log.h"
#include "common/counters.h"
#include "common/log.h"
#include "proto/rules.h"

#define CLOSED_VOLUME_POLL (50 * MSEC)

struct open_change {
	struct list in_core;
	uint64_t number;
	enum opcode opcode;
};

void session_note_reach(struct core *core, const struct lnet_call *call)
{
	if (core->stopping || core->mds_away == !call->answered)
		return;
	core->mds_away = !call->answered;
	if (core->mds_away)
		log_warning("waiting for the MDS: %s", call->error.text);
	else
		log_info("the MDS is back");
}

/* -EIO if @client is not 0 and has been evicted: joining again may be waiting for the caller. */
static MAY_WAIT int await_live(struct core *core, uint64_t client)
{
	while (!core->stopping) {
		if (client && client != core->client)
			return -EIO;
		if (core->state == SESSION_LIVE)
			return 0;
		waitq_wait(&core->session_changed, NEVER);
	}
	return -ENOTCONN;
}

MAY_WAIT int session_await_lease(struct core *core)
{
	while (!core->stopping && (core->state != SESSION_LIVE || clock_now() >= core->lease_until))
		waitq_wait(&core->session_changed, NEVER);
	return core->stopping ? -ENOTCONN : 0;
}

static MAY_WAIT int call_until_answered(struct core *core, const struct caller *caller,
					struct lnet_call *call, unsigned flags, uint64_t number)
{
	struct lane *lane = core_lane(core);
	uint64_t first_client = core->client, first_era = core->era;
	Sheen__Context *context = *op_context(call->request);
	bool may_have_happened = false;

	/* A change must not go ahead without those that came before it. */
	if (!(flags & CALL_UNORDERED) && !log_flush(core) && (flags & CALL_ONCE))
		return -EIO;
	for (;;) {
		int err = await_live(core, flags & CALL_LEASED ? first_client : 0);

		if (err)
			return err;
		if ((flags & CALL_ONE_ERA) && core->era != first_era)
			return -EIO;
		if (core->client != first_client &&
		    ((flags & CALL_LEASED) || ((flags & CALL_ONCE) && may_have_happened)))
			return -EIO;

		uint64_t era = core->era;

		*context = core_context(core, caller);
		context->number = number;
		if (number)
			context->lowest_open =
				container_of(core->open_changes.next, struct open_change, in_core)
					->number;
		counter_add(client_mds_calls, 1);
		err = core_call(core, lane, lane->mds, call);
		if (call->opcode == OP_CREATE)
			core_stall_point(core, client_after_create);
		session_note_reach(core, call);

		if (call->answered && err == -EINPROGRESS) {
			core_pause(core, CLOSED_VOLUME_POLL);
			continue;
		}

		bool refused = call->answered && (err == -ERESTART || err == -ESHUTDOWN);

		if (call->answered && !refused && err != -ECANCELED && (err || era == core->era))
			return err;
		if (err == -EMSGSIZE)
			return -EIO;
		if (!err)
			message_free(call->reply);
		may_have_happened |= !refused;

		/* The keeper finds out what became of the session, and mends it. */
		waitq_wake_all(&core->keeper_wanted);
		if (era == core->era && !core->stopping)
			waitq_wait(&core->session_changed,
				   clock_now() + (lnet_error_is_lasting(err) ? SEC : 10 * MSEC));
	}
}

uint64_t session_oldest_create(const struct core *core)
{
	list_for_each(change, &core->open_changes, struct open_change, in_core)
		if (change->opcode == OP_CREATE)
			return change->number;
	return NEVER;
}

MAY_WAIT int session_call(struct core *core, const struct caller *caller, enum opcode opcode,
			  void *request, unsigned flags, void *reply)
{
	struct lnet_call call = { .opcode = opcode, .request = request };
	struct open_change change = { .opcode = opcode };
	Sheen__Context context;

	list_init(&change.in_core);
	if (flags & CALL_ONCE) {
		change.number = ++core->last_change;
		list_append(&core->open_changes, &change.in_core);
	}
	caps_charge(core, caller, rules_subject(opcode, request), CAP_OPERATIONS, 1);
	*op_context(request) = &context;
	int err = call_until_answered(core, caller, &call, flags, change.number);

	*op_context(request) = NULL;
	list_remove(&change.in_core);
	if (err)
		return err;
	if (reply)
		memcpy(reply, &call.reply, sizeof(call.reply));
	else
		message_free(call.reply);
	return 0;
}
