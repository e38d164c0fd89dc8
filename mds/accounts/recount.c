/*
 * Counting everything again, while the file system is in use. A snapshot of the store has inodes,
 * accounts and totals as of one batch, so there they must agree exactly. Later changes only add to
 * both sides, so what is missing in the snapshot is still missing, and a repair adds that.
 */
#include "common/log.h"
#include "mds/accounts/totals.h"
#include "mds/check/check.h"

#define PAGE_KEYS 4096
/* With more directories than this, the snapshot is read again for the next so many. */
#define MAX_DIRECTORIES (2 * MIB)
#define REPAIRS_PER_RUN 4096
#define RETRY (600 * SEC)

/* What the inodes add up to, less what is recorded. */
struct account_gap {
	struct tree_node node; /* as an account's */
	uint64_t used[MEASURES], unlinked[MEASURES];
};

struct directory_gap {
	struct tree_node node;
	Sheen__TotalsRecord missing; /* its parent is the recorded one */
	uint64_t parent;	     /* the inode's */
	bool unreadable;
};

/* A scan's thread fills it in. */
struct recount {
	struct tree accounts, directories;
	size_t directory_count;
	struct range span; /* of the directories of this pass */
	bool blind;	   /* some inode cannot be read */

	uint8_t next[STORE_MAX_KEY];
	size_t next_size, keys;
	bool more;
};

static void free_gaps(struct tree *gaps)
{
	for (struct tree_node *node; (node = tree_first(gaps));) {
		tree_remove(gaps, node);
		free(node);
	}
}

static void recount_cleanup(struct recount *recount)
{
	free_gaps(&recount->accounts);
	free_gaps(&recount->directories);
}

static void *get_gap(struct tree *gaps, uint64_t key, uint64_t subkey, size_t size)
{
	struct tree_node *node = tree_find(gaps, key, subkey);

	if (node)
		return node;
	node = xcalloc(1, size);
	node->key = key;
	node->subkey = subkey;
	tree_insert(gaps, node);
	return node;
}

static struct account_gap *account_gap(struct recount *recount, uint32_t volume,
				       enum account_kind kind, uint32_t id)
{
	return get_gap(&recount->accounts, account_key(volume, kind), id,
		       sizeof(struct account_gap));
}

/* NULL if it is not of this pass. */
static struct directory_gap *directory_gap(struct recount *recount, uint64_t dir)
{
	if (recount->directory_count > MAX_DIRECTORIES) {
		SCOPED(heap) struct tree_node *last = tree_last(&recount->directories);

		recount->span.end = last->key;
		tree_remove(&recount->directories, last);
		recount->directory_count--;
	}
	if (!dir || dir < recount->span.start || dir >= recount->span.end)
		return NULL;
	recount->directory_count += !tree_find(&recount->directories, dir, 0);
	return get_gap(&recount->directories, dir, 0, sizeof(struct directory_gap));
}

static void count_inode(struct recount *recount, uint64_t ino, struct slice value)
{
	SCOPED(message) Sheen__Inode *record = NULL;

	if (record_unpack(&sheen__inode__descriptor, value.data, value.size, &record) ||
	    !inode_is_sound(record) || record->ino != ino) {
		recount->blind = true;
		return;
	}

	struct inode_share share = share_of(record);
	const uint64_t amounts[MEASURES] = { share.bytes, 1 };

	for (int kind = 0; kind < ACCOUNT_KINDS && share.counts && !recount->span.start; kind++) {
		struct account_gap *gap =
			account_gap(recount, share.payers.volume, kind, share.payers.ids[kind]);

		for (int i = 0; i < MEASURES; i++) {
			gap->used[i] += amounts[i];
			gap->unlinked[i] += share.unlinked ? amounts[i] : 0;
		}
	}

	uint64_t dir;
	Sheen__TotalsRecord own = totals_of_share(ino, &share, &dir);
	struct directory_gap *gap = directory_gap(recount, dir);

	if (gap)
		totals_add(&gap->missing, &own, 1);
	if (gap && share.directory)
		gap->parent = share.parent;
}

