#include "mds/journal.h"

#include "common/checksum.h"
#include "common/counters.h"
#include "common/fault.h"
#include "common/log.h"
#include "proto/mds_store.pb-c.h"

struct change {
	struct tree_node node; /* hash of the key, serial */
	struct list in_batch;
	uint64_t position;
	ProtobufCMessage *live; /* that has yet to be packed */
	void *value;		/* NULL deletes */
	size_t value_size, key_size;
	uint8_t key[];
};

void journal_init(struct journal *journal, struct store *store)
{
	*journal = (struct journal){ .store = store };
	list_init(&journal->open);
	waitq_init(&journal->committed);
}

static struct change *newest_change(struct journal *journal, const struct record_key *key)
{
	uint64_t hash = checksum(key->bytes, key->size);

	for (struct tree_node *node = tree_floor(&journal->pending, hash, UINT64_MAX);
	     node && node->key == hash; node = tree_prev(node)) {
		struct change *change = tree_item(node, struct change, node);

		if (change->key_size == key->size && !memcmp(change->key, key->bytes, key->size))
			return change;
	}
	return NULL;
}

static void pack_live(struct change *change)
{
	if (!change->live)
		return;
	free(change->value);
	change->value = record_pack(change->live, &change->value_size);
	change->live = NULL;
}

/* A store takes keys faster in order. No key comes twice in a batch. */
static int compare_keys(const void *one, const void *other)
{
	struct slice a = ((const struct store_change *)one)->key,
		     b = ((const struct store_change *)other)->key;
	int order = memcmp(a.data, b.data, min_u64(a.size, b.size));

	return order ? order : (a.size > b.size) - (a.size < b.size);
}

static MAY_WAIT void commit_open_batch(struct journal *journal)
{
	size_t count = 0;
	SCOPED(heap) struct store_change *batch = xcalloc(journal->open_count + 1, sizeof(*batch));
	SCOPED(heap) struct change **sealed = xcalloc(journal->open_count + 1, sizeof(void *));

	list_for_each(change, &journal->open, struct change, in_batch) {
		pack_live(change);
		batch[count].key = (struct slice){ change->key, change->key_size };
		batch[count].value = (struct slice){ change->value, change->value_size };
		sealed[count++] = change;
	}
	qsort(batch, count, sizeof(*batch), compare_keys);
	list_init(&journal->open);
	journal->open_count = 0;
	journal->renewing = false;
	journal->sealed++;

	uint64_t now = clock_now();

	if (now < journal->not_before)
		fiber_sleep(journal->not_before - now);

	uint64_t flush_began = clock_now();
	int err = fault_point(mds_before_commit);

	if (!err)
		err = journal->store->batch(journal->store, batch, count);
	drive_work_add(&journal->drive.flushes, flush_began);
	if (!err)
		err = fault_point(mds_after_commit);
	if (err == -ESTALE)
		log_fatal("this MDS has been replaced; start it again to make it the standby");
	if (err)
		log_fatal("the MDT is out of service: committing to its store failed: %s; check "
			  "its disk, then start it again",
			  strerror(-err));

	for (size_t i = 0; i < count; i++) {
		tree_remove(&journal->pending, &sealed[i]->node);
		free(sealed[i]->value);
		free(sealed[i]);
	}
	counter_add(mds_commits, 1);
	counter_add(mds_changes, count);
	journal->durable = journal->sealed;
	waitq_wake_all(&journal->committed);
}

static void committer(void *arg)
{
	struct journal *journal = arg;

	while (journal->open_count || journal->renewing)
		commit_open_batch(journal);
	journal->committing = false;
}

static void start_committing(struct journal *journal)
{
	if (!journal->committing)
		fiber_spawn(committer, journal);
	journal->committing = true;
}

void journal_renew(struct journal *journal)
{
	journal->renewing |= !journal->committing;
	start_committing(journal);
}

static struct change *add_change(struct journal *journal, const struct record_key *key, void *value,
				 size_t size)
{
	struct change *change = newest_change(journal, key);

	if (change && change->position > journal->sealed) {
		free(change->value);
	} else {
		change = xmalloc(sizeof(*change) + key->size);
		change->node.key = checksum(key->bytes, key->size);
		change->node.subkey = ++journal->serial;
		change->position = journal->sealed + 1;
		change->key_size = key->size;
		memcpy(change->key, key->bytes, key->size);
		tree_insert(&journal->pending, &change->node);
		list_append(&journal->open, &change->in_batch);
		journal->open_count++;
	}
	change->live = NULL;
	change->value = value;
	change->value_size = size;
	start_committing(journal);
	return change;
}

