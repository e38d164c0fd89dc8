/*
 * Who holds and who waits for file locks. The table lives in memory, never waits and calls nobody;
 * mds/locks.h connects it to the clients.
 *
 * Nothing is granted but to a request. When a waiter's way is free it gets its turn: the range is
 * kept for it until its client asks again or ends the wait. So no grant can cross a signal.
 *
 * Turns go to the oldest waiter first. A request that may wait also stays behind an older waiter
 * that it would block, so that a stream of readers cannot starve a writer. It does so only for
 * LOCK_COURTESY, since Linux would let it pass, and what the writer waits for may depend on it.
 */
#pragma once

#include "common/list.h"
#include "common/tree.h"
#include "proto/lock_set.h"

#define LOCK_COURTESY SEC
/* Locks and waits of one client. Clients keep to client.max_locks, far below this. */
#define LOCK_MAX_PER_CLIENT ((size_t)1 << 20)

struct lock_table {
	struct tree files, clients;
	struct list contended; /* the files that have waiters */
	struct list due;       /* the clients that have yet to hear of a turn */
	uint64_t clock;	       /* rises with each new holder and each search */
	/* mds/locks.c */
	bool watched;
	uint64_t position; /* of the journal, when a session last ended */
};

struct lock_answer {
	uint64_t number;
	int err;
};

struct lock_client {
	struct tree_node node; /* its id */
	struct tree holders, waiters;
	size_t count;
	struct list in_due;
	struct list turns; /* of waiters */
	/* mds/locks.c and mds/ops_locks.c */
	bool being_called;
	struct lock_answer slots[LOCK_SLOTS];
};

struct lock_file {
	struct tree_node node;	      /* ino */
	struct list holders, waiters; /* oldest first */
	size_t writers;		      /* holders that have an exclusive lock */
	struct list in_contended;
};

/* What holders and waiters have in common. */
struct lock_party {
	struct lock_client *client;
	struct lock_file *file;
	uint64_t owner, process;
	enum lock_kind kind;
	uint32_t pid;
};

struct lock_holder {
	struct tree_node node; /* ino, owner */
	struct list in_file;
	struct lock_party party;
	struct lock_set set;
	uint64_t confirmed; /* the clock, when its descriptor was last known to be open */
};

struct lock_waiter {
	struct tree_node node; /* process, ticket */
	struct list in_file, in_turns;
	struct lock_party party;
	struct lock_span span;
	uint64_t since;
	bool has_turn;
	uint64_t visited;
};

void lock_table_init(struct lock_table *table);
void lock_table_cleanup(struct lock_table *table);

struct lock_client *lock_table_find_client(struct lock_table *table, uint64_t id);
/* Made if need be. */
struct lock_client *lock_table_client(struct lock_table *table, uint64_t id);
void lock_table_drop_client(struct lock_table *table, struct lock_client *client, uint64_t now);

/* Each @lock must be sound. Files, holders and waiters last until the table next changes. */
struct lock_file *lock_table_find_file(struct lock_table *table, uint64_t ino);
struct lock_holder *lock_table_find_holder(struct lock_client *client, uint64_t ino,
					   uint64_t owner);
/* The oldest holder that is in the way of @lock, or NULL. */
struct lock_holder *lock_table_obstacle(struct lock_table *table, struct lock_client *client,
					const Sheen__FileLock *lock);
bool lock_holder_blocks(const struct lock_holder *holder, const struct lock_party *party,
			struct lock_span span);
Sheen__FileLock lock_party_describe(const struct lock_party *party, struct lock_span span);

/* -EAGAIN if it is not granted; given a @ticket, it then waits. -EDEADLK, -ENOLCK, -EINVAL. */
int lock_table_raise(struct lock_table *table, struct lock_client *client,
		     const Sheen__FileLock *lock, uint64_t ticket, uint64_t now);
/* -ENOLCK if it would split a lock of a client that has too many. */
int lock_table_lower(struct lock_table *table, struct lock_client *client,
		     const Sheen__FileLock *lock, uint64_t now);
void lock_table_end_wait(struct lock_table *table, struct lock_client *client,
			 const Sheen__FileLock *lock, uint64_t ticket, uint64_t now);
/* Gives back what was held before a restart, whatever is in the way. */
int lock_table_restore(struct lock_table *table, struct lock_client *client,
		       const Sheen__FileLock *lock);

/* Gives their turn to the waiters whose courtesy has run out. */
void lock_table_tick(struct lock_table *table, uint64_t now);
/* Takes up to @room tickets whose turn the client has yet to hear of, and returns how many. */
size_t lock_table_take_turns(struct lock_client *client, uint64_t *tickets, size_t room);
