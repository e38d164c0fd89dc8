#include "mds/service.h"

#include "mds/answers.h"
#include "mds/fair.h"
#include "mds/keyring.h"
#include "mds/params.h"
#include "mds/rights.h"
#include "mds/volume/confine.h"
#include "mds/volume/volumes.h"
#include "mds/web/web.h"

enum trait {
	IN_SESSION = 1 << 0,
	/* Served while clients are still coming back: it grants nothing and destroys nothing. */
	IN_RECOVERY = 1 << 1,
	/* A numbered change, applied exactly once. */
	ONCE = 1 << 2,
	/* Keeps its claims until the reply is on its way, so that no recall overtakes the grant. */
	GRANTS = 1 << 3,
	/* Served before the client has reclaimed. */
	RECLAIMS = 1 << 4,
	/* Answered once the OSTs have made the cuts of the file that it reports. */
	CUTS = 1 << 5,
	/* Needs an admin key. */
	ADMIN = 1 << 6,
	/* Needs a server or an admin key. */
	SERVER = 1 << 7,
	/* Open to every role. A call with none of these three needs a client or an admin key. */
	ANYBODY = 1 << 8,
	/* Refused to a read-only key, as is any call that is made ONCE. */
	CHANGES = 1 << 9,
	/* It may take hours, and bears a snapshot being restored meanwhile. */
	LONG = 1 << 10,
	/* Refused to a key for one volume. */
	WHOLE = 1 << 11,
};

