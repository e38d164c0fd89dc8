#include "mds/session.h"

#include "common/counters.h"
#include "common/log.h"
#include "mds/answers.h"
#include "mds/lease.h"
#include "mds/locks.h"

/* A silent client that blocks nobody is given this many timeouts. */
#define PATIENCE 40
/* Two of an OST's heartbeats. */
#define HEARTBEATS (2 * SEC)

struct session *session_find(struct mds *mds, uint64_t id)
{
	return tree_item(tree_find(&mds->sessions, id, 0), struct session, node);
}

static struct session *first_from(struct mds *mds, uint64_t id)
{
	return tree_item(tree_ceil(&mds->sessions, id, 0), struct session, node);
}

struct session *session_get(struct session *session)
{
	session->references++;
	return session;
}

void session_put(struct session *session)
{
	if (--session->references)
		return;
	answers_free(session);
	lnet_conn_put(session->conn);
	lnet_conn_put(session->spare);
	message_free(session->record);
	free(session);
}

static struct session *add_session(struct mds *mds, uint64_t id, Sheen__ClientRecord *record)
{
	struct session *session = xcalloc(1, sizeof(*session));

	session->node.key = id;
	session->references = 1;
	session->record = record;
	session->heard = clock_now();
	list_init(&session->holders);
	mutex_init(&session->logging);
	tree_insert(&mds->sessions, &session->node);
	mds->session_count++;
	return session;
}

void session_save(struct mds *mds, struct session *session)
{
	journal_put_live(&mds->journal, record_key_1(TAG_CLIENT, session->node.key),
			 &session->record->base);
}

static bool is_connected(const struct session *session)
{
	return session->conn && lnet_conn_is_open(session->conn);
}

void session_heard(struct session *session, struct lnet_conn *conn, bool prefer)
{
	session->heard = clock_now();
	if (is_connected(session))
		lnet_conn_doubt(session->conn, conn);
	if (conn == session->conn)
		return;

	struct lnet_conn **kept =
		is_connected(session) && !prefer ? &session->spare : &session->conn;

	lnet_conn_get(conn);
	lnet_conn_put(*kept);
	*kept = conn;
}

/* A client that has changed rails may have nothing more to say until it has been called. */
static void fall_back(struct session *session)
{
	if (is_connected(session) || !session->spare)
		return;
	lnet_conn_put(session->conn);
	session->conn = session->spare;
	session->spare = NULL;
}

void session_reclaimed(struct mds *mds, struct session *session)
{
	if (!session->absent)
		return;
	session->absent = false;
	if (!--mds->absent_sessions)
		waitq_wake_all(&mds->state_changed);
}

static void finish(struct mds *mds, struct session *session, bool evicted)
{
	session->ended = true;
	session_reclaimed(mds, session);
	locks_drop_session(mds, session);
	lease_drop_session(mds, session, evicted);
	answers_trim(mds, session, UINT64_MAX);
	journal_delete(&mds->journal, record_key_1(TAG_CLIENT, session->node.key));
	tree_remove(&mds->sessions, &session->node);
	mds->session_count--;
	session_put(session);
}

void session_end(struct mds *mds, struct session *session)
{
	log_info("client %" PRIu64 " (%s) left", session->node.key, session->record->name);
	finish(mds, session, false);
}

static uint64_t lowest_client(struct mds *mds)
{
	const struct session *oldest = first_from(mds, 0);

	return oldest ? oldest->node.key : mds->super->next_id;
}

void session_evict(struct mds *mds, struct session *session, const char *why)
{
	Sheen__Superblock *super = mds->super;
	uint64_t lowest = lowest_client(mds);
	size_t kept = 0;

	log_warning("evicting client %" PRIu64 " (%s): %s", session->node.key,
		    session->record->name, why);
	counter_add(mds_evictions, 1);
	mds->evicted_at = clock_now();

	/* The fence covers every id below the lowest without listing it. */
	for (size_t i = 0; i < super->n_evicted; i++)
		if (super->evicted[i] >= lowest)
			super->evicted[kept++] = super->evicted[i];
	super->evicted = xrealloc(super->evicted, (kept + 1) * sizeof(*super->evicted));
	super->evicted[kept] = session->node.key;
	super->n_evicted = kept + 1;
	super->map++;
	mds_save_superblock(mds);
	finish(mds, session, true);
}

Sheen__Fence session_fence(struct mds *mds)
{
	Sheen__Fence fence = SHEEN__FENCE__INIT;

	fence.map = mds->super->map;
	fence.lowest_client = lowest_client(mds);
	fence.evicted = mds->super->evicted;
	fence.n_evicted = mds->super->n_evicted;
	return fence;
}

static bool is_instance(const struct session *session, ProtobufCBinaryData instance)
{
	ProtobufCBinaryData own = session->record->instance;

	return own.len == instance.len && !memcmp(own.data, instance.data, own.len);
}

/* A host that lost power leaves its connection open, and resets it at the first word. */
static void probe_namesake(struct mds *mds, uint64_t id)
{
	struct session *session = session_find(mds, id);
	Sheen__Glimpse nothing = SHEEN__GLIMPSE__INIT;
	struct lnet_call call = { .opcode = OP_GLIMPSE,
				  .request = &nothing.base,
				  .deadline = clock_now() + mds->settings->net_timeout / 2 };

	if (!session)
		return;

	struct lnet_conn *conn = lnet_conn_get(session->conn);

	if (!lnet_conn_call(conn, &call))
		message_free(call.reply);
	lnet_conn_put(conn);
	session = session_find(mds, id);
	if (session && !is_connected(session) && !mds->stopping)
		session_evict(mds, session, "it was mounted again");
}

struct session *session_begin(struct mds *mds, const Sheen__Mount *in, uint64_t key)
{
	struct session *session;

