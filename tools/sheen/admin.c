#include "tools/sheen/admin.h"

#include <unistd.h>

#include "tools/remote.h"
#include "tools/sheen/query.h"

int admin_option(struct admin *admin, int argc, char **argv, const struct option *options)
{
	return admin_letter(admin, argc, argv, "", options);
}

int admin_letter(struct admin *admin, int argc, char **argv, const char *letters,
		 const struct option *options)
{
	for (;;) {
		int option = cli_option(argc, argv, letters, options);
		struct error error;

		if (option == ADMIN_MGSNODE) {
			if (nid_list_parse(&admin->mds, optarg, &error))
				cli_usage_error("--mgsnode: %s", error.text);
		} else if (option == ADMIN_KEY) {
			admin->key_file = optarg;
		} else if (option == ADMIN_JSON) {
			admin->json = true;
		} else {
			return option;
		}
	}
}

char **admin_arguments(struct admin *admin, int argc, char **argv, int count, const char *what)
{
	char expected[256];

	if (!admin->mds.count != !admin->key_file)
		cli_usage_error("--mgsnode and --key go together");
	snprintf(expected, sizeof(expected), "a mount point, or --mgsnode and --key%s%s",
		 what ? "; and then " : "", what ? what : "");
	cli_expect_arguments(argc, argv, count + !admin->key_file, expected);
	if (admin->key_file)
		return argv + optind;
	admin->mount = argv[optind];
	return argv + optind + 1;
}

int admin_status(const struct admin *admin, Sheen__StatusReply **status, struct error *error)
{
	struct key key;
	int err;

	if (admin->mount) {
		err = query_check_mount(admin->mount, error);
		return err ? err : query_status(status, admin->mount, error);
	}
	err = key_load(&key, admin->key_file, error);
	return err ? err : query_mds_status(status, &admin->mds, &key, error);
}

static int ask_mount(struct admin *admin, struct key *key, struct error *error)
{
	SCOPED(message) Sheen__AdminReport *report = NULL;
	int err = query_check_mount(admin->mount, error);

	if (!err)
		err = query_admin(&report, admin->mount, error);
	if (!err)
		err = nid_list_parse(&admin->mds, report->mds, error);
	return err ? err : key_load(key, report->key_file, error);
}

struct errand {
	struct admin *admin;
	admin_step *step;
	void *arg;
};

static MAY_WAIT int run_step(struct lnet *net, void *arg, struct error *error)
{
	const struct errand *errand = arg;
	struct admin *admin = errand->admin;

	admin->peer = lnet_peer_new(net, &admin->mds);
	int err = errand->step(admin, errand->arg, error);

	lnet_peer_free(admin->peer);
	admin->peer = NULL;
	return err;
}

int admin_run(struct admin *admin, admin_step *step, void *arg, struct error *error)
{
	struct key *key = &admin->key;
	int err =
		admin->mount ? ask_mount(admin, key, error) : key_load(key, admin->key_file, error);

	return err ? err : remote_run(key, run_step, &(struct errand){ admin, step, arg }, error);
}

MAY_WAIT int admin_call(struct admin *admin, enum opcode opcode, void *request, void *reply,
			struct error *error)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	struct lnet_call call = { .opcode = opcode, .request = request };

	context.uid = getuid();
	context.gid = getgid();
	*op_context(request) = &context;
	int err = lnet_peer_call(admin->peer, &call);

	*op_context(request) = NULL;
	admin->answered = call.answered;
	if (err)
		return error_set(error, err, "%s%s",
				 call.answered ? "" : "no answer from the MDS: ", call.error.text);
	if (reply)
		memcpy(reply, &call.reply, sizeof(call.reply));
	else
		message_free(call.reply);
	return 0;
}
