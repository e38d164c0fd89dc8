/*
 * An OST's place in the file system. It joins by OP_REGISTER, and repeats that call as its
 * heartbeat, which carries its space, its state and its figures one way, and the fence, the rules
 * and the settings the other.
 */
#include "common/log.h"
#include "common/offload.h"
#include "oss/drive.h"
#include "oss/ost.h"
#include "oss/traffic.h"
#include "oss/turns.h"

#define BEAT_INTERVAL SEC
/* However many ask for a heartbeat, there is this long between two. */
#define BEAT_GAP (5 * MSEC)
#define RETRY_INTERVAL (100 * MSEC)
#define LEAVE_TIMEOUT (300 * MSEC)

bool membership_has_joined(const struct ost *ost)
{
	return ost->label->id != 0;
}

static int compare_clients(const void *a, const void *b)
{
	uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;

	return (first > second) - (first < second);
}

bool membership_fences(const struct ost *ost, uint64_t client)
{
	const Sheen__Fence *fence = ost->fence;

	if (!client || !fence)
		return false;
	return client < fence->lowest_client ||
	       (fence->n_evicted && bsearch(&client, fence->evicted, fence->n_evicted,
					    sizeof(client), compare_clients));
}

static bool is_fenced(void *ost, uint64_t client)
{
	return membership_fences(ost, client);
}

/* Takes @fence over. */
static void set_fence(struct ost *ost, Sheen__Fence *fence)
{
	if (fence->n_evicted)
		qsort(fence->evicted, fence->n_evicted, sizeof(uint64_t), compare_clients);
	message_free(ost->fence);
	ost->fence = fence;
	grants_revoke(&ost->grants, is_fenced, ost);
	list_for_each(write, &ost->writes, struct ost_write, link) {
		if (write->fenced || !membership_fences(ost, write->client))
			continue;
		write->fenced = true;
		ost->fenced_writes++;
	}
}

static bool is_refusal(int err)
{
	return err == -EXDEV || err == -EEXIST || err == -EIDRM || err == -EPERM;
}

static MAY_WAIT int call_mds(struct ost *ost, Sheen__TargetState state, bool check_only,
			     struct lnet_call *call)
{
	const Sheen__TargetLabel *label = ost->label;
	Sheen__Register request = SHEEN__REGISTER__INIT;
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Space space = SHEEN__SPACE__INIT;
	SCOPED(message) Sheen__Activities *activities = turns_report(ost);
	SCOPED(message) Sheen__Traffic *traffic = check_only ? NULL : traffic_report(ost);
	SCOPED(message) Sheen__Drive *drive = drive_report(ost);

	if (ost->store)
		store_space(ost->store, &space);
	context.epoch = ost->epoch;
	request.context = &context;
	request.fsname = label->fsname;
	request.fs_uuid = label->fs_uuid;
	request.uuid = label->uuid;
	request.index = label->index;
	request.nids = ost->nids;
	request.domain = label->domain;
	request.replace = label->replace;
	request.id = label->id;
	request.space = &space;
	request.state = state;
	request.fence_map = ost->fence ? ost->fence->map : 0;
	request.check_only = check_only;
	request.rules_stamp = ost->queue.rules->stamp;
	request.params_stamp = ost->follower.stamp;
	request.activities = activities;
	request.traffic = traffic;
	request.drive = drive;

	call->opcode = OP_REGISTER;
	call->request = &request.base;
	int err = lnet_peer_call(ost->mds, call);
	call->request = NULL;
	return err;
}

struct relabelling {
	const char *dir;
	Sheen__TargetLabel label;
	struct error *error;
};

static int write_label(void *arg)
{
	struct relabelling *relabelling = arg;
	SCOPED(heap) char *path = xasprintf("%s/%s", relabelling->dir, TARGET_LABEL_FILE);

	return record_write_file(path, &relabelling->label.base, relabelling->error);
}

/* Until the label says whose the target is, it serves nobody. */
static MAY_WAIT int take_identity(struct ost *ost, const Sheen__RegisterReply *reply,
				  struct error *error)
{
	struct relabelling relabelling = { ost->dir, *ost->label, error };

	if (!reply->id || reply->fs_uuid.len != ost->label->uuid.len)
		return error_set(error, -EPROTO,
				 "the MDS gave a malformed answer; check its version");
	if (membership_has_joined(ost)) {
		if (reply->id == ost->label->id)
			return 0;
		return error_set(error, -EIDRM,
				 "the MDS knows it by id %" PRIu32 ", not %" PRIu32
				 "; format it again with --replace",
				 reply->id, ost->label->id);
	}

	relabelling.label.id = reply->id;
	relabelling.label.fs_uuid = reply->fs_uuid;
	int err = offload(write_label, &relabelling);
	if (err)
		return err;

	Sheen__TargetLabel *label = message_copy(&relabelling.label.base);

