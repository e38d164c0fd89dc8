/*
 * A turn of the loop runs posted tasks and ready fibers, enters the kernel once, and readies the
 * fibers whose I/O or deadline has come.
 *
 * The loop sets asleep and then looks at posted; a poster adds to posted and then looks at asleep.
 * So at least one sees the other, and a loop that is awake costs its posters no system call.
 */
#include <sched.h>
#include <sys/resource.h>

#include "common/scheduler.h"

/*
 * Polling pays only while requests are small and a CPU would otherwise idle. A turn, or a yield to
 * other threads, that takes longer than these shows that it is not so, and stops it for a while.
 */
#define LONG_TURN (100 * USEC)
#define LONG_YIELD (100 * USEC)
#define POLLING_PAUSE MSEC
#define LEAST_BULK (512 * KIB)
#define BULK_PAUSE (25 * MSEC)
/* It starts after so many turns with no long gap, which a heartbeat does not take. */
#define BUSY_TURNS 16
/*
 * One poller keeps a CPU awake, and a second only delays it. So a loop that shares its CPU polls
 * for just this long after its last work, and the one that has been idle longest sleeps first.
 */
#define SHARED_POLLING (60 * USEC)

static __thread struct loop *current;

int loop_create(struct loop **out, struct error *error)
{
	struct loop *loop = xcalloc(1, sizeof(*loop));

	int err = ring_open(&loop->ring, error);
	if (err) {
		free(loop);
		return err;
	}
	scheduler_init(&loop->scheduler);
	list_init(&loop->watches);
	*out = current = loop;
	return 0;
}

void loop_destroy(struct loop *loop)
{
	/* The task that let the loop end may have run before its poster got to the bell. */
	while (loop->posters)
		sched_yield();

	scheduler_destroy(&loop->scheduler);
	ring_close(&loop->ring);
	if (current == loop)
		current = NULL;
	free(loop);
}

struct loop *loop_current(void)
{
	return current;
}

void loop_set_polling(struct loop *loop, uint64_t duration)
{
	loop->polling = duration;
}

void loop_note_bulk(size_t bytes)
{
	if (bytes >= LEAST_BULK && current)
		current->polls_from = clock_now() + BULK_PAUSE;
}

void loop_post(struct loop *loop, struct loop_task *task)
{
	loop->posters++;

	struct loop_task *newest = loop->posted;
	do
		task->next = newest;
	while (!atomic_compare_exchange_weak(&loop->posted, &newest, task));

	if (loop->asleep && atomic_exchange(&loop->asleep, false))
		ring_wake(&loop->ring);
	loop->posters--;
}

static bool run_posted(struct loop *loop)
{
	struct loop_task *oldest = NULL, *next;

	if (!loop->posted)
		return false;
	for (struct loop_task *task = atomic_exchange(&loop->posted, NULL); task; task = next) {
		next = task->next;
		task->next = oldest;
		oldest = task;
	}
	for (struct loop_task *task = oldest; task; task = next) {
		next = task->next;
		task->run(task);
	}
	return true;
}

struct watch {
	struct list link;
	struct fiber *fiber;
	const _Atomic uint32_t *word;
	uint32_t seen;
};

MAY_WAIT bool loop_watch(const _Atomic uint32_t *word, uint32_t seen, uint64_t deadline)
{
	struct watch watch = { .fiber = fiber_current(), .word = word, .seen = seen };

	list_append(&current->watches, &watch.link);
	fiber_park(deadline);
	list_remove(&watch.link);
	return *word != seen;
}

/* Tells whether it has ended any. */
static bool end_watches(struct loop *loop, bool all)
{
	bool any = false;

	list_for_each(watch, &loop->watches, struct watch, link) {
		if (!all && *watch->word == watch->seen)
			continue;
		list_remove(&watch->link);
		fiber_unpark(watch->fiber);
		any = true;
	}
	return any;
}

static void enter_kernel(struct loop *loop, uint64_t deadline)
{
	if (!deadline) {
		ring_enter(&loop->ring, 0);
		return;
	}
	loop->asleep = true;
	ring_enter(&loop->ring, loop->posted ? 0 : deadline);
	atomic_store_explicit(&loop->asleep, false, memory_order_relaxed);
}

/* Tells whether another thread has had the CPU, both this time and the last. */
static bool yield_cpu(struct loop *loop)
{
	bool gave_way_before = loop->gave_way;
	struct rusage usage;

	sched_yield();
	loop->gave_way = !getrusage(RUSAGE_THREAD, &usage) && usage.ru_nivcsw != loop->switches;
	if (loop->gave_way)
		loop->switches = usage.ru_nivcsw;
	return loop->gave_way && gave_way_before;
}

/* After a turn that @began then: whether to look for work again without sleeping. */
static bool keeps_polling(struct loop *loop, bool worked, uint64_t began)
{
	uint64_t now = clock_now();

	if (worked && now - began > LONG_TURN)
		loop->polls_from = max_u64(loop->polls_from, now + POLLING_PAUSE);
	if (worked) {
		loop->busy_turns =
			now < loop->worked_at + 2 * loop->polling ? loop->busy_turns + 1 : 0;
		loop->worked_at = now;
	}
	if (loop->busy_turns < BUSY_TURNS || now < loop->polls_from ||
	    now >= loop->worked_at + loop->polling)
		return false;
	if (worked)
		return true;

	bool shared = yield_cpu(loop);

	if (clock_now() - now > LONG_YIELD)
		loop->polls_from = now + POLLING_PAUSE;
	return !shared || now < loop->worked_at + SHARED_POLLING;
}

void loop_run(struct loop *loop, void (*main)(void *), void *arg)
{
	struct scheduler *scheduler = &loop->scheduler;

	assert(!fiber_current());
	current = loop;
	fiber_spawn(main, arg);
	for (;;) {
		uint64_t began = loop->polling ? clock_now() : 0;
		bool worked = run_posted(loop);
		worked |= scheduler_run(scheduler);
		if (!scheduler->fiber_count && !loop->posted)
			return;

		uint64_t due = loop->polling && keeps_polling(loop, worked, began)
				       ? 0
				       : scheduler_next_due(scheduler);
		enter_kernel(loop, end_watches(loop, due != 0) ? 0 : due);
		ring_reap(&loop->ring);
		scheduler_wake_due(scheduler);
	}
}
