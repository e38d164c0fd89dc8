/*
 * A window is an aligned stretch of an object, whose extents are one record of the index. No block
 * is shared between windows of one object, so splitting an extent is settled within one.
 */
#pragma once

#include "common/ranges.h"
#include "oss/store/keys.h"
#include "oss/store/store.h"
#include "oss/store/version.h"
#include "proto/oss_store.pb-c.h"

#define WINDOW_SIZE (256 * KIB)
/* Addresses from here on name blocks that live in the index. */
#define INLINE_BASE ((uint64_t)1 << 48)

/* Positions count from the window's start. A byte has the same place in its block everywhere. */
struct extent {
	struct range live;
	struct range summed; /* what the checksums cover: the same blocks, and perhaps more bytes */
	uint64_t address;
	const uint32_t *sums; /* borrowed, from the record or from whoever added the extent */
	struct version version;
	struct version origin; /* zero unless it was mended */
};

/* A zeroed window is empty. */
struct window {
	struct extent *extents; /* in order, and disjoint */
	size_t count, capacity;
	Sheen__WindowRecord *record;
};

static inline uint64_t blocks_touched(struct range bytes)
{
	return (bytes.end + STORE_BLOCK - 1) / STORE_BLOCK - bytes.start / STORE_BLOCK;
}

static inline uint64_t windows_below(uint64_t offset)
{
	return round_up(offset, WINDOW_SIZE) / WINDOW_SIZE;
}

/* May be empty, with its end before its start. */
static inline struct range range_within(struct range a, struct range b)
{
	return (struct range){ max_u64(a.start, b.start), min_u64(a.end, b.end) };
}

/* What of an object's @bytes lies in window @number, counted from its start. May be empty. */
static inline struct range window_part(uint64_t number, struct range bytes)
{
	uint64_t base = number * WINDOW_SIZE;

	return (struct range){ max_u64(bytes.start, base) - base,
			       min_u64(max_u64(bytes.end, base) - base, WINDOW_SIZE) };
}

static inline bool extent_is_inline(const struct extent *extent)
{
	return extent->address >= INLINE_BASE;
}

static inline struct range extent_blocks(const struct extent *extent)
{
	return (struct range){ extent->address, extent->address + blocks_touched(extent->live) };
}

/* What @extent has of @bytes, which must overlap it. */
struct extent extent_part(const struct extent *extent, struct range bytes);

/* Loads an empty window. One with no record stays so. */
MAY_WAIT int window_load(struct window *window, struct kv *kv, struct index_key key);
/* The same from a record that a scan has met. */
int window_unpack(struct window *window, struct slice value);
void window_save(const struct window *window, struct kv_batch *batch, struct index_key key);
/* Whether a window that failed to load is one that window_save_lost made. */
bool window_is_lost(const struct window *window);
/* Stores a record that loads as damaged. */
void window_save_lost(struct kv_batch *batch, struct index_key key);
void window_cleanup(struct window *window);

/* The index of the first extent that ends after @position, or count. */
size_t window_seek(const struct window *window, uint64_t position);
/* Adds the bytes of @extent for which the window has nothing as new. */
void window_add(struct window *window, const struct extent *extent);
/* Removes what is older than @version from @bytes. Tells whether there was any. */
bool window_cut(struct window *window, struct range bytes, struct version version);
/* Lists @extents of window @number after the others. *runs is made if it is NULL. */
void window_list_runs(const struct extent *extents, size_t count, uint64_t number,
		      Sheen__Runs **runs);
/* Adds to @blocks the addresses that its extents use. */
void window_blocks(const struct window *window, struct ranges *blocks);
/* Bit i says whether block i holds any data. */
uint64_t window_map(const struct window *window);
