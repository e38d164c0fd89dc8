/*
 * What the files of rings/ share. One monitor guards it all; the calls here enter it themselves.
 *
 * A process may cost others only so much. Each user has a bound on rings, buffers and mapped bytes.
 * And every step that is in flight takes a share, by its size, of what its ring, its user and the
 * mount may have: which bounds both the fibers and the bytes that queue before others' reads.
 * A job that has few shares may go past the last two, so that other jobs' rings cannot keep it out.
 */
#pragma once

#include "client-fuse/ops/handle.h"
#include "client-fuse/rings/rings.h"
#include "common/flows.h"
#include "common/loop.h"
#include "common/tree.h"
#include "proto/ring.h"

struct allowance {
	size_t rings, buffers, shares;
	uint64_t bytes;
};

struct rings {
	struct mount *mount;
	struct monitor monitor;
	struct tree open; /* by token */
	struct tree users;
	struct flows jobs;
	struct allowance used;
	uint64_t most_bytes; /* for one user */
	struct loop **loops;
	size_t loop_count, next_loop;
	bool stopping;
	struct waitq ended;
};

struct ring_user {
	struct tree_node node; /* uid */
	struct allowance used;
};

struct ring_job {
	struct flow flow; /* its rings pin it */
	size_t shares;
};

/* A buffer or a file of a ring. */
struct item {
	struct tree_node node; /* its number */
	unsigned uses;

	struct lnet_memory memory;
	uint64_t charge; /* against its user's bytes */

	struct handle *handle; /* NULL for a buffer */
	struct fuse_ctx opener;
	bool append;
	atomic_bool written;
};

struct user_ring {
	struct tree_node node; /* token */
	struct rings *rings;
	struct ring_user *user;
	struct ring_job *job;
	unsigned references;
	struct loop_task start;

	struct item *shared;
	struct ring_memory *memory;
	uint32_t entries, taken, completed; /* its own loop's alone */

	struct tree items;
	uint32_t last_item;
	size_t file_count, shares;
	unsigned calls; /* ioctls that use it */
	bool slow_call; /* one of them needs a helper thread or much memory */
	atomic_bool closing;
	bool awaited; /* its process waits for the end, */
	int err;      /* and for this */
	bool rung, ended;
	struct waitq bell, changed;
};

/* rings.c */

/* NULL if the ring has no such item of that kind. */
struct item *rings_use_item(struct user_ring *ring, uint32_t number, bool file);
/* Takes NULL. */
void rings_drop_item(struct user_ring *ring, struct item *item);
/* Frees all that the ring has, once nothing runs on it. */
MAY_WAIT void rings_end(struct user_ring *ring);

/* shares.c */

/* What a step of @bytes takes. */
unsigned shares_for(uint64_t bytes);
/* A ring that has none gets them at once. */
MAY_WAIT void shares_take(struct user_ring *ring, unsigned shares);
void shares_return(struct user_ring *ring, unsigned shares);
/* Runs @work in this fiber, and in up to @helpers more for which there are @shares each. */
MAY_WAIT void shares_spread(struct user_ring *ring, size_t helpers, unsigned shares,
			    void (*work)(void *), void *arg);

/* serve.c */

/* The fiber of a ring, which runs until that has ended. */
void serve_ring(void *ring);

/* move.c */

/* Between a file and a buffer, which the caller has checked. */
struct move {
	struct user_ring *ring;
	struct core_file *file;
	struct item *item; /* of the file; NULL if the kernel does not have it open */
	bool write;
	struct range range;
	uint8_t *data;
	struct lnet_memory *memory;
};

/* Returns how many bytes from the start were moved, or the error that stopped the first. */
MAY_WAIT int64_t move_bytes(const struct move *move);

/* memory.c */

/* Maps @size bytes of the descriptor @fd of the thread that makes @req. */
MAY_WAIT int memory_map(struct item *item, fuse_req_t req, int fd, uint64_t size, bool opaque);
MAY_WAIT void memory_unmap(struct item *item);

/* whole_files.c */

MAY_WAIT int whole_files_read(struct user_ring *ring, fuse_req_t req, uint64_t dir,
			      const struct ring_call *call);
