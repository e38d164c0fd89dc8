/*
 * sheen up. Each part stands or falls alone, so that at boot one dead drive or a silent MDS keeps
 * nothing else down.
 */
#include <unistd.h>

#include "common/text.h"
#include "tools/sheen/admin.h"
#include "tools/sheen/checkup.h"
#include "tools/sheen/command.h"
#include "tools/sheen/part.h"
#include "tools/sheen/query.h"
#include "tools/sheen/report.h"

struct up {
	struct site site;
	struct checkup checkup;
	bool format, dry_run;
	uint32_t *replaced;
	size_t replaced_count;
	json_t *actions;
};

static bool is_replaced(const struct up *up, const struct part *part)
{
	for (size_t i = 0; part->kind == PART_OST && i < up->replaced_count; i++)
		if (up->replaced[i] == part->index)
			return true;
	return false;
}

static int check_request(const struct up *up, struct error *error)
{
	for (size_t i = 0; i < up->replaced_count; i++) {
		bool is_here = false;

		site_for_each(part, &up->site)
			is_here |= part->kind == PART_OST && part->index == up->replaced[i];
		if (!is_here)
			return error_set(error, -ENOENT,
					 "the file gives %s no OST %" PRIu32
					 "; run this on the host that has it",
					 up->site.host, up->replaced[i]);
	}
	if (geteuid() != 0 && !up->dry_run)
		return error_set(error, -EPERM, "this needs root; use sudo");
	return 0;
}

/* Whether the MDS is this host's own, and has yet to start. */
static bool mds_comes_later(const struct site *site)
{
	const struct part *mdt = site_find(site, PART_MDT);

	return mdt && mdt->state != PART_RUNNING && mdt->state != PART_BROKEN;
}

/* Parts that follow each other with one key share the answer. */
static void consult_mds(struct up *up)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	const char *key = NULL;
	bool usable = true;

	site_for_each(part, &up->site) {
		if (part->kind == PART_MDT || part->state == PART_BROKEN ||
		    (part->kind == PART_STANDBY && part->state != PART_BLANK))
			continue;
		if (!key || strcmp(key, part->key) != 0) {
			message_free(status);
			status = NULL;
			key = part->key;
			usable = checkup_mds(&up->checkup, part, CHECK_WARNING, &status);
		}
		if (!usable && part->state != PART_RUNNING)
			part_refuse(part, "it cannot join; mend the checks 'key' and 'mds' first");
		else if (part->kind == PART_OST && part->state == PART_BLANK)
			part_judge_ost(part, status, is_replaced(up, part));
	}
}

static void show(struct up *up, const struct part *part)
{
	SCOPED(heap) char *source = part_source(part);
	struct target_name name = part_name(part);
	struct checkup *checkup = &up->checkup;

	if (part->state == PART_BROKEN)
		checkup_add(checkup, CHECK_FAILED, name.text, "%s", part->problem.text);
	else if (part->state == PART_BLANK)
		checkup_add(checkup, CHECK_OK, name.text, "%s is blank", source);
	else if (part->state == PART_RUNNING)
		checkup_add(checkup, CHECK_OK, name.text, "%s is up on %s", source, part->mount);
	else if (part->state == PART_DEAD)
		checkup_add(checkup, CHECK_OK, name.text, "the daemon of %s is gone", part->mount);
	else
		checkup_add(checkup, CHECK_OK, name.text, "%s is not mounted", source);
}

static void print_action(const struct up *up, const struct part *part, const char *verb,
			 bool formats)
{
	SCOPED(heap) char *source = part_source(part);
	SCOPED(heap) char *what = text_escape(source);
	SCOPED(heap) char *where = text_escape(formats ? part_name(part).text : part->mount);

	printf("%s %s %s %s%s.\n", verb, what, formats ? "as" : "on", where,
	       formats && is_replaced(up, part) ? ", giving up what the old one held" : "");
	fflush(stdout);
}

static void note(struct up *up, const struct part *part, bool formats)
{
	static const char *const verbs[2][2] = { { "Mounted", "Formatted" },
						 { "Would mount", "Would format" } };
	SCOPED(heap) char *source = part_source(part);

	json_array_append_new(up->actions,
			      json_pack("{s:s, s:s, s:o, s:o}", "action",
					formats ? "format" : "mount", "name", part_name(part).text,
					"source", report_text(source), "mount",
					report_text(part->mount)));
	if (!up->checkup.json)
		print_action(up, part, verbs[up->dry_run][formats], formats);
}

