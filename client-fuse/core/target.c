#include "client-fuse/core/target.h"

#include "client-fuse/core/session.h"
#include "common/log.h"
#include "common/target.h"

#define RETRY (50 * MSEC)
#define LOOK_UP_INTERVAL (200 * MSEC)
#define PROBE_INTERVAL (100 * MSEC)
#define PROBE_TIME (2 * SEC)
#define RESTART_TIME SEC
#define SLOW_MEMORY (30 * SEC)
#define FIRST_GRANT (8 * MIB)
#define LARGEST_GRANT TIB

struct target *target_get(struct core *core, uint32_t id)
{
	struct target *target = tree_item(tree_find(&core->targets, id, 0), struct target, node);

	if (target)
		return target;
	target = xcalloc(1, sizeof(*target));
	target->node.key = id;
	target->core = core;
	list_init(&target->channels);
	tree_insert(&core->targets, &target->node);
	return target;
}

void target_free_all(struct core *core)
{
	struct target *target;

	while ((target = tree_item(tree_first(&core->targets), struct target, node))) {
		tree_remove(&core->targets, &target->node);
		free(target->nids);
		free(target);
	}
}

struct target *target_learn(struct core *core, const Sheen__Target *entry)
{
	struct target *target = target_get(core, entry->id);
	struct nid_list nids;

	if (nid_list_parse(&nids, entry->nids, NULL))
		return target;
	if (!target->nids)
		target->nids = xmalloc(sizeof(nids));
	*target->nids = nids;
	target->index = entry->index;
	target->replaced = entry->replaced;
	target->failed = entry->state == SHEEN__TARGET_STATE__TARGET_STATE_FAILED;
	target->known = true;
	target->nids_version++;
	return target;
}

MAY_WAIT int target_look_up(struct target *target)
{
	SCOPED(message) Sheen__StatusReply *reply = NULL;
	Sheen__Status request = SHEEN__STATUS__INIT;

	request.first_target = target->node.key;
	request.max_targets = 1;
	target->looked_up_at = clock_now();

	int err = session_call(target->core, NULL, OP_STATUS, &request,
			       CALL_LEASED | CALL_UNORDERED, &reply);

	if (err)
		return err;
	if (reply->map && reply->map->n_targets)
		target_learn(target->core, reply->map->targets[0]);
	return target->known ? 0 : -EIO;
}

Sheen__Address target_address(struct target *target)
{
	Sheen__Address address = SHEEN__ADDRESS__INIT;

	address.fs_uuid =
		(ProtobufCBinaryData){ sizeof(target->core->fs_uuid), target->core->fs_uuid };
	address.target = target->node.key;
	return address;
}

/* Outside the monitor, since dropping a connection calls back into the core. */
struct lnet_peer *target_peer(struct target *target, struct lane *lane)
{
	struct lane_peer *ost =
		tree_item(tree_find(&lane->osts, target->node.key, 0), struct lane_peer, node);

	if (ost && ost->nids_version == target->nids_version)
		return ost->peer;
	if (!ost) {
		ost = xcalloc(1, sizeof(*ost));
		ost->node.key = target->node.key;
		ost->peer = lnet_peer_new(lane->net, target->nids);
		tree_insert(&lane->osts, &ost->node);
	}

	struct nid_list nids = *target->nids;

	ost->nids_version = target->nids_version;
	monitor_leave(&target->core->monitor);
	lnet_peer_set_nids(ost->peer, &nids);
	monitor_enter(&target->core->monitor);
	return ost->peer;
}

MAY_WAIT int target_try_call(struct target *target, struct lnet_call *call)
{
	struct lane *lane = core_lane(target->core);

	return core_call(target->core, lane, lane->closed ? NULL : target_peer(target, lane), call);
}

static void note_reach(struct target *target, bool away, const struct lnet_call *call)
{
	if (target->away == away || target->core->stopping)
		return;

	struct target_name name = target_name(target->core->config.fsname, false, target->index);

	target->away = away;
	if (away)
		log_warning("waiting for %s: %s", name.text, call->error.text);
	else
		log_info("%s is back", name.text);
}

/*
 * ENXIO: another target has its address now. EIO: it is out of service, and a write that is kept
 * until it has been restarted is not lost.
 */
static bool is_away(const struct lnet_call *call, int err)
{
	if (!call->answered)
		return err != -EMSGSIZE && err != -EFAULT;
	return err == -ENXIO || err == -ECANCELED || err == -EAGAIN ||
	       (err == -EIO && call->opcode == OP_WRITE);
}

static MAY_WAIT void look_up_again(struct target *target)
{
	if (!target->core->mds_away && clock_now() > target->looked_up_at + LOOK_UP_INTERVAL)
		target_look_up(target);
}

MAY_WAIT int target_call(struct target *target, struct lnet_call *call, uint64_t client)
{
	struct core *core = target->core;
	int err = target->known || core->client != client ? 0 : target_look_up(target);

	if (err)
		return error_set(&call->error, err, "the MDS does not say where the target is");

	while (core->client == client && !target->replaced) {
		err = target_try_call(target, call);

		bool away = is_away(call, err);

		note_reach(target, away, call);
		if (!away && err != -ESHUTDOWN)
			return err;
		if (!away)
			waitq_wake_all(&core->keeper_wanted);
		if (!core_pause(core, RETRY))
			return error_set(&call->error, -EIO, "the client is stopping");
		if (core->client == client)
			look_up_again(target);
	}
	return error_set(&call->error, -EIO, "%s",
			 target->replaced ? "the target is lost" : "this client was evicted");
}

