#include "mds/accounts/ledger.h"

#include <sys/stat.h>

#include "common/log.h"
#include "mds/accounts/allowances.h"
#include "mds/accounts/totals.h"
#include "mds/inode.h"

static struct account *account_of(struct tree_node *node)
{
	return tree_item(node, struct account, node);
}

struct account *ledger_find(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id)
{
	return account_of(tree_find(&mds->accounts->all, account_key(volume, kind), id));
}

struct account *ledger_seek(struct mds *mds, uint32_t volume, enum account_kind kind, uint64_t id)
{
	struct tree_node *node = tree_ceil(&mds->accounts->all, account_key(volume, kind), id);

	return node && node->key == account_key(volume, kind) ? account_of(node) : NULL;
}

struct account *ledger_get(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id)
{
	struct account *account = ledger_find(mds, volume, kind, id);

	if (account)
		return account;
	account = xmalloc(sizeof(*account));
	*account = (struct account){ .node = { .key = account_key(volume, kind), .subkey = id },
				     .record = SHEEN__ACCOUNT_RECORD__INIT,
				     .gauges = { SHEEN__GAUGE__INIT, SHEEN__GAUGE__INIT } };
	account->record.bytes = &account->gauges[MEASURE_BYTES];
	account->record.files = &account->gauges[MEASURE_FILES];
	tree_insert(&mds->accounts->all, &account->node);
	return account;
}

struct record_key ledger_key(uint32_t volume, enum account_kind kind, uint32_t id)
{
	return record_key_with(record_key(volume_number(volume, 0), TAG_ACCOUNT),
			       (uint64_t)kind << 32 | id);
}

bool ledger_parse_key(struct slice key, uint32_t *volume, enum account_kind *kind, uint32_t *id)
{
	uint64_t number = record_key_number(key, 0), ino;

	if (key.size != RECORD_KEY_PREFIX + sizeof(number) || number >> 32 >= ACCOUNT_KINDS)
		return false;
	memcpy(&ino, key.data, sizeof(ino));
	*volume = volume_of(be64toh(ino));
	*kind = number >> 32;
	*id = (uint32_t)number;
	return be64toh(ino) == volume_number(*volume, 0);
}

static struct record_key key_of(const struct account *account)
{
	return ledger_key(account_volume(account), account_kind(account), account->node.subkey);
}

Sheen__Gauge ledger_read(struct mds *mds, uint32_t volume, enum account_kind kind, uint32_t id,
			 enum measure measure)
{
	const struct account *account = ledger_find(mds, volume, kind, id);
	const struct account *zero = ledger_find(mds, volume, kind, 0);
	Sheen__Gauge gauge = SHEEN__GAUGE__INIT;

	if (account)
		gauge = account->gauges[measure];
	if (kind != ACCOUNT_VOLUME && (!id || !account || !account->record.own_limits)) {
		gauge.soft = zero && id ? zero->gauges[measure].soft : 0;
		gauge.hard = zero && id ? zero->gauges[measure].hard : 0;
	}
	gauge.grace = zero && zero->gauges[measure].grace ? zero->gauges[measure].grace
							  : LEDGER_DEFAULT_GRACE;
	/* One that has yet to be counted may have seen only removals. */
	if (gauge.used > INT64_MAX)
		gauge.used = 0;
	return gauge;
}

uint64_t gauge_room(const Sheen__Gauge *gauge)
{
	if (gauge->expires && clock_wall() >= gauge->expires)
		return 0;
	return gauge->hard ? gauge->hard - min_u64(gauge->hard, gauge->used) : QUOTA_UNLIMITED;
}

static bool has_limits(const struct account *account)
{
	return account->gauges[MEASURE_BYTES].soft || account->gauges[MEASURE_BYTES].hard ||
	       account->gauges[MEASURE_FILES].soft || account->gauges[MEASURE_FILES].hard;
}

