/*
 * Moves chunks to and from their OSTs. Each job has up to client.rpcs_in_flight calls running on an
 * OST in each direction, and each call takes what has queued up, of any files, to client.rpc_size.
 */
#pragma once

#include "client-fuse/core/cache.h"

/*
 * Queues a LOADING or DIRTY chunk that has its target. It ends CLEAN, WRITTEN or FAILED, and the
 * node's waiters are woken. A part gets an `err` instead, as in a struct fetch, and has `ended`
 * called.
 */
void transfer_queue(struct chunk *chunk);
/* Has the writes that are queued for @target leave without waiting for more. */
void transfer_hurry(struct target *target);
bool transfer_is_writing_parts(struct target *target);
