/*
 * This client's side of the leases. Bytes are read or written only under a pin, and a pin is taken
 * only on a range that is held. recall.h gives them up.
 */
#pragma once

#include "client-fuse/core/node.h"

struct pin {
	struct list in_node;
	struct node *node; /* NULL until it is taken */
	struct range range;
	bool write;
	uint64_t client, serial;
};

/* Widens @range to whole pages, gets it from the MDS if need be, and pins it. */
MAY_WAIT int lease_pin(struct pin *pin, struct node *node, const struct caller *caller,
		       struct range range, bool write);
void pin_cleanup(struct pin *pin);
/* False if the client was evicted since. */
bool lease_pin_holds(const struct pin *pin);

/* Waits for the reads of @range that are under way now. */
MAY_WAIT void lease_await_readers(struct node *node, struct range range);

/* False if a recall has overtaken the grant, or a halt its right to write. */
bool lease_accept(struct node *node, const Sheen__Grant *grant);
void lease_accept_cover(struct node *node, struct node *dir, const Sheen__Grant *grant);
void lease_end_cover(struct node *node);
/* What the maker of an inode has from its birth in the log. */
void lease_assume_birthright(struct node *node, bool write);
/* Forgets all that is held of a node, and what is cached under it. */
void lease_drop(struct node *node);
/* Has the core's user drop the attributes if so asked, and its bytes of @range. */
MAY_WAIT void lease_drop_user_cache(struct node *node, bool attributes, struct range range);

/* What to reclaim, for message_free; or NULL for nothing. */
Sheen__Holding *lease_describe(const struct node *node);
/* After an eviction. */
MAY_WAIT void lease_lose_all(struct core *core);
