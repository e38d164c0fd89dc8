/*
 * The cache of file data. A chunk is a run of one object's bytes in a buffer, on its way from or to
 * an OST. Views say which chunk has the current bytes of each part of a file; a later write hides
 * an earlier one by taking its view, and the OST orders the two by their versions.
 *
 * Written data is kept until the OST has it, and read data until it has been read once. What was
 * read of a small file stays while there is room: the kernel may drop its pages at any time, and
 * each would cost a round trip.
 */
#pragma once

#include "client-fuse/core/jobs.h"
#include "client-fuse/core/node.h"

#include "proto/protection.h"

struct target;

enum chunk_state {
	CHUNK_LOADING,
	CHUNK_CLEAN,
	CHUNK_DIRTY,
	CHUNK_WRITTEN,
	CHUNK_FAILED
};

/* Where a run of a file's bytes lies. */
struct place {
	uint32_t target; /* 0 if the file has no objects there yet, or they are protected */
	uint64_t object, offset;
	uint32_t shard;
	uint64_t length; /* to the end of the stripe unit, and at most one call's worth */
	bool protected;	 /* then `shard` is the stripe */
	bool must_exist;
	bool dense; /* a hole here is data that has gone since a backup */
};

static inline bool place_has_objects(const struct place *place)
{
	return place->target || place->protected;
}

struct chunk {
	unsigned references;
	struct node *node;
	enum chunk_state state;
	int err;
	uint64_t start, length; /* in the file */
	struct buf *buf;	/* NULL if whoever made the chunk keeps @data until it has ended */
	uint8_t *data;
	struct lnet_memory
		*lent; /* where that lies, if not in the pool; it may change at any time */
	struct list views;
	struct list in_list;  /* the node's dirty chunks, or the core's clean or kept ones */
	struct list in_queue; /* of its target */
	struct place place;
	struct target *target;
	struct caller caller;
	struct job_holding holding;
	uint64_t client; /* as whom it was made */
			 /* Of a read. */
	uint64_t consumed;
	uint64_t foraged_at; /* if nobody had asked for it */
	bool kept;
	bool stalled; /* it waits for targets that are away */
	bool abandoned;
	struct waitq *watcher; /* optional: woken when it stalls or ends */
	bool via_disk;
	uint64_t asked_disk_at; /* while it waits for the disk */
	/* Of a write. One that carries on from the last shares its version, and may go as one
	 * piece. */
	Sheen__Version version;
	uint64_t capacity; /* how long it may grow */
	uint64_t charge;   /* against the grant; 0 if its writer waits for it */
	uint64_t memory;   /* against the write-behind window */
	bool mapped;
	uint64_t lingers_until; /* more of its stream may be waited for so long */

	/* Of a write to a protected component, which has no target of its own. */
	struct target *charged[PROTECTION_MAX_COPIES]; /* each with `charge`, or NULL */
	bool in_stream;				       /* closing its descriptor will wait for it */

	/* Of a part: what is moved to or from one shard, for a protected chunk or a row. */
	void (*ended)(struct chunk *part, const Sheen__ObjectUsage *count);
	void *whole;
	bool impatient, wants_runs;
	Sheen__Runs *runs;
};

struct view {
	struct tree_node node; /* start */
	uint64_t end;
	struct chunk *chunk;
	struct list in_chunk;
};

struct place cache_locate(const struct node *node, uint64_t offset);

/* Evicts clean data, and then waits, until there is room. NULL if the core is stopping. */
MAY_WAIT struct buf *cache_alloc(struct core *core, size_t size);
/* Evicts likewise, and is NULL if that is not enough. */
struct buf *cache_try_alloc(struct core *core, size_t size);
/* NULL unless there is plenty of room. */
struct buf *cache_alloc_spare(struct core *core, size_t size);

/* For files of @dir that may be read soon: whether there is room for a batch, and some of it. */
bool cache_has_room_for_later(const struct node *dir);
struct buf *cache_alloc_for_later(const struct node *dir, size_t size);
/* Whether it is a file that is kept, and fetched, whole. */
bool cache_is_small(const struct node *node);

/* Takes over a reference to @buf, if there is one, and starts at its beginning. */
struct chunk *chunk_new(struct node *node, const struct caller *caller, struct range range,
			const struct place *place, struct buf *buf);
/* A part for the same caller as @like. Whoever makes it keeps @data until it has ended. */
struct chunk *chunk_new_part(const struct chunk *like, const Sheen__Component *component,
			     uint32_t shard, struct range bytes, uint8_t *data);
/* Sets a new chunk that has objects going, to be read. */
void chunk_load(struct chunk *chunk);
/* Ends a load that is no part. */
void chunk_end_load(struct chunk *chunk, int err);
struct chunk *chunk_get(struct chunk *chunk);
void chunk_put(struct chunk *chunk);
void chunk_cleanup(struct chunk **chunk);
/* Removes its views. */
void chunk_hide(struct chunk *chunk);

/* Nobody is expected to read these clean bytes soon. */
void chunk_retire(struct chunk *chunk);
void cache_retire(struct node *node);

/* Makes @chunk the holder of @range's bytes. */
void cache_show(struct chunk *chunk, struct range range);
/* Removes views in @range; those of dirty chunks only with @dirty_too. */
void cache_drop(struct node *node, struct range range, bool dirty_too);
/* Removes the views of what a write that had none has replaced. */
void cache_drop_under(const struct chunk *written);
/* The first view that ends after @offset, or NULL. */
struct view *cache_seek(struct node *node, uint64_t offset);
