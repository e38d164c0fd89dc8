#include "tools/keeper.h"

#include <unistd.h>

#include "tools/process.h"

#define PATIENCE (60 * SEC)

/* Any user can give a process a keeper's name. */
static bool is_our_keeper(pid_t pid)
{
	SCOPED(heap) char *name = process_status(pid, "Name");
	SCOPED(heap) char *user = process_status(pid, "Uid");

	return strcmp(name, KEEPER_NAME) == 0 && *user && strtoul(user, NULL, 10) == getuid() &&
	       process_shares_our_mounts(pid);
}

static int dismiss(const struct process *keeper, const char *point, struct error *error)
{
	process_signal(keeper, SIGCONT, NULL);
	int err = process_signal(keeper, KEEPER_DISMISSAL, error);

	if (err || process_wait(keeper, clock_now() + PATIENCE))
		return err;
	return error_set(error, -ETIMEDOUT,
			 "process %d, which restarts the daemon of %s, does not stop; see dmesg",
			 keeper->pid, point);
}

int keeper_dismiss(const char *point, struct error *error)
{
	SCOPED(heap) pid_t *pids = process_list();
	int count = 0;

	for (const pid_t *pid = pids; *pid; pid++) {
		/* Asked first too: the arguments of a process that is stuck cannot be read. */
		if (!is_our_keeper(*pid))
			continue;
		SCOPED(process) struct process keeper = process_find(*pid, "mount.sheen", point);

		if (!keeper.pid || !is_our_keeper(*pid))
			continue;
		int err = dismiss(&keeper, point, error);

		if (err)
			return err;
		count++;
	}
	return count;
}
