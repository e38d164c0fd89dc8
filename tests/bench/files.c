/*
 * bench_files OP DIR BYTES FIRST COUNT [AMONG]: four threads create, stat, read or unlink numbered
 * files of BYTES each, and it prints the seconds taken until the changes to names were durable.
 *
 * The files are those from FIRST on or, with AMONG, as many scattered over the numbers below that.
 * Every tenth lies in DIR/wide and the others in folders of 9,000, so the mix is the same at any
 * size.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base.h"

#define THREADS 4
#define MAX_BYTES (64 * KIB)
#define FOLDER_SPAN 10000
/* A prime above any AMONG, so that no file comes twice. */
#define SCATTER 2654435761U

struct file {
	uint64_t number;
	char folder[24], path[48];
};

static uint64_t bytes, first, count, among;
static _Atomic uint64_t taken;

static void fill(uint64_t *words, const struct file *file)
{
	for (size_t i = 0; i * sizeof(*words) < bytes; i++)
		words[i] = (file->number + 1) << 32 | i;
}

static void create_file(const struct file *file)
{
	uint64_t words[MAX_BYTES / sizeof(uint64_t)];
	int fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL, 0644);

	if (fd < 0 && errno == ENOENT && (mkdir(file->folder, 0755) == 0 || errno == EEXIST))
		fd = open(file->path, O_WRONLY | O_CREAT | O_EXCL, 0644);
	fill(words, file);
	if (fd < 0 || (bytes && write(fd, words, bytes) != (ssize_t)bytes) || close(fd))
		err(1, "creating %s", file->path);
}

static void stat_file(const struct file *file)
{
	struct stat st;

	if (stat(file->path, &st))
		err(1, "looking at %s", file->path);
	if (!S_ISREG(st.st_mode) || st.st_nlink != 1 || (uint64_t)st.st_size != bytes)
		errx(1, "%s is not the file that was made", file->path);
}

static void read_file(const struct file *file)
{
	uint64_t got[MAX_BYTES / sizeof(uint64_t) + 1], expected[MAX_BYTES / sizeof(uint64_t)];
	SCOPED(fd) int fd = open(file->path, O_RDONLY);
	ssize_t size = fd < 0 ? -1 : read(fd, got, sizeof(got));

	if (size < 0)
		err(1, "reading %s", file->path);
	fill(expected, file);
	if ((uint64_t)size != bytes || memcmp(got, expected, bytes))
		errx(1, "%s is not what was written", file->path);
}

static void unlink_file(const struct file *file)
{
	if (unlink(file->path))
		err(1, "removing %s", file->path);
}

static const struct op {
	const char *name;
	void (*run)(const struct file *file);
} ops[] = {
	{ "create", create_file },
	{ "stat", stat_file },
	{ "read", read_file },
	{ "unlink", unlink_file },
};

static void *work(void *arg)
{
	const struct op *op = arg;

	for (uint64_t i; (i = taken++) < count;) {
		struct file file = { .number = among ? (first + i) * SCATTER % among : first + i,
				     .folder = "wide" };

		if (file.number % 10)
			snprintf(file.folder, sizeof(file.folder), "%" PRIu64,
				 file.number / FOLDER_SPAN);
		snprintf(file.path, sizeof(file.path), "%s/%" PRIu64, file.folder, file.number);
		op->run(&file);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const struct op *op = NULL;
	pthread_t threads[THREADS];

	for (size_t i = 0; (argc == 6 || argc == 7) && i < ARRAY_SIZE(ops); i++)
		if (strcmp(argv[1], ops[i].name) == 0)
			op = &ops[i];
	if (!op)
		errx(2, "usage: bench_files create|stat|read|unlink DIR BYTES FIRST COUNT [AMONG]");
	bytes = strtoull(argv[3], NULL, 10);
	first = strtoull(argv[4], NULL, 10);
	count = strtoull(argv[5], NULL, 10);
	among = argc == 7 ? strtoull(argv[6], NULL, 10) : 0;
	if (bytes > MAX_BYTES || among >= SCATTER)
		errx(2, "BYTES may be %" PRIu64 " at most, and AMONG %u", MAX_BYTES, SCATTER - 1);

	SCOPED(fd) int dir = open(argv[2], O_RDONLY | O_DIRECTORY);
	uint64_t start = clock_now();

	if (dir < 0 || fchdir(dir))
		err(1, "entering %s", argv[2]);
	for (size_t i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, work, (void *)op))
			errx(1, "cannot start a thread");
	for (size_t i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
	/* On Sheen this waits for all of the client's changes, not only this directory's. */
	if (fsync(dir))
		err(1, "flushing %s", argv[2]);
	printf("%.6f\n", (double)(clock_now() - start) / SEC);
	return 0;
}
