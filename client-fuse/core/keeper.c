/* Joining, staying and leaving: the calls that concern the session itself. */
#include "client-fuse/core/access.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/jobs.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/uses.h"
#include "common/log.h"

#define RENEWALS_PER_TIMEOUT 4
#define RETRY (50 * MSEC)
#define GOODBYE (2 * SEC)
/* Numbers in one Reclaim: far below the limit of a message, with the largest holding on top. */
#define RECLAIM_BUDGET 65536

/* Ends the session's leases and locks, and with them whatever was not yet sent. */
static MAY_WAIT void lose_session(struct core *core)
{
	core->state = SESSION_REJOINING;
	core->era++;
	core->client = 0;
	waitq_wake_all(&core->session_changed);
	core->sequence_floor = core->next_ino = core->end_ino = 0;
	target_forget_grants(core);
	locks_lose_all(core);
	lease_lose_all(core);
}

static void stop(struct core *core)
{
	core->stopping = true;
	locks_stop(core);
	waitq_wake_all(&core->session_changed);
	waitq_wake_all(&core->keeper_wanted);
	waitq_wake_all(&core->cleaned);
}

/* Nothing brings a revoked key back, so calls fail and do not wait. */
static MAY_WAIT void give_up(struct core *core)
{
	log_error("the key of this mount was revoked; unmount, and mount with another");
	stop(core);
	if (core->client)
		lose_session(core);
}

static MAY_WAIT int call_mds(struct core *core, struct lnet_call *call)
{
	struct lane *lane = core_lane(core);
	Sheen__Context context = core_context(core, NULL);

	*op_context(call->request) = &context;
	int err = core_call(core, lane, lane->keeper, call);

	*op_context(call->request) = NULL;
	if (err == -EKEYREVOKED && core->root && !core->stopping && !core->left)
		give_up(core);
	return err;
}

static void go_live(struct core *core, uint64_t asked_at)
{
	core->lease_until = asked_at + core->timeout;
	core->state = SESSION_LIVE;
	waitq_wake_all(&core->session_changed);
}

/* One try. @call has the deadline, and gets the reason for a failure. */
static MAY_WAIT int mount_once(struct core *core, struct lnet_call *call)
{
	Sheen__Mount request = SHEEN__MOUNT__INIT;
	const char *subdir = core->root ? "" : core->config.subdir;
	uint64_t asked_at = clock_now();

	request.fsname = (char *)core->config.fsname;
	request.name = (char *)core->config.name;
	request.namesake_lives = core->config.namesake_lives;
	request.instance = (ProtobufCBinaryData){ sizeof(core->instance), core->instance };
	request.subdir = (ProtobufCBinaryData){ strlen(subdir), (uint8_t *)subdir };
	call->opcode = OP_MOUNT;
	call->request = &request.base;
	int err = call_mds(core, call);

	call->request = NULL;
	if (err)
		return err;

	SCOPED(message) Sheen__MountReply *reply = call->reply;

	if (reply->fs_uuid.len != sizeof(core->fs_uuid) || !reply->root || !reply->timeout ||
	    !reply->rights ||
	    ticket_receive(&core->ticket, &core->config.key, reply->client, reply->ticket))
		return error_set(&call->error, -EPROTO, "the MDS sent a malformed answer");
	if (core->root && memcmp(core->fs_uuid, reply->fs_uuid.data, sizeof(core->fs_uuid)) != 0) {
		log_error("the MDS now serves another file system; unmount, and mount again");
		core->stopping = true;
		waitq_wake_all(&core->session_changed);
		return -EXDEV;
	}
	if (!core->root) {
		memcpy(core->fs_uuid, reply->fs_uuid.data, sizeof(core->fs_uuid));
		core->root = reply->root;
		core->rights = (struct core_rights){ reply->rights->read_only,
						     reply->rights->root_squash };
		core->config.no_access_times |= core->rights.read_only;
	}
	core->client = reply->client;
	core->epoch = reply->epoch;
	core->timeout = reply->timeout;
	uses_take_grain(core, reply->grain);
	core->jobs->caps_stamp = reply->caps_stamp;
	go_live(core, asked_at);
	return 0;
}

/* Only a holder's open keeps a file from being destroyed. */
static void hold_open_files(void *arg)
{
	struct core *core = arg;
	struct attributes attributes;

	CORE_ENTER(core);
	for (uint64_t ino = 0; node_after(core, ino) && !core->stopping;) {
		SCOPED(node) struct node *node = node_ref(node_after(core, ino));

		ino = node->node.key;
		if (node->opens && !node->held)
			node_getattr(node, NULL, &attributes);
	}
}

static MAY_WAIT void rejoin(struct core *core)
{
	log_error("the MDS evicted this client; joining again");
	lose_session(core);
	random_bytes(core->instance, sizeof(core->instance));

	for (struct lnet_call call = { 0 }; mount_once(core, &call) && core_pause(core, RETRY);)
		session_note_reach(core, &call);
	fiber_spawn(hold_open_files, core);
}

/* -ERESTART if the MDS is of another epoch than was thought, which is now put right. */
static MAY_WAIT int send_reclaim(struct core *core, Sheen__Reclaim *request)
{
	struct lnet_call call = { .opcode = OP_RECLAIM, .request = &request->base };
	int err = call_mds(core, &call);

	session_note_reach(core, &call);
	if (err)
		return err == -ESHUTDOWN && !call.answered ? -ENOTCONN : err;

	SCOPED(message) Sheen__ReclaimReply *reply = call.reply;

	if (reply->epoch == core->epoch)
		return 0;
	core->epoch = reply->epoch;
	core->timeout = max_u64(reply->timeout, 1);
	return -ERESTART;
}

