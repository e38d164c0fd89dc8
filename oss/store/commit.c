#include "oss/store/commit.h"

#include "common/counters.h"
#include "common/fault.h"
#include "oss/store/inline.h"
#include "oss/store/shares.h"

/* Bounds a transaction's memory, and the time for which it holds up the next. */
#define FULL_WEIGHT 4096

struct pending {
	struct list link;
	commit_change *change;
	void *arg;
	bool done;
	int err;
	struct waitq finished;
};

bool txn_is_full(const struct txn *txn)
{
	return txn->weight >= FULL_WEIGHT;
}

MAY_WAIT int txn_object(struct txn *txn, struct object_id id, struct open_object **out)
{
	*out = tree_item(tree_find(&txn->objects, id.id, id.shard), struct open_object, node);
	if (*out) {
		txn->met_damage |= (*out)->damaged;
		return 0;
	}

	struct open_object *open = xcalloc(1, sizeof(*open));
	int err = object_load(&open->object, txn->store->kv, id);

	if (err == -EUCLEAN) {
		txn->met_damage = open->damaged = true;
		err = 0;
	}
	open->node.key = id.id;
	open->node.subkey = id.shard;
	open->existed = object_exists(&open->object);
	open->stored_end = open->object.end;
	tree_insert(&txn->objects, &open->node);
	txn->weight++;
	*out = open;
	return err;
}

MAY_WAIT int txn_window(struct txn *txn, struct open_object *object, uint64_t number,
			struct open_window **out)
{
	*out = tree_item(tree_find(&object->windows, number, 0), struct open_window, node);
	if (*out) {
		txn->met_damage |= (*out)->damaged;
		return 0;
	}

	struct open_window *open = xcalloc(1, sizeof(*open));
	int err = 0;

	open->node.key = number;
	tree_insert(&object->windows, &open->node);
	if (number * WINDOW_SIZE < object->stored_end)
		err = window_load(&open->window, txn->store->kv,
				  key_of_window(object->object.id, number));
	if (err == -EUCLEAN || object->damaged) {
		open->lost = window_is_lost(&open->window);
		window_cleanup(&open->window);
		txn->met_damage = open->damaged = true;
		err = 0;
	}
	window_blocks(&open->window, &open->held);
	open->stored_map = window_map(&open->window);
	txn->weight += 1 + open->window.count;
	*out = open;
	return err;
}

void txn_add_extent(struct open_window *window, const struct extent *extent)
{
	ranges_add(&window->held, extent_blocks(extent));
	window_add(&window->window, extent);
	window->changed = true;
}

static void save_window(struct txn *txn, struct object *object, struct open_window *open)
{
	struct index_key key = key_of_window(object->id, open->node.key);

	/* Left empty, it keeps its record, and frees the blocks that it was offered. */
	if (open->damaged)
		window_cleanup(&open->window);
	object->blocks += __builtin_popcountll(window_map(&open->window));
	object->blocks -= __builtin_popcountll(open->stored_map);
	if (!open->lost)
		window_save(&open->window, txn->batch, key);
	else if (object_exists(object))
		window_save_lost(txn->batch, key);
	else
		index_delete(txn->batch, key);
	for (size_t i = 0; i < open->window.count; i++)
		ranges_remove(&open->held, extent_blocks(&open->window.extents[i]));
	for (size_t i = 0; i < open->held.count; i++)
		runs_add(&txn->let_go, open->held.at[i]);
}

static void save_object(struct txn *txn, struct open_object *open)
{
	open->object.written &= !open->damaged;
	txn->totals.objects += object_exists(&open->object);
	txn->totals.objects -= open->existed;
	for (struct tree_node *node = tree_first(&open->windows); node; node = tree_next(node)) {
		struct open_window *window = container_of(node, struct open_window, node);

		if (window->changed)
			save_window(txn, &open->object, window);
		open->changed |= window->changed;
	}
	open->object.stamp += open->changed;
	if (open->changed && (!open->damaged || !version_is_zero(open->object.destroyed)))
		object_save(&open->object, txn->batch);
	else if (open->damaged && open->object.cut_count)
		object_save_lost(open->object.id, txn->batch);
}

static MAY_WAIT int map_runs(struct txn *txn, const struct runs *runs, bool mapped)
{
	int err = 0;

	for (size_t i = 0; i < runs->count && !err; i++)
		err = allocator_map(&txn->store->space.allocator, runs->at[i], mapped);
	return err;
}