static const struct {
	service_handler *handle;
	unsigned traits;
} calls[OP_LIMIT] = {
	[OP_REGISTER] = { mds_register, SERVER | IN_RECOVERY },
	[OP_STATUS] = { mds_status, ANYBODY | IN_RECOVERY },
	[OP_MOUNT] = { mds_mount, IN_RECOVERY },
	[OP_RENEW] = { mds_renew, IN_SESSION | IN_RECOVERY },
	[OP_UNMOUNT] = { mds_unmount, IN_SESSION | IN_RECOVERY },
	[OP_RECLAIM] = { mds_reclaim, IN_SESSION | IN_RECOVERY | RECLAIMS },
	[OP_RELEASE] = { mds_release, IN_SESSION | IN_RECOVERY },
	[OP_COMMIT] = { mds_commit, IN_SESSION | IN_RECOVERY | ONCE },
	[OP_COMMIT_MANY] = { mds_commit_many, IN_SESSION | IN_RECOVERY | ONCE },
	[OP_EXTEND] = { mds_extend, IN_SESSION | IN_RECOVERY | CHANGES },
	[OP_TROUBLE] = { mds_trouble, IN_SESSION | IN_RECOVERY },
	[OP_MIGRATE] = { mds_migrate, IN_SESSION | CHANGES | LONG },
	[OP_TEND] = { mds_tend, ADMIN },
	[OP_CHANGE_POOL] = { mds_change_pool, ADMIN },
	[OP_CHANGE_VOLUME] = { mds_change_volume, ADMIN },
	[OP_LIST_VOLUMES] = { mds_list_volumes, ADMIN },
	[OP_SNAPSHOTS] = { mds_snapshots, ADMIN },
	[OP_POLICY] = { mds_policy, ADMIN | IN_RECOVERY },
	[OP_RUN_POLICY] = { mds_run_policy, ADMIN },
	[OP_SPILL] = { mds_spill, IN_SESSION | CHANGES },
	[OP_USE] = { mds_use, IN_SESSION },
	[OP_READ_AUDIT] = { mds_read_audit, ADMIN | IN_RECOVERY },
	[OP_SET_RULES] = { mds_set_rules, ADMIN | WHOLE | IN_RECOVERY },
	[OP_GET_RULES] = { mds_get_rules, ADMIN | WHOLE | IN_RECOVERY },
	[OP_SET_PARAMS] = { mds_set_params, ADMIN | WHOLE | IN_RECOVERY },
	[OP_GET_PARAMS] = { mds_get_params, ANYBODY | IN_RECOVERY },
	[OP_WEB_ACCESS] = { mds_web_access, ADMIN | WHOLE | IN_RECOVERY },
	[OP_TOP] = { mds_top, ADMIN | WHOLE | IN_RECOVERY },
	[OP_BUY] = { mds_buy, IN_RECOVERY },
	[OP_ACQUIRE] = { mds_acquire, IN_SESSION | GRANTS },
	[OP_LOOKUP] = { mds_lookup, IN_SESSION },
	[OP_GETATTR] = { mds_getattr, IN_SESSION },
	[OP_SYNC] = { mds_sync, IN_SESSION },
	[OP_READDIR] = { mds_readdir, IN_SESSION },
	[OP_DEFAULT_LAYOUT] = { mds_default_layout, IN_SESSION },
	[OP_ACCESS] = { mds_access, IN_SESSION | CHANGES },
	[OP_LOG] = { mds_log, IN_SESSION | CHANGES },
	[OP_RESERVE] = { mds_reserve, IN_SESSION | CHANGES },
	[OP_OWN] = { mds_own, IN_SESSION | CHANGES },
	[OP_CREATE] = { mds_create, IN_SESSION | ONCE },
	[OP_REMOVE] = { mds_remove, IN_SESSION | ONCE },
	[OP_LINK] = { mds_link, IN_SESSION | ONCE },
	[OP_RENAME] = { mds_rename, IN_SESSION | ONCE },
	[OP_SETATTR] = { mds_setattr, IN_SESSION | ONCE },
	[OP_TRUNCATE] = { mds_truncate, IN_SESSION | ONCE | CUTS },
	[OP_PUNCH] = { mds_punch, IN_SESSION | ONCE | CUTS },
	[OP_SET_XATTR] = { mds_set_xattr, IN_SESSION | ONCE },
	[OP_LOCK] = { mds_lock, IN_SESSION },
	[OP_UNLOCK] = { mds_unlock, IN_SESSION | IN_RECOVERY },
	[OP_LIST_LOCKS] = { mds_list_locks, IN_SESSION },
	[OP_RECLAIM_LOCKS] = { mds_reclaim_locks, IN_SESSION | IN_RECOVERY | RECLAIMS },
	[OP_SET_LAYOUT] = { mds_set_layout, IN_SESSION | ONCE },
	[OP_LIST_CLIENTS] = { mds_list_clients, ADMIN | IN_RECOVERY },
	[OP_EVICT] = { mds_evict, ADMIN | IN_RECOVERY },
	[OP_ADD_KEY] = { mds_add_key, ADMIN | IN_RECOVERY },
	[OP_LIST_KEYS] = { mds_list_keys, ADMIN | IN_RECOVERY },
	[OP_REVOKE_KEY] = { mds_revoke_key, ADMIN | IN_RECOVERY },
	[OP_FSCK] = { mds_fsck, ADMIN },
	[OP_SCRUB] = { mds_scrub, ADMIN },
	[OP_FIND] = { mds_find, IN_SESSION },
	[OP_BACKUP] = { mds_backup, ADMIN },
	[OP_ALLOW] = { mds_allow, IN_SESSION | IN_RECOVERY | CHANGES },
	[OP_SET_QUOTA] = { mds_set_quota, ADMIN },
	[OP_GET_QUOTA] = { mds_get_quota, IN_SESSION },
	[OP_SET_PROJECT] = { mds_set_project, IN_SESSION | ONCE },
	[OP_GET_TOTALS] = { mds_get_totals, IN_SESSION },
	[OP_GET_SPACE] = { mds_get_space, IN_SESSION | IN_RECOVERY },
	[OP_MAKE_ROOM] = { mds_make_room, IN_SESSION | CHANGES },
};

int service_refuse_revoked(struct txn *txn)
{
	txn_await_journal(txn);
	return error_set(txn->request->error, -EKEYREVOKED,
			 "the key was revoked; ask the administrator for another");
}

static bool role_allows(enum key_role role, unsigned traits)
{
	if (role == KEY_CLIENT)
		return !(traits & (ADMIN | SERVER));
	return role == KEY_ADMIN || (role == KEY_SERVER && (traits & (SERVER | ANYBODY)));
}

static int check_key(struct txn *txn, unsigned traits)
{
	const struct lnet_request *request = txn->request;
	const struct identity *who = request->who;

	if (!role_allows(who->role, traits))
		return error_set(request->error, -EPERM, "that is a %s key; use %s key",
				 key_role_name(who->role),
				 traits & ADMIN	   ? "an admin"
				 : traits & SERVER ? "a server or an admin"
						   : "a client or an admin");
	if (who->volume && (traits & WHOLE))
		return error_set(
			request->error, -EPERM,
			"that key is for one volume; use an admin key of the whole file system");
	if (!keyring_secret(txn->mds, who->key))
		return service_refuse_revoked(txn);
	if (!who->read_only)
		return 0;
	return traits & (ONCE | CHANGES) ? -EROFS : rights_check_read_only(request);
}

