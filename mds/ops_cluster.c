/* Calls about the cluster: targets, status and sessions. */
#include <sys/stat.h>

#include "mds/condition.h"
#include "mds/drives.h"
#include "mds/fair.h"
#include "mds/keyring.h"
#include "mds/map.h"
#include "mds/metrics/metrics.h"
#include "mds/params.h"
#include "mds/policy/policy.h"
#include "mds/room.h"
#include "mds/service.h"
#include "mds/volume/confine.h"
#include "mds/volume/volumes.h"

#define MAX_CLIENT_NAME 8192
#define MAX_INSTANCE 64

MAY_WAIT int mds_register(struct txn *txn, const void *message)
{
	const Sheen__Register *in = message;
	struct mds *mds = txn->mds;
	Sheen__RegisterReply reply = SHEEN__REGISTER_REPLY__INIT;
	uint64_t key = txn->request->who->key;
	int err = map_register(mds, in, key, &reply.id, txn->request->error);

	if (err)
		return err;

	Sheen__Fence fence = session_fence(mds);
	SCOPED(heap) uint64_t *revoked = NULL;
	SCOPED(message) Sheen__Params *params = params_since(mds, KEY_SERVER, in->params_stamp);
	uint8_t issuer[SECRET_SEALED_SIZE];

	reply.fs_uuid = mds->label->uuid;
	reply.epoch = mds->epoch;
	reply.fence = in->fence_map == fence.map ? NULL : &fence;
	if (reply.fence)
		reply.revoked = revoked = keyring_list_revoked(mds, &reply.n_revoked);
	reply.issuer = keyring_seal_issuer(mds, key, issuer);
	reply.time = clock_wall();
	reply.params = params;
	reply.rules = fair_hear_ost(mds, reply.id, in);
	if (!in->check_only) {
		drives_hear(mds, reply.id, in);
		metrics_hear(mds, reply.id, in);
	}
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

/* A tenant learns how much room the targets have left, and not what fills the rest. */
static void hide_others(Sheen__StatusReply *reply)
{
	space_hide_use(reply->mdt);
	space_hide_use(reply->total);
	for (size_t i = 0; i < reply->map->n_targets; i++)
		space_hide_use(reply->map->targets[i]->space);
	sheen__rebuild__init(reply->rebuild);
	reply->clients = reply->jobs = 0;
	while (reply->n_counters)
		message_free(reply->counters[--reply->n_counters]);
	while (reply->n_stopped)
		free(reply->stopped[--reply->n_stopped]);
}

MAY_WAIT int mds_status(struct txn *txn, const void *message)
{
	const Sheen__Status *in = message;
	struct mds *mds = txn->mds;
	Sheen__StatusReply *reply;
	int err = condition_report(mds, in->first_target, in->max_targets, &reply);

	if (err)
		return err;
	txn->reply = reply;
	if (txn->request->who->volume)
		hide_others(reply);
	else if (in->max_targets != 1)
		drives_add_to_status(mds, reply);
	txn_await_journal(txn);
	return 0;
}

MAY_WAIT int mds_mount(struct txn *txn, const void *message)
{
	const Sheen__Mount *in = message;
	struct mds *mds = txn->mds;
	struct error *error = txn->request->error;
	const struct identity *who = txn->request->who;
	Sheen__MountReply reply = SHEEN__MOUNT_REPLY__INIT;

	if (strcmp(in->fsname, mds->label->fsname) != 0)
		return error_set(error, -EXDEV,
				 "the MDS serves the file system %s, not %.64s; check the name",
				 mds->label->fsname, in->fsname);
	if (!in->instance.len || in->instance.len > MAX_INSTANCE ||
	    strlen(in->name) > MAX_CLIENT_NAME)
		return -EINVAL;

	struct inode *root;
	int err = txn_pin_path(txn, volume_root(who->volume), in->subdir, &root);

	if (!keyring_secret(mds, who->key))
		return service_refuse_revoked(txn);
	/* It may be in the log of a client that has yet to say what it owns. */
	if (err == -ENOENT && mds->recovering)
		return error_set(error, -ECANCELED,
				 "the MDS is waiting for its clients after a restart");
	if (volume_is_closed(mds, volume_root(who->volume)) && err == -ENOENT)
		return error_set(error, -ECANCELED, "a snapshot is being restored");
	if (err && who->volume)
		return error_set(
			error, err,
			volume_find(mds, who->volume)
				? "cannot mount that: %s; this key's volume is the root of "
				  "%s, and paths start there"
				: "cannot mount: %s; this key's volume in %s was deleted",
			strerror(-err), in->fsname);
	if (err)
		return error_set(
			error, err,
			"cannot mount that subdirectory of %s: %s; mount the root and make "
			"it first",
			in->fsname, strerror(-err));

	struct session *session = session_begin(mds, in, who->key);
	SCOPED(message) Sheen__SealedTicket *ticket = keyring_issue(mds, who, session->node.key);

	/* It may be a repeat from before a restart, by a client that holds nothing yet. */
	session_reclaimed(mds, session);
	session_heard(session, txn->request->conn, false);
	reply.client = session->node.key;
	reply.root = root->node.key;
	reply.rights = keyring_find(mds, who->key)->record->rights;
	reply.ticket = ticket;
	reply.epoch = mds->epoch;
	reply.caps_stamp = fair_caps_stamp(mds, who);
	reply.timeout = session_promise_timeout(mds);
	reply.grain = policy_grain(mds);
	reply.fs_uuid = mds->label->uuid;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

static int reply_for_session(struct txn *txn, Sheen__SealedTicket *ticket)
{
	const Sheen__Session *in = txn->request->in;
	Sheen__SessionReply reply = SHEEN__SESSION_REPLY__INIT;
	SCOPED(message)
	Sheen__Params *params = params_since(txn->mds, KEY_CLIENT, in->params_stamp);

	reply.params = params;
	reply.map = txn->mds->super->map;
	reply.ticket = ticket;
	reply.caps_stamp = fair_caps_stamp(txn->mds, txn->request->who);
	reply.log_window = room_log_window(txn->mds);
	reply.grain = policy_grain(txn->mds);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

MAY_WAIT int mds_renew(struct txn *txn, const void *message)
{
	SCOPED(message)
	Sheen__SealedTicket *ticket =
		keyring_issue(txn->mds, txn->request->who, txn->session->node.key);

	return reply_for_session(txn, ticket);
}

MAY_WAIT int mds_unmount(struct txn *txn, const void *message)
{
	session_end(txn->mds, txn->session);
	return reply_for_session(txn, NULL);
}

MAY_WAIT int mds_reclaim(struct txn *txn, const void *message)
{
	const Sheen__Reclaim *in = message;
	struct mds *mds = txn->mds;
	Sheen__ReclaimReply reply = SHEEN__RECLAIM_REPLY__INIT;

	/* Once it is back, a claim is a repeat, and may name what has been recalled since. */
	for (size_t i = 0; txn->session->absent && i < in->n_holdings; i++) {
		int err = confine_allows(txn, in->holdings[i]->ino)
				  ? lease_reclaim(mds, txn->session, in->holdings[i])
				  : 0;

		if (err)
			return err;
	}
	if (in->last && txn->context->epoch == mds->epoch)
		session_reclaimed(mds, txn->session);
	reply.epoch = mds->epoch;
	reply.timeout = session_promise_timeout(mds);
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
