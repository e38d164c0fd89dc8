/* Asking the OSTs about objects. One that does not answer is reported once, as unchecked. */
#pragma once

#include "common/stripe.h"
#include "mds/check/check.h"
#include "proto/protection.h"

/* A set is full at this many; the last file may take it past that. */
#define PROBES_FULL 16384

struct probe {
	uint64_t ino, object;
	uint32_t shard, target;
	struct shard_shape shape;
	/* As the inode had them. */
	bool written;
	uint64_t recorded_blocks;
	Sheen__Version since; /* its last cut, if it has yet to be compared after a restore */
	bool restored;
	bool gone; /* data was cut after a backup, as the inode or else the OST says */

	/* Goes to the OST, and comes back as the call of proto/check.proto leaves it. */
	uint64_t offset;
	bool finished, answered;
	bool exists, damaged;
	uint64_t blocks, stamp;
};

/* Starts zeroed. */
struct probes {
	struct probe *at;
	size_t count, capacity;
};

void probes_add(struct probes *probes, struct probe probe);
/* Adds every current object of a file, with the offset at which the file ends in it. */
void probes_add_file(struct mds *mds, struct probes *probes, const Sheen__Inode *file);
/* Leaves the set empty. */
void probes_cleanup(struct probes *probes);

/* Finishes every probe, from the OSTs' indexes. A replaced target answers that it has nothing. */
MAY_WAIT void probes_look_up(struct check *check, struct probes *probes);

struct effort {
	uint64_t bytes;
	uint64_t most; /* on any one OST, with a block for each object */
};

/* Has each OST verify about @budget bytes more. */
MAY_WAIT struct effort probes_verify(struct check *check, struct probes *probes, uint64_t budget);

/*
 * Reports a finished probe if its object is missing or damaged, and tells whether it is. A check
 * that `mends` first has it rebuilt. One on a lost target is not reported while its group can be
 * read.
 */
MAY_WAIT bool probe_report_loss(struct check *check, const struct probe *probe,
				enum finding_kind damage);

/* One call, whose context and address it fills in. Safe to repeat. The caller frees *reply. */
MAY_WAIT int probes_list(struct check *check, uint32_t target, Sheen__ListObjects *request,
			 Sheen__ListObjectsReply **reply);
/* Runs @step for every OST that has not been replaced, many at once. */
MAY_WAIT void probes_each_target(struct check *check,
				 void (*step)(struct check *check, uint32_t target, void *arg),
				 void *arg);
/* Has every OST add up its index, and reports what is wrong. */
MAY_WAIT void probes_audit(struct check *check);
/* Frees check->silent. */
void probes_forget(struct check *check);
