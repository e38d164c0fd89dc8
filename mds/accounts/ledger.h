/* The accounts. One that has no use, limit or allowance is forgotten, unless it is a volume's. */
#pragma once

#include "mds/accounts/accounts.h"

#define LEDGER_DEFAULT_GRACE (SEC * 7 * 24 * 3600)

struct account {
	struct tree_node node; /* account_key, id */
	Sheen__AccountRecord record;
	Sheen__Gauge gauges[MEASURES]; /* the record points to them */
	uint64_t saved_in;	       /* a position in the journal */
	bool stored;
	bool limited; /* of a volume: some account in it has a limit */

	/* allowances.c */
	struct tree allowances; /* by client, each from malloc with its node first */
	size_t clients;
	uint64_t promised[MEASURES];
	bool recalling;
	uint64_t settled_at; /* the sequence at which the last round began that nobody was late for
			      */
};

struct accounts {
	struct tree all;
	bool gathered; /* what clients had spent before this start has been committed */
	struct mutex recounting;

	/* totals.c */
	struct tree fresh, carried;
	uint64_t serial;
	bool wanted; /* there is a fresh change that can be carried */
	struct mutex carrying;
};

/* Pointers are good until the caller waits, or changes accounts. */
struct account *ledger_find(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id);
struct account *ledger_get(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id);
/* The first of that kind whose id is @id or more. */
struct account *ledger_seek(struct mds *mds, uint32_t volume, enum account_kind kind, uint64_t id);

static inline struct account *ledger_volume(struct mds *mds, uint32_t volume)
{
	return ledger_find(mds, volume, ACCOUNT_VOLUME, 0);
}

static inline uint32_t account_volume(const struct account *account)
{
	return account->node.key / ACCOUNT_KINDS;
}

static inline enum account_kind account_kind(const struct account *account)
{
	return account->node.key % ACCOUNT_KINDS;
}

/* With the limits and the grace time that apply, whether or not the account exists. */
Sheen__Gauge ledger_read(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id,
			 enum measure measure);
/* What may be added to it now, or QUOTA_UNLIMITED. */
uint64_t gauge_room(const Sheen__Gauge *gauge);

/* After a change: starts or ends its grace times, and stores it or forgets it. */
void ledger_save(struct mds *mds, struct account *account);
/* Forgets it if it is of no more use. */
void ledger_tidy(struct mds *mds, struct account *account);
/* In place of ledger_save, after a change of limits. */
void ledger_save_limits(struct mds *mds, struct account *account);

/* The key of an account is under its volume's number 0, with the kind and the id as one number. */
struct record_key ledger_key(uint32_t volume, enum account_kind kind, uint32_t id);
bool ledger_parse_key(struct slice key, uint32_t *volume, enum account_kind *kind, uint32_t *id);

/* Visits the durable records under one number and tag. A damaged one is deleted, and counted. */
typedef void ledger_visit(struct mds *mds, struct slice key, void *record);
MAY_WAIT int ledger_scan(struct mds *mds, struct record_key prefix,
			 const ProtobufCMessageDescriptor *type, ledger_visit *visit,
			 size_t *damaged);

/* ---- recount.c: a task, for a store that is new, restored or damaged. */

MAY_WAIT void recount_if_wanted(struct mds *mds, uint64_t unused);
