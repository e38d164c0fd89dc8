#include "proto/lock_set.h"

bool lock_is_sound(const Sheen__FileLock *lock)
{
	return lock && lock->ino && lock->kind < LOCK_KIND_COUNT &&
	       lock->mode <= LOCK_MODE_EXCLUSIVE && lock->start < lock->end &&
	       lock->start <= INT64_MAX && (lock->end <= INT64_MAX || lock->end == RANGE_END);
}

struct lock_span lock_span_of(const Sheen__FileLock *lock)
{
	return (struct lock_span){ { lock->start, lock->end }, lock->mode };
}

void lock_assign_span(Sheen__FileLock *lock, struct lock_span span)
{
	lock->start = span.range.start;
	lock->end = span.range.end;
	lock->mode = span.mode;
}

void lock_set_raise(struct lock_set *set, struct lock_span span)
{
	const struct ranges *stronger = &set->exclusive;
	struct range rest = span.range;

	if (span.mode == LOCK_MODE_EXCLUSIVE) {
		ranges_remove(&set->shared, rest);
		ranges_add(&set->exclusive, rest);
	} else if (span.mode == LOCK_MODE_SHARED) {
		for (size_t i = ranges_seek(stronger, rest.start);
		     i < stronger->count && stronger->at[i].start < rest.end; i++) {
			ranges_add(&set->shared,
				   (struct range){ rest.start, stronger->at[i].start });
			rest.start = stronger->at[i].end;
		}
		ranges_add(&set->shared, rest);
	}
}

void lock_set_lower(struct lock_set *set, struct lock_span span)
{
	if (span.mode == LOCK_MODE_EXCLUSIVE)
		return;
	if (span.mode == LOCK_MODE_SHARED)
		ranges_add_from(&set->shared, &set->exclusive, span.range);
	else
		ranges_remove(&set->shared, span.range);
	ranges_remove(&set->exclusive, span.range);
}

void lock_set_cleanup(struct lock_set *set)
{
	ranges_cleanup(&set->shared);
	ranges_cleanup(&set->exclusive);
}

size_t lock_set_count(const struct lock_set *set)
{
	return set->shared.count + set->exclusive.count;
}

static struct lock_span next_in(const struct ranges *ranges, enum lock_mode mode, uint64_t offset)
{
	size_t i = ranges_seek(ranges, offset);

	if (i == ranges->count)
		return (struct lock_span){ { RANGE_END, RANGE_END }, LOCK_MODE_NONE };
	return (struct lock_span){ ranges->at[i], mode };
}

struct lock_span lock_set_next(const struct lock_set *set, uint64_t offset)
{
	struct lock_span shared = next_in(&set->shared, LOCK_MODE_SHARED, offset);
	struct lock_span exclusive = next_in(&set->exclusive, LOCK_MODE_EXCLUSIVE, offset);

	return shared.range.start < exclusive.range.start ? shared : exclusive;
}

struct lock_span lock_set_obstacle(const struct lock_set *set, struct lock_span wanted)
{
	struct lock_span next =
		wanted.mode == LOCK_MODE_EXCLUSIVE
			? lock_set_next(set, wanted.range.start)
			: next_in(&set->exclusive, LOCK_MODE_EXCLUSIVE, wanted.range.start);

	return next.range.start < wanted.range.end ? next : (struct lock_span){ 0 };
}

enum lock_mode lock_set_strongest(const struct lock_set *set, struct range range)
{
	if (ranges_overlap(&set->exclusive, range))
		return LOCK_MODE_EXCLUSIVE;
	return ranges_overlap(&set->shared, range) ? LOCK_MODE_SHARED : LOCK_MODE_NONE;
}

bool lock_set_covers(const struct lock_set *set, struct lock_span span)
{
	for (uint64_t at = span.range.start; span.mode && at < span.range.end;) {
		struct lock_span next = lock_set_next(set, at);

		if (next.range.start > at || next.mode < span.mode)
			return false;
		at = next.range.end;
	}
	return true;
}

/* Whether a lock that is stronger than @mode has bytes on both sides of @offset. */
static bool straddles(const struct lock_set *set, uint64_t offset, enum lock_mode mode)
{
	struct lock_span next = lock_set_next(set, offset);

	return next.mode > mode && next.range.start < offset;
}

bool lock_set_splits(const struct lock_set *set, struct lock_span span)
{
	if (span.mode)
		return straddles(set, span.range.start, span.mode) ||
		       straddles(set, span.range.end, span.mode);
	return straddles(set, span.range.start, span.mode) &&
	       lock_set_next(set, span.range.start).range.end > span.range.end;
}
