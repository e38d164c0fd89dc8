/* The OSTs that this client has used. Each is looked up, and connected to, on first use. */
#pragma once

#include "client-fuse/core/state.h"
#include "common/flows.h"

/*
 * Chunks that wait for a call, and the fibers that are making calls. Each job has its own, for as
 * long as it has either, so that it is the OST which decides between jobs.
 */
struct channel {
	struct list in_target;
	struct target *target;
	struct flow_name job;
	bool write;
	bool parts; /* they give up where others wait */
	struct list queue;
	uint64_t queued; /* bytes */
	unsigned senders;
	bool starting;
	struct waitq filled; /* for a sender that waits for a stream to fill its call */
};

struct target {
	struct tree_node node; /* id */
	struct core *core;
	bool known, replaced, away;
	uint32_t index;
	struct nid_list *nids;
	uint64_t nids_version, looked_up_at;
	struct list channels;
	/* While it is shunned, parts do not try it, and probes do. */
	bool shunned, probing;
	uint64_t shunned_since, probed_at, slow_until;
	bool failed; /* as the map last said */
	/* The running totals of its grant of space; see GrantState. */
	uint64_t charged, settled, limit;
	uint64_t returned;	/* of those, what was given up and not written */
	uint64_t granted_until; /* the OST may forget a client that it does not hear from */
};

struct target *target_get(struct core *core, uint32_t id);
void target_free_all(struct core *core);
/* Takes in what the map says of a target. */
struct target *target_learn(struct core *core, const Sheen__Target *entry);
/* Asks the MDS about it. -EIO if there is no such target, or after an eviction. */
MAY_WAIT int target_look_up(struct target *target);

Sheen__Address target_address(struct target *target);
/* Of a target that is known, on a lane that is open. It leaves the monitor for a moment. */
struct lnet_peer *target_peer(struct target *target, struct lane *lane);
/* One attempt, on a target that is known. */
MAY_WAIT int target_try_call(struct target *target, struct lnet_call *call);
/* Calls until it is answered. -EIO if the target is lost, or @client has been evicted. */
MAY_WAIT int target_call(struct target *target, struct lnet_call *call, uint64_t client);

/* For protected data: the same, but -EHOSTDOWN where that would wait. */
MAY_WAIT int target_call_briefly(struct target *target, struct lnet_call *call, uint64_t client);
/* Whether such a call would fail at once. */
bool target_is_shunned(struct target *target);
/* Whether it has been so for longer than a restart takes, or is lost. */
bool target_is_gone(struct target *target);
bool target_is_slow(const struct target *target);

bool target_has_grant(struct target *target, uint64_t bytes);
/* For a write that has to be charged. It may get nothing. */
MAY_WAIT void target_ask_for_grant(struct target *target, uint64_t bytes);
void target_take_grant(struct target *target, const Sheen__WriteReply *reply, uint64_t asked_at);
/* Takes @bytes from the grant, if it has so many left. */
bool target_charge(struct target *target, uint64_t bytes);
/* Gives up what is unused of the grant, which the OST has raised to @limit if that is more. */
void target_return_grant(struct target *target, uint64_t limit);
Sheen__GrantState target_grant_state(const struct target *target);
/* After an eviction. */
void target_forget_grants(struct core *core);