static bool is_needed(const struct account *account)
{
	for (int i = 0; i < MEASURES; i++)
		if (account->gauges[i].used || account->gauges[i].unlinked ||
		    account->gauges[i].grace)
			return true;
	return account_kind(account) == ACCOUNT_VOLUME || account->record.own_limits ||
	       has_limits(account) || account->clients || account->recalling;
}

static void free_account(struct mds *mds, struct account *account)
{
	for (struct tree_node *node; (node = tree_first(&account->allowances));) {
		tree_remove(&account->allowances, node);
		free(node);
	}
	tree_remove(&mds->accounts->all, &account->node);
	free(account);
}

static void forget(struct mds *mds, struct account *account)
{
	if (account->stored)
		journal_delete(&mds->journal, key_of(account));
	free_account(mds, account);
}

void ledger_tidy(struct mds *mds, struct account *account)
{
	if (!is_needed(account))
		forget(mds, account);
}

/* Tells whether it has changed any. */
static bool time_grace(struct mds *mds, struct account *account)
{
	bool changed = false;

	for (int i = 0; i < MEASURES; i++) {
		Sheen__Gauge gauge = ledger_read(mds, account_volume(account),
						 account_kind(account), account->node.subkey, i);
		bool over = gauge.soft && gauge.used > gauge.soft;

		if (over == !!gauge.expires)
			continue;
		account->gauges[i].expires = over ? clock_wall() + gauge.grace : 0;
		changed = true;
	}
	return changed;
}

static void store(struct mds *mds, struct account *account)
{
	if (!is_needed(account)) {
		forget(mds, account);
	} else if (account->saved_in <= mds->journal.sealed) {
		journal_put_live(&mds->journal, key_of(account), &account->record.base);
		account->saved_in = journal_position(&mds->journal);
		account->stored = true;
	}
}

void ledger_save(struct mds *mds, struct account *account)
{
	const struct account *volume = ledger_volume(mds, account_volume(account));

	if (volume && volume->limited)
		time_grace(mds, account);
	store(mds, account);
}

static void note_whether_limited(struct mds *mds, uint32_t volume)
{
	struct account *own = ledger_get(mds, volume, ACCOUNT_VOLUME, 0);

	own->limited = false;
	for (struct account *account = own;
	     account && account_volume(account) == volume && !own->limited;
	     account = account_of(tree_next(&account->node)))
		own->limited = has_limits(account);
}

void ledger_save_limits(struct mds *mds, struct account *account)
{
	uint32_t volume = account_volume(account);
	enum account_kind kind = account_kind(account);

	note_whether_limited(mds, volume);
	for (uint64_t id = 1; !account->node.subkey;) {
		struct account *other = ledger_seek(mds, volume, kind, id);

		if (!other)
			break;
		id = other->node.subkey + 1;
		if (time_grace(mds, other))
			store(mds, other);
	}
	time_grace(mds, account);
	store(mds, account);
}

/* ---- Shares */

struct inode_share share_of(const Sheen__Inode *record)
{
	bool named = record->n_links || record->ino == INODE_ROOT;
	struct inode_share share = { .counts = true,
				     .unlinked = !named,
				     .directory = S_ISDIR(record->mode),
				     .payers = payers_of(record) };

	/* A removed file may still grow. Other inodes just wait for kernels to forget them. */
	if (record->kept || (!named && !S_ISREG(record->mode)))
		return (struct inode_share){ 0 };
	if (!share.directory) {
		share.bytes = quota_bytes_of(record);
		share.size = record->size;
	}
	for (size_t i = 0; i < record->n_links; i++)
		if (!share.parent || record->links[i]->parent < share.parent)
			share.parent = record->links[i]->parent;
	return share;
}

static void add_share(struct account *account, const struct inode_share *share, int sign)
{
	const uint64_t amounts[MEASURES] = { share->bytes, share->counts };

	for (int i = 0; i < MEASURES; i++) {
		account->gauges[i].used += sign * amounts[i];
		account->gauges[i].unlinked += share->unlinked ? sign * amounts[i] : 0;
	}
}

