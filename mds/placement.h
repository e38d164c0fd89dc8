/* Layouts: which are valid, which one a new file gets, and on which OSTs its objects go. */
#pragma once

#include "mds/map.h"

/* Orders the OSTs, and each pool, so that neighbours are in different domains. Call on a change. */
void placement_arrange(struct mds *mds);

/* A new layout with what @wish asks for. -EINVAL, -ENXIO or -EDOM, with the reason, if it cannot be
 * had. */
int placement_accept(struct mds *mds, const Sheen__Layout *wish, Sheen__Layout **out,
		     struct error *error);
/* A copy of the first of two defaults that is not NULL, or else of the built-in one. */
Sheen__Layout *placement_default(const Sheen__Layout *directory, const Sheen__Layout *root);

/* An OST that is nearly full has none: a file would fail there long before the others fill. */
bool placement_has_room(const struct ost *ost);
/* Whether full OSTs would leave the component fewer stripes than it asks for, or none with room. */
bool placement_is_cramped(struct mds *mds, const Sheen__Component *component);

/* Gives a component of @ino its objects, in the open batch. -ENOSPC if there is no OST at all;
 * -EDOM if a code has fewer domains than data pieces. Shards that find no OST that is up start
 * stale. */
int placement_force(struct mds *mds, uint64_t ino, Sheen__Component *component);
/* Lists up to OPS_MAX_OFFERED OSTs whose turn it is, for files that a client starts by itself. */
size_t placement_offer(struct mds *mds, uint32_t *targets);
/* As placement_force, for a client that has chosen the @first OST from such a list. */
void placement_start_on(struct mds *mds, uint64_t ino, Sheen__Component *component, uint32_t first);
/* As placement_force, unless it is cramped: the first write will ask, and that can wait for
 * removals. A pool that is full spills over, if the policy says where to. */
void placement_assign(struct mds *mds, uint64_t ino, Sheen__Component *component);
