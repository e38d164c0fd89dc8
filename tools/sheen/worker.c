#include "tools/sheen/worker.h"

#include <fcntl.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* Silence is counted in ticks, so that the time spent under Ctrl-Z is not taken for a stall. */
#define TICK (50 * MSEC)
/* A mount lets a killed caller go well within this. */
#define KILL_PATIENCE (2 * SEC)

struct shared {
	_Atomic uint64_t beats;
	int err;
	struct error error;
	alignas(max_align_t) char state[];
};

static struct shared *shared;
static sigset_t heeded, mask_before;
static int caught;

void worker_hold_signals(void)
{
	static const int signals[] = { SIGINT, SIGTERM, SIGHUP };
	sigset_t blocked;

	sigemptyset(&heeded);
	for (size_t i = 0; i < ARRAY_SIZE(signals); i++) {
		struct sigaction action;

		/* As under nohup. */
		if (sigaction(signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&heeded, signals[i]);
	}
	signal(SIGCHLD, SIG_DFL);
	blocked = heeded;
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_BLOCK, &blocked, &mask_before);
}

void worker_ignore_signals(void)
{
	sigemptyset(&heeded);
}

void worker_release_signals(void)
{
	sigprocmask(SIG_SETMASK, &mask_before, NULL);
	if (caught)
		raise(caught);
}

void worker_beat(void)
{
	atomic_fetch_add(&shared->beats, 1);
}

static _Noreturn void work(worker_step *step, pid_t parent)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
		_exit(EXIT_FAILURE);
	/* One that cannot be killed must not keep a reader of our output waiting. */
	int null = open("/dev/null", O_WRONLY);

	dup2(null, STDOUT_FILENO);
	dup2(null, STDERR_FILENO);
	shared->err = step(shared->state, &shared->error);
	_exit(EXIT_SUCCESS);
}

/* 0 once the child has ended. Only @signals interrupt it. */
static int watch(pid_t child, sigset_t signals, uint64_t patience, int *status)
{
	static const struct timespec tick = { .tv_nsec = TICK };
	uint64_t beats = 0, silence = 0;

	sigaddset(&signals, SIGCHLD);
	while (waitpid(child, status, WNOHANG) == 0) {
		if (silence >= patience)
			return -ETIME;

		int got = sigtimedwait(&signals, NULL, &tick);
		uint64_t latest = atomic_load(&shared->beats);

		if (got > 0 && got != SIGCHLD) {
			caught = got;
			return -EINTR;
		}
		silence = latest == beats ? silence + TICK : 0;
		beats = latest;
	}
	return 0;
}

static int supervise(pid_t child, uint64_t patience, struct error *error)
{
	int status = 0, err = watch(child, heeded, patience, &status);

	if (err) {
		sigset_t none;

		sigemptyset(&none);
		kill(child, SIGKILL);
		watch(child, none, KILL_PATIENCE, &status);
		if (err == -EINTR)
			return error_set(error, err, "interrupted");
		return error_set(error, err, "no progress for %g s", (double)patience / SEC);
	}
	if (status)
		return error_set(error, -ECHILD, "a child process died: %s",
				 WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "it exited");
	return shared->err ? error_set(error, shared->err, "%s", shared->error.text) : 0;
}

int worker_run(worker_step *step, void *state, size_t size, uint64_t patience, struct error *error)
{
	size_t length = sizeof(*shared) + size;
	pid_t parent = getpid();

	shared = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (shared == MAP_FAILED)
		return error_set(error, -ECHILD, "cannot map memory: %s", strerror(errno));
	memcpy(shared->state, state, size);

	pid_t child = fork();

	if (child == 0)
		work(step, parent);

	int err = child < 0 ? error_set(error, -ECHILD, "cannot fork: %s", strerror(errno))
			    : supervise(child, patience, error);

	memcpy(state, shared->state, size);
	munmap(shared, length);
	return err;
}
