/*
 * A daemon's settings, following those that its MDS keeps. A kept value wins over the host's file,
 * and loses to a flag or a mount option. Calls on one follower must not overlap.
 */
#pragma once

#include "lnet/lnet.h"

struct follower {
	struct settings *settings;
	struct settings own; /* as the host alone would have them */
	const char *daemon;  /* "mds", "oss" or "client" */
	uint64_t stamp;	     /* of what it has heard; 0 is that the MDS keeps nothing */
};

/* Whether that kind of daemon reads the setting. */
bool follower_reads(const char *daemon, int index);

void follower_init(struct follower *follower, struct settings *settings, const char *daemon);
/* For a daemon that has used none of its settings yet. */
void follower_begin(struct follower *follower, const Sheen__Params *params);
/* The same, if the MDS answers soon. Blocks the thread. */
void follower_fetch(struct follower *follower, const struct nid_list *mds, const struct key *key);
/* For one that runs: applies the live settings, and logs which others await its next start. */
void follower_hear(struct follower *follower, const Sheen__Params *params);
