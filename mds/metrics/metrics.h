/* The cluster's figures, and their text for Prometheus. All of it runs on the MDS's loop. */
#pragma once

#include <stdio.h>

#include "mds/mds.h"

/* Sums since the MDS started, which no restart of an OST lowers. Times are nanoseconds. */
struct metrics_totals {
	uint64_t read_bytes, written_bytes, reads, writes, read_time, write_time;
	uint64_t operations;	   /* on metadata, those in logs too */
	uint64_t calls, call_time; /* of clients to the MDS */
};

void metrics_start(struct mds *mds);
void metrics_free(struct mds *mds);

/* Takes in the heartbeat of the OST @id. */
void metrics_hear(struct mds *mds, uint32_t id, const Sheen__Register *in);
/* Its last, or NULL. Valid until a wait. */
const Sheen__Traffic *metrics_traffic(struct mds *mds, uint32_t id);
struct metrics_totals metrics_totals(struct mds *mds);

/*
 * Each writes one page. The last two ask that daemon: -ENOENT if there is none, and -EHOSTDOWN if
 * it does not answer in time.
 */
MAY_WAIT int metrics_write_mds(struct mds *mds, FILE *out);
MAY_WAIT int metrics_write_ost(struct mds *mds, uint32_t index, FILE *out);
MAY_WAIT int metrics_write_client(struct mds *mds, uint64_t client, FILE *out);
