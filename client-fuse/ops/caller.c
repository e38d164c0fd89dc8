#include "client-fuse/ops/caller.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/offload.h"

/* A process id is reused, and a process may run another program. */
#define JOB_LIFETIME (5 * SEC)
#define HASTY_LIFETIME SEC
/* Searches that nobody waits for run one at a time, and this far apart. */
#define HASTY_INTERVAL (2 * MSEC)

struct job_search {
	struct mount *mount;
	struct known_job job;
};

/* On a helper thread, since reading a process's memory can wait for this very mount. */
static int find_job_in_environment(void *arg)
{
	struct job_search *search = arg;
	const char *variable = search->mount->settings->client_job_variable;
	SCOPED(heap) char *path = xasprintf("/proc/%d/environ", search->job.pid);
	SCOPED(heap) char *entry = NULL;
	size_t capacity = 0, length = strlen(variable);
	FILE *file = fopen(path, "re");

	if (!file)
		return -errno;
	while (getdelim(&entry, &capacity, 0, file) > 0) {
		if (!strncmp(entry, variable, length) && entry[length] == '=') {
			snprintf(search->job.name, sizeof(search->job.name), "%s",
				 entry + length + 1);
			break;
		}
	}
	fclose(file);
	return 0;
}

static struct known_job *slot_of(struct mount *mount, pid_t pid)
{
	return &mount->jobs[(unsigned)pid % JOB_CACHE_SIZE];
}

static bool is_fresh(const struct known_job *known, pid_t pid)
{
	return known->pid == pid && clock_now() <= known->until;
}

static void search_in_haste(void *arg)
{
	SCOPED(heap) struct job_search *search = arg;
	struct mount *mount = search->mount;
	struct known_job *known = slot_of(mount, search->job.pid);

	offload(find_job_in_environment, search);
	search->job.hasty = true;
	search->job.until = clock_now() + HASTY_LIFETIME;
	monitor_enter(&mount->monitor);
	if (!is_fresh(known, search->job.pid))
		*known = search->job;
	mount->next_hasty_search = clock_now() + HASTY_INTERVAL;
	monitor_leave(&mount->monitor);
}

MAY_WAIT struct caller caller_of_process(struct mount *mount, const struct fuse_ctx *context,
					 bool find_job)
{
	struct known_job *known = slot_of(mount, context->pid);
	struct job_search search = { mount, { .pid = context->pid } };
	struct caller caller = { .uid = context->uid, .gid = context->gid };

	if (!context->pid || !mount->settings->client_job_variable[0])
		return caller;

	monitor_enter(&mount->monitor);
	bool fresh = is_fresh(known, context->pid);

	if (find_job && (!fresh || known->hasty)) {
		offload(find_job_in_environment, &search);
		search.job.until = clock_now() + JOB_LIFETIME;
		*known = search.job;
	} else if (!fresh && clock_now() >= mount->next_hasty_search) {
		mount->next_hasty_search = NEVER;
		fiber_spawn(search_in_haste, xmemdup(&search, sizeof(search)));
	}
	if (known->pid == context->pid)
		memcpy(caller.job, known->name, sizeof(caller.job));
	monitor_leave(&mount->monitor);
	return caller;
}

MAY_WAIT struct caller caller_of(fuse_req_t req, bool find_job)
{
	return caller_of_process(mount_of(req), fuse_req_ctx(req), find_job);
}