	for (uint64_t id = 0; (session = first_from(mds, id + 1));) {
		id = session->node.key;
		if (session->record->key != key)
			continue;
		if (is_instance(session, in->instance))
			return session;
		if (in->namesake_lives || strcmp(session->record->name, in->name) != 0)
			continue;
		if (is_connected(session))
			mds_spawn(mds, probe_namesake, id);
		else
			session_evict(mds, session, "it was mounted again");
	}

	Sheen__ClientRecord record = SHEEN__CLIENT_RECORD__INIT;

	record.name = in->name;
	record.instance = in->instance;
	record.key = key;
	session = add_session(mds, mds_new_id(mds), message_copy(&record.base));
	session_save(mds, session);
	log_info("client %" PRIu64 " (%s) joined", session->node.key, in->name);
	return session;
}

void session_note_request(struct mds *mds, enum opcode opcode)
{
	uint64_t now = clock_now(), timeout = mds->settings->mds_client_timeout;
	bool renewal = opcode == OP_RENEW || opcode == OP_RECLAIM || opcode == OP_MOUNT;

	if (renewal)
		mds->last_renewal = now;

	bool clients_live = now < mds->last_renewal + timeout;

	/* Renewals tell best: four come in a timeout, each only once the last was answered. */
	if (clients_live && !renewal && !mds->recovering)
		return;
	if (now > mds->request_due)
		mds->reachable_since = now;
	mds->request_due = now + max_u64(timeout / 2, clients_live ? 0 : HEARTBEATS);
}

uint64_t session_promise_timeout(struct mds *mds)
{
	uint64_t timeout = mds->settings->mds_client_timeout;

	if (mds->super->lease_time < timeout) {
		mds->super->lease_time = timeout;
		mds_save_superblock(mds);
	}
	return timeout;
}

/* The margin allows for clocks that run at different rates. */
static uint64_t with_margin(uint64_t timeout)
{
	return timeout + timeout / 64;
}

static uint64_t lapses_at(const struct mds *mds, const struct session *session, uint64_t since)
{
	uint64_t now = clock_now(), timeout = mds->settings->mds_client_timeout;

	since = max_u64(since, now > mds->request_due ? now : mds->reachable_since);
	return max_u64(max_u64(session->heard, since) + with_margin(timeout), mds->long_leases_end);
}

MAY_WAIT int session_call(struct mds *mds, struct session *session, struct lnet_call *call)
{
	/* Its silence so far may have been the network's, which has only just come back. */
	uint64_t began = clock_now();

	for (;;) {
		if (mds->stopping)
			return -ECANCELED;
		if (!session->ended && clock_now() >= lapses_at(mds, session, began))
			session_evict(mds, session, "it is silent, and others wait for it");
		if (session->ended)
			return -ESHUTDOWN;

		fall_back(session);
		if (is_connected(session)) {
			struct lnet_conn *conn = lnet_conn_get(session->conn);

			call->deadline = lapses_at(mds, session, began);
			int err = lnet_conn_call(conn, call);

			lnet_conn_put(conn);
			if (!err)
				return 0;
		}
		mds_pause(mds, 50 * MSEC);
	}
}

void session_tick(struct mds *mds)
{
	uint64_t now = clock_now(), patience = PATIENCE * mds->settings->mds_client_timeout;
	struct session *session;

	if (mds->long_leases_end && now > mds->long_leases_end) {
		mds->long_leases_end = 0;
		mds->super->lease_time = mds->settings->mds_client_timeout;
		mds_save_superblock(mds);
	}
	for (uint64_t id = 0; (session = first_from(mds, id + 1));) {
		id = session->node.key;
		if (now > session->heard + patience && now >= lapses_at(mds, session, 0))
			session_evict(mds, session, "it has long been silent");
	}
}

MAY_WAIT int session_load(struct mds *mds)
{
	SCOPED(rows) struct rows rows = { 0 };
	int err = journal_scan(&mds->journal, record_key(0, TAG_CLIENT),
			       &sheen__client_record__descriptor, SIZE_MAX, &rows);

	if (err)
		return err;
	for (size_t i = 0; i < rows.count; i++) {
		struct row *row = &rows.at[i];

		add_session(mds, record_key_number(row->key, 0), row->record)->absent = true;
		row->record = NULL;
	}
	mds->absent_sessions = mds->session_count;
	mds->recovering = true;
	/* The last of them may have been just before this start. */
	mds->evicted_at = mds->super->n_evicted ? clock_now() : 0;
	mds->last_renewal = clock_now();
	if (mds->super->lease_time > mds->settings->mds_client_timeout)
		mds->long_leases_end = clock_now() + with_margin(mds->super->lease_time);
	return answers_load(mds);
}

MAY_WAIT void session_await_reclaims(struct mds *mds)
{
	if (mds->absent_sessions)
		log_info("waiting for %" PRIu32 " clients to come back", mds->absent_sessions);

	while (mds->absent_sessions && !mds->stopping) {
		uint64_t deadline = NEVER;
		struct session *session;

		for (uint64_t id = 0; (session = first_from(mds, id + 1));) {
			id = session->node.key;
			if (!session->absent)
				continue;
			if (clock_now() >= lapses_at(mds, session, 0))
				session_evict(mds, session,
					      "it did not come back after the restart");
			else
				deadline = min_u64(deadline, lapses_at(mds, session, 0));
		}
		if (mds->absent_sessions)
			waitq_wait(&mds->state_changed, deadline);
	}
	mds->recovering = mds->stopping;
	waitq_wake_all(&mds->state_changed);
}

void session_free_all(struct mds *mds)
{
	struct session *session;

	while ((session = first_from(mds, 0))) {
		tree_remove(&mds->sessions, &session->node);
		session_put(session);
	}
}