	message_free(ost->label);
	ost->label = label;
	return 0;
}

/* One call. -EAGAIN means that it may work later. A zero @deadline leaves the timing to lnet. */
static MAY_WAIT int beat(struct ost *ost, bool check_only, uint64_t deadline, struct error *error)
{
	int err = ost->nids ? 0 : listen_start(ost, error);

	if (err)
		return err;

	bool failed = ost->store && store_has_failed(ost->store);
	struct lnet_call call = { .deadline = deadline };
	uint64_t number = ++ost->beats_begun;

	err = call_mds(ost,
		       failed ? SHEEN__TARGET_STATE__TARGET_STATE_FAILED
			      : SHEEN__TARGET_STATE__TARGET_STATE_UP,
		       check_only, &call);
	if (err) {
		bool lasting = call.answered ? is_refusal(err) || err == -EKEYREVOKED
					     : lnet_error_is_lasting(err);

		return error_set(error, lasting ? err : -EAGAIN, "%s", call.error.text);
	}

	SCOPED(message) Sheen__RegisterReply *reply = call.reply;

	if (check_only)
		return 0;
	if (access_learn(ost, reply))
		return error_set(error, -EPROTO,
				 "the MDS gave a malformed answer; check its version");
	err = take_identity(ost, reply, error);
	if (err)
		return err;
	if (reply->fence)
		set_fence(ost, message_copy(&reply->fence->base));
	if (reply->rules)
		fair_set_rules(&ost->queue, message_copy(&reply->rules->base));
	if (reply->params)
		follower_hear(&ost->follower, reply->params);
	ost->epoch = reply->epoch;
	ost->registered = true;
	ost->last_answered_beat = number;
	waitq_wake_all(&ost->admission);
	return 0;
}

static MAY_WAIT int beat_until(struct ost *ost, bool check_only, uint64_t deadline,
			       struct error *error)
{
	int err = beat(ost, check_only, deadline, error);

	while (err == -EAGAIN && !ost->stopping) {
		struct error later;

		waitq_wait(&ost->stopped, min_u64(clock_now() + 10 * MSEC, deadline));
		if (clock_now() >= deadline)
			break;
		/* A try that the deadline cut short says less than the one before it. */
		err = beat(ost, check_only, deadline, &later);
		if (err && (err != -EAGAIN || clock_now() < deadline))
			*error = later;
	}
	return err;
}

MAY_WAIT int membership_check(struct ost *ost, uint64_t deadline, struct error *error)
{
	return beat_until(ost, true, deadline, error);
}

MAY_WAIT int membership_join(struct ost *ost, uint64_t deadline, struct error *error)
{
	return beat_until(ost, false, deadline, error);
}

void membership_hurry(struct ost *ost, uint64_t delay)
{
	uint64_t due = clock_now() + delay;

	if (due >= ost->beat_due)
		return;
	ost->beat_due = due;
	waitq_wake_all(&ost->beat_wanted);
}

static MAY_WAIT void await_beat(struct ost *ost)
{
	uint64_t earliest = clock_now() + BEAT_GAP;

	while (!ost->stopping && clock_now() < max_u64(ost->beat_due, earliest))
		waitq_wait(&ost->beat_wanted, max_u64(ost->beat_due, earliest));
}

MAY_WAIT void membership_run(struct ost *ost)
{
	bool in_touch = true;

	membership_hurry(ost, ost->registered ? BEAT_INTERVAL : 0);
	for (await_beat(ost); !ost->stopping; await_beat(ost)) {
		struct error error;

		ost->beat_due = clock_now() + BEAT_INTERVAL;
		int err = beat(ost, false, 0, &error);
		if (ost->stopping)
			return;
		if (is_refusal(err)) {
			log_error("%s serves no more: %s", ost->name.text, error.text);
			ost->refused = true;
			waitq_wake_all(&ost->admission);
			ost->expelled(ost);
			return;
		}
		if ((err == -EKEYREVOKED || err == -EKEYREJECTED) && access_reload_key(ost)) {
			membership_hurry(ost, 0);
			continue;
		}
		if (err == -EKEYREVOKED)
			access_close(ost);
		if (err && in_touch)
			log_warning("%s keeps trying the MDS: %s", ost->name.text, error.text);
		if (!err && !in_touch)
			log_info("%s has reached the MDS", ost->name.text);
		if (err == -EAGAIN)
			membership_hurry(ost, RETRY_INTERVAL);
		in_touch = !err;
	}
}

MAY_WAIT void membership_leave(struct ost *ost)
{
	struct lnet_call call = { .deadline = clock_now() + LEAVE_TIMEOUT };

	/* A failed target stays marked so, for whoever looks for the cause. */
	if (!ost->registered || ost->refused || store_has_failed(ost->store))
		return;
	if (!call_mds(ost, SHEEN__TARGET_STATE__TARGET_STATE_DOWN, false, &call))
		message_free(call.reply);
}
