/*
 * Writing to a file whose creation is still in the log. The MDS lays it out when that lands, but
 * lets the client choose its first OST from those that it has offered. So the start of the file can
 * be charged to that OST's grant and accepted at once. Its chunks wait here for their object, and
 * so no data leaves before the file's name, layout and writer record are durable.
 */
#pragma once

#include "client-fuse/core/cache.h"

void unborn_take_offer(struct core *core, const uint32_t *targets, size_t count);
/* Chooses the OST on which a new file in @dir starts. 0 leaves that to the MDS. */
uint32_t unborn_choose(struct node *node, const struct node *dir);
/* Tells whether @offset has a place already, which has no object yet. */
bool unborn_locate(const struct node *node, uint64_t offset, struct place *place);
/* As transfer_queue, for a dirty chunk whose place has no object. */
void unborn_queue(struct chunk *chunk);
/* Some of the log has landed, or is lost. */
void unborn_deliver(struct core *core);
/* For whoever is about to wait for chunks. */
void unborn_hurry(struct core *core);
