/* An administrator's calls about keys. */
#include "common/log.h"
#include "mds/audit.h"
#include "mds/keyring.h"
#include "mds/map.h"
#include "mds/service.h"
#include "mds/volume/volumes.h"

#define KEYS_PER_PAGE 1024
/* An OST that is up beats several times in this. */
#define TELLING_TIME (5 * SEC)
#define TELLING_PAUSE (50 * MSEC)
#define TOLD_AT_ONCE 256

static int check_new_key(struct mds *mds, const Sheen__AddKey *in, struct error *error)
{
	const Sheen__Rights *rights = in->rights;

	if (!rights || rights->role > KEY_CLIENT)
		return error_set(error, -EINVAL, "a key's role is admin, server or client");
	if (rights->role != KEY_CLIENT &&
	    (rights->read_only || rights->root_squash || rights->volume))
		return error_set(error, -EINVAL,
				 "only a client key is read-only, squashes root or has a volume");
	if (rights->volume >= VOLUME_FIRST_VIEW || !volume_find(mds, rights->volume))
		return error_set(error, -EINVAL, "there is no volume %" PRIu32, rights->volume);
	if (strlen(in->name) > KEYRING_MAX_NAME)
		return error_set(error, -EINVAL, "a key's name has at most %d bytes",
				 KEYRING_MAX_NAME);
	return 0;
}

