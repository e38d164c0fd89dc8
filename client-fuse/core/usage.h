/* The space that a file takes on its OSTs. */
#pragma once

#include "common/base.h"
#include "proto/mds.pb-c.h"

struct node;

/* A zeroed one is empty. */
struct usage {
	bool unused;
};

/* For st_blocks. @size counts what this and other clients have yet to commit. */
uint64_t usage_bytes(const struct node *node, uint64_t size, const Sheen__InodeState *state);
void usage_free(struct node *node);
