/*
 * One OST as a daemon runs it. All of it belongs to one loop, on a thread of its own.
 *
 *	ost.c		its life, from the label to the last request
 *	listen.c	its addresses
 *	membership.c	joining, the heartbeat, and the fence
 *	access.c	keys and tickets
 *	room.c		who gets its space
 *	turns.c		who gets its time
 *	traffic.c	what it has served
 *	drive.c		the health of its drive
 *	service.c	the calls that it answers
 *   worker/       the errands that the MDS gives it: rebuilding, and copying
 */
#pragma once

#include "common/daemon.h"
#include "common/fiber.h"
#include "common/target.h"
#include "lnet/fair.h"
#include "lnet/follower.h"
#include "lnet/lnet.h"
#include "oss/grants.h"
#include "oss/store/store.h"
#include "oss/worker/worker.h"

/* A write that was let in and has not ended. */
struct ost_write {
	struct list link;
	uint64_t client;
	bool fenced; /* since it was let in */
};

/* What the MDS has said about keys and tickets. */
struct access {
	bool has_issuer;
	uint8_t issuer[SECRET_SIZE];
	uint64_t mds_clock_offset; /* from clock_now() */
	uint64_t *revoked;
	size_t revoked_count;
	bool key_revoked; /* the OST's own */
};

struct ost {
	const struct settings *settings; /* these, with what its MDS keeps: */
	struct settings own_settings;
	struct follower follower;
	char *dir;
	Sheen__TargetLabel *label;
	struct target_name name;
	int lock_fd;
	char *key_file; /* absolute */
	struct key key;
	struct access access;
	struct nid_list mgs_nids, listen_nids;

	/* Called once: with NULL when it is up, or with the reason why it will not be. */
	void (*started)(struct ost *ost, const char *failure);
	/* Called if the MDS turns it away later on. */
	void (*expelled)(struct ost *ost);

	struct buf_pool *pool;
	struct lnet *net;
	struct lnet_peer *mds;
	char *nids; /* as peers reach it; NULL until it listens */
	struct store *store;
	struct grants grants;
	uint64_t hushed_until;	/* it grants nothing before */
	struct mutex last_room; /* held by a write into what is kept for mappings */
	uint64_t served_client_at;
	struct worker worker;
	struct drive_watch *drive;
	struct {
		uint64_t read_bytes, written_bytes, run, reported_at;
	} traffic;

	/* turns.c */
	struct fair_queue queue;
	uint64_t gauged_at, served_when_gauged;
	struct mutex slow_disk; /* of the fault point */
	uint64_t slow_bytes;

	struct group tasks;
	bool stopping;
	struct waitq stopped;

	bool registered; /* the MDS has taken it in since it started, so it has a fence */
	bool refused;
	uint64_t epoch;
	Sheen__Fence *fence; /* with `evicted` sorted; NULL if it refuses nobody */
	uint64_t beats_begun, last_answered_beat;
	uint64_t beat_due;
	struct waitq beat_wanted;

	struct list writes;
	unsigned fenced_writes;
	struct waitq admission; /* requests that wait for any of the above */
};

/* Reads the label and the key, and locks the target. Blocks the thread. Needs ost_release. */
int ost_prepare(struct ost *ost, const char *dir, const struct daemon_options *options,
		struct error *error);
/* Optional, before ost_start: takes the settings that its MDS keeps. Blocks the thread. */
int ost_fetch_settings(struct ost *ost, struct error *error);
/* Sets it going on the current loop, and returns before `started` is called. Needs ost_stop. */
MAY_WAIT void ost_start(struct ost *ost);
MAY_WAIT void ost_stop(struct ost *ost);
void ost_release(struct ost *ost);

/* Listens, and sets `nids`. -EAGAIN if this host has no route to the MDS yet. */
MAY_WAIT int listen_start(struct ost *ost, struct error *error);

/*
 * Asks whether the MDS would take the target, until @deadline. 0 if so, -EAGAIN if there was no
 * answer; any other failure is for good. Neither the MDS nor the target changes.
 */
MAY_WAIT int membership_check(struct ost *ost, uint64_t deadline, struct error *error);
/* The same, for real. The store must be open. */
MAY_WAIT int membership_join(struct ost *ost, uint64_t deadline, struct error *error);
/* Sends heartbeats until the target stops or is refused. */
MAY_WAIT void membership_run(struct ost *ost);
/* Tells the MDS of a clean stop, if it answers at once. */
MAY_WAIT void membership_leave(struct ost *ost);
/* Has the next heartbeat sent within @delay. */
void membership_hurry(struct ost *ost, uint64_t delay);
bool membership_has_joined(const struct ost *ost);
bool membership_fences(const struct ost *ost, uint64_t client);

/* For lnet_config: tickets, and the OST's own key, which may ask only for its space. */
int access_identify(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret);
/* Whether the other end may make that call. */
int access_check(const struct ost *ost, const struct lnet_request *request);
MAY_WAIT int access_serve_ticket(struct ost *ost, struct lnet_request *request);
/* Takes in the answer to a heartbeat, and ends the connections that it makes void. */
int access_learn(struct ost *ost, const Sheen__RegisterReply *reply);
/* The OST's own key was revoked, so it hears of no eviction: it serves nobody until access_learn.
 */
void access_close(struct ost *ost);
/* Tells whether the key file now holds another key, which is then used. */
MAY_WAIT bool access_reload_key(struct ost *ost);
void access_cleanup(struct access *access);

/* Whether it has just been reading or writing for a client. */
bool service_is_busy(const struct ost *ost);
bool service_is_abandoned(const struct ost *ost, const struct lnet_request *request);
MAY_WAIT int service_serve(struct lnet_request *request);