MAY_WAIT int mds_add_key(struct txn *txn, const void *message)
{
	const Sheen__AddKey *in = message;
	struct mds *mds = txn->mds;
	struct error *error = txn->request->error;
	Sheen__AddKeyReply reply = SHEEN__ADD_KEY_REPLY__INIT;
	struct key key;
	int err = check_new_key(mds, in, error);

	if (err)
		return err;
	do
		key_generate(&key, (enum key_role)in->rights->role);
	while (keyring_find(mds, key_number(key.id)));

	SCOPED(exchange) struct exchange exchange = exchange_begin();

	if (exchange_finish(&exchange, in->share, keyring_secret(mds, txn->request->who->key),
			    key.secret))
		return -EINVAL;
	err = keyring_add(mds, &key, in->rights, in->name);
	if (err)
		return error_set(error, err, "there are %d keys; revoke some, and wait two days",
				 KEYRING_MAX_KEYS);
	log_info("%s added the %s key " KEY_NUMBER_FORMAT, lnet_conn_name(txn->request->conn),
		 key_role_name(key.role), key_number(key.id));
	audit_setting(txn, "key add", NULL, KEY_NUMBER_FORMAT " %s%s%s%s%.0" PRIu32,
		      key_number(key.id), key_role_name(key.role),
		      in->rights->read_only ? " --read-only" : "",
		      in->rights->root_squash ? " --root-squash" : "",
		      in->rights->volume ? " --volume " : "", in->rights->volume);
	reply.id = (ProtobufCBinaryData){ sizeof(key.id), key.id };
	reply.share = (ProtobufCBinaryData){ sizeof(exchange.share), exchange.share };
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

static bool is_up(const struct ost *ost)
{
	return ost->record->target->state == SHEEN__TARGET_STATE__TARGET_STATE_UP;
}

static int compare_with_report(const void *number, const void *report)
{
	uint64_t first = *(const uint64_t *)number;
	uint64_t second = ((const Sheen__KeyReport *)report)->number;

	return (first > second) - (first < second);
}

/* The @reports are in the order of their numbers. */
static void count_users(struct mds *mds, Sheen__KeyReport *reports, size_t count)
{
	for (struct tree_node *node = tree_first(&mds->sessions); node; node = tree_next(node)) {
		const struct session *session = tree_item(node, struct session, node);
		Sheen__KeyReport *report = bsearch(&session->record->key, reports, count,
						   sizeof(*reports), compare_with_report);

		if (report)
			report->clients++;
	}
	for (struct tree_node *node = tree_first(&mds->osts); node; node = tree_next(node)) {
		const struct ost *ost = tree_item(node, struct ost, node);
		Sheen__KeyReport *report = bsearch(&ost->record->key, reports, count,
						   sizeof(*reports), compare_with_report);

		if (report && is_up(ost))
			report->targets++;
	}
}

static Sheen__KeyReport report_of(const struct known_key *key)
{
	Sheen__KeyReport report = SHEEN__KEY_REPORT__INIT;

	report.number = key->node.key;
	report.name = key->record->name;
	report.rights = key->record->rights;
	report.added = key->record->added;
	report.revoked = key->record->revoked;
	return report;
}

MAY_WAIT int mds_list_keys(struct txn *txn, const void *message)
{
	const Sheen__ListKeys *in = message;
	Sheen__ListKeysReply reply = SHEEN__LIST_KEYS_REPLY__INIT;
	SCOPED(heap) Sheen__KeyReport *reports = xcalloc(KEYS_PER_PAGE, sizeof(*reports));
	Sheen__KeyReport *listed[KEYS_PER_PAGE];
	const struct known_key *key = keyring_after(txn->mds, in->after);

	for (; key && reply.n_keys < KEYS_PER_PAGE; key = keyring_after(txn->mds, key->node.key)) {
		reports[reply.n_keys] = report_of(key);
		listed[reply.n_keys] = &reports[reply.n_keys];
		reply.n_keys++;
	}
	count_users(txn->mds, reports, reply.n_keys);
	reply.keys = listed;
	reply.more = key != NULL;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

static bool has_other_admin(struct mds *mds, const struct known_key *own)
{
	for (const struct known_key *key = keyring_after(mds, 0); key;
	     key = keyring_after(mds, key->node.key))
		if (key != own && !key->record->revoked && key->record->rights->role == KEY_ADMIN)
			return true;
	return false;
}

static int check_revocation(struct mds *mds, const struct known_key *key, bool force,
			    struct error *error)
{
	Sheen__KeyReport report = report_of(key);

	if (!has_other_admin(mds, key))
		return error_set(error, -EPERM,
				 "that is the last admin key; add another with 'sheen key add'");
	count_users(mds, &report, 1);
	if (report.targets && !force)
		return error_set(error, -EBUSY,
				 "that key serves %" PRIu32 " of the OSTs; give them a server key "
				 "first, or pass --force to stop them until they have one",
				 report.targets);
	return 0;
}

static uint32_t evict_users(struct mds *mds, uint64_t key)
{
	uint32_t count = 0;

	for (struct tree_node *node = tree_first(&mds->sessions); node;) {
		struct session *session = tree_item(node, struct session, node);

		node = tree_next(node);
		if (session->record->key != key)
			continue;
		session_evict(mds, session, "its key was revoked");
		count++;
	}
	return count;
}

struct revocation {
	struct txn *txn;
	uint64_t key, deadline;
	struct tree_node *next_ost;
	uint32_t untold;
};

/* The caller's own connection carries the answer. It is refused anything more. */
static bool is_revoked(void *arg, const struct lnet_conn *conn, const struct identity *who)
{
	const struct revocation *revocation = arg;

	return who->key == revocation->key && conn != revocation->txn->request->conn;
}

/* An OST answers only once it has the map that a call names. */
static MAY_WAIT int call_ost(struct mds *mds, struct ost *ost, uint64_t deadline)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Address address = SHEEN__ADDRESS__INIT;
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	struct lnet_call call = { OP_STATFS, &request.base, .deadline = deadline };

	context.map = mds->super->map;
	address.fs_uuid = mds->label->uuid;
	address.target = (uint32_t)ost->node.key;
	request.context = &context;
	request.address = &address;

	int err = lnet_peer_call(ost->peer, &call);

	if (!err)
		message_free(call.reply);
	return err;
}

/* One that is served with the key cannot be told a map. It stops when it is next refused. */
static MAY_WAIT int tell_osts(void *arg)
{
	struct revocation *revocation = arg;
	struct mds *mds = revocation->txn->mds;

	while (revocation->next_ost) {
		struct ost *ost = tree_item(revocation->next_ost, struct ost, node);
		int err = 0;

		revocation->next_ost = tree_next(&ost->node);
		while (is_up(ost) && ost->record->key != revocation->key &&
		       (err = call_ost(mds, ost, revocation->deadline)) &&
		       clock_now() < revocation->deadline && mds_pause(mds, TELLING_PAUSE))
			continue;
		revocation->untold += err != 0;
	}
	return 0;
}

static MAY_WAIT void spread(struct revocation *revocation)
{
	struct mds *mds = revocation->txn->mds;
	struct group group;

	journal_wait(&mds->journal, journal_position(&mds->journal));
	lnet_drop_if(mds->net, is_revoked, revocation, "its key was revoked");

	revocation->deadline = clock_now() + TELLING_TIME;
	revocation->next_ost = tree_first(&mds->osts);
	group_init(&group, 0);
	for (size_t i = 0; i < min_u64(mds->all.size, TOLD_AT_ONCE); i++)
		group_spawn(&group, tell_osts, revocation);
	group_join(&group);
}

MAY_WAIT int mds_revoke_key(struct txn *txn, const void *message)
{
	const Sheen__RevokeKey *in = message;
	struct mds *mds = txn->mds;
	struct known_key *key = keyring_find(mds, in->number);
	struct revocation revocation = { .txn = txn, .key = in->number };
	Sheen__RevokeKeyReply reply = SHEEN__REVOKE_KEY_REPLY__INIT;

	if (!key)
		return error_set(txn->request->error, -ENOENT,
				 "there is no key " KEY_NUMBER_FORMAT
				 "; 'sheen key list' shows them",
				 in->number);
	if (!key->record->revoked) {
		int err = check_revocation(mds, key, in->force, txn->request->error);

		if (err)
			return err;
		log_warning("%s revoked the key " KEY_NUMBER_FORMAT,
			    lnet_conn_name(txn->request->conn), in->number);
		audit_setting(txn, "key revoke", NULL, KEY_NUMBER_FORMAT, in->number);
		keyring_revoke(mds, key);
		reply.clients = evict_users(mds, in->number);
	}
	spread(&revocation);
	reply.untold = revocation.untold;
	txn_reply(txn, &reply.base);
	return 0;
}
