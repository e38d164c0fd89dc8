#include "tests/fuzz/world.h"

#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/log.h"
#include "common/scheduler.h"

#define START_OF_CLOCK (1000 * SEC)
#define START_OF_WALL (1700000000 * SEC)
#define DISK_SIZE TIB
#define DISK_BLOCK 4096

uint64_t __wrap_clock_now(void);
uint64_t __wrap_clock_wall(void);
void __wrap_random_bytes(void *out, size_t size);
void __wrap_ring_enter(struct ring *ring, uint64_t deadline);
MAY_WAIT int __wrap_loop_await(struct io_uring_sqe *sqe, uint64_t deadline);
MAY_WAIT int __wrap_offload(int (*call)(void *), void *arg);
int __wrap_statvfs(const char *path, struct statvfs *out);
int __wrap_fstatvfs(int fd, struct statvfs *out);
int __wrap_fallocate(int fd, int mode, off_t offset, off_t length);
void __wrap_log_write(enum log_level level, const char *format, ...) PRINTF(2, 3);

static uint64_t now, randomness, free_bytes;
static struct loop *loop;
static char *home, *dir, *store, *key_file;
static bool dir_used, traced;
static struct key key;

uint64_t __wrap_clock_now(void)
{
	return now;
}

uint64_t __wrap_clock_wall(void)
{
	return START_OF_WALL + now;
}

void __wrap_random_bytes(void *out, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((uint8_t *)out)[i] = fuzz_next(&randomness);
}

void __wrap_ring_enter(struct ring *ring, uint64_t deadline)
{
	if (deadline == NEVER)
		fuzz_fail("every fiber waits for ever");
	now = max_u64(now + USEC, deadline);
}

/* The I/O is done at once, but the other fibers get the turn that they would have had. */
MAY_WAIT int __wrap_loop_await(struct io_uring_sqe *sqe, uint64_t deadline)
{
	struct io_uring *uring = &loop->ring.uring;
	struct io_uring_cqe *cqe;

	while (io_uring_peek_cqe(uring, &cqe)) {
		int result = io_uring_submit_and_wait(uring, 1);

		fuzz_check(result >= 0 || result == -EINTR);
	}

	int result = cqe->res;

	io_uring_cqe_seen(uring, cqe);
	fiber_yield();
	return result;
}

MAY_WAIT int __wrap_offload(int (*call)(void *), void *arg)
{
	if (!fiber_current())
		return call(arg);
	fiber_yield();

	int result = call(arg);

	fiber_yield();
	return result;
}

int __wrap_statvfs(const char *path, struct statvfs *out)
{
	*out = (struct statvfs){ .f_bsize = DISK_BLOCK,
				 .f_frsize = DISK_BLOCK,
				 .f_blocks = DISK_SIZE / DISK_BLOCK,
				 .f_bfree = free_bytes / DISK_BLOCK,
				 .f_bavail = free_bytes / DISK_BLOCK };
	return 0;
}

int __wrap_fstatvfs(int fd, struct statvfs *out)
{
	return __wrap_statvfs(NULL, out);
}

/* In memory, preallocating would clear every page. */
int __wrap_fallocate(int fd, int mode, off_t offset, off_t length)
{
	errno = EOPNOTSUPP;
	return -1;
}

/* Every line is put together, so that its arguments are checked. */
void __wrap_log_write(enum log_level level, const char *format, ...)
{
	struct error line;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line.text, sizeof(line.text), format, arguments);
	va_end(arguments);
	if (traced)
		fprintf(stderr, "\t\t%s: %s\n", log_level_name(level), line.text);
}

static int remove_one(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return remove(path);
}

static void remove_all(const char *path)
{
	fuzz_check(!nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS));
}

static void leave_home(void)
{
	remove_all(home);
}

static void create(void)
{
	const char *parent = getenv("TMPDIR");
	struct error error;

	traced = getenv("FUZZ_TRACE");
	home = xasprintf("%s/sheen-fuzz-XXXXXX", parent && *parent ? parent : "/tmp");
	fuzz_check(mkdtemp(home));
	atexit(leave_home);
	dir = xasprintf("%s/run", home);
	store = xasprintf("%s/store", home);
	key_file = xasprintf("%s/key", home);
	randomness = 1;
	if (key_create(&key, key_file, &error) || loop_create(&loop, &error))
		fuzz_fail("%s", error.text);
}

void world_run(void (*main)(void *), void *arg)
{
	if (!loop)
		create();
	now = START_OF_CLOCK;
	randomness = 0;
	free_bytes = DISK_SIZE / 2;
	loop_run(loop, main, arg);
	if (dir_used)
		remove_all(dir);
	dir_used = false;
}

const char *world_dir(void)
{
	fuzz_check(dir_used || !mkdir(dir, 0700));
	dir_used = true;
	return dir;
}

const char *world_store_path(void)
{
	if (!access(store, F_OK))
		remove_all(store);
	return store;
}

void world_set_free_bytes(uint64_t bytes)
{
	free_bytes = min_u64(bytes, DISK_SIZE);
}

const struct key *world_key(void)
{
	return &key;
}

const char *world_key_file(void)
{
	return key_file;
}

bool world_is_traced(void)
{
	return traced;
}
