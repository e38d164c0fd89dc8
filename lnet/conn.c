/* The life of a connection: its making, the watch over its silence, and its end. */
#include "lnet/conn.h"

#include <stdarg.h>
#include <stdio.h>

#include "common/counters.h"
#include "common/fault.h"
#include "common/log.h"

/*
 * Silence is counted in looks rather than read off the clock, so that a process which was itself
 * frozen does not blame its peers when it thaws.
 */
#define LOOKS_PER_TIMEOUT 8
#define LOOKS_BEFORE_PROBE 2
#define LOOKS_BEFORE_SUSPICION 4
/* A server may call back soon after a call, and only the caller can change rails. */
#define RAIL_TIMEOUTS_WATCHED 8

static struct lnet_conn *conn_new(struct lnet *net, const struct nid *nid, enum conn_state state)
{
	struct lnet_conn *conn = xcalloc(1, sizeof(*conn));

	conn->net = net;
	conn->driver = driver_of(nid);
	conn->name = nid_format(nid);
	conn->references = 1; /* the endpoint's, until it has ended */
	conn->state = state;
	conn->started_at = clock_now();
	waitq_init(&conn->changed);
	list_init(&conn->stranger_link);
	list_init(&conn->loans);
	list_init(&conn->outbox);
	for (size_t i = 0; i < ARRAY_SIZE(conn->lanes); i++) {
		list_init(&conn->lanes[i].taking);
		list_init(&conn->lanes[i].starting);
		mutex_init(&conn->lanes[i].room);
	}
	list_append(&net->conns, &conn->link);
	conn_watch(conn);
	return conn;
}

struct lnet_conn *conn_dial(struct lnet *net, const struct nid *nid, const union address *address)
{
	struct lnet_conn *conn = conn_new(net, nid, CONN_DIALING);

	conn->dialed = true;
	conn->remote = *address;
	conn->driver->dial(conn, address);
	return lnet_conn_get(conn);
}

struct lnet_conn *conn_accept(struct listener *listener, const union address *from, void *transport)
{
	struct lnet *net = listener->net;
	struct nid nid = listener->nid;

	address_to_nid(from, &nid);

	struct lnet_conn *conn = conn_new(net, &nid, CONN_AWAITING_GREETING);

	conn->transport = transport;
	conn->remote = *from;
	conn->tally = listener->tally;
	list_append(&net->strangers, &conn->stranger_link);
	net->stranger_count++;
	return conn;
}

struct lnet_conn *lnet_conn_get(struct lnet_conn *conn)
{
	conn->references++;
	return conn;
}

void lnet_conn_put(struct lnet_conn *conn)
{
	if (!conn || --conn->references)
		return;
	free(conn->name);
	free(conn->reason);
	free(conn->source);
	free(conn->offered);
	free(conn);
}

bool lnet_conn_is_open(const struct lnet_conn *conn)
{
	return conn->state == CONN_OPEN;
}

const char *lnet_conn_name(const struct lnet_conn *conn)
{
	return conn->name;
}

static void leave_handshake(struct lnet_conn *conn, enum conn_state state)
{
	conn->state = state;
	waitq_wake_all(&conn->changed);
	if (list_empty(&conn->stranger_link))
		return;
	list_remove(&conn->stranger_link);
	conn->net->stranger_count--;
	waitq_wake_all(&conn->net->changed);
}

void conn_open(struct lnet_conn *conn, unsigned credits)
{
	for (size_t i = 0; i < ARRAY_SIZE(conn->lanes); i++) {
		conn->lanes[i].credits = credits;
		conn->lanes[i].reserve = credits / 8;
	}
	conn->was_open = true;
	if (conn->tally)
		conn->tally->connections++;
	leave_handshake(conn, CONN_OPEN);
	if (conn->driver == &verbs_driver)
		counter_add(net_verbs_connections, 1);
	else
		counter_add(net_tcp_connections, 1);
}

