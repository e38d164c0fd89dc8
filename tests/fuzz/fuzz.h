/*
 * What the libFuzzer targets share. Each is a file fuzz_NAME.c that defines fuzz_target.
 *
 * No corpus is kept: a target makes its seeds, and they are the first inputs that it runs. With
 * FUZZ_FIXED in the environment all later inputs come from those seeds and from a generator with a
 * fixed start, and none from coverage, so every machine runs the very same inputs.
 */
#pragma once

#include "common/base.h"

/* An input that is being made. What would pass @room is dropped. */
struct input {
	uint8_t *data;
	size_t size, room;
};

struct fuzz_target {
	/* Runs once, and calls fuzz_seed for each seed. */
	void (*prepare)(void);
	/* Must depend on nothing but the input. */
	void (*run)(const uint8_t *data, size_t size);
	/* Optional, for inputs that have a structure. */
	void (*mutate)(struct input *input);
};

extern const struct fuzz_target fuzz_target;

void fuzz_seed(const void *data, size_t size);
void fuzz_seed_texts(const char *const *texts, size_t count);

/* For mutations alone. */
uint64_t fuzz_random(void);
void fuzz_mutate_bytes(struct input *input);

static inline uint64_t fuzz_below(uint64_t bound)
{
	return fuzz_random() % bound;
}

static inline bool fuzz_one_in(uint64_t chances)
{
	return !fuzz_below(chances);
}

/* The next number of the SplitMix64 sequence. */
uint64_t fuzz_next(uint64_t *state);

void input_append(struct input *input, const void *data, size_t size);
/* The input as a string, which the caller frees. */
char *fuzz_text(const uint8_t *data, size_t size);

/* Ends the run with a finding. */
_Noreturn void fuzz_fail(const char *format, ...) PRINTF(1, 2);

#define fuzz_check(condition)                                                                      \
	((condition) ? (void)0 : fuzz_fail("%s:%d: not true: %s", __FILE__, __LINE__, #condition))

/* Runs @parse, and tells whether it got to its end rather than exit for wrong usage. */
bool fuzz_try_usage(void (*parse)(void *), void *arg);
