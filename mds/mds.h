/*
 * The state of the metadata server. One loop owns all of it, so code between two waits is atomic.
 *
 * The order of a change: claim the inodes (which recalls leases), pin their records, check, and
 * then change records and journal without waiting. The reply waits until that is durable.
 */
#pragma once

#include <openssl/types.h>

#include "lnet/lnet.h"
#include "mds/journal.h"
#include "proto/label.pb-c.h"
#include "proto/mds_store.pb-c.h"

struct ost;

/* The OSTs that a layout can choose from, in the order in which they take turns. */
struct rotation {
	struct ost **osts;
	size_t size, cursor;
	size_t departing, domains; /* the second leaves the first out */
	uint64_t most_available;
	Sheen__Space total;
};

struct mds {
	struct settings *settings; /* mds/params.c changes them */
	const char *dir;
	const Sheen__TargetLabel *label;
	char *nids;
	struct lnet *net;
	struct journal journal;
	Sheen__Superblock *super;
	uint64_t epoch;
	bool stopping;
	bool lapsed; /* mds/tenure.c */
	unsigned tasks;
	struct waitq task_ended;
	struct waitq state_changed; /* stopping began, or recovery ended */

	/* mds/inode.c and mds/dir.c */
	struct tree inodes;
	struct list idle_inodes;
	size_t cached_inodes;
	EVP_MAC_CTX *name_hash;
	struct mutex moving_directory;

	/* mds/lease.c */
	struct tree leases, holders;
	uint64_t sequence;

	struct lock_table *locks;
	struct room *room;
	struct accounts *accounts;

	/* mds/keyring.c */
	struct tree keys;
	size_t key_count;

	/* mds/session.c */
	struct tree sessions;
	uint32_t session_count, absent_sessions;
	bool recovering;
	uint64_t evicted_at;	  /* the last time that anybody was, or 0 */
	uint64_t long_leases_end; /* those of an earlier start with a longer timeout, or 0 */
	/* See session_note_request. */
	uint64_t last_renewal, request_due, reachable_since;

	/* mds/check/ */
	struct fsck *fsck;
	struct scrub *scrub;
	struct census *census;
	struct known *known;
	struct waitq check_changed;

	/* mds/map.c and mds/placement.c */
	struct tree osts, osts_by_index;
	size_t ost_count; /* replaced ones too */
	struct rotation all;

	/* mds/pools.c */
	struct pool *pools;
	size_t pool_count;

	struct audit *audit;
	struct volumes *volumes;
	struct policies *policies;
	struct fair *fair;
	struct params *params;
	struct drives *drives;
	struct metrics *metrics;
	struct web *web;

	/* mds/ops_backup.c */
	struct tree backups;

	/* mds/jobs.c */
	struct tree jobs;
	size_t job_count;
	uint64_t burst_until;
	bool jobs_spilled, jobs_loading;
	uint64_t jobs_spilled_from;

	/* mds/upkeep/ */
	struct upkeep *upkeep;
};

/* Reads a claimed store, which it takes over, into a zeroed @mds whose first three fields are set.
 */
MAY_WAIT int mds_open(struct mds *mds, struct store *store, struct error *error);
/* Begins the background work; call it once listening. */
void mds_start(struct mds *mds);
/* Stops and frees, after mds_open succeeded or failed. */
MAY_WAIT void mds_close(struct mds *mds);

/* Runs @run in a fiber that mds_close waits for. It must end soon once mds->stopping is set. */
void mds_spawn(struct mds *mds, void (*run)(struct mds *mds, uint64_t arg), uint64_t arg);
/* The same for work that owns @state or that others wait for: it runs even while the MDS stops. */
void mds_spawn_always(struct mds *mds, void (*run)(void *state), void *state);
/* Sleeps, and tells whether to go on. */
MAY_WAIT bool mds_pause(struct mds *mds, uint64_t duration);

/* A number that nothing has had. It is taken in the open batch. */
uint64_t mds_new_id(struct mds *mds);
/* The first of @count such numbers. */
uint64_t mds_new_ids(struct mds *mds, uint64_t count);
/* Newer than every write that has been granted so far, and older than all to come. */
Sheen__Version mds_new_version(struct mds *mds);
void mds_save_superblock(struct mds *mds);
