#include "client-fuse/core/node.h"

struct count {
	struct tree_node node; /* object, shard */
	Sheen__ObjectId object;
	Sheen__ObjectUsage usage;
};

uint64_t usage_stored(const struct node *node)
{
	return node->record->usage ? node->record->usage->blocks * USAGE_BLOCK : 0;
}

uint64_t usage_bytes(const struct node *node, uint64_t size, const Sheen__InodeState *state)
{
	uint64_t most = round_up(size, USAGE_BLOCK);
	uint64_t bytes = min_u64(usage_stored(node), most);

	/* In a file that seems sparse, tar takes what it cannot read for a hole. */
	if (node->record->n_gone)
		return most;
	bytes += min_u64(node->usage.touched - node->usage.committed, most - bytes);
	/* Programs take a file with no blocks for one hole, and would not read it. */
	if (!bytes && state && state->pending_mtime)
		return min_u64(USAGE_BLOCK, most);
	return bytes;
}

void usage_note_write(struct node *node, struct range range)
{
	struct usage *usage = &node->usage;
	uint64_t start = round_down(range.start, USAGE_BLOCK);

	if (start + USAGE_BLOCK == usage->touched_to)
		start += USAGE_BLOCK;
	usage->touched_to = round_up(range.end, USAGE_BLOCK);
	usage->touched += usage->touched_to - start;
}

void usage_note_count(struct node *node, uint64_t object, uint32_t shard,
		      const Sheen__ObjectUsage *count)
{
	struct count *kept =
		tree_item(tree_find(&node->usage.counts, object, shard), struct count, node);

	if (!kept) {
		kept = xmalloc(sizeof(*kept));
		*kept = (struct count){ .node = { .key = object, .subkey = shard },
					.object = SHEEN__OBJECT_ID__INIT,
					.usage = SHEEN__OBJECT_USAGE__INIT };
		kept->object.id = object;
		kept->object.shard = shard;
		kept->usage.object = &kept->object;
		tree_insert(&node->usage.counts, &kept->node);
		node->usage.objects++;
	}
	if (count->stamp > kept->usage.stamp) {
		kept->usage.blocks = count->blocks;
		kept->usage.stamp = count->stamp;
	}
}

static struct count *take_first(struct usage *usage)
{
	struct count *count = tree_item(tree_first(&usage->counts), struct count, node);

	tree_remove(&usage->counts, &count->node);
	usage->objects--;
	return count;
}

void usage_take_counts(struct node *node, Sheen__Commit *request)
{
	request->written = xcalloc(node->usage.objects + 1, sizeof(void *));
	while (node->usage.objects)
		request->written[request->n_written++] = &take_first(&node->usage)->usage;
}

void usage_free_counts(Sheen__Commit *request)
{
	for (size_t i = 0; i < request->n_written; i++)
		free(container_of(request->written[i], struct count, usage));
	free(request->written);
}

void usage_free(struct node *node)
{
	while (node->usage.objects)
		free(take_first(&node->usage));
	node->usage.committed = node->usage.touched;
	node->usage.settled = node->usage.paid;
	node->usage.touched_to = 0;
}
