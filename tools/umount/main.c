/* umount.sheen, the helper that umount(8) runs for a mount that has helper=sheen in utab. */
#include <signal.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "common/text.h"
#include "tools/cli.h"
#include "tools/files.h"
#include "tools/keeper.h"
#include "tools/mounts.h"
#include "tools/process.h"

#define PATIENCE (60 * SEC)
#define CLIENT_PATIENCE (15 * SEC)
#define FORCED_PATIENCE (5 * SEC)

static const char help[] =
	"Usage: umount.sheen [-flnv] POINT\n"
	"Stops a target's server and unmounts the target, or unmounts a client and waits until\n"
	"it has sent what it had buffered. 'umount' runs this program.\n"
	"\n"
	"  -f  kill a server that has not stopped after 5 s; fail a client's waiting calls\n"
	"  -l  detach the mount even if it is busy, and do not wait for a client\n"
	"  -n  do not write to utab\n"
	"  -v  say what was unmounted\n"
	"\n"
	"Example:\n"
	"  umount /srv/ost0\n";

struct request {
	int flags; /* for umount2 */
	bool no_utab, verbose;
};

static int detach(const struct request *request, const char *point, struct error *error)
{
	int err = mounts_unmount(point, request->flags, error);

	if (!err && !request->no_utab)
		mounts_forget(point);
	return err;
}

static int unmount_client(const struct request *request, const struct mount_info *mount,
			  struct error *error)
{
	SCOPED(process) struct process daemon = process_find(mount->daemon, "mount.sheen", NULL);
	int err = detach(request, mount->point, error);

	if (err)
		return err;
	/* Only now, so that a mount that is busy keeps its keeper. */
	err = keeper_dismiss(mount->point, error);
	if (err < 0)
		return err;
	if (!request->flags && !process_wait(&daemon, clock_now() + CLIENT_PATIENCE))
		text_complain("warning: %s is unmounted, but process %d still has writes for a "
			      "server that is away; keep this node up until it ends",
			      mount->point, daemon.pid);
	return 0;
}

static int stop_server(const struct request *request, const struct process *server,
		       const char *point, struct error *error)
{
	bool force = request->flags & MNT_FORCE;

	/* First: it cancels pending stops, and a leak checker stops the threads as they exit. */
	process_signal(server, SIGCONT, NULL);

	int err = process_signal(server, SIGTERM, error);

	if (err)
		return err;
	if (force && !process_wait(server, clock_now() + FORCED_PATIENCE))
		process_signal(server, SIGKILL, NULL);
	if (process_wait(server, clock_now() + PATIENCE))
		return 0;
	return error_set(error, -ETIMEDOUT,
			 "the server of %s (process %d) does not stop; see its log, or pass -f",
			 point, server->pid);
}

static int unmount_target(const struct request *request, const char *point, bool is_mounted,
			  bool was_kept, struct error *error)
{
	SCOPED(process) struct process server = { 0 };
	SCOPED(heap) char *real_point = realpath(point, NULL);
	int err = process_find_holder(&server, point, error);

	if (err)
		return err;
	if (!real_point || !(server.pid || (is_mounted ? files_has_label(point) : was_kept)))
		return error_set(error, -EINVAL,
				 "%s is not a Sheen mount or a served target; findmnt lists mounts",
				 point);
	err = stop_server(request, &server, point, error);
	return err || !is_mounted ? err : detach(request, real_point, error);
}

/* A disk that has failed hides its label and its lock, and must still come off. */
static int unmount_failed(const struct request *request, const char *point, struct error *error)
{
	SCOPED(process) struct process server = process_find_server(point);
	int err = stop_server(request, &server, point, error);

	return err ? err : detach(request, point, error);
}

static int unmount(const struct request *request, const char *point, struct error *error)
{
	struct mount_info mount;
	int err = mounts_find(&mount, point, error);
	int keepers = 0;

	if (!err && !(mount.is_point && mount.is_client)) {
		SCOPED(heap)
		char *real_point = mount.is_point ? xstrdup(mount.point) : realpath(point, NULL);

		keepers = real_point ? keeper_dismiss(real_point, error) : 0;
		/* A keeper may have mounted a client there just now. */
		err = keepers < 0 ? keepers : mounts_find(&mount, point, error);
	}
	if (err)
		return err;
	if (mount.is_point && mount.is_client)
		return unmount_client(request, &mount, error);
	if (mount.has_failed)
		return unmount_failed(request, mount.point, error);
	return unmount_target(request, point, mount.is_point, keepers > 0, error);
}

int main(int argc, char **argv)
{
	static const struct option options[] = { CLI_COMMON_OPTIONS };
	struct request request = { 0 };
	struct error error;

	cli_begin("umount.sheen", help);
	/* umount(8) may also pass -r and -t, which change nothing here. */
	for (int option; (option = cli_option(argc, argv, "flnvrt:", options)) != -1;) {
		request.flags |= option == 'f' ? MNT_FORCE : 0;
		request.flags |= option == 'l' ? MNT_DETACH : 0;
		request.no_utab |= option == 'n';
		request.verbose |= option == 'v';
	}
	cli_expect_arguments(argc, argv, 1, "a mount point");

	int err = unmount(&request, argv[optind], &error);
	if (!err && request.verbose) {
		SCOPED(heap) char *point = text_escape(argv[optind]);

		printf("umount.sheen: unmounted %s\n", point);
	}
	return cli_finish(err, &error);
}
