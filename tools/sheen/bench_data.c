/*
 * Measures one OST through the mount, with a file that lies on it alone. Reads reach the OST:
 * O_DIRECT goes around the kernel's pages, and a mount keeps neither what it has written nor what
 * it has read of a large file.
 */
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <unistd.h>

#include "tools/sheen/bench.h"
#include "tools/sheen/query.h"
#include "tools/sheen/worker.h"

#define FIRST_BATCH (4 * BENCH_BLOCK)
/* At most half the small blocks of the least file, so that no two are neighbours. */
#define SMALL_READS (BENCH_BLOCK / BENCH_SMALL / 2)

struct job {
	const struct bench *bench;
	const struct bench_target *ost;
	struct sample samples[FIGURE_COUNT];
	uint64_t small_reads, small_read_calls;
};

static alignas(BENCH_SMALL) char block[BENCH_BLOCK];

static int write_at(int fd, size_t size, uint64_t offset, struct error *error)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = pwrite(fd, block + done, size - done, (off_t)(offset + done));

		if (got <= 0)
			return query_explain(got ? -errno : -EIO, "write to", "it", error);
		done += got;
	}
	worker_beat();
	return 0;
}

static int read_at(int fd, size_t size, uint64_t offset, struct error *error)
{
	ssize_t got = pread(fd, block, size, (off_t)offset);

	worker_beat();
	if (got != (ssize_t)size)
		return query_explain(got < 0 ? -errno : -EIO, "read from", "it", error);
	return 0;
}

static int flush(int fd, struct error *error)
{
	int err = fsync(fd) ? query_explain(-errno, "write to", "it", error) : 0;

	worker_beat();
	return err;
}

/*
 * Writes return once they are buffered, so a slow OST could be left with more than it can take in
 * the time allowed, and look stalled. Each batch is sized by the rate so far.
 */
static uint64_t next_batch(const struct bench *bench, struct sample done)
{
	uint64_t time = min_u64(bench->time - done.time, bench->timeout / 4);
	double bytes = (double)done.amount / (double)done.time * (double)time;

	return max_u64(round_down((uint64_t)bytes, BENCH_BLOCK), BENCH_BLOCK);
}

static int time_writes(struct job *job, int fd, struct error *error)
{
	struct sample done = { 0 };
	/* The first write also connects, and has the MDS lay the file out. */
	int err = write_at(fd, BENCH_SMALL, 0, error);

	if (!err)
		err = flush(fd, error);

	uint64_t start = clock_now();

	while (!err && done.amount < job->ost->size && done.time < job->bench->time) {
		uint64_t batch = done.amount ? next_batch(job->bench, done) : FIRST_BATCH;
		uint64_t end = min_u64(done.amount + batch, job->ost->size);

		for (; !err && done.amount < end; done.amount += BENCH_BLOCK)
			err = write_at(fd, BENCH_BLOCK, done.amount, error);
		if (!err)
			err = flush(fd, error);
		done.time = clock_now() - start;
	}
	if (!err)
		job->samples[FIGURE_WRITE] = done;
	return err;
}

static int compare_times(const void *left, const void *right)
{
	uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;

	return (a > b) - (a < b);
}

/* Backwards, so that nothing is read ahead. */
static int time_small_reads(struct job *job, int fd, struct error *error)
{
	uint64_t stride = job->samples[FIGURE_WRITE].amount / SMALL_READS;
	uint64_t times[SMALL_READS], before, after, end = clock_now() + job->bench->time;
	int err = bench_dir_counter("client_read_calls", &before, error);
	size_t count = 0;

	while (!err && count < SMALL_READS && (!count || clock_now() < end)) {
		uint64_t start = clock_now();

		err = read_at(fd, BENCH_SMALL, (SMALL_READS - 1 - count) * stride, error);
		times[count++] = clock_now() - start;
	}
	if (!err)
		err = bench_dir_counter("client_read_calls", &after, error);
	if (err)
		return err;
	qsort(times, count, sizeof(*times), compare_times);
	job->samples[FIGURE_SMALL_READ] = (struct sample){ 1, times[count / 2] };
	job->small_reads = count;
	job->small_read_calls = after - before;
	return 0;
}

static int time_reads(struct job *job, int fd, struct error *error)
{
	uint64_t start = clock_now();
	struct sample done = { 0 };

	while (done.amount < job->samples[FIGURE_WRITE].amount && done.time < job->bench->time) {
		int err = read_at(fd, BENCH_BLOCK, done.amount, error);

		if (err)
			return err;
		done = (struct sample){ done.amount + BENCH_BLOCK, clock_now() - start };
	}
	job->samples[FIGURE_READ] = done;
	return 0;
}

static int use_file(struct job *job, const char *name, struct error *error)
{
	SCOPED(fd) int fd = open(name, O_RDWR | O_CREAT | O_EXCL | O_DIRECT, 0600);

	if (fd < 0)
		return query_explain(-errno, "create", "a file", error);

	int err = bench_dir_set_layout(fd, &job->ost->index, error);

	if (!err)
		err = time_writes(job, fd, error);
	if (!err)
		err = time_small_reads(job, fd, error);
	return err ? err : time_reads(job, fd, error);
}

static int time_data(void *state, struct error *error)
{
	struct job *job = state;
	const char *name = job->ost->name.text;
	int err = bench_dir_enter(job->bench, error);

	if (err)
		return err;
	random_bytes(block, sizeof(block));
	err = use_file(job, name, error);
	if (unlink(name) && !err)
		return query_explain(-errno, "remove", "a file", error);
	return err;
}

int bench_data(const struct bench *bench, struct bench_target *ost, struct error *error)
{
	struct job job = { .bench = bench, .ost = ost };
	int err = worker_run(time_data, &job, sizeof(job), bench->timeout, error);

	for (enum figure figure = 0; figure < FIGURE_COUNT; figure++)
		bench_keep_best(&ost->samples[figure], job.samples[figure]);
	ost->small_reads += job.small_reads;
	ost->small_read_calls += job.small_read_calls;
	return err;
}
