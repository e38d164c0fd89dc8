/*
 * What happens to a write after it is accepted: its chunk goes to the OST, and then the size, the
 * time and the objects' counts are committed to the MDS. That starts by itself within FLUSH_DELAY.
 */
#pragma once

#include "client-fuse/core/cache.h"

#define FLUSH_DELAY (80 * MSEC)

/* Before a write: pauses while older ones are late, and waits until there is room for more. */
MAY_WAIT int flush_throttle(struct core_file *file, size_t size);
/* Adds a new chunk to the node's dirty ones. With @stay_back it waits, as the tail, for more. */
void flush_add_chunk(struct chunk *chunk, bool stay_back);
/* The most memory that dirty chunks may take. */
uint64_t flush_dirty_limit(const struct core *core);
/* Whether memory is so plentiful that a chunk may wait to share a call. */
bool flush_may_linger(const struct core *core);
/* The tail, if a write at @offset would carry on from it within its stripe unit. */
struct chunk *flush_tail_before(const struct node *node, uint64_t offset);
/* Sends the tail on its way. */
void flush_seal(struct node *node);
/* Notes that the file was written up to @end. */
void flush_note_write(struct node *node, uint64_t end);
/* For the transfer. A charged chunk that fails is a lost write; others may have a @count. */
void flush_chunk_ended(struct chunk *chunk, int err, const Sheen__ObjectUsage *count);

/* Makes the writes so far durable. A failure is left in the node. */
MAY_WAIT void flush_node(struct node *node);
/* The same for every file, and for the log. */
MAY_WAIT void flush_all(struct core *core);
/* Sets going what was written @before that time. Called again and again, it commits all that. */
void flush_hurry(struct core *core, uint64_t before);
/* Keeps @err for the next fsync or close. Until then the file does not grow past @offset. */
void flush_note_loss(struct node *node, int err, uint64_t offset);
/* The error of a lost write that nobody has heard of, or 0. The caller holds a reference. */
int flush_report_loss(struct node *node);
/* Flushes every file that nobody has open for writing, and reports the losses under @dir. */
MAY_WAIT int flush_closed_files(struct node *dir);
/* After an eviction: the uncommitted writes are lost. */
void flush_abandon(struct node *node);
