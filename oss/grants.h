/*
 * Space kept for the writes that clients have buffered; proto/oss.proto has the rules. Only a
 * ceiling on each grant is stored. After a restart that much is kept, until the client gives it
 * back. No call waits.
 */
#pragma once

#include "common/tree.h"
#include "proto/oss.pb-c.h"

/* A zeroed table is empty. */
struct grants {
	struct tree clients;
	struct tree links; /* by connection and client */
	uint64_t kept;	   /* for all clients */
	/* Optional: stores a client's ceiling, or forgets it for 0. */
	void (*record)(void *owner, uint64_t client, uint64_t bytes);
	void *owner;
};

void grants_cleanup(struct grants *grants);

/* Takes in what a client says. @conn only names the open connection that it came by, or is NULL. */
void grants_hear(struct grants *grants, uint64_t client, const Sheen__GrantState *state,
		 const void *conn, uint64_t now);
/* Takes up a ceiling that was recorded before a restart. */
void grants_inherit(struct grants *grants, uint64_t client, uint64_t ceiling, uint64_t now);
/* The client's ceiling, raised and recorded if it wants more and @available bytes allow that. */
uint64_t grants_plan(struct grants *grants, uint64_t client, uint64_t available);
/*
 * The client's limit, raised towards what it wants if @available bytes allow, but to keep neither
 * more than @most nor than its ceiling. It never falls. 0 for a client that has no grant.
 */
uint64_t grants_renew(struct grants *grants, uint64_t client, uint64_t available, uint64_t most);
uint64_t grants_kept_for_others(struct grants *grants, uint64_t client);

/* The first client after @client for which space is kept, with its totals; or 0. */
uint64_t grants_next_holder(struct grants *grants, uint64_t client, Sheen__GrantState *state);
/* Takes in a client's totals as of when it was asked to give back; NULL if it has left. */
void grants_return(struct grants *grants, uint64_t client, const Sheen__GrantState *state);

void grants_conn_closed(struct grants *grants, const void *conn);
/* Drops the grants of clients that have no connection, and were last heard before @before. */
void grants_expire(struct grants *grants, uint64_t before);
void grants_revoke(struct grants *grants, bool (*is_revoked)(void *arg, uint64_t client),
		   void *arg);
