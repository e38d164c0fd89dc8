/* The process behind a request: its user and its job. */
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "client-fuse/ops/ops.h"
#include "common/offload.h"

/* A process id is reused, and a process may run another program. */
#define JOB_LIFETIME (5 * SEC)

struct job_search {
	const char *variable;
	struct known_job job;
};

/* On a helper thread, since reading a process's memory can wait for this very mount. */
static int find_job_in_environment(void *arg)
{
	struct job_search *search = arg;
	SCOPED(heap) char *path = xasprintf("/proc/%d/environ", search->job.pid);
	SCOPED(heap) char *entry = NULL;
	size_t capacity = 0, length = strlen(search->variable);
	FILE *file = fopen(path, "re");

	if (!file)
		return -errno;
	while (getdelim(&entry, &capacity, 0, file) > 0) {
		if (!strncmp(entry, search->variable, length) && entry[length] == '=') {
			snprintf(search->job.name, sizeof(search->job.name), "%s",
				 entry + length + 1);
			break;
		}
	}
	fclose(file);
	return 0;
}

MAY_WAIT struct caller caller_of(fuse_req_t req, bool find_job)
{
	const struct fuse_ctx *context = fuse_req_ctx(req);
	struct mount *mount = mount_of(req);
	struct known_job *known = &mount->jobs[(unsigned)context->pid % JOB_CACHE_SIZE];
	struct job_search search = { mount->settings->client_job_variable,
				     { .pid = context->pid } };
	struct caller caller = { .uid = context->uid, .gid = context->gid };

	if (!context->pid || !search.variable[0])
		return caller;

	monitor_enter(&mount->monitor);
	if (find_job && (known->pid != context->pid || clock_now() > known->until)) {
		offload(find_job_in_environment, &search);
		search.job.until = clock_now() + JOB_LIFETIME;
		*known = search.job;
	}
	if (known->pid == context->pid)
		memcpy(caller.job, known->name, sizeof(caller.job));
	monitor_leave(&mount->monitor);
	return caller;
}
