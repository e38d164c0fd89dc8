/*
 * The health of the drive under a target. A watch belongs to one thread, and none of its calls
 * waits: each look at the drive runs on a thread of its own, which a drive that hangs may keep.
 */
#pragma once

#include "common/blockdev.h"

/* So many new errors of one kind, within a day, mean that a drive is failing. */
#define DRIVE_MOST_ERRORS 10
#define DRIVE_DAY (SEC * 24 * 3600)

struct drive_work {
	uint64_t count, time;
};

/* What a target has seen of its drive since it was opened. */
struct drive_counts {
	struct drive_work reads, writes, flushes;
	uint64_t io_errors, checksum_errors;
	bool ended_service; /* an error has */
};

static inline void drive_work_add(struct drive_work *work, uint64_t began)
{
	work->count++;
	work->time += clock_now() - began;
}

/* A count of errors that is watched for growth. Starts zeroed. */
struct drive_growth {
	bool started, excessive; /* the second stays set */
	uint64_t base, since;
};

bool drive_growth_is_excessive(struct drive_growth *growth, uint64_t count, uint64_t now);

/* What a SMART log says against keeping data there, and what it only warns of; or NULL. */
const char *drive_smart_failure(const struct smart *smart);
const char *drive_smart_warning(const struct smart *smart);

/* Of several drives under one target, this is the worst. A text is NULL if it does not apply. */
struct drive_health {
	struct blockdev device;
	const struct smart *smart; /* the last that was read, or NULL */
	const char *failing, *warning;
	const char *unread; /* why the last look gave no SMART log */
};

struct drive_watch;

/* With a NULL @dir it goes by the counts alone. */
struct drive_watch *drive_watch_new(const char *dir);
/* Takes NULL. A look that is under way is left to itself. */
void drive_watch_free(struct drive_watch *watch);
/*
 * To be called about once a second: takes in a look that has ended, and starts one every @interval.
 * The result is valid until the next call.
 */
struct drive_health drive_watch_poll(struct drive_watch *watch, uint64_t interval,
				     const struct drive_counts *counts);
