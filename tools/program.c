#include "tools/program.h"

#include <fcntl.h>
#include <limits.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* mount(8) gives its helpers no PATH. */
#define USUAL_PLACES "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

void program_add(struct program *program, const char *format, ...)
{
	va_list args;

	program->argv = xrealloc(program->argv, (program->argc + 2) * sizeof(char *));
	va_start(args, format);
	if (vasprintf(&program->argv[program->argc], format, args) < 0)
		abort();
	va_end(args);
	program->argv[++program->argc] = NULL;
}

void program_cleanup(struct program *program)
{
	for (size_t i = 0; i < program->argc; i++)
		free(program->argv[i]);
	free(program->argv);
}

static char *find_in(const char *directory, const char *name)
{
	char *path = xasprintf("%s/%s", directory, name);

	if (directory[0] == '/' && access(path, X_OK) == 0)
		return path;
	free(path);
	return NULL;
}

char *program_find(const char *name)
{
	if (name[0] == '/')
		return access(name, X_OK) ? NULL : xstrdup(name);
	char self[PATH_MAX] = "";
	const char *variable = getenv("PATH");
	SCOPED(heap) char *places = xasprintf("%s:" USUAL_PLACES, variable ? variable : "");
	char *path = NULL;

	/* The link still names the directory after an upgrade has replaced the file. */
	if (readlink("/proc/self/exe", self, sizeof(self) - 1) > 0) {
		*strrchr(self, '/') = '\0';
		path = find_in(self, name);
	}
	for (char *rest = places; rest && !path;)
		path = find_in(strsep(&rest, ":"), name);
	return path;
}

static bool write_own(const char *name, const char *text)
{
	SCOPED(heap) char *path = xasprintf("/proc/self/%s", name);
	SCOPED(fd) int fd = open(path, O_WRONLY | O_CLOEXEC);

	return fd >= 0 && write(fd, text, strlen(text)) > 0;
}

/* A real change of user would shut it out of a directory that only root can reach. */
static void hide_root(void)
{
	if (geteuid() || (!unshare(CLONE_NEWUSER) && write_own("uid_map", "65534 0 1")))
		return;
	dprintf(STDERR_FILENO,
		"cannot make a user namespace: %s; run this as another user than root\n",
		strerror(errno));
	_exit(EXIT_FAILURE);
}

static _Noreturn void become(const struct program *program, const char *path, bool detached)
{
	sigset_t none;

	sigemptyset(&none);
	sigprocmask(SIG_SETMASK, &none, NULL);
	if (!program->shares_output) {
		dup2(program->output, STDOUT_FILENO);
		dup2(program->output, STDERR_FILENO);
	}
	if (program->hides_root)
		hide_root();
	if (!detached)
		prctl(PR_SET_PDEATHSIG, SIGTERM);
	if (!program->directory || chdir(program->directory) == 0)
		execv(path, program->argv);
	dprintf(STDERR_FILENO, "cannot run %s: %s\n", path, strerror(errno));
	_exit(EXIT_FAILURE);
}

int program_start(struct program *program, struct error *error)
{
	const char *name = program->argv[0];
	SCOPED(heap) char *path = program_find(name);

	if (!path)
		return error_set(error, -ENOENT, "cannot find %s beside %s or on PATH; install it",
				 name, program_invocation_short_name);
	/* A caller that ignores SIGCHLD would take the exit status from us. */
	signal(SIGCHLD, SIG_DFL);
	/* A file, not a pipe: it never fills, and a daemon that keeps it open holds nobody up. */
	program->output = memfd_create(name, MFD_CLOEXEC);
	program->pid = program->output < 0 ? -1 : fork();
	if (program->pid == 0)
		become(program, path, false);
	if (program->pid > 0)
		return 0;
	int err = error_set(error, -errno, "cannot start %s: %s", name, strerror(errno));
	fd_cleanup(&program->output);
	return err;
}

int program_detach(struct program *program, const char *log, struct error *error)
{
	SCOPED(heap) char *path = program_find(program->argv[0]);
	SCOPED(heap) char *log_path = xasprintf("%s/%s", program->directory, log);
	SCOPED(fd) int output = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640);
	int ends[2];

	if (!path || output < 0 || pipe2(ends, O_CLOEXEC))
		return error_set(error, -errno, "cannot start %s: %s", program->argv[0],
				 strerror(errno));
	program->output = output;
	program->pid = fork();
	if (!program->pid) {
		setsid();
		dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
		close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
		become(program, path, true);
	}

	int err = program->pid < 0 ? -errno : 0;

	/* The pipe ends once the child has become the program, or has given up. */
	close(ends[1]);
	TEMP_FAILURE_RETRY(read(ends[0], &(char){ 0 }, 1));
	close(ends[0]);
	return err ? error_set(error, err, "cannot start %s: %s", path, strerror(-err)) : 0;
}

/* The line that the program signed with its name, or else its first. */
static const char *complaint(char *output, const char *name)
{
	size_t length = strlen(name);

	for (char *rest = output; rest;) {
		const char *line = strsep(&rest, "\n");

		if (strncmp(line, name, length) == 0 && strncmp(line + length, ": ", 2) == 0)
			return line + length + 2;
	}
	return output;
}

int program_finish(struct program *program, struct error *error)
{
	SCOPED(fd) int output = program->output;
	const char *name = program->argv[0];
	char text[8192] = "";
	int status;

	while (waitpid(program->pid, &status, 0) < 0)
		if (errno != EINTR)
			return error_set(error, -errno, "lost %s: %s", name, strerror(errno));
	if (WIFSIGNALED(status))
		return error_set(error, -ECHILD, "%s died: %s", name, strsignal(WTERMSIG(status)));
	bool is_silent = pread(output, text, sizeof(text) - 1, 0) <= 0;

	if (WEXITSTATUS(status) == 0 && program->passes_warnings)
		fputs(text, stderr);
	if (WEXITSTATUS(status) == 0)
		return 0;
	if (is_silent)
		return error_set(error, -ECHILD, "%s exited with %d", name, WEXITSTATUS(status));
	return error_set(error, -ECHILD, "%s", complaint(text, name));
}

int program_run_all(struct program *programs, size_t count, struct error *error)
{
	size_t started = 0;
	int err = 0;

	while (started < count && !(err = program_start(&programs[started], error)))
		started++;
	for (struct program *program = programs; program < programs + started; program++) {
		int result = program_finish(program, err ? NULL : error);

		if (err || !result)
			continue;
		err = result;
		if (program->title)
			error_format(error, "%s: %s", program->title, error->text);
	}
	return err;
}

int program_run(struct program *program, struct error *error)
{
	return program_run_all(program, 1, error);
}