/* In one step where the account stays the same, or its grace time would start again. */
static void book(struct mds *mds, enum account_kind kind, const struct inode_share *old,
		 const struct inode_share *new)
{
	bool stays = old->counts && new->counts && old->payers.ids[kind] == new->payers.ids[kind];
	struct account *account;

	if (stays && old->bytes == new->bytes && old->unlinked == new->unlinked)
		return;
	if (old->counts && !stays) {
		account = ledger_get(mds, old->payers.volume, kind, old->payers.ids[kind]);
		add_share(account, old, -1);
		ledger_save(mds, account);
	}
	if (new->counts) {
		account = ledger_get(mds, new->payers.volume, kind, new->payers.ids[kind]);
		if (stays)
			add_share(account, old, -1);
		add_share(account, new, 1);
		ledger_save(mds, account);
	}
}

void accounts_update(struct mds *mds, struct inode *inode)
{
	struct inode_share share =
		inode->deleted ? (struct inode_share){ 0 } : share_of(inode->record);

	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		book(mds, kind, &inode->share, &share);
	totals_book(mds, inode->node.key, &inode->share, &share);
	inode->share = share;
}

/* ---- Volumes */

struct volume_usage accounts_of_volume(struct mds *mds, uint32_t volume)
{
	Sheen__Gauge bytes = ledger_read(mds, volume, ACCOUNT_VOLUME, 0, MEASURE_BYTES);
	Sheen__Gauge files = ledger_read(mds, volume, ACCOUNT_VOLUME, 0, MEASURE_FILES);

	return (struct volume_usage){ bytes.hard, bytes.used, files.used };
}

void accounts_set_volume_size(struct mds *mds, uint32_t volume, uint64_t size)
{
	struct account *account = ledger_get(mds, volume, ACCOUNT_VOLUME, 0);

	account->gauges[MEASURE_BYTES].hard = min_u64(size, INT64_MAX);
	ledger_save_limits(mds, account);
}

int accounts_drop_volume(struct mds *mds, uint32_t volume)
{
	if (!volume || accounts_of_volume(mds, volume).files)
		return -ENOTEMPTY;
	for (int kind = 0; kind < ACCOUNT_KINDS; kind++)
		for (struct account *account; (account = ledger_seek(mds, volume, kind, 0));)
			forget(mds, account);
	mds->accounts->wanted = true;
	return 0;
}

void accounts_hold_back(struct mds *mds, uint32_t volume, bool held)
{
	struct account *account = ledger_get(mds, volume, ACCOUNT_VOLUME, 0);

	account->record.held_back = held;
	store(mds, account);
	mds->accounts->wanted = true;
}

/* ---- Life */

struct loading {
	const ProtobufCMessageDescriptor *type;
	struct rows rows; /* one that is damaged has no record */
};

static int collect(void *arg, struct slice key, struct slice value)
{
	struct loading *loading = arg;
	struct rows *rows = &loading->rows;
	void *record = NULL;
	int err = record_unpack(loading->type, value.data, value.size, &record);

	if (err == -EPROTONOSUPPORT)
		return err;
	if (!(rows->count & (rows->count - 1)))
		rows->at = xrealloc(rows->at, (2 * rows->count + 1) * sizeof(*rows->at));
	rows->at[rows->count++] =
		(struct row){ { xmemdup(key.data, key.size), key.size }, err ? NULL : record };
	return 0;
}

