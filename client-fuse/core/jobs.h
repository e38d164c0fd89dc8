/*
 * What a client keeps for each job, so that jobs on one mount share it as they share the servers:
 * their parts of its memory, here, and what they may still do under a cap, in caps.h.
 */
#pragma once

#include "client-fuse/core/state.h"
#include "common/flows.h"

struct chunk;
struct target;

enum job_memory {
	JOB_READ,
	JOB_DIRTY,
	JOB_MEMORY_KINDS
};

enum cap_kind {
	CAP_BYTES,
	CAP_OPERATIONS,
	CAP_KINDS
};

struct job_cap {
	uint64_t stamp; /* of the caps for which `rate` is known */
	uint64_t rate;	/* 0 if it has no cap */
	int64_t credit; /* bought and not used; a debt is negative */
	uint64_t spare, bought_at;
	struct mutex buying;
};

/* The reads, or the writes, that a job has under way. */
struct job_calls {
	uint64_t bytes;
	struct mutex line; /* its holder is the next to start */
	struct waitq ended;
	bool stuck; /* none has ended since one gave up waiting */
};

struct job {
	struct flow flow;
	bool initialized;
	uint64_t memory[JOB_MEMORY_KINDS];
	struct job_calls calls[JOB_MEMORY_KINDS];
	struct job_cap caps[CAP_KINDS];
};

struct jobs {
	struct flows table;
	unsigned holders[JOB_MEMORY_KINDS]; /* jobs that have some, or such calls */
	_Atomic uint64_t caps_stamp;	    /* as the MDS last said; 0 while there are no caps */
};

/* A chunk's part in that. */
struct job_holding {
	struct jobs *jobs;
	struct job *job; /* NULL if it has none */
	enum job_memory kind;
	uint64_t bytes;
};

struct jobs *jobs_create(void);
/* Once all chunks have gone. */
void jobs_destroy(struct jobs *jobs);
/* It lasts until the caller waits or asks for another, unless it is pinned. */
struct job *job_of(struct core *core, const struct caller *caller, uint64_t ino);

/* Counts a chunk's memory as its job's, until job_release, which may be repeated. */
void job_hold(struct chunk *chunk, enum job_memory kind, uint64_t bytes);
void job_release(struct chunk *chunk);

struct job_call {
	struct jobs *jobs;
	struct job *job;
	enum job_memory kind;
	uint64_t bytes;
};

/*
 * Before a read or a write of one byte or more, with nothing pinned. Each may take memory whatever
 * its job has, so beside other jobs only so many run at once. None waits behind ones that are
 * stuck.
 */
MAY_WAIT struct job_call job_begin_call(struct core_file *file, enum job_memory kind,
					uint64_t bytes);
void job_call_cleanup(struct job_call *call);

/* Memory for reading ahead, or NULL if there is none or the job has had its part. */
struct buf *job_alloc_ahead(struct core_file *file, size_t size);
/* Whether others have filled the write-behind window, so that this file's job need not wait. */
bool job_may_write_past_limit(struct core_file *file);
/*
 * Whether a new chunk should wait for writes that are on their way, and leave the last of the
 * target's grant to jobs that have less under way. Otherwise threads would take turns at it.
 */
bool job_must_leave_grant(const struct chunk *chunk, const struct target *target);
