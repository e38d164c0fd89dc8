/*
 * An administrator's line to the MDS. A command names it by a mount point, or by --mgsnode and
 * --key. A mount only says where its MDS and its key file are: the tool makes the calls itself.
 */
#pragma once

#include "common/record.h"
#include "lnet/lnet.h"
#include "tools/cli.h"

/* A command's own long options start at ADMIN_LONG. */
enum {
	ADMIN_MGSNODE = CLI_LONG,
	ADMIN_KEY,
	ADMIN_JSON,
	ADMIN_LONG
};

/* Ends a table of long options. */
/* clang-format off */
#define ADMIN_OPTIONS \
	{ "mgsnode", required_argument, NULL, ADMIN_MGSNODE }, \
	{ "key", required_argument, NULL, ADMIN_KEY }, \
	{ "json", no_argument, NULL, ADMIN_JSON }, \
	CLI_COMMON_OPTIONS
/* clang-format on */

#define ADMIN_HELP                                                                                 \
	"  --mgsnode NIDS  in place of MOUNT: ask this MDS\n"                                      \
	"  --key FILE      an admin key, for --mgsnode\n"                                          \
	"  --json          as JSON\n"

/* Starts zeroed. */
struct admin {
	const char *mount, *key_file; /* one of the two is NULL */
	struct nid_list mds;
	bool json;
	/* While admin_run runs. */
	struct key key;
	struct lnet_peer *peer;
	bool answered; /* the last call's result is the MDS's own */
};

/* As cli_option, but they take the options above themselves. */
int admin_option(struct admin *admin, int argc, char **argv, const struct option *options);
int admin_letter(struct admin *admin, int argc, char **argv, const char *letters,
		 const struct option *options);
/*
 * Takes the mount point, if one is needed, and returns the arguments after it. Exits unless there
 * are @count of those. @what names them, and is NULL if there are none.
 */
char **admin_arguments(struct admin *admin, int argc, char **argv, int count, const char *what);

/* As query_status. Through a mount it needs no admin key. */
int admin_status(const struct admin *admin, Sheen__StatusReply **status, struct error *error);

typedef MAY_WAIT int admin_step(struct admin *admin, void *arg, struct error *error);
/* Runs @step in a fiber. Blocks the thread. */
int admin_run(struct admin *admin, admin_step *step, void *arg, struct error *error);

/*
 * For a step: one call, whose context it fills in. It waits as long as the connection lives, and is
 * not sent again. The caller frees what it sets at @reply, unless that is NULL.
 */
MAY_WAIT int admin_call(struct admin *admin, enum opcode opcode, void *request, void *reply,
			struct error *error);