static void count_account(struct recount *recount, struct slice key, struct slice value)
{
	SCOPED(message) Sheen__AccountRecord *record = NULL;
	enum account_kind kind;
	uint32_t volume, id;

	if (recount->span.start || !ledger_parse_key(key, &volume, &kind, &id) ||
	    record_unpack(&sheen__account_record__descriptor, value.data, value.size, &record))
		return;

	const Sheen__Gauge *gauges[MEASURES] = { record->bytes, record->files };
	struct account_gap *gap = account_gap(recount, volume, kind, id);

	for (int i = 0; i < MEASURES; i++) {
		gap->used[i] -= gauges[i] ? gauges[i]->used : 0;
		gap->unlinked[i] -= gauges[i] ? gauges[i]->unlinked : 0;
	}
}

/* Pending changes come first, and the last of their moves says where a directory will count. */
static void count_totals(struct recount *recount, uint64_t dir, struct slice value, bool pending)
{
	SCOPED(message) Sheen__TotalsRecord *record = NULL;
	int err = record_unpack(&sheen__totals_record__descriptor, value.data, value.size, &record);
	struct directory_gap *gap = directory_gap(recount, dir);

	if (gap && err)
		gap->unreadable |= !pending;
	if (err)
		return;
	if (gap)
		totals_add(&gap->missing, record, -1);
	if (gap && (pending ? record->moves : !gap->missing.moves)) {
		gap->missing.moves = pending;
		gap->missing.parent = record->parent;
	}
	gap = pending ? NULL : directory_gap(recount, record->parent);
	if (gap)
		totals_add(&gap->missing, record, 1);
}

static int count_record(void *arg, struct slice key, struct slice value)
{
	struct recount *recount = arg;
	uint64_t ino;

	if (key.size < RECORD_KEY_PREFIX || key.size > sizeof(recount->next))
		return 0;
	if (++recount->keys > PAGE_KEYS) {
		memcpy(recount->next, key.data, recount->next_size = key.size);
		recount->more = true;
		return 1;
	}
	memcpy(&ino, key.data, sizeof(ino));
	ino = be64toh(ino);

	int tag = ((const uint8_t *)key.data)[sizeof(ino)];
	bool bare = ino && !ino_is_in_view(ino) && key.size == RECORD_KEY_PREFIX;

	if (tag == TAG_INODE && bare)
		count_inode(recount, ino, value);
	else if (tag == TAG_TOTALS && bare)
		count_totals(recount, ino, value, false);
	else if (tag == TAG_PENDING_TOTALS && !ino)
		count_totals(recount, record_key_number(key, 0), value, true);
	else if (tag == TAG_ACCOUNT)
		count_account(recount, key, value);
	return 0;
}

static MAY_WAIT int read_all(struct check *check, struct store_snapshot *snapshot,
			     struct recount *recount)
{
	struct store *store = check->mds->journal.store;
	int err;

	do {
		SCOPED(heap) void *from = xmemdup(recount->next, sizeof(recount->next));

		recount->keys = 0;
		recount->more = false;
		err = check->go_on(check)
			      ? store->read_snapshot(store, snapshot,
						     (struct slice){ from, recount->next_size },
						     count_record, recount)
			      : -ECANCELED;
	} while (!err && recount->more);
	return err;
}

static MAY_WAIT void settle_account(struct check *check, const struct account_gap *gap)
{
	uint32_t volume = gap->node.key / ACCOUNT_KINDS, id = gap->node.subkey;
	enum account_kind kind = gap->node.key % ACCOUNT_KINDS;
	struct finding finding = { FINDING_ACCOUNT, volume_root(volume),
				   .repaired = check->repair };
	char name[32] = "the volume";

	if (!gap->used[MEASURE_BYTES] && !gap->used[MEASURE_FILES] &&
	    !gap->unlinked[MEASURE_BYTES] && !gap->unlinked[MEASURE_FILES])
		return;
	if (check->repair) {
		struct account *account = ledger_get(check->mds, volume, kind, id);

		for (int i = 0; i < MEASURES; i++) {
			account->gauges[i].used += gap->used[i];
			account->gauges[i].unlinked += gap->unlinked[i];
		}
		ledger_save(check->mds, account);
	}
	if (kind != ACCOUNT_VOLUME)
		snprintf(name, sizeof(name), "%s %" PRIu32, account_kind_name(kind), id);
	if (check->take)
		check_report(check, finding,
			     "the account of %s is off by %" PRId64 " bytes and %" PRId64 " files",
			     name, (int64_t)-gap->used[MEASURE_BYTES],
			     (int64_t)-gap->used[MEASURE_FILES]);
}

