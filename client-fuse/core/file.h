/* An open file. */
#pragma once

#include "client-fuse/core/node.h"

/* Most programs never sync a checkpoint, so closing does after this much was written. */
#define FILE_SYNC_ON_CLOSE MIB

struct pin;

struct core_file {
	struct node *node;
	struct caller caller;
	bool write;
	bool streams;	  /* it was taken for a stream when it was opened */
	bool lost_locks;  /* to an eviction, so its calls fail from now on */
	uint64_t written; /* since the last sync */
	uint64_t errors_seen;
	uint64_t next_write,
		run; /* where its writes have got, and for how long they have followed */
	/* Read-ahead: where the reader is expected, how far to stay ahead, and how far it has got.
	 */
	uint64_t next_read, window, fetched_to;
	uint64_t reads, bytes_read; /* that its user does not keep */
};

MAY_WAIT int file_open(struct node *node, const struct caller *caller, bool write,
		       struct core_file **out);
void file_note_uncached_read(struct core_file *file, size_t size);
/* Sets the size of a regular file. */
MAY_WAIT int file_truncate(struct node *node, const struct caller *caller, uint64_t size);
/* Accepts bytes that @pin covers, and returns how many. */
MAY_WAIT ssize_t file_write(struct core_file *file, const struct pin *pin,
			    const struct write_request *request);
/* The size, or one of at least @end. It cannot shrink under a pin. */
MAY_WAIT int file_size_up_to(struct core_file *file, uint64_t end, uint64_t *size);
/* Moves the start of @range, which is pinned, to its first hole or else to its end. */
MAY_WAIT int file_skip_data(struct core_file *file, struct range *range);
