/*
 * Nodes that nothing refers to. They stay, with their leases, so that what the core's user has
 * forgotten costs no call when it is wanted again. Past client.cached_inodes the oldest are shed,
 * files that the user still knows too: it names those by number, and they are fetched again.
 *
 * A file that the MDS keeps a note of is shed as soon as the user forgets it, since that note costs
 * the MDS memory and other clients a recall.
 */
#pragma once

#include "client-fuse/core/node.h"

/* For a node's last reference, which may free it; and for its first. */
void idle_add(struct node *node);
void idle_remove(struct node *node);
/* Another client may want this file, and would have to take it back: shed it once it is unused. */
void idle_hand_over(struct node *node);
