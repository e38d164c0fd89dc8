/*
 * The pages for Prometheus. The MDS fetches those of OSTs and clients over the connections that it
 * has, so no other daemon opens a port.
 */
#include "common/target.h"
#include "common/text.h"
#include "mds/map.h"
#include "mds/metrics/cluster_page.h"
#include "mds/metrics/exposition.h"
#include "mds/session.h"
#include "mds/web/api.h"

#define PATIENCE (3 * SEC)
#define TARGETS_PER_TURN 256

MAY_WAIT int api_metrics(struct inquiry *inquiry)
{
	return cluster_page_write(inquiry->mds, &inquiry->metrics);
}

static int answer(struct inquiry *inquiry, int err, struct lnet_call *call, const char *daemon,
		  const char *name, const char *help)
{
	struct exposition page;

	if (err)
		return error_set(&inquiry->error, -EHOSTDOWN, "it gave no figures: %s",
				 call->error.text);
	exposition_init(&page);
	exposition_add_daemon(&page, daemon, name, help, call->reply);
	inquiry->metrics = exposition_finish(&page);
	message_free(call->reply);
	return 0;
}

MAY_WAIT int api_metrics_ost(struct inquiry *inquiry)
{
	Sheen__GetMetrics request = SHEEN__GET_METRICS__INIT;
	struct lnet_call call = { OP_METRICS, &request.base, .deadline = clock_now() + PATIENCE };
	uint64_t index;
	struct ost *ost = !text_parse_number(inquiry->rest, &index) && index <= UINT32_MAX
				  ? map_find_index(inquiry->mds, index)
				  : NULL;

	if (!ost)
		return error_set(&inquiry->error, -ENOENT, "no OST has that index");
	if (!ost_is_up(ost))
		return error_set(&inquiry->error, -EHOSTDOWN, "that OST is not up");
	return answer(inquiry, map_call(inquiry->mds, ost, &call), &call, "oss", "oss_call_seconds",
		      "How long the OST took over calls.");
}

MAY_WAIT int api_metrics_client(struct inquiry *inquiry)
{
	Sheen__GetMetrics request = SHEEN__GET_METRICS__INIT;
	struct lnet_call call = { OP_METRICS, &request.base, .deadline = clock_now() + PATIENCE };
	uint64_t id;
	const struct session *session =
		text_parse_number(inquiry->rest, &id) ? NULL : session_find(inquiry->mds, id);

	if (!session)
		return error_set(&inquiry->error, -ENOENT, "no client has that id");
	if (!session->conn || !lnet_conn_is_open(session->conn))
		return error_set(&inquiry->error, -EHOSTDOWN, "that client is not connected");

	/* Not by session_call, which would evict a client for being slow with this. */
	struct lnet_conn *conn = lnet_conn_get(session->conn);
	int err = lnet_conn_call(conn, &call);

	lnet_conn_put(conn);
	return answer(inquiry, err, &call, "client", "client_request_seconds",
		      "How long the mount took over the kernel's requests.");
}

/* Takes @labels. */
static void add_target(struct inquiry *inquiry, const char *kind, uint64_t number, json_t *labels)
{
	SCOPED(heap) char *path = xasprintf("/metrics/%s/%" PRIu64, kind, number);

	json_object_set_new(labels, "__metrics_path__", json_string(path));
	json_array_append_new(inquiry->json,
			      json_pack("{s:[o], s:o}", "targets",
					report_text(inquiry_host(inquiry)), "labels", labels));
	if (json_array_size(inquiry->json) % TARGETS_PER_TURN == 0)
		fiber_yield();
}

MAY_WAIT int api_metrics_targets(struct inquiry *inquiry)
{
	struct mds *mds = inquiry->mds;
	const struct tree_node *node;

	if (!inquiry_host(inquiry) || strlen(inquiry_host(inquiry)) > NID_MAX_HOST)
		return error_set(&inquiry->error, -EINVAL, "send this server's name as Host");
	inquiry->json = json_array();
	for (uint64_t index = 0; (node = tree_ceil(&mds->osts_by_index, index, 0)); index++) {
		index = node->key;
		add_target(
			inquiry, "ost", index,
			json_pack("{s:o}", "target",
				  report_text(target_name(mds->label->fsname, false, index).text)));
	}
	for (uint64_t id = 0; (node = tree_ceil(&mds->sessions, id, 0)); id++) {
		const struct session *session = container_of(node, struct session, node);
		SCOPED(heap) char *number = xasprintf("%" PRIu64, id = node->key);
		SCOPED(heap) char *name = xasprintf("%.128s", session->record->name);

		add_target(inquiry, "client", id,
			   json_pack("{s:s, s:o}", "client", number, "mount", report_text(name)));
	}
	return 0;
}
