#include "oss/store/shares.h"

/* Of a stretch in a transaction, as against a window or an extent. */
#define WEIGHT 4

struct open_shares {
	struct tree_node node;
	struct shares shares;
	bool changed, damaged;
};

static int take_record(struct shares *shares, const Sheen__ShareRecord *record)
{
	uint64_t at = 0;

	if (record->lost || record->n_lengths != record->n_extra_uses)
		return -EUCLEAN;
	for (size_t i = 0; i < record->n_lengths; i++) {
		uint64_t end = at + record->lengths[i];

		if (end > SHARES_STRETCH || record->extra_uses[i] > INT32_MAX)
			return -EUCLEAN;
		while (at < end)
			shares->extra_uses[at++] = record->extra_uses[i];
	}
	return at == SHARES_STRETCH ? 0 : -EUCLEAN;
}

int shares_unpack(struct shares *shares, struct slice value)
{
	SCOPED(message) Sheen__ShareRecord *record = NULL;
	int err = record_unpack(&sheen__share_record__descriptor, value.data, value.size, &record);

	return err ? err : take_record(shares, record);
}

static MAY_WAIT int open_stretch(struct txn *txn, uint64_t number, struct open_shares **out)
{
	*out = tree_item(tree_find(&txn->shares, number, 0), struct open_shares, node);
	if (*out)
		return 0;

	SCOPED(message) Sheen__ShareRecord *record = NULL;
	struct open_shares *open = xcalloc(1, sizeof(*open));
	int err = index_get(txn->store->kv, key_of_shares(number), &sheen__share_record__descriptor,
			    &record);

	if (!err)
		err = take_record(&open->shares, record);
	open->damaged = err == -EUCLEAN;
	open->node.key = number;
	tree_insert(&txn->shares, &open->node);
	txn->weight += WEIGHT;
	*out = open;
	return err == -ENOENT || err == -EUCLEAN ? 0 : err;
}

/* Takes from the front of @blocks what lies in one stretch, and opens that. */
static MAY_WAIT int open_front(struct txn *txn, struct range *blocks, struct range *front,
			       struct open_shares **open)
{
	uint64_t number = blocks->start / SHARES_STRETCH;

	*front = (struct range){ blocks->start,
				 min_u64(blocks->end, (number + 1) * SHARES_STRETCH) };
	blocks->start = front->end;
	return open_stretch(txn, number, open);
}

MAY_WAIT int shares_add(struct txn *txn, struct range blocks)
{
	txn->totals.extra_uses += blocks.end - blocks.start;
	while (blocks.start < blocks.end) {
		struct open_shares *open;
		struct range front;
		int err = open_front(txn, &blocks, &front, &open);

		if (err)
			return err;
		for (uint64_t address = front.start; address < front.end; address++)
			open->shares.extra_uses[address % SHARES_STRETCH]++;
		open->changed = true;
	}
	return 0;
}

MAY_WAIT int shares_remove(struct txn *txn, struct range blocks, struct runs *unused)
{
	if (!txn->totals.extra_uses) {
		runs_add(unused, blocks);
		return 0;
	}
	while (blocks.start < blocks.end) {
		struct open_shares *open;
		struct range front;
		int err = open_front(txn, &blocks, &front, &open);

		if (err)
			return err;
		for (uint64_t address = front.start; address < front.end && !open->damaged;
		     address++) {
			uint32_t *extra_uses = &open->shares.extra_uses[address % SHARES_STRETCH];

			if (!*extra_uses) {
				runs_add(unused, (struct range){ address, address + 1 });
				continue;
			}
			--*extra_uses;
			txn->totals.extra_uses--;
			open->changed = true;
		}
	}
	return 0;
}

/* A damaged record that has missed a use is replaced, lest it be read after all. */
static void save_stretch(const struct open_shares *open, struct kv_batch *batch)
{
	Sheen__ShareRecord record = SHEEN__SHARE_RECORD__INIT;
	uint32_t lengths[SHARES_STRETCH], extra_uses[SHARES_STRETCH];
	struct index_key key = key_of_shares(open->node.key);
	size_t count = 0;

	for (size_t i = 0; i < SHARES_STRETCH && !open->damaged; i++) {
		if (!count || extra_uses[count - 1] != open->shares.extra_uses[i]) {
			extra_uses[count] = open->shares.extra_uses[i];
			lengths[count++] = 0;
		}
		lengths[count - 1]++;
	}
	if (count == 1 && !extra_uses[0]) {
		index_delete(batch, key);
		return;
	}
	record.lost = open->damaged;
	record.lengths = lengths;
	record.extra_uses = extra_uses;
	record.n_lengths = record.n_extra_uses = count;
	index_put(batch, key, &record.base);
}

void shares_save(struct txn *txn)
{
	for (struct tree_node *node = tree_first(&txn->shares); node; node = tree_next(node)) {
		const struct open_shares *open = container_of(node, struct open_shares, node);

		if (open->changed)
			save_stretch(open, txn->batch);
	}
}

void shares_forget(struct txn *txn)
{
	for (struct tree_node *node; (node = tree_first(&txn->shares));) {
		tree_remove(&txn->shares, node);
		free(container_of(node, struct open_shares, node));
	}
}
