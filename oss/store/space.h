/*
 * How much room a store has, who gets it, and when freed blocks come back. A thin store grows
 * here. Sizes are in blocks.
 */
#pragma once

#include "oss/store/allocator.h"
#include "oss/store/disk.h"

/* Runs of blocks, in any order. Neighbours that are added in turn become one. */
struct runs {
	struct range *at;
	size_t count, capacity;
};

void runs_add(struct runs *runs, struct range run);
void runs_cleanup(struct runs *runs);

struct space {
	struct disk *disk;
	struct kv *kv;
	struct allocator allocator;
	bool thin;
	uint64_t limit;		/* from the label */
	uint64_t promised;	/* to writes that have not taken their blocks yet */
	uint64_t inline_blocks; /* as committed */
	struct mutex growing;
	unsigned shortages;	      /* writes that wait to see whether they fit */
	struct tree unsaved_promises; /* promises.c */

	/* The file system under the store, as it was when last looked at. */
	uint64_t host_free, host_reserve, host_seen_at;
	bool index_is_cramped; /* what room it has left is for deletes */

	uint64_t retirements;
	struct list readers, retired; /* the oldest first */
	struct waitq released;
};

/* Needs space_close, even if it fails. Errors are those of allocator_open. */
MAY_WAIT int space_open(struct space *space, struct disk *disk, struct kv *kv,
			const Sheen__TargetLabel *label);
void space_close(struct space *space);

/* What the file system of @disk has free, and how much of that is kept for the index. */
int space_measure_host(const struct disk *disk, uint64_t limit, uint64_t *free_blocks,
		       uint64_t *reserve);

uint64_t space_used(const struct space *space);
/* For an ordinary write. */
uint64_t space_available(struct space *space);
uint64_t space_total(struct space *space);
bool space_host_is_full(struct space *space);
/* Whether the index may take more blocks of data. */
bool space_allows_inline(const struct space *space);

/* Grows until the data files have @blocks to spare, if it can. *backed may be granted. */
MAY_WAIT int space_back(struct space *space, uint64_t blocks, uint64_t *backed);
/* Sets @blocks aside if the data files would still have @keep more, or gives -ENOSPC. */
MAY_WAIT int space_promise(struct space *space, uint64_t blocks, uint64_t keep,
			   enum store_right right);
void space_unpromise(struct space *space, uint64_t blocks);
/* Turns a promise into busy blocks of the data files. If that fails, it holds neither. */
MAY_WAIT int space_take(struct space *space, uint64_t blocks, struct runs *runs);
/* Frees blocks that were taken and never mapped. Empties @runs. */
void space_release(struct space *space, struct runs *runs);

/* No block that is mapped when a read begins is handed out before it ends. */
struct space_reader {
	struct list link;
	uint64_t retirements;
};

void space_begin_read(struct space *space, struct space_reader *reader);
void space_end_read(struct space *space, struct space_reader *reader);
/* Frees durably unmapped blocks, once the reads now running have ended. Empties @runs. */
void space_retire(struct space *space, struct runs *runs);
/* Returns when all that has been retired so far is free. */
MAY_WAIT void space_await_retired(struct space *space);
