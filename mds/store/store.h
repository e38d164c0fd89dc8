/*
 * The metadata store: ordered keys behind get, scan and an atomic batch. The rest of the MDS knows
 * nothing else about where its records live.
 */
#pragma once

#include "common/kv.h"

/* A NULL value deletes the key. */
struct store_change {
	struct slice key, value;
};

struct store_snapshot;

struct store {
	/* Greater than that of any earlier opening. A batch fails once a later one exists. */
	uint64_t epoch;

	/* These behave as their namesakes in common/kv.h. */
	MAY_WAIT int (*get)(struct store *store, struct slice key, void **value, size_t *size);
	MAY_WAIT int (*scan)(struct store *store, struct slice from, struct slice to,
			     kv_visit *visit, void *arg);
	MAY_WAIT int (*batch)(struct store *store, const struct store_change *changes,
			      size_t count);
	uint64_t (*disk_bytes)(struct store *store);
	int (*room)(struct store *store, struct kv_room *room);
	MAY_WAIT void (*compact)(struct store *store);
	MAY_WAIT void (*interrupt)(struct store *store);
	void (*close)(struct store *store);

	/* Fixes what is durable now. It must be released before the store is closed. */
	MAY_WAIT int (*snapshot)(struct store *store, struct store_snapshot **out);
	/* Visits its records from the key @from on, as scan does, but none of the store's own. */
	MAY_WAIT int (*read_snapshot)(struct store *store, struct store_snapshot *snapshot,
				      struct slice from, kv_visit *visit, void *arg);
	MAY_WAIT void (*release)(struct store *store, struct store_snapshot *snapshot);
	/* Makes the greater @epoch this opening's, durably. */
	MAY_WAIT int (*raise_epoch)(struct store *store, uint64_t epoch);
};

/* The embedded store of the target @dir. Keys of one byte are its own. */
MAY_WAIT int store_open_rocksdb(struct store **out, const char *dir, bool create, size_t cache_size,
				struct error *error);
