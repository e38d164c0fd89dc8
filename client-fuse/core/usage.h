/*
 * The space that a file takes. OSTs answer each write with their count for the object, and the
 * commit takes the counts to the inode. Until then they are estimated.
 */
#pragma once

#include "common/ranges.h"
#include "common/tree.h"
#include "proto/files.pb-c.h"
#include "proto/mds.pb-c.h"

#define USAGE_BLOCK (4 * KIB)

struct node;

/* A zeroed one is empty. */
struct usage {
	struct tree counts; /* of the objects written since the last commit began */
	size_t objects;
	/* Running totals of the bytes in the blocks that writes have touched. */
	uint64_t touched, committed;
	uint64_t touched_to; /* where the last write's blocks end */
	/* Running totals of what quota.c has paid for its writes, and of those committed. */
	uint64_t paid, settled;
};

/* The bytes that the inode counts. */
uint64_t usage_stored(const struct node *node);
/* For st_blocks. @size counts what clients have yet to commit; @state may be NULL. */
uint64_t usage_bytes(const struct node *node, uint64_t size, const Sheen__InodeState *state);

void usage_note_write(struct node *node, struct range range);
void usage_note_count(struct node *node, uint64_t object, uint32_t shard,
		      const Sheen__ObjectUsage *count);
/* Moves the counts into a request, from which usage_free_counts removes them. */
void usage_take_counts(struct node *node, Sheen__Commit *request);
void usage_free_counts(Sheen__Commit *request);
/* Forgets what is not committed. */
void usage_free(struct node *node);
