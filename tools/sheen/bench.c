/* sheen bench */
#include "tools/sheen/bench.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "tools/sheen/command.h"
#include "tools/sheen/query.h"
#include "tools/sheen/wish.h"
#include "tools/sheen/worker.h"

/* Users keep most of an OST's free space, and all of it if there is little. */
#define SPACE_SHARE 4
#define LEAST_SPACE (8 * MIB)
/* An OST that looks slow is measured again, and its best figures count. */
#define RETRIES 2

struct survey {
	const char *path;
	struct mount_info mount;
};

/* Looking a path up waits for the MDS. */
static int find_mount(void *state, struct error *error)
{
	struct survey *survey = state;
	int err = query_check_mount(survey->path, error);
	struct stat st;

	if (err)
		return err;
	if (stat(survey->path, &st))
		return query_explain(-errno, "examine", survey->path, error);
	if (!S_ISDIR(st.st_mode))
		return error_set(error, -ENOTDIR,
				 "%s is not a directory; name a mount point, or a directory in it",
				 survey->path);
	return mounts_find(&survey->mount, survey->path, error);
}

static int read_status(struct bench *bench, Sheen__StatusReply **status, struct error *error)
{
	SCOPED(message) Sheen__AdminReport *admin = NULL;
	struct survey survey = { .path = bench->path };

	worker_hold_signals();
	int err = worker_run(find_mount, &survey, sizeof(survey), bench->timeout, error);

	worker_release_signals();
	if (err == -ETIME)
		query_explain(-EHOSTDOWN, "measure", bench->path, error);
	if (err)
		return err;
	bench->mount = survey.mount;
	err = query_status(status, bench->mount.point, error);
	if (!err && query_admin(&admin, bench->mount.point, NULL) == 0)
		bench->has_key = key_load(&bench->key, admin->key_file, NULL) == 0;
	return err;
}

static void add_ost(struct bench *bench, const char *fsname, const Sheen__Target *target)
{
	uint64_t available = target->space ? target->space->available_bytes : 0;
	struct bench_target *ost = &bench->osts[bench->ost_count++];

	ost->name = target_name(fsname, false, target->index);
	ost->index = target->index;
	ost->nids = target->nids;
	ost->state = "ok";
	ost->size = min_u64(bench->size, round_down(available / SPACE_SHARE, BENCH_BLOCK));
	if (!status_target_is_up(target)) {
		ost->state = status_target_state(target);
		error_format(&ost->why, "start its server, or see its log");
	} else if (available < LEAST_SPACE) {
		ost->state = "full";
		error_format(&ost->why, "only %s is free, so nothing was written; make room on it",
			     text_size(available).text);
	}
}

static bool is_chosen(const Sheen__Component *choice, uint32_t index)
{
	for (size_t i = 0; i < choice->n_indexes; i++)
		if (choice->indexes[i] == index)
			return true;
	return !choice->n_indexes;
}

static bool has_ost(const struct bench *bench, uint32_t index)
{
	for (size_t i = 0; i < bench->ost_count; i++)
		if (bench->osts[i].index == index)
			return true;
	return false;
}

/* @bench points into @status afterwards. */
static int list_targets(struct bench *bench, const Sheen__StatusReply *status,
			const Sheen__Component *choice, struct error *error)
{
	/* The MDS knows only where it listens; the mount's source says how this node reaches it. */
	char *path = strstr(bench->mount.source, ":/");

	bench->osts = xcalloc(status->map->n_targets + 1, sizeof(*bench->osts));
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *target = status->map->targets[i];

		if (!target->replaced && is_chosen(choice, target->index))
			add_ost(bench, status->fsname, target);
	}
	for (size_t i = 0; i < choice->n_indexes; i++)
		if (!has_ost(bench, choice->indexes[i]))
			return error_set(error, -ENXIO, "%s has no OST %u; 'sheen df' lists them",
					 status->fsname, choice->indexes[i]);
	if (!bench->ost_count)
		return error_set(error, -ENOSPC, "%s has no OST yet; make one with mkfs.sheen",
				 status->fsname);
	if (status->recovering)
		return error_set(
			error, -EAGAIN,
			"the MDS is waiting for its clients after a restart; try again soon");
	if (path)
		*path = '\0';
	bench->fsname = status->fsname;
	bench->mdt.name = target_name(status->fsname, true, 0);
	bench->mdt.nids = bench->mount.source;
	bench->mdt.state = "ok";
	return 0;
}

