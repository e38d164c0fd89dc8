/* An administrator's calls about clients. */
#include "mds/audit.h"
#include "mds/condition.h"
#include "mds/service.h"

/* So many of the longest names fit a message. */
#define CLIENTS_PER_PAGE 256

MAY_WAIT int mds_list_clients(struct txn *txn, const void *message)
{
	const Sheen__ListClients *in = message;
	Sheen__ListClientsReply reply = SHEEN__LIST_CLIENTS_REPLY__INIT;
	SCOPED(heap) Sheen__ClientReport *reports = xcalloc(CLIENTS_PER_PAGE, sizeof(*reports));
	Sheen__ClientReport *listed[CLIENTS_PER_PAGE];
	struct tree_node *node = tree_ceil(&txn->mds->sessions, in->after, 1);

	for (; node && reply.n_clients < CLIENTS_PER_PAGE; node = tree_next(node)) {
		Sheen__ClientReport *report = &reports[reply.n_clients];

		*report = condition_of_client(tree_item(node, struct session, node));
		listed[reply.n_clients++] = report;
	}
	reply.clients = listed;
	reply.more = node != NULL;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}

static bool is_connection(void *wanted, const struct lnet_conn *conn, const struct identity *who)
{
	return conn == wanted;
}

MAY_WAIT int mds_evict(struct txn *txn, const void *message)
{
	const Sheen__Evict *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	struct session *session = session_find(txn->mds, in->client);

	if (!session)
		return error_set(txn->request->error, -ENOENT,
				 "there is no client %" PRIu64 "; 'sheen client list' shows them",
				 in->client);
	audit_setting(txn, "client evict", NULL, "%" PRIu64 " %s", in->client,
		      session->record->name);
	/* This ends the calls that wait for it, and has a live client find out at once. */
	lnet_drop_if(txn->mds->net, is_connection, session->conn, "its client was evicted");
	session_evict(txn->mds, session, "an administrator asked for it");
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