static bool gets_consent(const struct up *up)
{
	char answer[16] = "";
	size_t blank = 0;

	if (up->checkup.json || !isatty(STDIN_FILENO))
		return false;
	site_for_each(part, &up->site)
		if (part->state == PART_BLANK) {
			print_action(up, part, "Would format", true);
			blank++;
		}
	if (!blank)
		return false;
	fprintf(stderr, "Format %s? [y/N] ", blank > 1 ? "these" : "it");
	if (!fgets(answer, sizeof(answer), stdin))
		return false;
	answer[strcspn(answer, "\r\n")] = '\0';
	return strcasecmp(answer, "y") == 0 || strcasecmp(answer, "yes") == 0;
}

static int format(struct up *up, struct part *part, struct error *error)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	bool replace = is_replaced(up, part);

	/* Anew: the MDS may have started only now, or the question may have been open for long. */
	if (part->kind == PART_OST) {
		checkup_ask_mds(part, &status, error);
		part_judge_ost(part, status, replace);
	}
	if (part->state == PART_BROKEN)
		return error_set(error, -EEXIST, "%s", part->problem.text);
	if (!up->format)
		return error_set(error, -EPERM,
				 "%s is not formatted; if it is new, run 'sheen up --format'",
				 part->device ?: part->directory);
	return part_format(part, &up->site, replace, error);
}

static void bring_up(struct up *up, struct part *part)
{
	struct error error;
	int err = 0;

	if (part->state == PART_BLANK) {
		err = up->dry_run ? 0 : format(up, part, &error);
		if (!err)
			note(up, part, true);
	}
	if (!err && !up->dry_run)
		err = part_start(part, &error);
	if (err)
		checkup_add(&up->checkup, CHECK_FAILED, part_name(part).text, "%s", error.text);
	else
		note(up, part, false);
	part->state = err ? PART_BROKEN : PART_RUNNING;
}

static MAY_WAIT int send_pool_change(struct admin *admin, void *request, struct error *error)
{
	return admin_call(admin, OP_CHANGE_POOL, request, NULL, error);
}

static int join_pool(const struct part *part, char *pool, struct error *error)
{
	Sheen__ChangePool request = SHEEN__CHANGE_POOL__INIT;
	struct admin admin = { .key_file = part->key };
	uint32_t index = part->index;
	int err = nid_list_parse(&admin.mds, part->mgsnode, error);

	request.name = pool;
	request.indexes = &index;
	request.n_indexes = 1;
	request.action = SHEEN__POOL_ACTION__POOL_ACTION_NEW;
	if (!err)
		err = admin_run(&admin, send_pool_change, &request, error);
	request.action = SHEEN__POOL_ACTION__POOL_ACTION_ADD;
	return err == -EEXIST ? admin_run(&admin, send_pool_change, &request, error) : err;
}

static bool is_in_pool(const Sheen__StatusReply *status, uint32_t index, const char *pool)
{
	for (size_t i = 0; i < status->map->n_targets; i++)
		if (status->map->targets[i]->index == index &&
		    status_target_is_in(status->map->targets[i], pool))
			return true;
	return false;
}

static void join_pools(struct up *up, const struct part *part, const Sheen__StatusReply *status)
{
	SCOPED(heap) char *pools = xstrdup(part->pools);
	struct target_name name = part_name(part);
	struct error error;

	for (char *rest = pools; rest;) {
		char *pool = strsep(&rest, ",");

		if (is_in_pool(status, part->index, pool))
			continue;
		if (!up->dry_run && join_pool(part, pool, &error)) {
			checkup_add(&up->checkup, CHECK_WARNING, name.text,
				    "it is not in the pool %s; run 'sheen pool new' or 'add' with "
				    "an admin key (%s)",
				    pool, error.text);
			continue;
		}
		json_array_append_new(up->actions, json_pack("{s:s, s:s, s:s}", "action", "pool",
							     "name", name.text, "pool", pool));
		if (!up->checkup.json)
			printf("%s %s in the pool %s.\n", up->dry_run ? "Would put" : "Put",
			       name.text, pool);
	}
}

