/* The inside of a store, for its own files. */
#pragma once

#include "oss/store/object.h"
#include "oss/store/space.h"

#define STORE_INDEX_DIR "index"
#define STORE_UUID_SIZE 16

/* The counts of the StoreRecord. */
struct totals {
	uint64_t objects, inline_blocks, next_inline, extra_uses;
};

struct store {
	char *dir;
	uint8_t uuid[STORE_UUID_SIZE];
	void (*changed)(void *owner);
	void *owner;

	struct kv *kv;
	struct disk disk;
	struct space space;
	struct totals totals; /* as committed */
	uint64_t trimmed_to;  /* no grave is older */
	struct mutex auditing;
	struct mutex cloning; /* held for one batch of a long clone */
	bool failed, closing;
	_Atomic bool interrupted; /* a long scan reads it on its own thread */

	struct list changes; /* waiting for the committer */
	struct waitq work;
	struct group committer;
};

/* Takes the store out of service, because @what gave @err. */
void store_fail(struct store *store, const char *what, int err);
/* -EIO with the reason if the store is out of service, otherwise 0. */
int store_check(const struct store *store, struct error *error);

void store_save_totals(struct kv_batch *batch, const uint8_t *uuid, struct totals totals);
