/*
 * The state of a core.
 *
 * One monitor guards all of it. Every internal function is called inside it, so code between two
 * waits is atomic, as on a single loop. Copies, checksums and system calls are made outside it.
 */
#pragma once

#include "client-fuse/core/ticket.h"
#include "common/fault.h"
#include "common/fiber.h"
#include "common/record.h"
#include "common/tree.h"

struct lane {
	struct list in_core;
	struct loop *loop;
	struct lnet *net;
	struct lnet_peer *mds;
	/* Renewals have a connection of their own, so that they queue behind nothing. */
	struct lnet_peer *keeper;
	struct tree osts; /* of struct lane_peer, by target id */
	unsigned calls;
	struct waitq call_ended;
	bool closed, has_called_mds;
};

struct lane_peer {
	struct tree_node node;
	struct lnet_peer *peer;
	uint64_t nids_version;
};

/* The OSTs on which new files may start. */
struct offer {
	uint32_t targets[OPS_MAX_OFFERED];
	size_t count;
	uint64_t until;
	uint32_t last; /* that was chosen */
	bool fetching_root;
};

enum session_state {
	SESSION_LIVE,
	SESSION_RECLAIMING,
	SESSION_REJOINING
};

struct core {
	struct monitor monitor;
	struct core_config config;
	const struct settings *settings;
	struct list lanes;
	bool draining, left, stopping;

	/* session.c and keeper.c */
	enum session_state state;
	struct waitq session_changed, keeper_wanted;
	uint64_t client, epoch, map, root, timeout;
	uint64_t era;	      /* rises whenever earlier grants and sequence numbers become void */
	uint64_t lease_until; /* nothing cached is trusted after this */
	uint8_t instance[16], fs_uuid[16];
	uint64_t last_change;
	struct list open_changes;
	bool mds_away;
	struct core_rights rights;
	struct credential ticket;

	/* places.c */
	struct tree places;

	/* node.c */
	struct tree nodes;
	uint64_t
		sequence_floor; /* an older grant may concern an inode since recalled or released */
	uint64_t halted_at;	/* an older grant gives no right to change anything */
	struct list releases;
	bool releasing;
	uint64_t void_grants;	    /* in a row */
	unsigned asking_attributes; /* calls that are under way */

	/* file.c */
	uint64_t crawling_until;

	/* idle.c */
	struct list idle, spent; /* of nodes, oldest first */
	size_t idle_count;
	bool shedding;

	/* unborn.c */
	struct offer offer;
	struct list unborn_chunks;

	/* directory.c */
	struct list remembered;
	size_t remembered_count;

	/* log.c */
	struct list log; /* entries that have yet to land, oldest first */
	uint64_t logged, landed, awaited, last_lost; /* numbers of entries */
	uint64_t log_cost, log_window; /* bytes of new inodes in it, and what the MDS allows */
	bool log_sender_runs;
	struct waitq log_wanted, log_moved;
	uint64_t next_ino, end_ino;
	struct mutex reserving;

	/* access.c */
	uint64_t *read_inos, *read_times;
	size_t read_count;
	bool reporting_reads;

	/* uses.c */
	uint64_t grain, opens_noted_at;
	uint64_t *used_inos; /* each with a reference to its node */
	size_t used_count, used_capacity;
	bool reporting_uses;

	struct lock_state *locks;
	struct quota *quota;
	struct jobs *jobs;

	/* target.c */
	struct tree targets;
	unsigned room_calls;

	/* rows.c and collect.c */
	uint64_t gathered_bytes;
	struct buf *last_scratch; /* so that decoding goes on when readers hold all other memory */

	struct disk *disk; /* NULL if there is no disk cache */
	char *disk_trouble;

	/* cache.c, write.c and flush.c */
	struct list clean_chunks, kept_chunks, foraged_chunks; /* oldest first */
	uint64_t kept_bytes;
	unsigned foraging; /* chunks on their way */
	uint64_t write_counter, dirty_bytes;
	struct list uncommitted; /* of nodes, oldest first */
	unsigned uncommitted_count;
	unsigned accepting; /* writes that have their lease, and may yet add to those */
	struct list losses; /* of nodes whose lost writes nobody has heard of */
	unsigned truncations;
	struct waitq truncation_ended;
	bool flush_timer_runs;
	uint64_t backlog, backlog_seen_at; /* the age of the oldest uncommitted write */
	struct waitq cleaned;
};

static inline struct core *core_enter(struct core *core)
{
	monitor_enter(&core->monitor);
	return core;
}

static inline void core_entered_cleanup(struct core **core)
{
	monitor_leave(&(*core)->monitor);
}

/* Stays inside the monitor until the end of the scope. Declare it before other scoped variables. */
#define CORE_ENTER(which)                                                                          \
	SCOPED(core_entered) __attribute__((unused)) struct core *entered = core_enter(which)

/* A fault point whose delay holds up no other thread. */
#define core_stall_point(core, name)                                                               \
	do {                                                                                       \
		if (fault_is_armed(name)) {                                                        \
			monitor_leave(&(core)->monitor);                                           \
			(void)fault_point(name);                                                   \
			monitor_enter(&(core)->monitor);                                           \
		}                                                                                  \
	} while (0)

struct lane *core_lane(struct core *core);
/* One attempt, made outside the monitor. @peer is not touched once the lane is closed. */
MAY_WAIT int core_call(struct core *core, struct lane *lane, struct lnet_peer *peer,
		       struct lnet_call *call);
/* Sleeps, and tells whether to go on. */
MAY_WAIT bool core_pause(struct core *core, uint64_t duration);
/* The context of a call made now. @caller may be NULL, and must outlive the context. */
Sheen__Context core_context(const struct core *core, const struct caller *caller);
