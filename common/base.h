/*
 * What every file uses: small macros, allocation that cannot fail, and errors with a cause.
 *
 * Functions return 0 or a negative errno. Where a person will read the failure, they also fill
 * a struct error with one line that says what failed, why, and what to do.
 */
#pragma once

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SHEEN_VERSION "0.1.0"

/* Marks a function that may suspend its fiber. Anything not pinned may change across it. */
#define MAY_WAIT

/* SCOPED(x) runs x_cleanup(&variable) when the variable leaves its scope. */
#define SCOPED(kind) __attribute__((cleanup(kind##_cleanup)))
#define PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

#define SWAP(a, b)                                                                                 \
	do {                                                                                       \
		__auto_type first = (a);                                                           \
		(a) = (b);                                                                         \
		(b) = first;                                                                       \
	} while (0)

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)
#define TIB ((uint64_t)1 << 40)

/* Times and durations are nanoseconds. */
#define USEC ((uint64_t)1000)
#define MSEC (1000 * USEC)
#define SEC (1000 * MSEC)
#define NEVER UINT64_MAX

#define ARRAY_SIZE(a) (sizeof(a) / sizeof((a)[0]))
#define container_of(p, type, member) ((type *)((char *)(p)-offsetof(type, member)))

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t round_down(uint64_t n, uint64_t unit)
{
	return n - n % unit;
}

static inline uint64_t round_up(uint64_t n, uint64_t unit)
{
	return round_down(n + unit - 1, unit);
}

/* These end the process when memory runs out; sizes that come from outside are checked first. */
void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *old, size_t size) __attribute__((returns_nonnull));
void *xmemdup(const void *data, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text) __attribute__((returns_nonnull));
FILE *xopen_memstream(char **text, size_t *size) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF(1, 2) __attribute__((returns_nonnull));

/* For SCOPED(heap) pointers and SCOPED(fd) descriptors, which may be NULL or negative. */
void heap_cleanup(void *pointer_to_pointer);
void fd_cleanup(const int *fd);

struct error {
	char text[1024];
};

/* Writes the line, which may quote error->text itself. @error may be NULL. */
void error_format(struct error *error, const char *format, ...) PRINTF(2, 3);

/* error_set(error, code, format, ...) writes the line and gives @code, a negative errno. */
#define error_set(error, code, ...)                                                                \
	({                                                                                         \
		int code_to_give = (code);                                                         \
		error_format(error, __VA_ARGS__);                                                  \
		code_to_give;                                                                      \
	})

/* The monotonic clock, which runs on while the machine is suspended; and the time of day. */
uint64_t clock_now(void);
uint64_t clock_wall(void);

/* Fills @out from the system's secure generator. */
void random_bytes(void *out, size_t size);
