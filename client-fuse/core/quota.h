/*
 * This client's allowances: what it may add to accounts without asking. mds/accounts/allowances.h
 * has the rules. Whatever is buffered or logged is paid for first, so EDQUOT comes from the call
 * that ran out. In a volume with no limits that takes one call, whose answer holds until the MDS
 * ends it.
 *
 * Asking waits for no lease and answering for none either, so both may be done under a pin.
 */
#pragma once

#include "client-fuse/core/node.h"
#include "proto/quota.h"

struct quota *quota_create(void);
void quota_free(struct core *core);

struct expense {
	struct payers payers;
	bool exempt;
	uint64_t amounts[MEASURES];
};

/* With nothing to pay yet. A NULL @caller is exempt from nothing. */
struct expense quota_expense(const struct core *core, const struct caller *caller,
			     struct payers payers);
/* Takes it from the allowances, if they cover it. */
bool quota_pay(struct core *core, const struct expense *expense);
/*
 * Waits until they do, which holds until the caller next waits. After -EDQUOT they have what room
 * there is. -EIO once @client has been evicted.
 */
MAY_WAIT int quota_seek(struct core *core, const struct expense *expense, uint64_t client);
/* Whether the volume is known to have no limits. */
bool quota_is_free(struct core *core, uint32_t volume);

/* For SCOPED(spending): a write that has been paid for, and is being accepted. Starts zeroed. */
struct spending {
	struct list in_quota;
	struct node *node;
	uint64_t bytes;
	uint64_t began; /* counts them */
};

/* Pays for the blocks that a write of @range may add. It shortens one that fits in part. */
MAY_WAIT int quota_spend(struct spending *spending, struct core_file *file, uint64_t client,
			 struct range *range);
void spending_cleanup(struct spending *spending);

/* Answers OP_END_ALLOWANCE. It enters the monitor itself. */
MAY_WAIT int quota_serve(struct lnet_request *request);
/* Before a file is made longer with no write: -EDQUOT if what that uncovers would not fit. */
MAY_WAIT int quota_await_size(struct node *node, const struct caller *caller, uint64_t size);
