/* The owners of this client's locks, and their calls to the MDS. Private to locks*.c. */
#pragma once

#include "client-fuse/core/file.h"
#include "client-fuse/core/locks.h"

/* Each has its share of the slots, so that a call of one sort never waits for one of another. */
enum lock_errand {
	ERRAND_TRY, /* the MDS may first ask the holder */
	ERRAND_QUEUE,
	ERRAND_UNLOCK,
	ERRAND_COUNT
};

struct lock_state {
	struct tree owners;
	struct tree attempts; /* locks_wait.c */
	uint64_t last_number; /* of owners, tickets and calls */
	size_t count;	      /* locks and attempts */
	size_t waits;
	bool slot_taken[LOCK_SLOTS];
	struct waitq slot_freed[ERRAND_COUNT];
	lock_catch_up *catch_up;
};

/* One owner on one file. It lives while it has locks or references. */
struct lock_owner {
	struct tree_node node; /* ino, its number */
	struct core *core;
	unsigned references;
	enum lock_kind kind;
	uint64_t process;
	uint32_t pid;
	const struct core_file *file; /* of a flock or an OFD lock, until it is closed */
	struct lock_set set;
	struct list uses;
	bool closed;	      /* one of its descriptors has been */
	struct mutex calling; /* held across each change, but not while it waits for a turn */
};

/* These take no reference. With a @number of 0 the second gives the first owner on @ino. */
struct lock_owner *owner_find(const struct lock_request *request);
struct lock_owner *owner_after(struct core *core, uint64_t ino, uint64_t number);
/* Made if need be. */
struct lock_owner *owner_get(const struct lock_request *request);
struct lock_owner *owner_ref(struct lock_owner *owner);
void owner_cleanup(struct lock_owner **owner);
void owner_free_all(struct core *core);

Sheen__FileLock owner_describe(const struct lock_owner *owner, struct lock_span span);
bool owner_uses(const struct lock_owner *owner, const struct core_file *file);
/* Notes what the MDS has granted through @file. */
void owner_note_grant(struct lock_owner *owner, struct core_file *file, struct lock_span span);
/* Forgets the locks, and marks the files through which they were held. */
void owner_lose(struct lock_owner *owner);

/* Makes a call that has a slot, which it sets at @slot. */
MAY_WAIT int owner_call(struct core *core, const struct caller *caller, enum lock_errand errand,
			void *request, Sheen__LockSlot **slot, void *reply);
/* One Unlock, which leaves the client's copy alone. */
MAY_WAIT int owner_send_unlock(struct lock_owner *owner, const struct caller *caller,
			       struct lock_span span, uint64_t ticket);
/* Lowers the span, here and then on the MDS. */
MAY_WAIT int owner_lower(struct lock_owner *owner, const struct caller *caller,
			 struct lock_span span);

/* ---- locks_wait.c */

/* Raises the request's span. */
MAY_WAIT int attempt_lock(struct lock_owner *owner, const struct caller *caller,
			  const struct lock_request *request);
/* Has the wait with that ticket, or every wait, ask again. */
void attempt_wake(struct core *core, uint64_t ticket);
void attempt_wake_all(struct core *core);
