/* What loop.c, ring.c and fiber.c share: a loop's state, and their calls on each other. */
#pragma once

#include <stdatomic.h>

#include "common/context.h"
#include "common/fiber.h"
#include "common/loop.h"
#include "common/tree.h"

/* A loop's fibers. */
struct scheduler {
	struct context thread;
	struct list ready;
	struct list yielded; /* ready too, once the loop has taken in its completions */
	struct tree timers;  /* parked fibers, by deadline and then by arrival */
	uint64_t timers_set;
	size_t fiber_count;
	struct context *idle_stacks;
	size_t idle_stack_count;
};

/* A loop's io_uring, and the eventfd by which other threads end its sleep. */
struct ring {
	struct io_uring uring;
	int bell;
	bool bell_watched;
};

struct loop {
	struct ring ring;
	struct scheduler scheduler;
	uint64_t polling, polls_from, worked_at, busy_turns;
	long switches; /* the thread's involuntary ones, after its last yield */
	bool gave_way; /* at that yield */
	struct list watches;

	/* Other threads touch only what follows, and read ring.bell. */
	_Atomic(struct loop_task *) posted; /* the newest first */
	atomic_bool asleep;
	atomic_uint posters; /* threads inside loop_post */
};

void scheduler_init(struct scheduler *scheduler);
void scheduler_destroy(struct scheduler *scheduler);
/* Runs ready fibers, for one turn. Returns whether there were any. */
bool scheduler_run(struct scheduler *scheduler);
/* Readies the fibers whose deadline has passed, and then those that yielded. */
void scheduler_wake_due(struct scheduler *scheduler);
/* When a fiber next has to run: 0 for at once, or NEVER. */
uint64_t scheduler_next_due(struct scheduler *scheduler);

int ring_open(struct ring *ring, struct error *error);
void ring_close(struct ring *ring);
/* Submits, sleeps until a completion, the bell or @deadline, and leaves completions for reaping. */
void ring_enter(struct ring *ring, uint64_t deadline);
/* Unparks the fibers whose operations have completed. */
void ring_reap(struct ring *ring);
/* Safe from any thread. */
void ring_wake(struct ring *ring);
