/*
 * Keeps a RocksDB store working on a file system that something else has filled. RocksDB cannot
 * go on after ENOSPC, and even a delete is a write. So a preallocated file beside the store holds
 * the space for its log, a flush and a compaction, and gives up what is needed just before it is.
 *
 * For common/kv.c. The calls block the thread, and are safe from any.
 */
#pragma once

#include <rocksdb/c.h>

#include "common/kv.h"

struct headroom;

/* Before the store opens, which writes too. One that is being formatted @keeps nothing. */
struct headroom *headroom_open(const char *store, bool keeps);
void headroom_close(struct headroom *headroom);

/* Before a write of @bytes: gives up what that may need, or else tops the file up. */
void headroom_adjust(struct headroom *headroom, rocksdb_t *db, uint64_t bytes);
/* Compacts all of the store, with the room for it. */
void headroom_compact(struct headroom *headroom, rocksdb_t *db);
/* Touches no disk. */
int headroom_measure(const struct headroom *headroom, struct kv_room *room);
