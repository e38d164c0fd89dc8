/* sheen client list, and sheen client evict */
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

static const struct option options[] = { ADMIN_OPTIONS };

static void print_client(const Sheen__ClientReport *client)
{
	SCOPED(heap) char *nid = text_escape(client->nid[0] ? client->nid : "-");
	SCOPED(heap) char *name = text_escape(client->name);

	printf("%-10" PRIu64 " %-10s %6" PRIu64 "s  %-24s %s\n", client->id,
	       report_client_state(client), client->silent / SEC, nid, name);
}

static MAY_WAIT int list(struct admin *admin, void *unused, struct error *error)
{
	Sheen__ListClients request = SHEEN__LIST_CLIENTS__INIT;
	SCOPED(report) json_t *clients = json_array();

	for (bool more = true; more;) {
		SCOPED(message) Sheen__ListClientsReply *page = NULL;
		int err = admin_call(admin, OP_LIST_CLIENTS, &request, &page, error);

		if (err)
			return err;
		if (!admin->json && !request.after)
			printf("%-10s %-10s %7s  %-24s %s\n", "ID", "STATE", "SILENT", "NID",
			       "NAME");
		for (size_t i = 0; i < page->n_clients; i++) {
			request.after = page->clients[i]->id;
			if (admin->json)
				json_array_append_new(clients, report_client(page->clients[i]));
			else
				print_client(page->clients[i]);
		}
		more = page->more && page->n_clients;
	}
	if (admin->json)
		report_print(json_pack("{s:O}", "clients", clients));
	return 0;
}

static int run_list(int argc, char **argv)
{
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, list, NULL, &error), &error);
}

static MAY_WAIT int evict(struct admin *admin, void *arg, struct error *error)
{
	Sheen__Evict *request = arg;
	int err = admin_call(admin, OP_EVICT, request, NULL, error);

	if (!err && admin->json)
		report_print(json_pack("{s:o}", "evicted", report_number(request->client)));
	return err;
}

static int run_evict(int argc, char **argv)
{
	Sheen__Evict request = SHEEN__EVICT__INIT;
	struct admin admin = { 0 };
	struct error error;

	admin_option(&admin, argc, argv, options);
	char **arguments = admin_arguments(&admin, argc, argv, 1, "a client's id");

	request.client = cli_number("ID", arguments[0], 1, UINT64_MAX);
	return cli_finish(admin_run(&admin, evict, &request, &error), &error);
}

const struct command command_client_list = {
	.name = "client list",
	.summary = "list the mounts that the MDS knows",
	.help = "Usage: sheen client list MOUNT\n"
		"Lists every client: its id, how long it has been silent, and its host and mount\n"
		"point. One is 'away' if it has no connection, and 'awaited' if it has yet to\n"
		"come back after a restart of the MDS.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen client list /scratch\n",
	.run = run_list,
};

const struct command command_client_evict = {
	.name = "client evict",
	.summary = "take a client's leases and locks away",
	.help = "Usage: sheen client evict MOUNT ID\n"
		"Ends a client's session. What it had not yet sent is lost, and its programs are\n"
		"told so. If it lives, it joins again under a new id; to keep it out, revoke its\n"
		"key.\n"
		"\n" ADMIN_HELP "\n"
		"Example:\n"
		"  sheen client evict /scratch 4097\n",
	.run = run_evict,
};
