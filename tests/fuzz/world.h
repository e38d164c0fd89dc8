/*
 * The world in which fuzzed services live: one thread, with nothing in it that differs between two
 * runs of an input. The clock is simulated, and jumps to the next deadline when every fiber waits,
 * so timeouts cost nothing; if there is no deadline, that is a deadlock and a finding. Random bytes
 * repeat, and the network is memory: see pipes.h.
 *
 * With FUZZ_TRACE in the environment, steps and log lines are printed.
 */
#pragma once

#include "common/fiber.h"
#include "lnet/lnet.h"
#include "tests/fuzz/fuzz.h"

/* Starts the clock and the random bytes anew, and runs until every fiber has ended. */
void world_run(void (*main)(void *), void *arg);

/* The directory of this run, which starts empty. */
const char *world_dir(void);
/* A path that outlasts the run. What was there before this call is removed. */
const char *world_store_path(void);
/* What the disk under it says is free. Each run starts with plenty. */
void world_set_free_bytes(uint64_t bytes);

/* The same admin key in every run, and its file. */
const struct key *world_key(void);
const char *world_key_file(void);

bool world_is_traced(void);
