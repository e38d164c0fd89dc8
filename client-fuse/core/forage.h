/*
 * Fetching small files before they are opened. Once a program has read enough of those that a
 * directory's lease covers, the others are fetched in batches for as long as it goes on and the
 * cache has room.
 */
#pragma once

#include "client-fuse/core/node.h"

/* Before each read of @node. It asks for no lease and waits for nothing. */
void forage_around(struct node *node, const struct caller *caller);
