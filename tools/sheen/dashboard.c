/* sheen dashboard */
#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/command.h"
#include "tools/sheen/report.h"

enum {
	OPTION_TOKEN = ADMIN_LONG,
	OPTION_NEW_TOKEN
};

struct request {
	Sheen__WebAccess access;
	bool token_alone;
};

static MAY_WAIT int show(struct admin *admin, void *arg, struct error *error)
{
	struct request *request = arg;
	SCOPED(message) Sheen__WebAccessReply *reply = NULL;
	int err = admin_call(admin, OP_WEB_ACCESS, &request->access, &reply, error);

	if (err)
		return err;

	SCOPED(heap) char *url = text_escape(reply->url);
	SCOPED(heap) char *token = text_escape(reply->token);

	if (admin->json)
		report_print(json_pack("{s:s, s:s}", "url", url, "token", token));
	else if (request->token_alone)
		puts(token);
	else
		printf("%s#token=%s\n", url, token);
	return 0;
}

static int run(int argc, char **argv)
{
	static const struct option options[] = { { "token", no_argument, NULL, OPTION_TOKEN },
						 { "new-token", no_argument, NULL,
						   OPTION_NEW_TOKEN },
						 ADMIN_OPTIONS };
	struct request request = { .access = SHEEN__WEB_ACCESS__INIT };
	struct admin admin = { 0 };
	struct error error;

	for (int option; (option = admin_option(&admin, argc, argv, options)) != -1;) {
		request.token_alone |= option == OPTION_TOKEN;
		request.access.new_token |= option == OPTION_NEW_TOKEN;
	}
	admin_arguments(&admin, argc, argv, 0, NULL);
	return cli_finish(admin_run(&admin, show, &request, &error), &error);
}

const struct command command_dashboard = {
	.name = "dashboard",
	.summary = "print the address of the dashboard",
	.help = "Usage: sheen dashboard [--token] [--new-token] MOUNT\n"
		"Prints the dashboard's address, with the token in it. The same token opens the\n"
		"REST API and the metrics, and can change nothing.\n"
		"\n"
		"  --token         print the token alone\n"
		"  --new-token     make a new one first; the old one stops working\n" ADMIN_HELP
		"\n"
		"Example:\n"
		"  sheen dashboard /scratch\n",
	.run = run,
};
