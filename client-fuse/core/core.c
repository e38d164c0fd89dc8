/* The life of a core and of its lanes. */
#include "client-fuse/core/callbacks.h"
#include "client-fuse/core/disk.h"
#include "client-fuse/core/jobs.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"
#include "common/loop.h"

struct core *core_create(const struct core_config *config)
{
	struct core *core = xcalloc(1, sizeof(*core));

	monitor_init(&core->monitor);
	core->config = *config;
	core->settings = config->settings;
	core->locks = locks_state_create();
	core->quota = quota_create();
	core->jobs = jobs_create();
	list_init(&core->lanes);
	list_init(&core->open_changes);
	list_init(&core->releases);
	list_init(&core->remembered);
	list_init(&core->log);
	waitq_init(&core->log_wanted);
	waitq_init(&core->log_moved);
	mutex_init(&core->reserving);
	list_init(&core->clean_chunks);
	list_init(&core->kept_chunks);
	list_init(&core->foraged_chunks);
	list_init(&core->unborn_chunks);
	list_init(&core->idle);
	list_init(&core->spent);
	list_init(&core->uncommitted);
	waitq_init(&core->session_changed);
	waitq_init(&core->keeper_wanted);
	waitq_init(&core->cleaned);
	list_init(&core->losses);
	waitq_init(&core->truncation_ended);
	disk_open(core);
	return core;
}

void core_destroy(struct core *core)
{
	disk_close(core);
	locks_state_free(core);
	quota_free(core);
	node_free_all(core);
	buf_put(core->last_scratch);
	free(core->read_inos);
	free(core->read_times);
	free(core->used_inos);
	target_free_all(core);
	jobs_destroy(core->jobs);
	list_for_each(lane, &core->lanes, struct lane, in_core)
		free(lane);
	free(core);
}

uint64_t core_root(const struct core *core)
{
	return core->root;
}

struct lane *core_lane(struct core *core)
{
	struct loop *loop = loop_current();

	list_for_each(lane, &core->lanes, struct lane, in_core)
		if (lane->loop == loop)
			return lane;
	abort();
}

/* The MDS may have restarted, and would be waiting for this client. */
static void connection_closed(void *owner, struct lnet_conn *conn)
{
	struct core *core = owner;

	pthread_mutex_lock(&core->monitor.mutex);
	waitq_wake_all(&core->keeper_wanted);
	pthread_mutex_unlock(&core->monitor.mutex);
}

void core_open_lane(struct core *core)
{
	struct lane *lane = xcalloc(1, sizeof(*lane));

	lane->loop = loop_current();
	lane->net = lnet_create(&(struct lnet_config){ .settings = core->settings,
						       .key = core->config.key,
						       .pool = core->config.pool,
						       .owner = core,
						       .serve = callbacks_serve,
						       .closed = connection_closed });
	lane->mds = lnet_peer_new(lane->net, &core->config.mds);
	lane->keeper = lnet_peer_new(lane->net, &core->config.mds);
	waitq_init(&lane->call_ended);

	CORE_ENTER(core);
	list_append(&core->lanes, &lane->in_core);
}

MAY_WAIT void core_close_lane(struct core *core)
{
	struct lane *lane = core_lane(core_enter(core));
	struct lane_peer *ost;

	monitor_leave(&core->monitor);
	lane->closed = true;
	lnet_shutdown(lane->net);
	while (lane->calls)
		waitq_wait(&lane->call_ended, NEVER);

	while ((ost = tree_item(tree_first(&lane->osts), struct lane_peer, node))) {
		tree_remove(&lane->osts, &ost->node);
		lnet_peer_free(ost->peer);
		free(ost);
	}
	lnet_peer_free(lane->mds);
	lnet_peer_free(lane->keeper);
	lnet_destroy(lane->net);
}

MAY_WAIT int core_call(struct core *core, struct lane *lane, struct lnet_peer *peer,
		       struct lnet_call *call)
{
	call->answered = false;
	if (lane->closed || core->stopping)
		return error_set(&call->error, -ECANCELED, "the client is stopping");

	struct credential ticket = core->ticket;
	bool to_mds = peer == lane->mds || peer == lane->keeper, stale = false;

	/* Its first call may come after the rail that the mount was given has been cut. */
	if (peer == lane->mds && !lane->has_called_mds)
		lnet_peer_set_nids(peer, &core->config.mds);
	lane->has_called_mds |= peer == lane->mds;
	lane->calls++;
	monitor_leave(&core->monitor);
	int err = to_mds ? lnet_peer_call(peer, call) : ticket_call(peer, &ticket, call, &stale);

	monitor_enter(&core->monitor);
	/* Every renewal brings a new ticket. */
	if (stale)
		waitq_wake_all(&core->keeper_wanted);
	lane->calls--;
	waitq_wake_all(&lane->call_ended);
	return err;
}

MAY_WAIT bool core_pause(struct core *core, uint64_t duration)
{
	uint64_t deadline = clock_now() + duration;

	while (!core->stopping && !waitq_wait(&core->session_changed, deadline))
		continue;
	return !core->stopping;
}

Sheen__Context core_context(const struct core *core, const struct caller *caller)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;

	context.client = core->client;
	context.epoch = core->epoch;
	context.map = core->map;
	if (caller) {
		context.uid = caller->uid;
		context.gid = caller->gid;
		context.job = (char *)caller->job;
	}
	return context;
}
