/* Measures creating, examining and removing empty files, one call at a time. */
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/sheen/bench.h"
#include "tools/sheen/query.h"
#include "tools/sheen/worker.h"

struct job {
	const struct bench *bench;
	enum bench_place place;
	struct bench_rate rates[BENCH_CALL_COUNT];
};

static int create_file(int dir, const char *name)
{
	int fd = openat(dir, name, O_WRONLY | O_CREAT | O_EXCL, 0600);

	return fd < 0 ? fd : close(fd);
}

static int stat_file(int dir, const char *name)
{
	struct stat st;

	return fstatat(dir, name, &st, 0);
}

static int remove_file(int dir, const char *name)
{
	return unlinkat(dir, name, 0);
}

static const struct {
	const char *verb;
	int (*make)(int dir, const char *name);
	bool changes;
} calls[BENCH_CALL_COUNT] = {
	[BENCH_CREATE] = { "create", create_file, true },
	[BENCH_STAT] = { "stat", stat_file, false },
	[BENCH_REMOVE] = { "remove", remove_file, true },
};

static int read_counters(struct bench_rate *rate, struct error *error)
{
	int err = bench_dir_counter("client_logged_changes", &rate->logged, error);

	return err ? err : bench_dir_counter("client_mds_calls", &rate->mds_calls, error);
}

/* A change by the MDS ends this node's ownership, as use by another would. It is not timed. */
static int disown(int dir, uint64_t *start, struct error *error)
{
	uint64_t began = clock_now();
	int err = bench_dir_set_layout(dir, NULL, error);

	*start += clock_now() - began;
	return err;
}

/* The time limit decides how many files are made; the other calls go over all of those. */
static int time_calls(struct job *job, int dir, enum bench_call call, struct error *error)
{
	bool first = call == BENCH_CREATE;
	uint64_t most = first ? job->bench->files : job->rates[BENCH_CREATE].sample.amount;
	struct bench_rate before, after;
	int err = read_counters(&before, error);
	uint64_t start = clock_now(), count = 0;

	if (err)
		return err;
	do {
		char name[24];

		if (job->place == BENCH_SHARED && calls[call].changes &&
		    count % (OPS_CHANGES_TO_OWN / 2) == 0) {
			err = disown(dir, &start, error);
			if (err)
				return err;
		}
		snprintf(name, sizeof(name), "%" PRIu64, count);
		if (calls[call].make(dir, name))
			return query_explain(-errno, calls[call].verb, "a file", error);
		worker_beat();
	} while (++count < most && (!first || clock_now() - start < job->bench->time));
	/* Logged changes count once the MDS has them. */
	if (calls[call].changes && fsync(dir))
		return query_explain(-errno, "sync", "a directory", error);

	struct sample sample = { count, clock_now() - start };

	err = read_counters(&after, error);
	if (!err)
		job->rates[call] = (struct bench_rate){ sample, after.logged - before.logged,
							after.mds_calls - before.mds_calls };
	return err;
}

static int time_names(void *state, struct error *error)
{
	struct job *job = state;
	const char *name = job->place == BENCH_OWNED ? "owned" : "shared";
	int err = bench_dir_enter(job->bench, error);

	if (err)
		return err;
	SCOPED(fd) int dir = mkdir(name, 0700) ? -1 : open(name, O_RDONLY | O_DIRECTORY);

	if (dir < 0 || fsync(dir))
		return query_explain(-errno, "make", "a directory", error);

	for (enum bench_call call = 0; !err && call < BENCH_CALL_COUNT; call++)
		err = time_calls(job, dir, call, error);
	return err;
}

int bench_names(struct bench *bench, enum bench_place place, struct error *error)
{
	struct job job = { .bench = bench, .place = place };
	int err = worker_run(time_names, &job, sizeof(job), bench->timeout, error);

	memcpy(bench->rates[place], job.rates, sizeof(job.rates));
	return err;
}
