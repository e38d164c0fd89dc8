#include "mds/locks.h"

#define WATCH_INTERVAL (100 * MSEC)
#define TICKETS_PER_NOTICE 1024

struct lock_table *locks_create(void)
{
	struct lock_table *table = xmalloc(sizeof(*table));

	lock_table_init(table);
	return table;
}

void locks_free_all(struct mds *mds)
{
	lock_table_cleanup(mds->locks);
	free(mds->locks);
}

void locks_drop_session(struct mds *mds, struct session *session)
{
	struct lock_client *client = lock_table_find_client(mds->locks, session->node.key);

	/* Were its eviction forgotten in a crash, it would reclaim what others have been given. */
	mds->locks->position = journal_position(&mds->journal);
	if (!client)
		return;
	lock_table_drop_client(mds->locks, client, clock_now());
	locks_follow_up(mds);
}

/* On return the client has answered or is gone, or the MDS is stopping. */
static MAY_WAIT void send_notice(struct mds *mds, uint64_t id, const Sheen__LockNotice *notice)
{
	struct session *session = session_get(session_find(mds, id));
	struct lnet_call call = { .opcode = OP_LOCK_NOTICE, .request = &notice->base };

	if (!session_call(mds, session, &call))
		message_free(call.reply);
	session_put(session);
}

/* Sends at least one notice, and then more for as long as there are turns to tell of. */
static MAY_WAIT void call_client(struct mds *mds, uint64_t id)
{
	uint64_t tickets[TICKETS_PER_NOTICE];
	Sheen__LockNotice notice = SHEEN__LOCK_NOTICE__INIT;
	struct lock_client *client;

	notice.tickets = tickets;
	for (bool first = true; !mds->stopping && (client = lock_table_find_client(mds->locks, id));
	     first = false) {
		notice.n_tickets = lock_table_take_turns(client, tickets, ARRAY_SIZE(tickets));
		if (!notice.n_tickets && !first) {
			client->being_called = false;
			return;
		}
		send_notice(mds, id, &notice);
	}
}

static void start_calling(struct mds *mds, struct lock_client *client)
{
	if (!client->being_called)
		mds_spawn(mds, call_client, client->node.key);
	client->being_called = true;
}

/* A client that lives renews four times in a timeout. */
static bool seems_dead(struct mds *mds, const struct lock_client *client)
{
	const struct session *session = session_find(mds, client->node.key);

	return !session->conn || !lnet_conn_is_open(session->conn) ||
	       clock_now() > session->heard + mds->settings->mds_client_timeout / 3;
}

static bool is_waited_for(const struct lock_holder *holder)
{
	list_for_each(waiter, &holder->party.file->waiters, struct lock_waiter, in_file)
		if (lock_holder_blocks(holder, &waiter->party, waiter->span))
			return true;
	return false;
}

static void call_the_silent(struct mds *mds, struct lock_file *file)
{
	list_for_each(holder, &file->holders, struct lock_holder, in_file)
		if (seems_dead(mds, holder->party.client) && is_waited_for(holder))
			start_calling(mds, holder->party.client);
	list_for_each(waiter, &file->waiters, struct lock_waiter, in_file)
		if (waiter->has_turn && seems_dead(mds, waiter->party.client))
			start_calling(mds, waiter->party.client);
}

/* Runs while anybody waits. */
static MAY_WAIT void watch(struct mds *mds, uint64_t unused)
{
	struct lock_table *table = mds->locks;

	while (!list_empty(&table->contended) && mds_pause(mds, WATCH_INTERVAL)) {
		lock_table_tick(table, clock_now());
		list_for_each(file, &table->contended, struct lock_file, in_contended)
			call_the_silent(mds, file);
		locks_follow_up(mds);
	}
	table->watched = false;
}

void locks_follow_up(struct mds *mds)
{
	struct lock_table *table = mds->locks;

	list_for_each(client, &table->due, struct lock_client, in_due) {
		list_remove(&client->in_due);
		start_calling(mds, client);
	}
	if (!table->watched && !list_empty(&table->contended)) {
		table->watched = true;
		mds_spawn(mds, watch, 0);
	}
}

static MAY_WAIT void confirm(struct mds *mds, const struct lock_holder *holder)
{
	struct lock_table *table = mds->locks;
	Sheen__LockNotice notice = SHEEN__LOCK_NOTICE__INIT;
	uint64_t id = holder->party.client->node.key, owner = holder->party.owner;
	uint64_t asked_at = ++table->clock;

	notice.closed_ino = holder->party.file->node.key;
	send_notice(mds, id, &notice);

	struct lock_client *client = lock_table_find_client(table, id);
	struct lock_holder *same =
		client ? lock_table_find_holder(client, notice.closed_ino, owner) : NULL;

	if (same)
		same->confirmed = max_u64(same->confirmed, asked_at);
}

MAY_WAIT struct lock_holder *locks_confirm_obstacle(struct mds *mds, struct session *asker,
						    const Sheen__FileLock *lock)
{
	struct lock_table *table = mds->locks;

	for (uint64_t began = table->clock; !asker->ended && !mds->stopping;) {
		struct lock_holder *holder =
			lock_table_obstacle(table, lock_table_client(table, asker->node.key), lock);

		/* POSIX locks are given up before close(2) returns. */
		if (!holder || holder->confirmed > began ||
		    (holder->party.kind == LOCK_KIND_POSIX &&
		     !seems_dead(mds, holder->party.client)))
			return holder;
		confirm(mds, holder);
	}
	return NULL;
}
