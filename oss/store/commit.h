/*
 * Changing the index. One fiber, the committer, takes the changes that are waiting, applies them
 * in turn to the records of one transaction, and commits that with one flush. As nobody else
 * writes, a change sees every earlier one and needs no lock.
 *
 * A damaged record opens as a blank one, and stays damaged: what is written to it is dropped. An
 * object whose own record is damaged can be destroyed, and if it is cut it is marked as lost, so
 * that the bytes cannot come back should the record be read after all.
 */
#pragma once

#include "oss/store/state.h"

struct txn {
	struct store *store;
	struct kv_batch *batch;
	struct totals totals;
	struct tree objects;
	struct tree inlines; /* the blocks that it has put in the index */
	struct runs taken;   /* the blocks of the data files that its writes bring */
	struct runs dropped;
	struct runs let_go; /* by a window each; others may still use them */
	struct tree shares; /* the counts that it has opened */
	size_t weight;	    /* about how many records and extents it holds */
	bool met_damage;    /* in a record that the running change has opened */
};

struct open_object {
	struct tree_node node;
	struct object object;
	bool existed, changed, damaged;
	uint64_t stored_end; /* the index has no window past it */
	struct tree windows;
};

struct open_window {
	struct tree_node node;
	struct window window;
	bool changed, damaged;
	bool lost; /* damaged, and known to use no blocks, so its record goes with its object */
	uint64_t stored_map;
	/* Every block that it had or was offered. Those that it has not kept are let go. */
	struct ranges held;
};

/* An error from a change takes the store out of service. */
typedef int commit_change(struct txn *txn, void *arg);

/* Has the committer run @change, and returns once that is durable; or gives -EIO. */
MAY_WAIT int commit(struct store *store, commit_change *change, void *arg);
MAY_WAIT void commit_start(struct store *store);
MAY_WAIT void commit_stop(struct store *store);

/* Records stay open until the transaction ends. Whoever alters one sets its `changed`. */
MAY_WAIT int txn_object(struct txn *txn, struct object_id id, struct open_object **out);
MAY_WAIT int txn_window(struct txn *txn, struct open_object *object, uint64_t number,
			struct open_window **out);
/* Offers an extent, whose blocks are new or counted, to a window. Its checksums must outlive @txn.
 */
void txn_add_extent(struct open_window *window, const struct extent *extent);
/* Whether a change that can stop, and go on in the next transaction, should. */
bool txn_is_full(const struct txn *txn);
