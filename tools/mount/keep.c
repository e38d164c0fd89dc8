/*
 * The keeper of a mount with the option restart.
 *
 * It runs mount.sheen without that option, and as a subreaper becomes the parent of the daemon that
 * is left behind. A daemon that a signal kills has crashed, and is started again. One that exits
 * has decided to, whether it was told to stop or could not go on safely, and the keeper ends too.
 *
 * A target stays mounted meanwhile, and is served again in place. A client's dead mount stays until
 * its MDS answers, so that calls fail and do not land in the directory beneath. From then until
 * the new one is mounted, that directory is immutable, if the keeper may make it so.
 */
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "common/log.h"
#include "common/target.h"
#include "lnet/key.h"
#include "tools/files.h"
#include "tools/keeper.h"
#include "tools/mount/kinds.h"
#include "tools/mounts.h"
#include "tools/process.h"
#include "tools/program.h"

#define FIRST_PAUSE (100 * MSEC)
#define LONGEST_PAUSE (30 * SEC)
/* After a daemon has run for so long, the pause is the first again. */
#define STEADY (60 * SEC)

struct keeper {
	const struct request *request;
	bool is_client;
	bool is_bare; /* it has taken the dead client off the point */
	int ending;   /* the signal that has told it to end, or 0 */
	uint64_t pause;
	int beneath; /* the directory that a client's mount covers, or -1 */
	bool is_sealed;
};

/* A directory that was immutable already stays so. */
static void seal_point(struct keeper *keeper, bool sealed)
{
	int flags;

	if (sealed == keeper->is_sealed || ioctl(keeper->beneath, FS_IOC_GETFLAGS, &flags) ||
	    sealed == !!(flags & FS_IMMUTABLE_FL))
		return;
	flags ^= FS_IMMUTABLE_FL;
	if (ioctl(keeper->beneath, FS_IOC_SETFLAGS, &flags) == 0)
		keeper->is_sealed = sealed;
}

static sigset_t awaited_signals(void)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, KEEPER_DISMISSAL);
	return signals;
}

static void await_signal(struct keeper *keeper, uint64_t longest)
{
	struct timespec timeout = { (time_t)(longest / SEC), (long)(longest % SEC) };
	sigset_t signals = awaited_signals();
	int signal = sigtimedwait(&signals, NULL, longest == NEVER ? NULL : &timeout);

	if (signal > 0 && signal != SIGCHLD)
		keeper->ending = signal;
}

static void signal_children(int signal)
{
	SCOPED(heap) pid_t *pids = process_list();

	for (const pid_t *pid = pids; *pid; pid++) {
		SCOPED(heap) char *parent = process_status(*pid, "PPid");

		if (strtol(parent, NULL, 10) == getpid())
			kill(*pid, signal);
	}
}

/* A child that dies leaves its own children to us. */
static void kill_descendants(void)
{
	do
		signal_children(SIGKILL);
	while (wait(NULL) > 0);
}

static bool has_ended(pid_t child)
{
	siginfo_t info = { 0 };

	return waitid(P_PID, child, &info, WEXITED | WNOHANG | WNOWAIT) || info.si_pid;
}

/* As program_run, but -ECANCELED as soon as the keeper is told to end. */
static int run(struct keeper *keeper, struct program *program, struct error *error)
{
	program->directory = "/";
	int err = program_start(program, error);

	if (err)
		return err;
	while (!has_ended(program->pid) && !keeper->ending)
		await_signal(keeper, NEVER);
	if (has_ended(program->pid))
		return program_finish(program, error);
	kill_descendants();
	fd_cleanup(&program->output);
	return error_set(error, -ECANCELED, "told to stop while the daemon was starting");
}

static void add_mount(struct program *mount, const struct request *request, const char *source,
		      const char *option)
{
	program_add(mount, "mount.sheen");
	program_add(mount, "-%s%so%s,%s", request->sloppy ? "s" : "", request->no_utab ? "n" : "",
		    request->options, option);
	program_add(mount, "--");
	program_add(mount, "%s", source);
	program_add(mount, "%s", request->point);
}

/* Whether the daemon has crashed. Its helpers end with it, and may be reaped first. */
static bool watch(struct keeper *keeper)
{
	uint64_t since = clock_now();
	int cause = 0, status;

	for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) >= 0;) {
		if (child > 0) {
			cause = WIFSIGNALED(status) ? WTERMSIG(status) : cause;
			continue;
		}
		if (keeper->ending == KEEPER_DISMISSAL)
			return false;
		if (keeper->ending)
			signal_children(SIGTERM);
		await_signal(keeper, NEVER);
	}
	if (!cause || keeper->ending)
		return false;
	if (clock_now() - since > STEADY)
		keeper->pause = FIRST_PAUSE;
	log_error("the daemon of %s died (%s); starting it again in %" PRIu64 " ms",
		  keeper->request->point, strsignal(cause), keeper->pause / MSEC);
	return true;
}

/* False once someone else has unmounted it, or has started it. */
static bool is_wanted(const struct keeper *keeper)
{
	const char *point = keeper->request->point;

	if (!keeper->is_client)
		return files_has_label(point) && target_holder(point) <= 0;
	return mounts_has_client(point) ? mounts_is_dead(point) : keeper->is_bare;
}

