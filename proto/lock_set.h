/* File locks as the MDS and its clients both keep them: what one owner holds on one file. */
#pragma once

#include "common/ranges.h"
#include "proto/locks.pb-c.h"

#define LOCK_SLOTS 48

/* The numbers of both enums go on the wire. A flock meets only flocks. */
enum lock_kind {
	LOCK_KIND_FLOCK,
	LOCK_KIND_POSIX,
	LOCK_KIND_OFD,
	LOCK_KIND_FCNTL, /* one of the last two; the client could not find out which */
	LOCK_KIND_COUNT
};

enum lock_mode {
	LOCK_MODE_NONE,
	LOCK_MODE_SHARED,
	LOCK_MODE_EXCLUSIVE
};

struct lock_span {
	struct range range;
	enum lock_mode mode;
};

/* The two never overlap, and each range is one lock as Linux counts them. Zeroed, it is empty. */
struct lock_set {
	struct ranges shared, exclusive;
};

/* Whether a peer's message has a valid kind, mode and range. Takes NULL. */
bool lock_is_sound(const Sheen__FileLock *lock);
struct lock_span lock_span_of(const Sheen__FileLock *lock);
void lock_assign_span(Sheen__FileLock *lock, struct lock_span span);

/* Afterwards each byte of the span has at least, or at most, its mode. */
void lock_set_raise(struct lock_set *set, struct lock_span span);
void lock_set_lower(struct lock_set *set, struct lock_span span);
void lock_set_cleanup(struct lock_set *set);

size_t lock_set_count(const struct lock_set *set);
/* Both give a span of no mode if there is no such lock. The first that ends after @offset: */
struct lock_span lock_set_next(const struct lock_set *set, uint64_t offset);
/* and the first that keeps another owner from having @wanted. */
struct lock_span lock_set_obstacle(const struct lock_set *set, struct lock_span wanted);
enum lock_mode lock_set_strongest(const struct lock_set *set, struct range range);
/* Whether raising would change nothing. */
bool lock_set_covers(const struct lock_set *set, struct lock_span span);
/* Whether lowering would cut a lock into several. */
bool lock_set_splits(const struct lock_set *set, struct lock_span span);