void journal_put(struct journal *journal, struct record_key key, ProtobufCMessage *record)
{
	size_t size;
	void *value = record_pack(record, &size);

	add_change(journal, &key, value, size);
}

void journal_put_live(struct journal *journal, struct record_key key, ProtobufCMessage *record)
{
	add_change(journal, &key, NULL, 0)->live = record;
}

void journal_put_packed(struct journal *journal, struct record_key key, void *value, size_t size)
{
	add_change(journal, &key, value, size);
}

void journal_put_mark(struct journal *journal, struct record_key key)
{
	Sheen__MarkRecord mark = SHEEN__MARK_RECORD__INIT;

	journal_put(journal, key, &mark.base);
}

void journal_delete(struct journal *journal, struct record_key key)
{
	add_change(journal, &key, NULL, 0);
}

uint64_t journal_position(const struct journal *journal)
{
	return journal->sealed + (journal->open_count > 0);
}

MAY_WAIT void journal_wait(struct journal *journal, uint64_t position)
{
	while (journal->durable < position || !store_is_held(journal->store)) {
		journal_renew(journal);
		waitq_wait(&journal->committed, NEVER);
	}
}

MAY_WAIT void journal_drain(struct journal *journal)
{
	while (journal->committing)
		waitq_wait(&journal->committed, NEVER);
}

static int unpack(const ProtobufCMessageDescriptor *type, const void *value, size_t size, void *out)
{
	int err = record_unpack(type, value, size, out);

	if (err)
		log_error("a stored %s %s", type->short_name,
			  err == -EPROTONOSUPPORT ? "has a newer format" : "is damaged");
	return err ? -EIO : 0;
}

MAY_WAIT int journal_get(struct journal *journal, struct record_key key,
			 const ProtobufCMessageDescriptor *type, void *out)
{
	struct change *change = newest_change(journal, &key);
	SCOPED(heap) void *value = NULL;
	size_t size;

	if (change)
		pack_live(change);

	if (change)
		return change->value ? unpack(type, change->value, change->value_size, out)
				     : -ENOENT;

	int err = journal->store->get(journal->store, record_key_slice(&key), &value, &size);

	journal->drive.io_errors += err == -EIO;
	journal->drive.checksum_errors += err == -EUCLEAN;
	return err ? err : unpack(type, value, size, out);
}

struct scan {
	const ProtobufCMessageDescriptor *type;
	size_t limit, capacity;
	struct rows *rows;
};

static int collect_row(void *arg, struct slice key, struct slice value)
{
	struct scan *scan = arg;
	struct rows *rows = scan->rows;
	void *record;
	int err = unpack(scan->type, value.data, value.size, &record);

	if (err)
		return err;
	if (rows->count == scan->capacity) {
		scan->capacity = scan->capacity * 2 + 16;
		rows->at = xrealloc(rows->at, scan->capacity * sizeof(*rows->at));
	}
	rows->at[rows->count++] = (struct row){ { xmemdup(key.data, key.size), key.size }, record };
	return rows->count == scan->limit;
}

MAY_WAIT int journal_scan(struct journal *journal, struct record_key from,
			  const ProtobufCMessageDescriptor *type, size_t limit, struct rows *rows)
{
	struct scan scan = { .type = type, .limit = limit, .rows = rows };
	struct record_key to = from;

	to.size = RECORD_KEY_PREFIX;
	to.bytes[RECORD_KEY_PREFIX - 1]++;
	return journal->store->scan(journal->store, record_key_slice(&from), record_key_slice(&to),
				    collect_row, &scan);
}

void rows_take(struct rows *rows, struct row *row)
{
	if (!(rows->count & (rows->count - 1)))
		rows->at = xrealloc(rows->at, (2 * rows->count + 1) * sizeof(*rows->at));
	rows->at[rows->count++] = *row;
	*row = (struct row){ 0 };
}

void rows_cleanup(struct rows *rows)
{
	for (size_t i = 0; i < rows->count; i++) {
		free((void *)rows->at[i].key.data);
		message_free(rows->at[i].record);
	}
	free(rows->at);
	*rows = (struct rows){ 0 };
}
