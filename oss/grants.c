#include "oss/grants.h"

/* No client buffers more, whatever it claims. */
#define GRANT_MAX (64 * GIB)
/* A client may hold this fraction of the space that others do not. */
#define GRANT_SHARE 4
/* Below this a grant is not worth the space that it keeps from other writers. */
#define GRANT_MIN (256 * KIB)
/* Ceilings are multiples of this, so that they seldom change. */
#define CEILING_STEP MIB

struct grant {
	struct tree_node node;
	uint64_t settled, limit, wanted;
	uint64_t ceiling;
	/* The ceiling at the restart. A write that is sent again has totals that are out of date.
	 */
	uint64_t inherited;
	uint64_t heard;
	unsigned links;
	bool revoked; /* it stays, keeping nothing, until its links are gone */
};

static struct grant *find(struct grants *grants, uint64_t client)
{
	return tree_item(tree_find(&grants->clients, client, 0), struct grant, node);
}

static uint64_t kept_for(const struct grant *grant)
{
	uint64_t unsettled = grant->limit - min_u64(grant->limit, grant->settled);

	return grant->revoked ? 0 : max_u64(min_u64(unsettled, GRANT_MAX), grant->inherited);
}

static void advance(struct grants *grants, struct grant *grant, uint64_t settled, uint64_t limit)
{
	grants->kept -= kept_for(grant);
	grant->settled = max_u64(grant->settled, settled);
	grant->limit = max_u64(grant->limit, limit);
	grants->kept += kept_for(grant);
}

static struct grant *find_or_add(struct grants *grants, uint64_t client)
{
	struct grant *grant = find(grants, client);

	if (!grant) {
		grant = xcalloc(1, sizeof(*grant));
		grant->node.key = client;
		tree_insert(&grants->clients, &grant->node);
	}
	return grant;
}

void grants_hear(struct grants *grants, uint64_t client, const Sheen__GrantState *state,
		 const void *conn, uint64_t now)
{
	struct grant *grant = find_or_add(grants, client);

	if (conn && !tree_find(&grants->links, (uintptr_t)conn, client)) {
		struct tree_node *link = xcalloc(1, sizeof(*link));

		link->key = (uintptr_t)conn;
		link->subkey = client;
		tree_insert(&grants->links, link);
		grant->links++;
	}
	grant->heard = now;
	grant->wanted = state->wanted;
	advance(grants, grant, state->settled, state->limit);
}

void grants_inherit(struct grants *grants, uint64_t client, uint64_t ceiling, uint64_t now)
{
	struct grant *grant = find_or_add(grants, client);

	grants->kept -= kept_for(grant);
	grant->inherited = grant->ceiling = min_u64(ceiling, GRANT_MAX);
	grant->heard = now;
	grants->kept += kept_for(grant);
}

uint64_t grants_kept_for_others(struct grants *grants, uint64_t client)
{
	const struct grant *grant = find(grants, client);

	return grants->kept - (grant ? kept_for(grant) : 0);
}

/* What the client wants kept, as far as its share goes. */
static uint64_t due_to(const struct grants *grants, const struct grant *grant, uint64_t available)
{
	uint64_t others = grants->kept - kept_for(grant);
	uint64_t share = available > others ? (available - others) / GRANT_SHARE : 0;

	if (share < GRANT_MIN || grant->wanted <= grant->settled)
		return 0;
	return min_u64(min_u64(share, GRANT_MAX), grant->wanted - grant->settled);
}

static void set_ceiling(struct grants *grants, struct grant *grant, uint64_t ceiling)
{
	if (grants->record && ceiling != grant->ceiling)
		grants->record(grants->owner, grant->node.key, ceiling);
	grant->ceiling = ceiling;
}

uint64_t grants_plan(struct grants *grants, uint64_t client, uint64_t available)
{
	struct grant *grant = find(grants, client);

	if (!grant || grant->revoked)
		return 0;

	uint64_t due = due_to(grants, grant, available);

	if (due > grant->ceiling)
		set_ceiling(grants, grant, round_up(due, CEILING_STEP));
	return grant->ceiling;
}

uint64_t grants_renew(struct grants *grants, uint64_t client, uint64_t available, uint64_t most)
{
	struct grant *grant = find(grants, client);

	if (!grant || grant->revoked)
		return 0;

	uint64_t room = min_u64(due_to(grants, grant, available), min_u64(most, grant->ceiling));

	if (room)
		advance(grants, grant, 0, grant->settled + room);
	return grant->limit;
}

uint64_t grants_next_holder(struct grants *grants, uint64_t client, Sheen__GrantState *state)
{
	for (struct tree_node *node = tree_ceil(&grants->clients, client, 1); node;
	     node = tree_next(node)) {
		const struct grant *grant = container_of(node, struct grant, node);

		if (!kept_for(grant))
			continue;
		sheen__grant_state__init(state);
		state->settled = grant->settled;
		state->limit = grant->limit;
		return node->key;
	}
	return 0;
}

static void end_grant(struct grants *grants, struct grant *grant)
{
	grants->kept -= kept_for(grant);
	grant->revoked = true;
	set_ceiling(grants, grant, 0);
}

void grants_return(struct grants *grants, uint64_t client, const Sheen__GrantState *state)
{
	struct grant *grant = find(grants, client);

	if (!grant)
		return;
	if (!state) {
		end_grant(grants, grant);
		return;
	}
	grants->kept -= kept_for(grant);
	grant->inherited = 0;
	grants->kept += kept_for(grant);
	advance(grants, grant, state->settled, state->limit);
	if (!kept_for(grant))
		set_ceiling(grants, grant, 0);
}

static void unlink_client(struct grants *grants, struct tree_node *link)
{
	find(grants, link->subkey)->links--;
	tree_remove(&grants->links, link);
	free(link);
}

void grants_conn_closed(struct grants *grants, const void *conn)
{
	struct tree_node *link;

	while ((link = tree_ceil(&grants->links, (uintptr_t)conn, 0)) &&
	       link->key == (uintptr_t)conn)
		unlink_client(grants, link);
}

void grants_expire(struct grants *grants, uint64_t before)
{
	for (struct tree_node *node = tree_first(&grants->clients), *next; node; node = next) {
		struct grant *grant = container_of(node, struct grant, node);

		next = tree_next(node);
		if (grant->links || grant->heard >= before)
			continue;
		end_grant(grants, grant);
		tree_remove(&grants->clients, node);
		free(grant);
	}
}

void grants_revoke(struct grants *grants, bool (*is_revoked)(void *arg, uint64_t client), void *arg)
{
	for (struct tree_node *node = tree_first(&grants->clients); node; node = tree_next(node))
		if (is_revoked(arg, node->key))
			end_grant(grants, container_of(node, struct grant, node));
}

void grants_cleanup(struct grants *grants)
{
	grants->record = NULL;
	for (struct tree_node *link; (link = tree_first(&grants->links));)
		unlink_client(grants, link);
	grants_expire(grants, NEVER);
}
