#include "client-fuse/core/target.h"

#include "client-fuse/core/session.h"
#include "common/log.h"
#include "common/target.h"

#define RETRY (50 * MSEC)
#define LOOK_UP_INTERVAL (200 * MSEC)
#define FIRST_GRANT (8 * MIB)
#define LARGEST_GRANT TIB

static void init_channel(struct channel *channel, struct target *target, bool write)
{
	*channel = (struct channel){ .target = target, .write = write };
	list_init(&channel->queue);
	waitq_init(&channel->filled);
}

struct target *target_get(struct core *core, uint32_t id)
{
	struct target *target = tree_item(tree_find(&core->targets, id, 0), struct target, node);

	if (target)
		return target;
	target = xcalloc(1, sizeof(*target));
	target->node.key = id;
	target->core = core;
	init_channel(&target->reads, target, false);
	init_channel(&target->writes, target, true);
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
static struct lnet_peer *peer_of(struct target *target, struct lane *lane)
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

	return core_call(target->core, lane, lane->closed ? NULL : peer_of(target, lane), call);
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

MAY_WAIT int target_call(struct target *target, struct lnet_call *call, uint64_t client)
{
	struct core *core = target->core;
	int err = target->known || core->client != client ? 0 : target_look_up(target);

	if (err)
		return error_set(&call->error, err, "the MDS does not say where the target is");

	while (core->client == client && !target->replaced) {
		err = target_try_call(target, call);

		/*
		 * ENXIO: another target has its address now. EIO: it is out of service, and a write
		 * that is kept until it has been restarted is not lost.
		 */
		bool away = call->answered ? err == -ENXIO || err == -ECANCELED || err == -EAGAIN ||
						     (err == -EIO && call->opcode == OP_WRITE)
					   : err != -EMSGSIZE;

		note_reach(target, away, call);
		if (!away && err != -ESHUTDOWN)
			return err;
		if (!away)
			waitq_wake_all(&core->keeper_wanted);
		if (!core_pause(core, RETRY))
			return error_set(&call->error, -EIO, "the client is stopping");
		if (core->client == client && !core->mds_away &&
		    clock_now() > target->looked_up_at + LOOK_UP_INTERVAL)
			target_look_up(target);
	}
	return error_set(&call->error, -EIO, "%s",
			 target->replaced ? "the target is lost" : "this client was evicted");
}

/* The totals never fall, so the rest counts as charged and settled. */
void target_return_grant(struct target *target, uint64_t limit)
{
	target->limit = max_u64(target->limit, min_u64(limit, target->limit + LARGEST_GRANT));
	target->returned += target->limit - target->charged;
	target->settled += target->limit - target->charged;
	target->charged = target->limit;
}

bool target_charge(struct target *target, uint64_t bytes)
{
	if (clock_now() >= target->granted_until)
		target_return_grant(target, 0);
	if (target->charged + bytes > target->limit)
		return false;
	target->charged += bytes;
	return true;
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
