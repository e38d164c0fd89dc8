/*
 * The scrub: a pass reads every inode, entry and byte, at a set rate. Its position and what it has
 * found are stored, so it goes on after a restart.
 */
#pragma once

#include "mds/mds.h"

/* A task for mds_spawn, which lasts as long as the MDS. */
MAY_WAIT void scrub_run(struct mds *mds, uint64_t unused);

/* Answers a Scrub. The caller frees *reply with message_free. */
MAY_WAIT int scrub_serve(struct mds *mds, const Sheen__Scrub *in, Sheen__ScrubReply **reply,
			 struct error *error);
