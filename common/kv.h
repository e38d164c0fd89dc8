/*
 * An ordered key-value store on RocksDB, set up as both kinds of target need it: every batch is
 * synced, every block is checksummed, memory is bounded, and a log that is damaged anywhere but at
 * its tail refuses to open. Calls that touch the disk run on helper threads. Safe from any thread.
 * Failures of the disk give -EIO or -ENOSPC, and damage -EUCLEAN; all are logged with RocksDB's
 * words.
 */
#pragma once

#include "common/base.h"

struct kv;
struct kv_batch;

struct slice {
	const void *data;
	size_t size;
};

/* With @create the store must not exist; without, it must. Blocks the thread, as does kv_close. */
int kv_open(struct kv **out, const char *path, bool create, size_t cache_size, struct error *error);
void kv_close(struct kv *kv);

/* -ENOENT if absent. The caller frees *value. Does not wait if the answer is in memory. */
MAY_WAIT int kv_get(struct kv *kv, struct slice key, void **value, size_t *size);

/*
 * Calls @visit for each key in [from, to), in order and as of one moment, until it returns
 * non-zero: a negative value is passed on, a positive one gives 0. @visit runs on a helper thread
 * while the caller waits, so it may touch only what the caller alone owns.
 */
typedef int kv_visit(void *arg, struct slice key, struct slice value);
MAY_WAIT int kv_scan(struct kv *kv, struct slice from, struct slice to, kv_visit *visit, void *arg);

/* The store as it is at one moment. It keeps old values on the disk, and must go before kv_close.
 */
struct kv_snapshot;
struct kv_snapshot *kv_snapshot_new(struct kv *kv);
void kv_snapshot_free(struct kv *kv, struct kv_snapshot *snapshot);
/* As kv_scan, which is the same with no snapshot. */
MAY_WAIT int kv_scan_at(struct kv *kv, const struct kv_snapshot *snapshot, struct slice from,
			struct slice to, kv_visit *visit, void *arg);

/* A batch copies what it is given. Later changes to a key win. */
struct kv_batch *kv_batch_new(void);
void kv_batch_put(struct kv_batch *batch, struct slice key, struct slice value);
void kv_batch_delete(struct kv_batch *batch, struct slice key);
void kv_batch_free(struct kv_batch *batch);
/*
 * Applies all of the batch or none, and returns once it is durable. After one has failed, so does
 * every later one until the store is opened again, and that may or may not show the failed batch.
 */
MAY_WAIT int kv_commit(struct kv *kv, struct kv_batch *batch);

/* The bytes that the store's files take. */
uint64_t kv_disk_bytes(struct kv *kv);

/* The file system under the store, in bytes. common/headroom.h says what is held, and why. */
struct kv_room {
	uint64_t total, free;
	uint64_t held;	   /* for the store, on top of what is free */
	uint64_t needed;   /* to be sure of deleting, flushing and compacting */
	uint64_t contents; /* of the store, as of its last write */
};
/* Touches no disk. */
int kv_room(struct kv *kv, struct kv_room *room);
/* Gets back the space of what was deleted. That rewrites the store, while other calls go on. */
MAY_WAIT void kv_compact(struct kv *kv);
/* Makes kv_compact give up, from now on. */
MAY_WAIT void kv_interrupt(struct kv *kv);