/* A silent MDS has been reported, and has the pools from an earlier run. */
static void fill_pools(struct up *up)
{
	SCOPED(message) Sheen__StatusReply *status = NULL;
	struct error error;

	site_for_each(part, &up->site) {
		if (!part->pools || part->state != PART_RUNNING)
			continue;
		if (!status && checkup_ask_mds(part, &status, &error))
			return;
		join_pools(up, part, status);
	}
}

static void converge(struct up *up)
{
	struct site *site = &up->site;
	struct part *mdt = site_find(site, PART_MDT);

	site_for_each(part, site)
		part_survey(part);
	if (mdt && mdt->state == PART_BLANK)
		part_judge_mdt(mdt, site);
	checkup_host(&up->checkup, site);
	checkup_mounts(&up->checkup, site);
	if (!mds_comes_later(site))
		consult_mds(up);
	site_for_each(part, site)
		show(up, part);

	up->format = up->format || (!up->dry_run && gets_consent(up));
	site_for_each(part, site)
		if (part->state != PART_RUNNING && part->state != PART_BROKEN)
			bring_up(up, part);
	fill_pools(up);
	if (!up->checkup.json && !up->checkup.failures && !json_array_size(up->actions))
		printf("Nothing to do.\n");
}

static int run(int argc, char **argv)
{
	enum {
		HOST = CLI_LONG,
		FORMAT,
		REPLACE,
		DRY_RUN,
		JSON
	};
	static const struct option options[] = {
		{ "host", required_argument, NULL, HOST },
		{ "format", no_argument, NULL, FORMAT },
		{ "replace", required_argument, NULL, REPLACE },
		{ "dry-run", no_argument, NULL, DRY_RUN },
		{ "json", no_argument, NULL, JSON },
		CLI_COMMON_OPTIONS,
	};
	const char *host = NULL, *replace = NULL;
	struct up up = { 0 };
	struct error error;

	for (int option; (option = cli_option(argc, argv, "", options)) != -1;) {
		if (option == REPLACE && replace)
			cli_usage_error("give --replace once, with a list such as 2,5");
		host = option == HOST ? optarg : host;
		replace = option == REPLACE ? optarg : replace;
		up.format |= option == FORMAT;
		up.dry_run |= option == DRY_RUN;
		up.checkup.json |= option == JSON;
	}
	cli_expect_arguments(argc, argv, optind < argc, "a cluster file");
	if (replace)
		up.replaced = cli_indexes("--replace", replace, &up.replaced_count);

	int err = site_load(&up.site, argv[optind] ?: SITE_DEFAULT_FILE, host, &error);

	if (!err)
		err = check_request(&up, &error);
	if (!err) {
		up.actions = json_array();
		converge(&up);
	}
	int status = err ? checkup_abandon(&up.checkup, err, &error)
			 : checkup_finish(&up.checkup, &up.site,
					  json_pack("{s:b, s:o}", "dry_run", up.dry_run, "actions",
						    up.actions));

	site_cleanup(&up.site);
	free(up.replaced);
	return status;
}

const struct command command_up = {
	.name = "up",
	.summary = "bring up this host's part of a cluster file",
	.help = "Usage: sheen up [--format] [--replace INDEXES] [--dry-run] [--host NAME] [FILE]\n"
		"Checks this host, and mounts the targets and clients that FILE gives it "
		"(default:\n" SITE_DEFAULT_FILE
		"). What is up is left alone. Only a blank target is ever\n"
		"formatted, and only with --format or after a yes at the terminal.\n"
		"\n"
		"  --format           format new targets without asking\n"
		"  --replace INDEXES  these OSTs are lost for good: let blank ones take their "
		"place\n"
		"  --dry-run          show what would be done, and change nothing\n"
		"  --host NAME        this host's name in FILE\n"
		"  --json             as JSON\n"
		"\n"
		"A cluster file:\n"
		"  fsname: scratch\n"
		"  mds: {host: mds1, device: /dev/disk/by-id/nvme-A}\n"
		"  osts:\n"
		"    - {host: oss1, index: 0, device: /dev/disk/by-id/nvme-B}\n"
		"  clients:\n"
		"    - {hosts: gpu*, mount: /scratch}\n"
		"\n"
		"Example:\n"
		"  sheen up --format /etc/sheen/cluster.yaml\n",
	.run = run,
};
