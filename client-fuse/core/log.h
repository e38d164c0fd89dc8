/*
 * The log: changes that this client has made by itself, to inodes that it owns, on their way to the
 * MDS. They leave in order and in batches, within LOG_DELAY or as soon as anybody waits for them.
 * An entry has landed once the MDS has made it durable. Only an eviction loses one.
 */
#pragma once

#include "client-fuse/core/node.h"
#include "proto/log.pb-c.h"

#define LOG_DELAY (50 * MSEC)

/* About what a new inode in @dir takes of the MDT. */
uint64_t log_cost_of(const struct node *dir, const Sheen__Create *create);
/*
 * Waits until an entry may be added, with a new inode of @cost unless that is 0: while the lease
 * has lapsed, or the log is long or behind. That holds until the caller next waits. -ENOSPC if the
 * MDT is so full that the MDS must decide.
 */
MAY_WAIT int log_make_room(struct core *core, const struct caller *caller, uint64_t cost);
uint64_t log_take_ino(struct core *core);
/* Copies @entry, and keeps the @count nodes that it touches. Of those, NULLs are skipped.
 * The first of a create is the directory. */
void log_add(struct core *core, const struct caller *caller, Sheen__LogEntry entry,
	     struct node *const *nodes, size_t count);

static inline bool log_has_changes_of(const struct node *node)
{
	return node->logged > node->core->landed;
}

/* Visits the inodes whose creation has yet to land. */
void log_for_each_new_inode(struct core *core, void (*visit)(void *arg, const struct node *node),
			    void *arg);

/* Gives a record that has come from the MDS the changes that have yet to land there. */
void log_carry_over(const struct node *node, Sheen__Inode *record);

/* Has the entries up to @number leave now; and waits until they have landed or are lost. */
void log_hurry(struct core *core, uint64_t number);
MAY_WAIT void log_await(struct core *core, uint64_t number);
/* Waits until every change so far that touches @node has landed or is lost. */
MAY_WAIT void log_await_node(struct node *node);
/* The same for every change so far. False if some were lost while it waited. */
MAY_WAIT bool log_flush(struct core *core);
/* Tells whether none is left by @deadline. */
MAY_WAIT bool log_drain(struct core *core, uint64_t deadline);
/* After an eviction, or on stopping. Each node that lost a change has an error to report. */
void log_abandon(struct core *core);