void conn_fail(struct lnet_conn *conn, int err, const char *format, ...)
{
	struct error reason;
	va_list arguments;

	if (conn_is_ending(conn))
		return;
	va_start(arguments, format);
	(void)vsnprintf(reason.text, sizeof(reason.text), format, arguments);
	va_end(arguments);
	log_debug("connection ends: %s", reason.text);
	conn->err = err;
	conn->reason = xstrdup(reason.text);
	conn->ended_at = clock_now();
	leave_handshake(conn, CONN_ENDING);
	conn_watch(conn);
	if (conn->notify)
		conn->notify(conn);
}

void conn_lost(struct lnet_conn *conn, int err)
{
	const char *why = err ? strerror(-err) : "closed by the other end";

	/* A passing want of memory, say, must not read as one of the lasting causes. */
	if (!err || lnet_error_is_lasting(err))
		err = -ECONNRESET;
	if (conn->state == CONN_DIALING && err == -ECONNREFUSED)
		conn_fail(conn, err,
			  "nothing listens at %s (connection refused); start the server, or check "
			  "the NID",
			  conn->name);
	else if (conn->state == CONN_DIALING)
		conn_fail(conn, err, "cannot reach %s: %s; check the NID and the network",
			  conn->name, why);
	else if (conn->state == CONN_AWAITING_GREETING && conn->dialed)
		conn_fail(conn, err,
			  "%s hung up without a greeting; check that it is a running Sheen server",
			  conn->name);
	else
		conn_fail(conn, err, "lost the connection to %s: %s", conn->name, why);
}

void conn_malformed(struct lnet_conn *conn, const char *what)
{
	if (conn_is_ending(conn))
		return;
	counter_add(net_refused_connections, 1);
	if (conn->dialed && conn->state == CONN_AWAITING_GREETING) {
		conn_fail(conn, -EPROTO,
			  "%s is not a Sheen server: it sent %s; check the NID's port", conn->name,
			  what);
		return;
	}
	conn_fail(conn, -EPROTO, "%s sent %s, so its connection was dropped", conn->name, what);
	endpoint_complain(conn->net, conn->reason);
}

int conn_error(const struct lnet_conn *conn, struct error *error)
{
	if (conn->net->stopping)
		return endpoint_cancelled(error);
	return error_set(error, conn->err, "%s", conn->reason);
}

MAY_WAIT bool conn_may_send(struct lnet_conn *conn)
{
	if (fault_point(net_send))
		conn_fail(conn, -ECONNRESET,
			  "the fault point net_send dropped the connection to %s", conn->name);
	return lnet_conn_is_open(conn);
}

MAY_WAIT void conn_pass_received(struct lnet_conn *conn)
{
	if (fault_point(net_receive))
		conn_fail(conn, -ECONNRESET,
			  "the fault point net_receive dropped the connection to %s", conn->name);
}

void loan_start(struct loan *loan, struct lnet_conn *conn)
{
	assert(conn->state != CONN_ENDED);
	loan->holds = 1;
	loan->err = 0;
	waitq_init(&loan->settled);
	list_append(&conn->loans, &loan->link);
	if (conn->hasty && conn->dialed)
		conn->watched_until =
			clock_now() +
			RAIL_TIMEOUTS_WATCHED * conn->net->config.settings->net_rail_timeout;
	conn_watch(conn);
}

static void loan_settle(struct loan *loan, int err)
{
	loan->holds = 0;
	loan->err = err;
	list_remove(&loan->link);
	waitq_wake_all(&loan->settled);
}

void loan_release(struct loan *loan)
{
	if (loan->holds && !--loan->holds)
		loan_settle(loan, 0);
}

MAY_WAIT int loan_wait(struct loan *loan, uint64_t deadline)
{
	while (loan->holds)
		if (waitq_wait(&loan->settled, deadline) && loan->holds)
			return -ETIMEDOUT;
	return loan->err;
}

void conn_take_probe(struct lnet_conn *conn)
{
	/* One answer serves them all, so a peer that never reads cannot fill the outbox. */
	if (conn->answers_queued)
		return;

	struct parcel *answer = parcel_new(&(struct frame){ .kind = FRAME_ALIVE });

	answer->count = &conn->answers_queued;
	conn->answers_queued++;
	outbox_add(conn, answer);
}

