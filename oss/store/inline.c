#include "oss/store/inline.h"

#include "common/checksum.h"

/* A block that is in the transaction's batch, and so cannot be read from the index yet. */
struct new_block {
	struct tree_node node;
	uint32_t sum;
	uint8_t data[];
};

static size_t summed_size(const struct extent *extent)
{
	return extent->summed.end - extent->summed.start;
}

MAY_WAIT int inline_read(struct kv *kv, const struct extent *extent, uint8_t *block)
{
	SCOPED(message) Sheen__InlineRecord *record = NULL;
	int err = index_get(kv, key_of_inline(extent->address), &sheen__inline_record__descriptor,
			    &record);

	if (err)
		return err;
	if (record->data.len != summed_size(extent))
		return -EUCLEAN;
	memcpy(block + extent->summed.start % STORE_BLOCK, record->data.data, record->data.len);
	return 0;
}

static struct new_block *put_block(struct txn *txn, const uint8_t *data, size_t size, uint32_t sum)
{
	struct new_block *block = xmalloc(sizeof(*block) + size);
	Sheen__InlineRecord record = SHEEN__INLINE_RECORD__INIT;

	block->node = (struct tree_node){ .key = INLINE_BASE + txn->totals.next_inline++ };
	block->sum = sum;
	memcpy(block->data, data, size);
	tree_insert(&txn->inlines, &block->node);
	txn->totals.inline_blocks++;
	txn->weight += 4;

	record.data = (ProtobufCBinaryData){ size, block->data };
	index_put(txn->batch, key_of_inline(block->node.key), &record.base);
	return block;
}

/* The inline records of one block of an object. As they are gathered each time, there are few. */
struct sources {
	size_t count;
	struct source {
		const struct extent *extent;
		uint8_t block[STORE_BLOCK];
	} at[2];
};

static MAY_WAIT int load_source(struct txn *txn, struct source *source)
{
	const struct extent *extent = source->extent;
	const struct new_block *fresh =
		tree_item(tree_find(&txn->inlines, extent->address, 0), struct new_block, node);

	if (!fresh)
		return inline_read(txn->store->kv, extent, source->block);
	memcpy(source->block + extent->summed.start % STORE_BLOCK, fresh->data,
	       summed_size(extent));
	return 0;
}

static struct source *find_source(struct sources *sources, uint64_t address)
{
	for (size_t i = 0; i < sources->count; i++)
		if (sources->at[i].extent->address == address)
			return &sources->at[i];
	return NULL;
}

static bool source_is_sound(const struct source *source)
{
	const struct extent *extent = source->extent;

	return checksum_verify(source->block + extent->summed.start % STORE_BLOCK,
			       extent->summed.start, summed_size(extent), extent->sums);
}

/* Extents keep their own versions, and only share the bytes. A damaged block is left as it is. */
static MAY_WAIT int gather(struct txn *txn, struct open_window *open, struct extent *first,
			   const struct extent *end)
{
	struct range summed = { WINDOW_SIZE, 0 };
	uint8_t merged[STORE_BLOCK] = { 0 };
	struct sources sources;

	sources.count = 0;
	for (const struct extent *extent = first; extent < end; extent++) {
		if (!extent_is_inline(extent) || find_source(&sources, extent->address))
			continue;
		if (sources.count == ARRAY_SIZE(sources.at))
			return 0;
		sources.at[sources.count++].extent = extent;
	}
	if (sources.count < 2)
		return 0;
	for (size_t i = 0; i < sources.count; i++) {
		int err = load_source(txn, &sources.at[i]);
		if (err)
			return err == -EUCLEAN ? 0 : err;
	}

	for (const struct extent *extent = first; extent < end; extent++) {
		const struct source *source = find_source(&sources, extent->address);
		size_t at = extent->live.start % STORE_BLOCK;

		if (!source)
			continue;
		memcpy(merged + at, source->block + at, extent->live.end - extent->live.start);
		summed.start = min_u64(summed.start, extent->live.start);
		summed.end = extent->live.end;
	}

	const uint8_t *data = merged + summed.start % STORE_BLOCK;
	uint32_t sum = checksum(data, summed.end - summed.start);

	if (!source_is_sound(&sources.at[0]) || !source_is_sound(&sources.at[1]))
		return 0;

	const struct new_block *block = put_block(txn, data, summed.end - summed.start, sum);

	ranges_add(&open->held, (struct range){ block->node.key, block->node.key + 1 });
	for (struct extent *extent = first; extent < end; extent++) {
		if (!extent_is_inline(extent))
			continue;
		extent->address = block->node.key;
		extent->summed = summed;
		extent->sums = &block->sum;
	}
	return 0;
}

MAY_WAIT int inline_add(struct txn *txn, struct open_window *window, struct extent extent,
			const uint8_t *data)
{
	uint64_t start = round_down(extent.live.start, STORE_BLOCK);

	extent.address = put_block(txn, data, summed_size(&extent), extent.sums[0])->node.key;
	txn_add_extent(window, &extent);

	struct extent *extents = window->window.extents;
	size_t first = window_seek(&window->window, start), end = first;

	while (end < window->window.count && extents[end].live.start < start + STORE_BLOCK)
		end++;
	return gather(txn, window, extents + first, extents + end);
}

void inline_drop(struct txn *txn, struct range addresses)
{
	for (uint64_t address = addresses.start; address < addresses.end; address++) {
		index_delete(txn->batch, key_of_inline(address));
		txn->totals.inline_blocks--;
	}
}

void inline_forget(struct txn *txn)
{
	for (struct tree_node *node; (node = tree_first(&txn->inlines));) {
		tree_remove(&txn->inlines, node);
		free(container_of(node, struct new_block, node));
	}
}
