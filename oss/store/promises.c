/*
 * The most that each client may have been granted. A change rides in the batch of the next write,
 * so it costs no flush of its own.
 */
#include "oss/store/promises.h"

struct promise {
	struct tree_node node; /* client */
	uint64_t bytes;
};

void store_promise(struct store *store, uint64_t client, uint64_t bytes)
{
	struct tree *unsaved = &store->space.unsaved_promises;
	struct promise *promise = tree_item(tree_find(unsaved, client, 0), struct promise, node);

	if (!promise) {
		promise = xcalloc(1, sizeof(*promise));
		promise->node.key = client;
		tree_insert(unsaved, &promise->node);
	}
	promise->bytes = bytes;
}

MAY_WAIT uint64_t store_back(struct store *store, uint64_t bytes)
{
	uint64_t backed = 0;
	int err = store->failed ? 0 : space_back(&store->space, bytes / STORE_BLOCK, &backed);

	if (err)
		store_fail(store, "finding free space", err);
	return backed * STORE_BLOCK;
}

static void save(const struct promise *promise, struct kv_batch *batch)
{
	Sheen__PromiseRecord record = SHEEN__PROMISE_RECORD__INIT;

	record.bytes = promise->bytes;
	if (promise->bytes)
		index_put(batch, key_of_promise(promise->node.key), &record.base);
	else
		index_delete(batch, key_of_promise(promise->node.key));
}

void promises_save(struct space *space, struct kv_batch *batch)
{
	for (struct tree_node *node; (node = tree_first(&space->unsaved_promises));) {
		struct promise *promise = container_of(node, struct promise, node);

		if (batch)
			save(promise, batch);
		tree_remove(&space->unsaved_promises, node);
		free(promise);
	}
}

struct listing {
	store_promise_visit *visit;
	void *arg;
};

static int visit_record(void *arg, struct slice key, struct slice value)
{
	const struct listing *listing = arg;
	SCOPED(message) Sheen__PromiseRecord *record = NULL;
	int err =
		record_unpack(&sheen__promise_record__descriptor, value.data, value.size, &record);

	if (err || key.size != key_of_promise(0).size)
		return err ? err : -EUCLEAN;
	listing->visit(listing->arg, key_number_at(key, 1), record->bytes);
	return 0;
}

MAY_WAIT int store_list_promises(struct store *store, store_promise_visit *visit, void *arg)
{
	struct index_key from = key_of_promise(0), to = key_of_promise(UINT64_MAX);

	return kv_scan(store->kv, key_slice(&from), key_slice(&to), visit_record,
		       &(struct listing){ visit, arg });
}