static MAY_WAIT void watch_handshake(struct lnet_conn *conn)
{
	uint64_t timeout = conn->net->config.settings->net_timeout;

	while (conn->state < CONN_OPEN)
		if (waitq_wait(&conn->changed, conn->started_at + timeout) &&
		    conn->state < CONN_OPEN)
			conn_fail(conn, -ETIMEDOUT,
				  "%s did not answer within %g s; check that it is a running Sheen "
				  "server, and that no firewall is in the way",
				  conn->name, (double)timeout / SEC);
}

static void judge(struct lnet_conn *conn, bool suspect)
{
	bool news = suspect || conn->suspect;

	conn->suspect = suspect;
	if (news && conn->notify && lnet_conn_is_open(conn))
		conn->notify(conn);
}

static MAY_WAIT void watch_silence(struct lnet_conn *conn)
{
	const struct settings *settings = conn->net->config.settings;
	uint64_t timeout = settings->net_timeout, silence = 0;
	unsigned looks = 0;

	while (lnet_conn_is_open(conn) && (!list_empty(&conn->loans) || conn->inbox.call ||
					   clock_now() < conn->watched_until)) {
		uint64_t interval = timeout / LOOKS_PER_TIMEOUT;

		if (silence + LOOKS_PER_TIMEOUT > timeout) {
			conn_fail(conn, -ETIMEDOUT,
				  "%s has been silent for %g s; check that it runs and can be "
				  "reached",
				  conn->name, (double)timeout / SEC);
			return;
		}
		if (conn->hasty)
			interval = min_u64(interval,
					   settings->net_rail_timeout / LOOKS_BEFORE_SUSPICION);
		if (looks == LOOKS_BEFORE_PROBE)
			outbox_add(conn, parcel_new(&(struct frame){ .kind = FRAME_PROBE }));
		conn->heard = false;
		if (!waitq_wait(&conn->changed, clock_now() + interval))
			continue;
		bool draining = conn->driver->is_draining && conn->driver->is_draining(conn);
		looks = conn->heard || draining ? 0 : looks + 1;
		silence = looks ? silence + interval : 0;
		judge(conn, conn->hasty && looks >= LOOKS_BEFORE_SUSPICION &&
				    silence + LOOKS_BEFORE_SUSPICION > settings->net_rail_timeout);
	}
	judge(conn, false);
}

void conn_hasten(struct lnet_conn *conn)
{
	if (!conn->hasty)
		waitq_wake_all(&conn->changed);
	conn->hasty = true;
}

static void drop_if_suspect(struct lnet_conn *conn)
{
	if (conn->suspect)
		conn_fail(conn, -ECONNRESET, "%s has gone silent, and calls over another rail",
			  conn->name);
}

void lnet_conn_doubt(struct lnet_conn *conn, const struct lnet_conn *newer)
{
	if (conn->driver == newer->driver && address_same_host(&conn->remote, &newer->remote))
		return;
	conn->notify = drop_if_suspect;
	conn_hasten(conn);
}

static MAY_WAIT void finish(struct lnet_conn *conn)
{
	struct lnet *net = conn->net;

	conn->driver->stop(conn);
	conn->transport = NULL;
	conn->state = CONN_ENDED;
	free(conn->handshake);
	conn->handshake = NULL;
	inbox_clear(conn);
	outbox_clear(conn);
	caller_clear(conn);
	list_for_each(loan, &conn->loans, struct loan, link)
		loan_settle(loan, conn->err);
	if (conn->was_open && conn->tally)
		conn->tally->connections--;
	if (conn->was_open && net->config.closed)
		net->config.closed(net->config.owner, conn);
	list_remove(&conn->link);
	waitq_wake_all(&net->changed);
	lnet_conn_put(conn);
}

static void keep(void *arg)
{
	struct lnet_conn *conn = arg;

	watch_handshake(conn);
	watch_silence(conn);
	if (conn_is_ending(conn))
		finish(conn);
	else
		conn->kept = false;
}

void conn_watch(struct lnet_conn *conn)
{
	if (conn->kept)
		return;
	conn->kept = true;
	fiber_spawn(keep, conn);
}