static MAY_WAIT int reclaim_all(struct core *core)
{
	Sheen__Reclaim request = SHEEN__RECLAIM__INIT;
	int err = send_reclaim(core, &request);

	if (!err)
		err = locks_reclaim(core, call_mds);
	for (uint64_t ino = 0; !err && !request.last;) {
		struct node *node;

		request.n_holdings = 0;
		request.holdings = xcalloc(RECLAIM_BUDGET, sizeof(void *));
		for (size_t spent = 0; spent < RECLAIM_BUDGET && (node = node_after(core, ino));) {
			Sheen__Holding *holding = lease_describe(node);

			ino = node->node.key;
			if (!holding)
				continue;
			request.holdings[request.n_holdings++] = holding;
			spent += 2 + holding->n_readable + holding->n_writable;
		}
		request.last = !node_after(core, ino);
		err = send_reclaim(core, &request);
		for (size_t i = 0; i < request.n_holdings; i++)
			message_free(request.holdings[i]);
		free(request.holdings);
	}
	return err;
}

static MAY_WAIT void reclaim(struct core *core)
{
	log_info("the MDS has restarted; claiming leases again");
	core->state = SESSION_RECLAIMING;
	core->era++;
	node_restart_sequences(core);

	for (;;) {
		uint64_t asked_at = clock_now();
		int err = reclaim_all(core);

		if (!err)
			go_live(core, asked_at);
		if (err == -ESHUTDOWN)
			rejoin(core);
		if (!err || err == -ESHUTDOWN || (err != -ERESTART && !core_pause(core, RETRY)))
			return;
	}
}

/* Tells whether the MDS answered. */
static MAY_WAIT bool renew(struct core *core)
{
	Sheen__Session request = SHEEN__SESSION__INIT;
	struct lnet_call call = { .opcode = OP_RENEW, .request = &request.base };
	struct follower *follower = core->config.follower;
	uint64_t asked_at = clock_now();

	request.params_stamp = follower ? follower->stamp : 0;
	int err = call_mds(core, &call);

	session_note_reach(core, &call);
	if (!err) {
		SCOPED(message) Sheen__SessionReply *reply = call.reply;

		if (ticket_receive(&core->ticket, &core->config.key, core->client, reply->ticket))
			log_warning("the MDS sent a malformed ticket");
		if (follower && reply->params)
			follower_hear(follower, reply->params);
		core->log_window = reply->log_window;
		uses_take_grain(core, reply->grain);
		core->jobs->caps_stamp = reply->caps_stamp;
	}
	if (!call.answered || core->stopping || core->left)
		return false;

	if (!err)
		go_live(core, asked_at);
	else if (err == -ERESTART)
		reclaim(core);
	else if (err == -ESHUTDOWN)
		rejoin(core);
	return err != -ECANCELED;
}

static void keep_session(void *arg)
{
	struct core *core = arg;

	CORE_ENTER(core);
	for (bool answered = true; !core->stopping && !core->left; answered = renew(core)) {
		/* The timeout is the MDS's word, and may be next to nothing. */
		uint64_t interval = max_u64(core->timeout / RENEWALS_PER_TIMEOUT, RETRY);

		if (answered)
			waitq_wait(&core->keeper_wanted,
				   core->lease_until - core->timeout + interval);
		else
			core_pause(core, RETRY);
	}
}

MAY_WAIT int core_join(struct core *core, struct error *error)
{
	CORE_ENTER(core);
	struct lnet_call call = { .deadline =
					  clock_now() + core->settings->client_connect_timeout };
	SCOPED(heap) char *nids = nid_list_format(&core->config.mds);
	struct error cause = { "" };
	int err;

	random_bytes(core->instance, sizeof(core->instance));
	while ((err = mount_once(core, &call))) {
		if ((call.answered && err != -ECANCELED) || lnet_error_is_lasting(err))
			return error_set(error, err, "%s", call.error.text);
		/* The last try ends for lack of time, which says less than the ones before. */
		if (!cause.text[0] || err != -ETIMEDOUT)
			cause = call.error;
		if (clock_now() >= call.deadline)
			return error_set(error, -EHOSTDOWN, "cannot reach the MDS at %s: %s", nids,
					 cause.text);
		if (!core_pause(core, 10 * MSEC))
			return error_set(error, -ECANCELED, "the client is stopping");
	}
	lnet_peer_list_nids(core_lane(core)->keeper, &core->config.mds);
	node_get(core, core->root)->lookups = 1;
	fiber_spawn(keep_session, core);
	return 0;
}

/* One try: access times are not worth a wait. */
static MAY_WAIT void report_last_reads(struct core *core, enum opcode opcode, void *report,
				       uint64_t deadline)
{
	SCOPED(message) ProtobufCMessage *request = report;

	if (!request || core->mds_away)
		return;

	struct lnet_call call = { .opcode = opcode, .request = request, .deadline = deadline };

	if (!call_mds(core, &call))
		message_free(call.reply);
}

MAY_WAIT void core_leave(struct core *core)
{
	CORE_ENTER(core);
	Sheen__Session request = SHEEN__SESSION__INIT;
	struct lnet_call call = { .opcode = OP_UNMOUNT,
				  .request = &request.base,
				  .deadline = clock_now() + GOODBYE };

	core->draining = true;
	report_last_reads(core, OP_USE, uses_report(core), call.deadline);
	report_last_reads(core, OP_ACCESS, access_take_report(core), call.deadline);
	core->left = true;
	/* A client that leaves writes half done stays on record, so that its files get settled. */
	if (core->uncommitted_count)
		log_error("leaving with %u files not written out; their last writes are lost",
			  core->uncommitted_count);
	else if (core->client && !core->accepting && !core->mds_away && !call_mds(core, &call))
		message_free(call.reply);
	stop(core);
}