/* NULL clears the line. */
static void show_progress(const char *what, const struct bench_target *target)
{
	if (!isatty(STDERR_FILENO))
		return;
	fputs("\r\033[K", stderr);
	if (target)
		fprintf(stderr, "measuring %s %s", what, target->name.text);
}

/* Holds @err against @target. It gives back only an error that is none of a target's doing. */
static int blame(struct bench_target *target, int err, const char *state, struct error *error)
{
	if (!err || err == -EINTR || err == -ECHILD)
		return err;
	if (err == -ETIME)
		state = "stalled";
	else if (err == -ENOSPC)
		state = "full";
	target->state = state;
	error_format(&target->why, "%s; %s", error->text,
		     err == -ENOSPC ? "make room on it" : "check its server, and see its log");
	return 0;
}

/* Of an error from a call on the mount: its daemon is gone, or the directory was replaced. */
static bool is_local(int err)
{
	return err == -ENOTCONN || err == -ECONNABORTED || err == -ESTALE;
}

static int measure_mds(struct bench *bench, struct error *error)
{
	show_progress("the network to", &bench->mdt);
	return blame(&bench->mdt, bench_round_trip(bench, &bench->mdt, error), "unreachable",
		     error);
}

static int measure_network(struct bench *bench, struct bench_target *ost, struct error *error)
{
	if (!bench_is_ok(ost) && strcmp(ost->state, "full") != 0)
		return 0;
	show_progress("the network to", ost);

	int err = bench_round_trip(bench, ost, error);

	return blame(ost, err ? err : bench_bandwidth(bench, ost, error), "unreachable", error);
}

static int measure_data(struct bench *bench, struct bench_target *ost, struct error *error)
{
	if (!bench_is_ok(ost) || !bench_is_ok(&bench->mdt) || !bench->dir.ino)
		return 0;
	show_progress("reads and writes on", ost);

	int err = bench_data(bench, ost, error);

	if (is_local(err))
		return err;
	/* Writing a file waits for the MDS too, so that may be the one that has gone. */
	if (err == -ETIME) {
		struct error stall = *error;

		err = measure_mds(bench, error);
		if (err || !bench_is_ok(&bench->mdt))
			return err;
		return blame(ost, -ETIME, NULL, &stall);
	}
	return blame(ost, err, "failed", error);
}

static int measure_names(struct bench *bench, struct error *error)
{
	int err = 0;

	if (!bench_is_ok(&bench->mdt) || !bench->dir.ino)
		return 0;
	show_progress("the metadata on", &bench->mdt);
	for (enum bench_place place = 0; !err && place < BENCH_PLACE_COUNT; place++)
		err = bench_names(bench, place, error);
	return is_local(err) ? err : blame(&bench->mdt, err, "failed", error);
}

static int confirm_slow(struct bench *bench, struct error *error)
{
	int err = 0;

	for (size_t i = 0; !err && i < bench->ost_count; i++) {
		struct bench_target *ost = &bench->osts[i];

		if (!bench_is_slow(ost))
			continue;
		err = measure_network(bench, ost, error);
		if (!err)
			err = measure_data(bench, ost, error);
	}
	bench_judge(bench);
	return err;
}

static int measure(struct bench *bench, struct error *error)
{
	int err = measure_mds(bench, error), refused = 0;
	struct error refusal;

	for (size_t i = 0; !err && i < bench->ost_count; i++)
		err = measure_network(bench, &bench->osts[i], error);
	if (!err && bench_is_ok(&bench->mdt))
		refused = bench_dir_make(bench, &refusal);
	if (refused == -EINTR)
		return error_set(error, refused, "%s", refusal.text);
	if (refused == -ETIME)
		refused = blame(&bench->mdt, refused, NULL, &refusal);

	/* Before the data, whose removal keeps the MDS busy for a while. */
	if (!err)
		err = measure_names(bench, error);
	for (size_t i = 0; !err && i < bench->ost_count; i++)
		err = measure_data(bench, &bench->osts[i], error);
	bench_judge(bench);
	for (int i = 0; !err && i < RETRIES; i++)
		err = confirm_slow(bench, error);
	if (!err && refused)
		return error_set(error, refused, "%s", refusal.text);
	return err ? err : bench_verdict(bench, error);
}

