/* sheen down */
#include <unistd.h>

#include "tools/sheen/checkup.h"
#include "tools/sheen/command.h"
#include "tools/sheen/part.h"

static void stop(struct checkup *checkup, const struct part *part, bool force)
{
	struct target_name name = part_name(part);
	struct error error;
	bool was_mounted = part_is_mounted(part);
	int err = was_mounted ? 0 : part_stop_keeper(part, &error);

	/* The keeper may have mounted it just now. */
	was_mounted = was_mounted || part_is_mounted(part);
	if (!err && was_mounted)
		err = part_stop(part, force && part->kind != PART_CLIENT ? "-f" : NULL, &error);
	if (err && force && part_is_mounted(part))
		err = part_stop(part, "-fl", &error);
	if (err)
		checkup_add(checkup, CHECK_FAILED, name.text, "%s", error.text);
	/* To umount.sheen this is a warning, but stopping the servers now would lose the writes. */
	else if (part->kind == PART_CLIENT && part_check_delivered(part, &error))
		checkup_add(checkup, force ? CHECK_WARNING : CHECK_FAILED, name.text, "%s",
			    error.text);
	else if (was_mounted)
		checkup_add(checkup, CHECK_OK, name.text, "unmounted %s", part->mount);
	else
		checkup_add(checkup, CHECK_OK, name.text, "%s was not mounted", part->mount);
}

/* A standby stops before the MDS, so that it does not take over. */
static void stop_all(struct checkup *checkup, const struct site *site, bool servers_only,
		     bool force)
{
	size_t i = site->count;

	for (; i > 0 && site->parts[i - 1].kind == PART_CLIENT; i--)
		if (!servers_only)
			stop(checkup, &site->parts[i - 1], force);
	if (checkup->failures && !force && i > 0) {
		checkup_add(checkup, CHECK_WARNING, "servers",
			    "left running for that client; pass --servers or --force to stop them");
		return;
	}
	for (; i > 0; i--)
		stop(checkup, &site->parts[i - 1], force);
}

static int run(int argc, char **argv)
{
	enum {
		HOST = CLI_LONG,
		SERVERS,
		FORCE,
		JSON
	};
	static const struct option options[] = {
		{ "host", required_argument, NULL, HOST },
		{ "servers", no_argument, NULL, SERVERS },
		{ "force", no_argument, NULL, FORCE },
		{ "json", no_argument, NULL, JSON },
		CLI_COMMON_OPTIONS,
	};
	SCOPED(site) struct site site = { 0 };
	bool servers_only = false, force = false;
	struct checkup checkup = { 0 };
	const char *host = NULL;
	struct error error;

	for (int option; (option = cli_option(argc, argv, "", options)) != -1;) {
		host = option == HOST ? optarg : host;
		servers_only |= option == SERVERS;
		force |= option == FORCE;
		checkup.json |= option == JSON;
	}
	cli_expect_arguments(argc, argv, optind < argc, "a cluster file");

	int err = site_load(&site, argv[optind] ?: SITE_DEFAULT_FILE, host, &error);

	if (!err && geteuid() != 0)
		err = error_set(&error, -EPERM, "this needs root; use sudo");
	if (err)
		return checkup_abandon(&checkup, err, &error);
	stop_all(&checkup, &site, servers_only, force);
	checkup_strays(&checkup, &site);
	return checkup_finish(&checkup, &site, NULL);
}

const struct command command_down = {
	.name = "down",
	.summary = "stop this host's part of a cluster file",
	.help = "Usage: sheen down [--servers] [--force] [--host NAME] [--json] [FILE]\n"
		"Unmounts the clients, then the OSTs, then the MDT that FILE gives this host\n"
		"(default: " SITE_DEFAULT_FILE "). The data stays. If a client is busy, the\n"
		"servers are left running.\n"
		"\n"
		"  --servers    leave the clients mounted; their calls wait for the servers\n"
		"  --force      cut off a busy client, which loses what it has not sent, and kill\n"
		"               a server that does not stop\n"
		"  --host NAME  this host's name in FILE\n"
		"  --json       as JSON\n"
		"\n"
		"Example:\n"
		"  sheen down --servers && sheen up\n",
	.run = run,
};
