/* sheen doctor */
#include <unistd.h>

#include "tools/sheen/checkup.h"
#include "tools/sheen/command.h"
#include "tools/sheen/part.h"

static void check_part(struct checkup *checkup, const struct part *part, bool has_file)
{
	SCOPED(heap) char *source = part_source(part);
	struct target_name name = part_name(part);

	if (part->state == PART_RUNNING)
		checkup_add(checkup, CHECK_OK, name.text, "up on %s", part->mount);
	else if (part->state == PART_BROKEN)
		checkup_add(checkup, CHECK_FAILED, name.text, "%s", part->problem.text);
	else if (part->state == PART_BLANK)
		checkup_add(checkup, CHECK_FAILED, name.text,
			    "%s is blank; run 'sheen up --format'", source);
	else if (part->state == PART_DEAD)
		checkup_add(checkup, CHECK_FAILED, name.text,
			    "the daemon of %s is gone; see its log, and %s", part->mount,
			    has_file ? "run 'sheen up'" : "unmount and mount it again");
	else
		checkup_add(checkup, CHECK_FAILED, name.text, "%s is not mounted; run 'sheen up'",
			    source);
}

static bool asks_the_same(const struct part *a, const struct part *b)
{
	return b && strcmp(a->mgsnode, b->mgsnode) == 0 && strcmp(a->key ?: "", b->key ?: "") == 0;
}

static void check_parts(struct checkup *checkup, struct site *site, bool has_file)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	const struct part *asked = NULL;

	site_for_each(part, site) {
		/* A new file system has neither a key nor an MDS yet. */
		if (part->kind == PART_MDT && part->state == PART_BLANK)
			asked = part;
		if (part->mgsnode && !asks_the_same(part, asked)) {
			message_free(status);
			status = NULL;
			asked = part;
			checkup_mds(checkup, part, CHECK_FAILED, &status);
			if (status)
				checkup_osts(checkup, status);
			if (status && part->kind == PART_MDT)
				checkup_web(checkup, part);
		}
		if (part->kind == PART_OST && part->state == PART_BLANK)
			part_judge_ost(part, status, false);
		check_part(checkup, part, has_file);
	}
	if (!site->count)
		checkup_add(checkup, CHECK_WARNING, "mounts",
			    "nothing of Sheen is mounted here; write " SITE_DEFAULT_FILE
			    ", and run 'sheen up'");
}

static int run(int argc, char **argv)
{
	enum {
		HOST = CLI_LONG,
		JSON
	};
	static const struct option options[] = {
		{ "host", required_argument, NULL, HOST },
		{ "json", no_argument, NULL, JSON },
		CLI_COMMON_OPTIONS,
	};
	SCOPED(site) struct site site = { 0 };
	struct checkup checkup = { 0 };
	const char *host = NULL;
	struct error error;

	for (int option; (option = cli_option(argc, argv, "", options)) != -1;) {
		host = option == HOST ? optarg : host;
		checkup.json |= option == JSON;
	}
	cli_expect_arguments(argc, argv, optind < argc, "a cluster file");

	bool has_file = argv[optind] || host || access(SITE_DEFAULT_FILE, F_OK) == 0;
	int err = has_file ? site_load(&site, argv[optind] ?: SITE_DEFAULT_FILE, host, &error)
			   : site_discover(&site, &error);

	if (err)
		return checkup_abandon(&checkup, err, &error);
	site_for_each(part, &site)
		part_survey(part);
	struct part *mdt = site_find(&site, PART_MDT);

	if (mdt && mdt->state == PART_BLANK)
		part_judge_mdt(mdt, &site);
	checkup_host(&checkup, &site);
	checkup_mounts(&checkup, &site);
	check_parts(&checkup, &site, has_file);
	return checkup_finish(&checkup, &site, NULL);
}

const struct command command_doctor = {
	.name = "doctor",
	.summary = "check this host, and say how to mend what is wrong",
	.help = "Usage: sheen doctor [--host NAME] [--json] [FILE]\n"
		"Checks the kernel, io_uring, FUSE, RDMA, locked memory, ports, drives, the key, "
		"and\n"
		"that the MDS and every OST answer this host. It changes nothing, and exits with "
		"1\n"
		"if a check fails. Without FILE or " SITE_DEFAULT_FILE " it checks what is\n"
		"mounted.\n"
		"\n"
		"  --host NAME  this host's name in FILE\n"
		"  --json       as JSON\n"
		"\n"
		"Example:\n"
		"  sheen doctor\n",
	.run = run,
};