static MAY_WAIT int admit(struct txn *txn, unsigned traits)
{
	struct mds *mds = txn->mds;
	const struct lnet_request *request = txn->request;
	int err = check_key(txn, traits);

	if (err)
		return err;
	if (traits & IN_SESSION) {
		struct session *session = session_find(mds, txn->context->client);

		if (!session || session->record->key != request->who->key) {
			txn_await_journal(txn);
			return -ESHUTDOWN;
		}
		txn->session = session_get(session);
		session_heard(session, request->conn, traits & GRANTS);
		if (!(traits & RECLAIMS) && (session->absent || txn->context->epoch != mds->epoch))
			return -ERESTART;
	}
	fair_await_turn(txn, NULL);
	while (mds->recovering && !(traits & IN_RECOVERY) && !mds->stopping)
		waitq_wait(&mds->state_changed, NEVER);
	if (txn->session)
		return txn_check(txn);
	/* The key may have been revoked during the wait, which would have ended a session. */
	return mds->stopping ? -ECANCELED : check_key(txn, traits);
}

static MAY_WAIT int run_handler(struct txn *txn)
{
	const struct lnet_request *request = txn->request;
	int err = request->who->root_squash ? rights_check_squashed(txn) : 0;

	if (err)
		txn_await_journal(txn);
	else
		err = calls[request->opcode].handle(txn, request->in);
	if (!err && !txn->reply)
		txn->reply = txn_build_reply(txn);
	return err;
}

static MAY_WAIT int run_once(struct txn *txn)
{
	uint64_t number = txn->context->number;
	Sheen__InodeReply *first;

	answers_trim(txn->mds, txn->session, txn->context->lowest_open);

	int err = answers_begin(txn->session, number, txn->request->opcode, &first);

	if (err || first) {
		txn->reply = first;
	} else {
		err = run_handler(txn);
		answers_finish(txn->mds, txn->session, number, err, txn->reply);
	}
	txn_await_journal(txn);
	return err;
}

/* An urgent call may be what a recall is waiting for, so a closed volume takes those too. */
static int enter_volume(struct txn *txn, unsigned traits, struct visit *visit)
{
	int err = confine_request(txn);

	if (err || !(traits & IN_SESSION) || op_find(txn->request->opcode)->urgent)
		return err;

	uint64_t ino = confine_subject(txn->request);

	err = ino ? visit_begin(visit, txn->mds, ino) : 0;
	if (traits & LONG)
		visit_cleanup(visit);
	return err;
}

static MAY_WAIT int serve(struct txn *txn, unsigned traits)
{
	SCOPED(visit) struct visit visit = { 0 };
	struct mds *mds = txn->mds;
	struct lnet_request *request = txn->request;
	int err = admit(txn, traits);

	if (!err)
		err = enter_volume(txn, traits, &visit);
	if (!err)
		err = traits & ONCE ? run_once(txn) : run_handler(txn);
	if (!err && op_find(request->opcode)->reply == &sheen__inode_reply__descriptor)
		txn_add_grants(txn, txn->reply);
	if (traits & GRANTS)
		txn_await_journal(txn);
	else
		txn_release(txn);

	journal_wait(&mds->journal, txn->position);
	if (!err && (traits & CUTS))
		err = lease_await_cuts(
			mds, ((const Sheen__InodeReply *)txn->reply)->inodes[0]->inode->ino);
	if (err)
		return err;
	confine_reply(txn);
	lnet_reply(request, txn->reply);
	return 0;
}

MAY_WAIT int service_serve(struct lnet_request *request)
{
	struct mds *mds = request->owner;

	if (!calls[request->opcode].handle)
		return -EOPNOTSUPP;
	if (mds->stopping)
		return -ECANCELED;

	Sheen__Context context = rights_context(request);
	struct txn txn = txn_begin(request, &context);

	session_note_request(mds, request->opcode);
	mds->tasks++;
	int err = serve(&txn, calls[request->opcode].traits);

	txn_release(&txn);
	message_free(txn.reply);
	if (txn.session)
		session_put(txn.session);
	mds->tasks--;
	waitq_wake_all(&mds->task_ended);
	return err;
}
