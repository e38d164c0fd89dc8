#include "client-fuse/guard.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/file.h"

/* Root needs no mounted fusectl. */
static int open_connections(void)
{
	SCOPED(fd) int context = fsopen("fusectl", 0);
	int root = context < 0 || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0)
			   ? -1
			   : fsmount(context, 0, 0);

	return root >= 0 ? root : open("/sys/fs/fuse/connections", O_PATH);
}

static _Noreturn void keep_watch(int line)
{
	char path[32];
	uint32_t connection;
	sigset_t signals;

	prctl(PR_SET_NAME, "sheen-guard");
	sigemptyset(&signals);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	/* It comes when the main thread ends, whatever the others do. */
	prctl(PR_SET_PDEATHSIG, SIGHUP);
	if (chdir("/") || dup2(line, STDIN_FILENO) < 0)
		_exit(1);
	closefrom(STDIN_FILENO + 1);
	if (read(STDIN_FILENO, &connection, sizeof(connection)) != sizeof(connection))
		_exit(0);

	/* Opened now, since the number passes to another mount once this one has gone. */
	snprintf(path, sizeof(path), "%" PRIu32 "/abort", connection);
	int lever = openat(open_connections(), path, O_WRONLY);
	struct pollfd ends[] = { { .fd = STDIN_FILENO, .events = POLLIN },
				 { .fd = signalfd(-1, &signals, 0), .events = POLLIN } };

	while (lever >= 0 && TEMP_FAILURE_RETRY(poll(ends, ARRAY_SIZE(ends), -1)) > 0) {
		struct signalfd_siginfo signal;

		/* A terminal that hangs up sends the same signal, but not from the daemon. */
		if (ends[0].revents || (read(ends[1].fd, &signal, sizeof(signal)) > 0 &&
					signal.ssi_pid == (uint32_t)getppid()))
			_exit(write(lever, "1", 1) != 1);
	}
	_exit(0);
}

int guard_start(struct guard *guard, struct error *error)
{
	int ends[2];

	if (pipe2(ends, O_CLOEXEC))
		return error_set(error, -errno, "cannot make a pipe: %m");

	SCOPED(fd) int far_end = ends[0];

	*guard = (struct guard){ fork(), ends[1] };
	if (!guard->pid)
		keep_watch(far_end);
	if (guard->pid > 0)
		return 0;

	int err = error_set(error, -errno, "cannot fork: %m");

	fd_cleanup(&guard->line);
	return err;
}

void guard_arm(const struct guard *guard, uint32_t connection)
{
	file_write_all(guard->line, &connection, sizeof(connection));
}

void guard_stop(struct guard *guard)
{
	fd_cleanup(&guard->line);
	TEMP_FAILURE_RETRY(waitpid(guard->pid, NULL, 0));
}
