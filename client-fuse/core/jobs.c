#include "client-fuse/core/jobs.h"

#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/target.h"
#include "proto/volume.h"

#define STUCK_TIME SEC

struct jobs *jobs_create(void)
{
	struct jobs *jobs = xcalloc(1, sizeof(*jobs));

	flows_init(&jobs->table, sizeof(struct job));
	return jobs;
}

void jobs_destroy(struct jobs *jobs)
{
	flows_cleanup(&jobs->table);
	free(jobs);
}

struct job *job_of(struct core *core, const struct caller *caller, uint64_t ino)
{
	struct flow_name name = flow_name(caller->uid, caller->job, volume_of(ino), false);
	struct job *job = flows_get(&core->jobs->table, &name);

	for (size_t i = 0; i < CAP_KINDS && !job->initialized; i++)
		mutex_init(&job->caps[i].buying);
	for (size_t i = 0; i < JOB_MEMORY_KINDS && !job->initialized; i++) {
		mutex_init(&job->calls[i].line);
		waitq_init(&job->calls[i].ended);
	}
	job->initialized = true;
	return job;
}

static bool is_holder(const struct job *job, enum job_memory kind)
{
	return job->memory[kind] || job->calls[kind].bytes;
}

void job_hold(struct chunk *chunk, enum job_memory kind, uint64_t bytes)
{
	struct core *core = chunk->node->core;

	if (!bytes)
		return;

	struct job *job = job_of(core, &chunk->caller, chunk->node->node.key);

	chunk->holding = (struct job_holding){ core->jobs, job, kind, bytes };
	core->jobs->holders[kind] += !is_holder(job, kind);
	job->memory[kind] += bytes;
	job->flow.pins++;
}

void job_release(struct chunk *chunk)
{
	struct job_holding *holding = &chunk->holding;
	struct job *job = holding->job;

	if (!job)
		return;
	job->memory[holding->kind] -= holding->bytes;
	holding->jobs->holders[holding->kind] -= !is_holder(job, holding->kind);
	job->flow.pins--;
	holding->job = NULL;
}

MAY_WAIT struct job_call job_begin_call(struct core_file *file, enum job_memory kind,
					uint64_t bytes)
{
	struct core *core = file->node->core;
	struct job *job = job_of(core, &file->caller, file->node->node.key);
	struct job_calls *calls = &job->calls[kind];
	uint64_t most = buf_pool_size(core->config.pool) / (kind == JOB_READ ? 4 : 8);

	job->flow.pins++;
	mutex_lock(&calls->line);
	while (core->jobs->holders[kind] > 1 && calls->bytes >= most && !calls->stuck)
		calls->stuck = waitq_wait(&calls->ended, clock_now() + STUCK_TIME) != 0;
	core->jobs->holders[kind] += !is_holder(job, kind);
	calls->bytes += bytes;
	mutex_unlock(&calls->line);
	return (struct job_call){ core->jobs, job, kind, bytes };
}

void job_call_cleanup(struct job_call *call)
{
	struct job_calls *calls = &call->job->calls[call->kind];

	calls->bytes -= call->bytes;
	calls->stuck = false;
	waitq_wake_all(&calls->ended);
	call->jobs->holders[call->kind] -= !is_holder(call->job, call->kind);
	call->job->flow.pins--;
}

/* Gives what the file's job has, and how many jobs have some once it does. */
static uint64_t held_by(struct core_file *file, enum job_memory kind, unsigned *holders)
{
	struct core *core = file->node->core;
	const struct job *job = job_of(core, &file->caller, file->node->node.key);

	*holders = core->jobs->holders[kind] + !is_holder(job, kind);
	return job->memory[kind];
}

struct buf *job_alloc_ahead(struct core_file *file, size_t size)
{
	struct core *core = file->node->core;
	unsigned holders;
	uint64_t wanted = held_by(file, JOB_READ, &holders) + size;
	uint64_t part = buf_pool_size(core->config.pool) / 4 * 3 / holders;

	if (holders > 1 && wanted > part)
		return NULL;

	struct buf *buf = cache_alloc_spare(core, size);

	/* What others have read ahead may never be used, so it is not waited for. */
	return buf || holders == 1 || wanted > part / 2 ? buf : cache_try_alloc(core, size);
}

bool job_may_write_past_limit(struct core_file *file)
{
	struct core *core = file->node->core;
	uint64_t limit = flush_dirty_limit(core);
	unsigned holders;
	uint64_t held = held_by(file, JOB_DIRTY, &holders);

	return holders > 1 && held < limit / holders && core->dirty_bytes < limit + limit / 2;
}

bool job_must_leave_grant(const struct chunk *chunk, const struct target *target)
{
	struct core *core = target->core;
	unsigned holders = core->jobs->holders[JOB_DIRTY];

	if (holders < 2 || target->settled == target->charged ||
	    target->charged + 2 * core->settings->client_rpc_size <= target->limit)
		return false;
	return job_of(core, &chunk->caller, chunk->node->node.key)->memory[JOB_DIRTY] >
	       core->dirty_bytes / holders;
}