static MAY_WAIT int drop_unused(struct txn *txn)
{
	SCOPED(runs) struct runs unused = { 0 };
	int err = 0;

	for (size_t i = 0; i < txn->let_go.count && !err; i++)
		err = shares_remove(txn, txn->let_go.at[i], &unused);
	for (size_t i = 0; i < unused.count; i++) {
		if (unused.at[i].start >= INLINE_BASE)
			inline_drop(txn, unused.at[i]);
		else
			runs_add(&txn->dropped, unused.at[i]);
	}
	return err;
}

static MAY_WAIT int fill_batch(struct txn *txn)
{
	for (struct tree_node *node = tree_first(&txn->objects); node; node = tree_next(node))
		save_object(txn, container_of(node, struct open_object, node));

	int err = drop_unused(txn);
	if (!err)
		err = map_runs(txn, &txn->taken, true);
	if (!err)
		err = map_runs(txn, &txn->dropped, false);
	if (err)
		return err;
	shares_save(txn);
	allocator_save(&txn->store->space.allocator, txn->batch);
	store_save_totals(txn->batch, txn->store->uuid, txn->totals);
	return 0;
}

static MAY_WAIT int write_batch(struct txn *txn)
{
	struct store *store = txn->store;
	bool freed = txn->dropped.count || txn->totals.objects < store->totals.objects ||
		     txn->totals.inline_blocks < store->totals.inline_blocks;
	int err = fault_point(oss_before_commit);

	if (!err)
		err = kv_commit(store->kv, txn->batch);
	if (!err)
		err = fault_point(oss_after_commit);
	if (err)
		return err;

	counter_add(oss_commits, 1);
	store->totals = txn->totals;
	store->space.inline_blocks = txn->totals.inline_blocks;
	allocator_saved(&store->space.allocator);
	space_retire(&store->space, &txn->dropped);
	if (freed && store->changed)
		store->changed(store->owner);
	return 0;
}

static void close_object(struct open_object *object)
{
	for (struct tree_node *node; (node = tree_first(&object->windows));) {
		struct open_window *window = container_of(node, struct open_window, node);

		tree_remove(&object->windows, node);
		window_cleanup(&window->window);
		ranges_cleanup(&window->held);
		free(window);
	}
	object_cleanup(&object->object);
	free(object);
}

static void txn_cleanup(struct txn *txn)
{
	for (struct tree_node *node; (node = tree_first(&txn->objects));) {
		tree_remove(&txn->objects, node);
		close_object(container_of(node, struct open_object, node));
	}
	inline_forget(txn);
	shares_forget(txn);
	runs_cleanup(&txn->let_go);
	runs_cleanup(&txn->taken);
	runs_cleanup(&txn->dropped);
	kv_batch_free(txn->batch);
}

/* Moves the changes that it deals with to @taken. */
static MAY_WAIT int run_transaction(struct store *store, struct list *taken)
{
	SCOPED(txn) struct txn txn = { .store = store, .totals = store->totals };
	int err = store->failed ? -EIO : 0;

	txn.batch = kv_batch_new();
	do {
		struct pending *pending = container_of(store->changes.next, struct pending, link);

		list_remove(&pending->link);
		list_append(taken, &pending->link);
		txn.met_damage = false;
		if (!err)
			err = pending->change(&txn, pending->arg);
	} while (!list_empty(&store->changes) && !txn_is_full(&txn));

	if (!err)
		err = fill_batch(&txn);
	if (!err)
		err = write_batch(&txn);
	if (err)
		store_fail(store, "updating the index", err);
	return err ? -EIO : 0;
}

static MAY_WAIT int run_committer(void *arg)
{
	struct store *store = arg;

	while (!store->closing) {
		struct list taken;

		if (list_empty(&store->changes)) {
			waitq_wait(&store->work, NEVER);
			continue;
		}
		list_init(&taken);
		int err = run_transaction(store, &taken);
		for (struct pending *pending;
		     (pending = list_first(&taken, struct pending, link));) {
			list_remove(&pending->link);
			pending->err = err;
			pending->done = true;
			waitq_wake_one(&pending->finished);
		}
	}
	return 0;
}

MAY_WAIT int commit(struct store *store, commit_change *change, void *arg)
{
	struct pending pending = { .change = change, .arg = arg };

	waitq_init(&pending.finished);
	list_append(&store->changes, &pending.link);
	waitq_wake_one(&store->work);
	while (!pending.done)
		waitq_wait(&pending.finished, NEVER);
	return pending.err;
}

MAY_WAIT void commit_start(struct store *store)
{
	list_init(&store->changes);
	waitq_init(&store->work);
	group_init(&store->committer, 0);
	group_spawn(&store->committer, run_committer, store);
}

MAY_WAIT void commit_stop(struct store *store)
{
	assert(list_empty(&store->changes));
	store->closing = true;
	waitq_wake_one(&store->work);
	group_join(&store->committer);
}
