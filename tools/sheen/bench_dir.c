/* The directory in which sheen bench makes its files. */
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "tools/files.h"
#include "tools/sheen/bench.h"
#include "tools/sheen/query.h"
#include "tools/sheen/wish.h"
#include "tools/sheen/worker.h"

#define WALK_DESCRIPTORS 4

struct job {
	const struct bench *bench;
	struct bench_dir dir;
};

static char *path_of(const struct bench *bench)
{
	return xasprintf("%s/%s", bench->path, bench->dir.name);
}

static int enter(const char *path, ino_t *ino, struct error *error)
{
	SCOPED(fd) int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
	struct stat st;

	if (fd < 0 || fstat(fd, &st) || fchdir(fd))
		return query_explain(-errno, "enter", path, error);
	*ino = st.st_ino;
	return 0;
}

/* Whoever may write to the parent could have put another directory in its place. */
int bench_dir_enter(const struct bench *bench, struct error *error)
{
	SCOPED(heap) char *path = path_of(bench);
	ino_t ino = 0;
	int err = enter(path, &ino, error);

	if (!err && ino != bench->dir.ino)
		return error_set(error, -ESTALE, "%s was replaced by another directory", path);
	return err;
}

static int explain_refusal(int err, const char *path, struct error *error)
{
	if (err == -EROFS)
		return error_set(error, err,
				 "%s is read-only, so only the network was measured; use a mount "
				 "that can write",
				 path);
	if (err == -EACCES)
		return error_set(error, err,
				 "you may not write in %s, so only the network was measured; name "
				 "a directory in which you may",
				 path);
	return query_explain(err, "make a directory in", path, error);
}

static int make(void *state, struct error *error)
{
	struct job *job = state;
	SCOPED(heap) char *path = path_of(job->bench);
	ino_t ino = 0;

	job->dir.may_exist = true;
	if (mkdir(path, 0700)) {
		job->dir.may_exist = false;
		return explain_refusal(-errno, job->bench->path, error);
	}

	int err = enter(path, &ino, error);

	if (err)
		return err;
	if (files_check_empty(".", NULL, NULL))
		return error_set(error, -ESTALE, "%s was replaced by another directory", path);
	job->dir.ino = ino;
	return 0;
}

int bench_dir_make(struct bench *bench, struct error *error)
{
	uint64_t number;

	random_bytes(&number, sizeof(number));
	snprintf(bench->dir.name, sizeof(bench->dir.name), ".sheen-bench-%016" PRIx64, number);

	struct job job = { bench, bench->dir };
	int err = worker_run(make, &job, sizeof(job), bench->timeout, error);

	bench->dir = job.dir;
	return err;
}

static int remove_entry(const char *path, const struct stat *st, int kind, struct FTW *walk)
{
	worker_beat();
	return walk->level && remove(path) && errno != ENOENT ? -1 : 0;
}

static int erase(void *state, struct error *error)
{
	const struct job *job = state;
	SCOPED(fd) int parent = open(job->bench->path, O_PATH | O_DIRECTORY);

	if (parent < 0)
		return error_set(error, -errno, "%s", strerror(errno));
	if (job->dir.ino) {
		int err = bench_dir_enter(job->bench, error);

		if (err)
			return err;
		if (nftw(".", remove_entry, WALK_DESCRIPTORS, FTW_DEPTH | FTW_PHYS | FTW_MOUNT))
			return error_set(error, -errno, "%s", strerror(errno));
	}
	if (unlinkat(parent, job->dir.name, AT_REMOVEDIR) && errno != ENOENT)
		return error_set(error, -errno, "%s", strerror(errno));
	return 0;
}

int bench_dir_remove(struct bench *bench, struct error *error)
{
	struct job job = { bench, bench->dir };
	int err =
		job.dir.may_exist ? worker_run(erase, &job, sizeof(job), bench->timeout, error) : 0;

	if (err)
		return error_set(error, err,
				 "cannot remove %s/%s: %s; remove it once every server answers",
				 bench->path, job.dir.name, error->text);
	return 0;
}

int bench_dir_counter(const char *name, uint64_t *value, struct error *error)
{
	SCOPED(message) Sheen__CounterReport *report = NULL;
	int err = query_counters(&report, ".", error);

	*value = 0;
	for (size_t i = 0; !err && i < report->n_counters; i++)
		if (strcmp(report->counters[i]->name, name) == 0)
			*value = report->counters[i]->value;
	return err;
}

int bench_dir_set_layout(int fd, const uint32_t *index, struct error *error)
{
	SCOPED(wish) struct wish wish = { 0 };
	SCOPED(heap) char *first = index ? xasprintf("%u", *index) : xstrdup("-1");
	size_t size;

	wish_take_option(&wish, 'c', "1");
	wish_take_option(&wish, 'i', first);
	SCOPED(heap) void *layout = wish_pack(&wish, &size);

	if (fsetxattr(fd, MOUNT_XATTR_LAYOUT, layout, size, 0))
		return query_explain(-errno, "set", "a layout", error);
	return 0;
}