MAY_WAIT int ledger_scan(struct mds *mds, struct record_key prefix,
			 const ProtobufCMessageDescriptor *type, ledger_visit *visit,
			 size_t *damaged)
{
	struct store *source = mds->journal.store;
	struct loading loading = { .type = type };
	struct record_key end = prefix;

	end.bytes[RECORD_KEY_PREFIX - 1]++;

	int err = source->scan(source, record_key_slice(&prefix), record_key_slice(&end), collect,
			       &loading);

	for (size_t i = 0; !err && i < loading.rows.count; i++) {
		const struct row *row = &loading.rows.at[i];
		struct record_key key = { 0 };

		if (row->record) {
			visit(mds, row->key, row->record);
		} else if (row->key.size <= sizeof(key.bytes)) {
			record_key_append(&key, row->key.data, row->key.size);
			journal_delete(&mds->journal, key);
			++*damaged;
		}
	}
	rows_cleanup(&loading.rows);
	return err;
}

static void take_account(struct mds *mds, struct slice key, void *message)
{
	const Sheen__AccountRecord *record = message;
	const Sheen__Gauge *gauges[MEASURES] = { record->bytes, record->files };
	enum account_kind kind;
	uint32_t volume, id;

	if (!ledger_parse_key(key, &volume, &kind, &id))
		return;

	struct account *account = ledger_get(mds, volume, kind, id);

	for (int i = 0; i < MEASURES; i++) {
		ProtobufCMessage base = account->gauges[i].base;

		if (gauges[i])
			account->gauges[i] = *gauges[i];
		account->gauges[i].base = base;
	}
	account->record.own_limits = record->own_limits;
	account->record.held_back = record->held_back;
	account->record.counted = record->counted;
	account->record.doubted = record->doubted;
	account->stored = true;
}

static int note_volume(void *arg, struct slice key, struct slice value)
{
	uint16_t top;

	if (key.size < RECORD_KEY_PREFIX)
		return 0;
	memcpy(&top, key.data, sizeof(top));
	*(uint32_t *)arg = be16toh(top);
	return 1;
}

/* Moves on to the next that has any record. */
static MAY_WAIT int next_volume(struct mds *mds, uint32_t *volume)
{
	struct store *source = mds->journal.store;
	struct record_key from = record_key(volume_number(*volume + 1, 0), 0);
	struct record_key to = record_key(volume_number(VOLUME_FIRST_VIEW, 0), 0);

	*volume = VOLUME_FIRST_VIEW;
	return source->scan(source, record_key_slice(&from), record_key_slice(&to), note_volume,
			    volume);
}

MAY_WAIT int accounts_load(struct mds *mds)
{
	size_t damaged = 0;
	int err = 0;

	mds->accounts = xcalloc(1, sizeof(*mds->accounts));
	mutex_init(&mds->accounts->recounting);
	mutex_init(&mds->accounts->carrying);
	for (uint32_t volume = 0; !err && volume < VOLUME_FIRST_VIEW;) {
		err = ledger_scan(mds, record_key(volume_number(volume, 0), TAG_ACCOUNT),
				  &sheen__account_record__descriptor, take_account, &damaged);
		note_whether_limited(mds, volume);
		if (!err)
			err = next_volume(mds, &volume);
	}
	if (!err)
		err = totals_load(mds, &damaged);
	if (damaged)
		log_error("%zu records of accounts are damaged, and are counted again; check the "
			  "limits with 'sheen quota -a'",
			  damaged);
	/* A restore leaves out the files that had no name. */
	if (!err && (damaged || mds->super->just_restored)) {
		ledger_volume(mds, 0)->record.doubted = true;
		store(mds, ledger_volume(mds, 0));
	}
	/* The caller may raise the epoch next, which must not meet a commit. */
	journal_drain(&mds->journal);
	return err;
}

void accounts_start(struct mds *mds)
{
	mds_spawn(mds, recount_if_wanted, 0);
	mds_spawn(mds, totals_run, 0);
	mds_spawn(mds, allowances_run, 0);
}

void accounts_free(struct mds *mds)
{
	if (!mds->accounts)
		return;
	for (struct account *account; (account = account_of(tree_first(&mds->accounts->all)));)
		free_account(mds, account);
	totals_free(mds);
	free(mds->accounts);
}
