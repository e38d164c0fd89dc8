/* What jobs.c and jobs_spare.c share. */
#pragma once

#include "mds/map.h"

struct job {
	struct tree_node node; /* id */
	size_t parts;	       /* that have not ended */
	struct list all_parts;
	struct lease *lease;  /* of a cut */
	struct lease *source; /* of a clone, which is a cut too */
	Sheen__Version version;
	bool settles;
	bool parked; /* its record stays, for an OST that is away */
	uint64_t deferred_until;
};

struct part {
	struct list in_queue, in_job;
	struct job *job; /* NULL if it ended while it was being sent */
	struct ost *ost;
	bool sending, ended, made;
	Sheen__ObjectId object;
	Sheen__Version version;
	Sheen__CutPiece piece;
	Sheen__ObjectUsage usage; /* from the answer */
};

struct job *jobs_find(struct mds *mds, uint64_t id);
/* It may free the job. */
void jobs_finish_part(struct mds *mds, struct part *part);
/* A task that lasts as long as a cut of a protected file. */
MAY_WAIT void jobs_spare(struct mds *mds, uint64_t id);