static int ping_mds(struct keeper *keeper, struct error *error)
{
	const struct request *request = keeper->request;
	SCOPED(heap) char *text = xstrdup(request->source);
	struct client_source source;
	int err = request_parse_source(&source, text, error);

	if (err)
		return err;
	SCOPED(heap) char *default_key = key_default_path(source.fsname);

	for (size_t i = 0; i < source.mds.count; i++) {
		SCOPED(program) struct program ping = { 0 };
		SCOPED(heap) char *nid = nid_format(&source.mds.at[i]);

		program_add(&ping, "sheen");
		program_add(&ping, "ping");
		program_add(&ping, "--key=%s", request->key_file ?: default_key);
		program_add(&ping, "%s", nid);
		err = run(keeper, &ping, error);
		if (!err || keeper->ending)
			break;
	}
	return err;
}

static int clear_point(struct keeper *keeper, struct error *error)
{
	const struct request *request = keeper->request;

	if (!mounts_has_client(request->point))
		return 0;
	int err = ping_mds(keeper, error);

	if (!err && !is_wanted(keeper))
		err = error_set(error, -EALREADY, "someone else has taken the dead mount off");
	if (err)
		return err;
	seal_point(keeper, true);
	err = mounts_unmount(request->point, MNT_DETACH, error);
	if (err)
		return err;
	if (!request->no_utab)
		mounts_forget(request->point);
	keeper->is_bare = true;
	return 0;
}

static int start_again(struct keeper *keeper, struct error *error)
{
	const struct request *request = keeper->request;
	SCOPED(program) struct program mount = { 0 };
	int err = keeper->is_client ? clear_point(keeper, error) : 0;

	if (err)
		return err;
	if (keeper->is_client)
		add_mount(&mount, request, request->source, "norestart,bg");
	else
		add_mount(&mount, request, request->point, "norestart");
	err = run(keeper, &mount, error);
	if (err) {
		kill_descendants();
		return err;
	}
	keeper->is_bare = false;
	seal_point(keeper, false);
	return 0;
}

/* Whether a daemon runs again. */
static bool revive(struct keeper *keeper)
{
	const char *point = keeper->request->point;
	struct error error;

	for (;;) {
		uint64_t until = clock_now() + keeper->pause;

		for (uint64_t now; !keeper->ending && (now = clock_now()) < until;)
			await_signal(keeper, until - now);
		keeper->pause = min_u64(2 * keeper->pause, LONGEST_PAUSE);
		if (keeper->ending || !is_wanted(keeper))
			return false;
		if (start_again(keeper, &error) == 0) {
			log_info("the daemon of %s runs again", point);
			return true;
		}
		if (!keeper->ending)
			log_error("cannot start the daemon of %s: %s; next try in %" PRIu64 " ms",
				  point, error.text, keeper->pause / MSEC);
	}
}

/* keeper_dismiss looks for the real mount point among the arguments. */
static int take_real_arguments(const struct request *request, struct error *error)
{
	SCOPED(process) struct process self = process_find(getpid(), "mount.sheen", request->point);
	SCOPED(program) struct program mount = { 0 };

	if (self.pid)
		return 0;
	add_mount(&mount, request, request->source, "restart");
	execv("/proc/self/exe", mount.argv);
	return error_set(error, -errno, "cannot run /proc/self/exe: %m; is /proc mounted?");
}

static int become_keeper(const struct daemon_options *options, struct error *error)
{
	SCOPED(heap) char *config = request_path(getenv("SHEEN_CONFIG") ?: "");
	sigset_t signals = awaited_signals();
	int err = daemon_start(options, error);

	if (err)
		return err;
	/* What it runs starts in the root: the caller's directory may go away, or hang. */
	if (*config)
		setenv("SHEEN_CONFIG", config, true);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	prctl(PR_SET_CHILD_SUBREAPER, 1);
	prctl(PR_SET_NAME, KEEPER_NAME);
	return 0;
}

static int start_first(struct keeper *keeper, struct error *error)
{
	const struct request *request = keeper->request;
	SCOPED(heap) char *path = request_path(request->source);
	SCOPED(program) struct program mount = { .passes_warnings = true };

	add_mount(&mount, request, keeper->is_client ? request->source : path, "norestart");
	return run(keeper, &mount, error);
}

int mount_and_keep(const struct request *request, bool is_client, struct error *error)
{
	struct keeper keeper = { .request = request, .is_client = is_client, .pause = FIRST_PAUSE };
	struct daemon_options options = { .log_file = request->log_file, .background = true };
	int err = take_real_arguments(request, error);

	if (!err)
		err = request_settings(request, &options.settings, error);
	if (!err)
		err = become_keeper(&options, error);
	keeper.beneath = !err && is_client && !mounts_has_client(request->point)
				 ? open(request->point, O_RDONLY | O_DIRECTORY | O_CLOEXEC)
				 : -1;
	if (!err)
		err = start_first(&keeper, error);
	if (!err)
		err = daemon_ready(&options, error);
	while (!err && watch(&keeper) && revive(&keeper))
		continue;
	seal_point(&keeper, false);
	fd_cleanup(&keeper.beneath);
	return err;
}
