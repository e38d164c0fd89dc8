/*
 * A flow is the work of one job of one user in one volume; a user's processes that have no job are
 * one flow. Names come from outside, so a table of flows has a bound: a new one takes the place of
 * the one that was used longest ago and is not pinned. If all are pinned it shares `others`.
 */
#pragma once

#include "common/list.h"
#include "common/tree.h"

#define FLOW_MAX_JOB 64
#define FLOWS_MAX 1024

/* Made by flow_name, so that two can be compared as bytes. */
struct flow_name {
	uint32_t uid;
	uint16_t volume;
	uint16_t confined; /* its key reaches only that volume */
	char job[FLOW_MAX_JOB];
};

/* The start of a table's item, whose other fields begin as zeros. */
struct flow {
	struct tree_node node;
	struct list in_table;
	struct flow_name name;
	unsigned pins;
};

struct flows {
	struct tree by_hash;
	struct list all; /* the one that was used last is at the end */
	size_t count, item_size;
	uint64_t serial;
	struct flow *others;
};

/* A longer @job is cut. */
struct flow_name flow_name(uint32_t uid, const char *job, uint32_t volume, bool confined);

static inline bool flow_name_equals(const struct flow_name *a, const struct flow_name *b)
{
	return !memcmp(a, b, sizeof(*a));
}

void flows_init(struct flows *flows, size_t item_size);
void flows_cleanup(struct flows *flows);
/* Finds or makes the item. Unless it is pinned, it lasts only until the next call. */
void *flows_get(struct flows *flows, const struct flow_name *name);
