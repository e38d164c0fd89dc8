/* An open file. */
#pragma once

#include "client-fuse/core/node.h"

struct core_file {
	struct node *node;
	struct caller caller;
	bool write;
	bool lost_locks;  /* to an eviction, so its calls fail from now on */
	uint64_t written; /* since the last sync */
	uint64_t errors_seen;
	uint64_t next_write,
		run; /* where its writes have got, and for how long they have followed */
	/* Read-ahead: where the reader is expected, how far to stay ahead, and how far it has got.
	 */
	uint64_t next_read, window, fetched_to;
};

/* Sets the size of a regular file. */
MAY_WAIT int file_truncate(struct node *node, const struct caller *caller, uint64_t size);
