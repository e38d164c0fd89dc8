/*
 * Steps that may wait for ever on a server that is away. Only a fatal signal ends such a wait in a
 * mount, so each step runs in a child process, which is killed if it stops making progress.
 */
#pragma once

#include "common/base.h"

typedef int worker_step(void *state, struct error *error);

/*
 * Runs @step on the @size bytes at @state, and keeps what it wrote there, even if it was killed. It
 * may read, but not change, anything else. -ETIME: it did not beat for @patience. -EINTR: a held
 * signal came.
 */
int worker_run(worker_step *step, void *state, size_t size, uint64_t patience, struct error *error);
/* For a step: says that it is getting on. */
void worker_beat(void);

/* From now on SIGINT, SIGTERM and SIGHUP end the running step, and not the process. */
void worker_hold_signals(void);
/* Later steps run to their end, whatever signal comes. */
void worker_ignore_signals(void);
/* Ends the process by the signal that was held, if one came. */
void worker_release_signals(void);