static void probe(void *arg)
{
	struct target *target = arg;
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	struct lnet_call call = { .opcode = OP_STATFS, .request = &request.base };

	CORE_ENTER(target->core);
	look_up_again(target);

	Sheen__Context context = core_context(target->core, NULL);
	Sheen__Address address = target_address(target);

	request.context = &context;
	request.address = &address;
	call.deadline = clock_now() + PROBE_TIME;
	if (!target->replaced && !target->failed && !target_try_call(target, &call)) {
		message_free(call.reply);
		target->shunned = false;
		note_reach(target, false, &call);
	}
	target->probed_at = clock_now();
	target->probing = false;
}

bool target_is_shunned(struct target *target)
{
	if (target->shunned && !target->replaced && !target->probing && !target->core->stopping &&
	    clock_now() >= target->probed_at + PROBE_INTERVAL) {
		target->probing = true;
		fiber_spawn(probe, target);
	}
	return target->shunned || target->replaced;
}

bool target_is_gone(struct target *target)
{
	return target->replaced || (target_is_shunned(target) &&
				    target->probed_at >= target->shunned_since + RESTART_TIME &&
				    clock_now() < target->probed_at + 2 * PROBE_TIME);
}

bool target_is_slow(const struct target *target)
{
	return clock_now() < target->slow_until;
}

static void note_timeout(struct target *target)
{
	if (!target_is_slow(target))
		log_warning("%s is slow; protected data is read from others",
			    target_name(target->core->config.fsname, false, target->index).text);
	target->slow_until = clock_now() + SLOW_MEMORY;
}

MAY_WAIT int target_call_briefly(struct target *target, struct lnet_call *call, uint64_t client)
{
	struct core *core = target->core;
	int err = target->known || core->client != client ? 0 : target_look_up(target);

	if (err || core->client != client || target->replaced || core->stopping)
		return error_set(&call->error, -EIO, "%s",
				 target->replaced ? "the target is lost"
						  : "this client was evicted");
	if (target_is_shunned(target))
		return error_set(&call->error, -EHOSTDOWN, "the target is away");
	err = target_try_call(target, call);
	if (err == -ESHUTDOWN)
		waitq_wake_all(&core->keeper_wanted);
	else if (!is_away(call, err) && !(err == -EIO && call->opcode == OP_READ))
		return err;

	if (call->deadline && clock_now() >= call->deadline) {
		note_timeout(target);
	} else if (!target->shunned) {
		target->shunned = true;
		target->shunned_since = clock_now();
		note_reach(target, true, call);
	}
	return -EHOSTDOWN;
}

/* The totals never fall, so the rest counts as charged and settled. */
void target_return_grant(struct target *target, uint64_t limit)
{
	target->limit = max_u64(target->limit, min_u64(limit, target->limit + LARGEST_GRANT));
	target->returned += target->limit - target->charged;
	target->settled += target->limit - target->charged;
	target->charged = target->limit;
}

bool target_has_grant(struct target *target, uint64_t bytes)
{
	if (clock_now() >= target->granted_until)
		target_return_grant(target, 0);
	return target->charged + bytes <= target->limit;
}

bool target_charge(struct target *target, uint64_t bytes)
{
	if (!target_has_grant(target, bytes))
		return false;
	target->charged += bytes;
	return true;
}

void target_take_grant(struct target *target, const Sheen__WriteReply *reply, uint64_t asked_at)
{
	target->limit = max_u64(target->limit, reply->grant_limit);
	target->granted_until = max_u64(target->granted_until, asked_at + reply->grant_lifetime);
}

MAY_WAIT void target_ask_for_grant(struct target *target, uint64_t bytes)
{
	struct core *core = target->core;
	Sheen__Context context = core_context(core, NULL);
	Sheen__Address address = target_address(target);
	Sheen__GrantState grant = target_grant_state(target);
	Sheen__Write request = SHEEN__WRITE__INIT;
	struct lnet_call call = { .opcode = OP_WRITE, .request = &request.base };
	uint64_t asked_at = clock_now();

	grant.wanted = max_u64(grant.wanted, target->charged + bytes);
	request.context = &context;
	request.address = &address;
	request.grant = &grant;
	request.for_grant = true;
	if (target_call_briefly(target, &call, context.client))
		return;
	if (context.client == core->client)
		target_take_grant(target, call.reply, asked_at);
	message_free(call.reply);
}

/* It asks for more the more it has written, so that a crowd of small writers ties up little. */
Sheen__GrantState target_grant_state(const struct target *target)
{
	Sheen__GrantState state = SHEEN__GRANT_STATE__INIT;
	uint64_t most = target->core->settings->client_write_behind;

	state.settled = target->settled;
	state.limit = target->limit;
	state.wanted =
		target->charged + min_u64(FIRST_GRANT + target->charged - target->returned, most);
	return state;
}

void target_forget_grants(struct core *core)
{
	for (struct tree_node *node = tree_first(&core->targets); node; node = tree_next(node)) {
		struct target *target = tree_item(node, struct target, node);

		target->charged = target->settled = target->limit = target->returned = 0;
	}
}
