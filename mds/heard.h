/* The last report of one kind from each OST, in a tree by the target's id. */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/tree.h"

struct heard {
	struct tree_node node;
	void *report;
	uint64_t at;
};

/*
 * Keeps a copy of @report in place of the last from @id. An entry takes @size bytes, so that it can
 * be the first member of a larger struct, whose rest starts as zeros.
 */
void *heard_keep(struct tree *reports, uint32_t id, size_t size, const ProtobufCMessage *report);
/* Frees those that are @age old or older; with 0, all. */
void heard_forget(struct tree *reports, uint64_t age);
