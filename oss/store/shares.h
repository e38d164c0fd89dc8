/*
 * How many windows use each block, of the data files or of the index. Only the uses beyond the
 * first are counted, so a block that was never shared has no record, and a store with no shared
 * block looks for none. Counts change in the batch that changes the windows, and are in memory
 * only for that transaction.
 *
 * Where a record is damaged nobody knows who else uses its blocks, so they are never freed.
 */
#pragma once

#include "oss/store/commit.h"

/* So many addresses have one record. */
#define SHARES_STRETCH ((uint64_t)1024)

struct shares {
	uint32_t extra_uses[SHARES_STRETCH];
};

/* One more window uses @blocks, which are in use. */
MAY_WAIT int shares_add(struct txn *txn, struct range blocks);
/* One window fewer does. Adds to @unused those of which it was the last. */
MAY_WAIT int shares_remove(struct txn *txn, struct range blocks, struct runs *unused);
/* Puts the counts that have changed in the batch. */
void shares_save(struct txn *txn);
/* Frees what the others keep in the transaction. */
void shares_forget(struct txn *txn);

/* Reads a record that a scan has met. */
int shares_unpack(struct shares *shares, struct slice value);