static MAY_WAIT void mend_directory(struct mds *mds, const struct directory_gap *gap)
{
	Sheen__TotalsRecord change = SHEEN__TOTALS_RECORD__INIT;
	SCOPED(pin) struct pin dir = { 0 };

	/* It may have moved since. */
	if (gap->missing.parent != gap->parent) {
		int err = pin_inode(&dir, mds, gap->node.key);

		change.moves = !err || err == -ESTALE;
		change.parent = !err && dir.inode->share.directory ? dir.inode->share.parent : 0;
	}
	if (gap->unreadable)
		journal_delete(&mds->journal, record_key(gap->node.key, TAG_TOTALS));
	totals_add(&change, &gap->missing, 1);
	totals_change(mds, gap->node.key, &change);
}

/* Tells whether anything was wrong. */
static MAY_WAIT bool settle_directory(struct check *check, const struct directory_gap *gap)
{
	struct finding finding = { FINDING_ACCOUNT, gap->node.key, .repaired = check->repair };
	const Sheen__TotalsRecord *missing = &gap->missing;

	if (totals_are_zero(missing) && missing->parent == gap->parent && !gap->unreadable)
		return false;
	if (check->repair)
		mend_directory(check->mds, gap);
	if (check->take && totals_are_zero(missing))
		check_report(check, finding, "its totals are not counted in its parent's");
	else if (check->take)
		check_report(check, finding,
			     "its totals are off by %" PRId64 " bytes, %" PRId64
			     " files and %" PRId64 " directories",
			     (int64_t)-missing->bytes, (int64_t)-missing->files,
			     (int64_t)-missing->directories);
	return true;
}

static MAY_WAIT int settle_all(struct check *check, struct recount *recount)
{
	struct tree_node *node;
	size_t wrong = 0;

	for (node = tree_first(&recount->accounts); node && check->go_on(check);
	     node = tree_next(node))
		settle_account(check, container_of(node, struct account_gap, node));
	for (node = tree_last(&recount->directories); node && check->go_on(check);
	     node = tree_prev(node))
		if (settle_directory(check, container_of(node, struct directory_gap, node)) &&
		    !(++wrong % REPAIRS_PER_RUN))
			totals_carry(check->mds);
	return check->go_on(check) ? 0 : -ECANCELED;
}

/* With no `take` it reports nothing, and goes by the inodes that can be read. */
static MAY_WAIT int recount_all(struct check *check)
{
	struct mds *mds = check->mds;
	struct store *store = mds->journal.store;
	struct store_snapshot *snapshot = NULL;

	mutex_lock(&mds->accounts->recounting);
	journal_wait(&mds->journal, journal_position(&mds->journal));

	int err = mds->stopping ? -ECANCELED : store->snapshot(store, &snapshot);
	bool taken = !err;

	for (uint64_t from = 0; !err && from != RANGE_END;) {
		SCOPED(recount) struct recount recount = { .span = { from, RANGE_END } };

		err = read_all(check, snapshot, &recount);
		if (!err)
			err = recount.blind && check->take ? -EIO : settle_all(check, &recount);
		from = recount.span.end;
	}
	if (taken)
		store->release(store, snapshot);
	mutex_unlock(&mds->accounts->recounting);
	return err;
}

/* The walk has named whatever cannot be read. */
MAY_WAIT void accounts_check(struct check *check)
{
	int err = check->blind ? 0 : recount_all(check);

	if (err && err != -ECANCELED)
		check_report(check, (struct finding){ .kind = FINDING_UNCHECKED },
			     "the accounts could not be counted: %s", strerror(-err));
}

static MAY_WAIT bool is_running(struct check *check)
{
	return !check->mds->stopping;
}

MAY_WAIT void recount_if_wanted(struct mds *mds, uint64_t unused)
{
	struct check check = { .mds = mds, .repair = true, .go_on = is_running };
	struct account *root = ledger_volume(mds, 0); /* which is never forgotten */
	int err;

	if (root->record.counted && !root->record.doubted)
		return;
	while ((err = recount_all(&check))) {
		if (!mds->stopping)
			log_error("cannot count the accounts: %s; run 'sheen fsck'",
				  strerror(-err));
		if (!mds_pause(mds, RETRY))
			return;
	}
	root->record.counted = true;
	root->record.doubted = false;
	ledger_save(mds, root);
}