static int measure_and_clean_up(struct bench *bench, struct error *error)
{
	struct error leftover;

	worker_hold_signals();
	int err = measure(bench, error);

	worker_ignore_signals();
	int left = bench_dir_remove(bench, &leftover);

	show_progress(NULL, NULL);
	if (left && err == -EINTR)
		text_complain("%s", leftover.text);
	worker_release_signals();
	if (left && err)
		return error_set(error, err, "%s; %s", error->text, leftover.text);
	return left ? error_set(error, left, "%s", leftover.text) : err;
}

static int run(int argc, char **argv)
{
	enum {
		SIZE = CLI_LONG,
		TIME,
		FILES,
		TIMEOUT,
		JSON
	};
	static const struct option options[] = {
		{ "ost", required_argument, NULL, 'o' },
		{ "size", required_argument, NULL, SIZE },
		{ "time", required_argument, NULL, TIME },
		{ "files", required_argument, NULL, FILES },
		{ "timeout", required_argument, NULL, TIMEOUT },
		{ "json", no_argument, NULL, JSON },
		CLI_COMMON_OPTIONS,
	};
	struct bench bench = {
		.size = 256 * MIB, .time = 2 * SEC, .files = 5000, .timeout = 10 * SEC
	};
	SCOPED(message) Sheen__StatusReply *status = NULL;
	SCOPED(wish) struct wish choice = { 0 };
	struct error error;
	bool json = false;

	for (int option; (option = cli_option(argc, argv, "o:", options)) != -1;) {
		if (option == 'o')
			wish_take_option(&choice, option, optarg);
		else if (option == SIZE)
			bench.size = round_up(cli_size("--size", optarg, MIB, TIB), BENCH_BLOCK);
		else if (option == TIME)
			bench.time = cli_duration("--time", optarg, 10 * MSEC, 3600 * SEC);
		else if (option == FILES)
			bench.files = cli_number("--files", optarg, 1, 10000000);
		else if (option == TIMEOUT)
			bench.timeout = cli_duration("--timeout", optarg, SEC, 3600 * SEC);
		json |= option == JSON;
	}
	cli_expect_arguments(argc, argv, 1, "a mount point, or a directory in it");
	bench.path = argv[optind];

	int err = read_status(&bench, &status, &error);

	if (!err)
		err = list_targets(&bench, status, &choice.parts[0].component, &error);
	if (!err)
		err = measure_and_clean_up(&bench, &error);
	bench_print(&bench, json, err ? error.text : NULL);
	free(bench.osts);
	return cli_finish(err, &error);
}

const struct command command_bench = {
	.name = "bench",
	.summary = "measure the network, each OST and the metadata, and name a slow OST",
	.help = "Usage: sheen bench [OPTION...] MOUNT\n"
		"Measures the network, each OST and the metadata from this node. It works in a "
		"new\n"
		"directory under MOUNT, which may be any directory of a mount, and then removes "
		"it.\n"
		"Exits with 1 if a target is clearly slower than the others, or cannot be "
		"measured.\n"
		"\n"
		"  -o, --ost INDEX,...  only these OSTs; 4-7 is a range\n"
		"  --size SIZE          the most to write to each OST (default: 256M)\n"
		"  --files COUNT        the most files to make in each directory (default: 5000)\n"
		"  --time DURATION      end each measurement after about this long (default: 2s)\n"
		"  --timeout DURATION   give a target up after this long with no progress\n"
		"                       (default: 10s)\n"
		"  --json               as JSON\n"
		"\n"
		"Example:\n"
		"  sheen bench /scratch\n"
		"  sheen bench --ost 0-7 --size 8G --time 10s /scratch\n",
	.run = run,
};
