#include "tools/process.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "common/target.h"

#define SIGNAL_BIT(signal) (1ULL << ((signal)-1))

/* An exiting server can no longer be recognized, but keeps its lock for a little longer. */
#define EXIT_PATIENCE (5 * SEC)
#define RETRY_USEC 5000

struct process process_pin(pid_t pid)
{
	int fd = (int)syscall(SYS_pidfd_open, pid, 0);

	return (struct process){ .pid = fd < 0 ? 0 : pid, .fd = fd };
}

void process_cleanup(struct process *process)
{
	if (process->pid)
		close(process->fd);
	process->pid = 0;
}

/* Gives the length of the text, which is empty if it cannot be read. */
static size_t read_proc(pid_t pid, const char *name, char *text, size_t room)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/%s", pid, name);
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got = fd < 0 ? 0 : read(fd, text, room - 1);
	size_t length = got < 0 ? 0 : (size_t)got;

	text[length] = '\0';
	return length;
}

pid_t *process_list(void)
{
	DIR *proc = opendir("/proc");
	pid_t *pids = xcalloc(1, sizeof(*pids));
	size_t count = 0;

	if (!proc)
		return pids;
	for (const struct dirent *entry; (entry = readdir(proc));) {
		pids[count] = (pid_t)strtol(entry->d_name, NULL, 10);
		if (!pids[count])
			continue;
		pids = xrealloc(pids, (++count + 1) * sizeof(*pids));
		pids[count] = 0;
	}
	closedir(proc);
	return pids;
}

char *process_status(pid_t pid, const char *field)
{
	SCOPED(heap) char *start = xasprintf("\n%s:\t", field);
	char status[8192] = "\n";

	read_proc(pid, "status", status + 1, sizeof(status) - 1);
	const char *line = strstr(status, start);
	const char *value = line ? line + strlen(start) : "";

	return xasprintf("%.*s", (int)strcspn(value, "\n"), value);
}

bool process_shares_our_mounts(pid_t pid)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/ns/mnt", pid);
	struct stat ours, theirs;

	return stat("/proc/self/ns/mnt", &ours) == 0 && stat(path, &theirs) == 0 &&
	       ours.st_ino == theirs.st_ino;
}

static bool runs(pid_t pid, const char *program, const char *argument)
{
	char line[4 * PATH_MAX];
	size_t length = read_proc(pid, "cmdline", line, sizeof(line));

	if (strcmp(basename(line), program) != 0)
		return false;
	for (size_t at = 0; argument && at < length; at += strlen(line + at) + 1)
		if (strcmp(line + at, argument) == 0)
			return true;
	return !argument;
}

struct process process_find(pid_t pid, const char *program, const char *argument)
{
	struct process process = process_pin(pid);

	if (process.pid && !runs(pid, program, argument))
		process_cleanup(&process);
	return process;
}

static bool has_open(pid_t pid, const char *file)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/fd", pid);
	struct stat wanted, st;
	DIR *fds = stat(file, &wanted) == 0 ? opendir(path) : NULL;
	const struct dirent *entry;
	bool found = false;

	if (!fds)
		return false;
	while (!found && (entry = readdir(fds)))
		found = fstatat(dirfd(fds), entry->d_name, &st, 0) == 0 &&
			st.st_dev == wanted.st_dev && st.st_ino == wanted.st_ino;
	closedir(fds);
	return found;
}

/* The lock gives the id in the holder's own namespace, where it may be anyone else's in ours. */
static bool is_holder(pid_t pid, const char *dir)
{
	SCOPED(heap) char *lock = xasprintf("%s/" TARGET_LOCK_FILE, dir);

	return (runs(pid, "sheen-oss", NULL) || runs(pid, "sheen-mds", NULL)) &&
	       has_open(pid, lock);
}

int process_find_holder(struct process *process, const char *dir, struct error *error)
{
	uint64_t deadline = clock_now() + EXIT_PATIENCE;

	*process = (struct process){ 0 };
	do {
		int holder = target_holder(dir);

		if (holder == 0 || holder == -ENOTDIR)
			return 0;
		if (holder < 0)
			return error_set(error, holder, "cannot tell who serves %s: %s", dir,
					 strerror(-holder));
		*process = process_pin(holder);
		if (process->pid && is_holder(holder, dir))
			return 0;
		process_cleanup(process);
		usleep(RETRY_USEC);
	} while (clock_now() < deadline);
	return error_set(error, -EBUSY,
			 "%s is in use by another user, container or program; stop it from there",
			 dir);
}

static struct process find_here(const char *program, const char *point)
{
	SCOPED(heap) pid_t *pids = process_list();

	for (const pid_t *pid = pids; *pid; pid++) {
		SCOPED(heap) char *name = process_status(*pid, "Name");

		if (strcmp(name, program) != 0)
			continue;
		struct process daemon = process_find(*pid, name, point);

		if (daemon.pid && process_shares_our_mounts(*pid))
			return daemon;
		process_cleanup(&daemon);
	}
	return (struct process){ 0 };
}

struct process process_find_server(const char *point)
{
	struct process server = find_here("sheen-oss", point);

	return server.pid ? server : find_here("sheen-mds", point);
}

struct process process_find_client(const char *point)
{
	return find_here("mount.sheen", point);
}

bool process_is_dying(const struct process *process)
{
	char status[8192];

	read_proc(process->pid, "status", status, sizeof(status));
	const char *pending = strstr(status, "\nShdPnd:");

	/* An exiting process gives up its memory before its files, and so before its locks. */
	if (!pending || !strstr(status, "\nVmSize:"))
		return true;
	/* Our daemons never take a signal to stop off the queue. */
	return strtoull(strchr(pending, ':') + 1, NULL, 16) &
	       (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGINT));
}

int process_signal(const struct process *process, int signal, struct error *error)
{
	if (!process->pid || syscall(SYS_pidfd_send_signal, process->fd, signal, NULL, 0) == 0 ||
	    errno == ESRCH)
		return 0;
	return error_set(error, -errno, "cannot signal process %d: %s; run this as its owner",
			 process->pid, strerror(errno));
}

bool process_wait(const struct process *process, uint64_t deadline)
{
	struct pollfd exited = { .fd = process->fd, .events = POLLIN };

	while (process->pid) {
		uint64_t now = clock_now();
		uint64_t left = deadline > now ? min_u64(deadline - now, 60 * SEC) : 0;

		if (poll(&exited, 1, (int)(round_up(left, MSEC) / MSEC)) > 0)
			return true;
		if (left == 0)
			return false;
	}
	return true;
}
