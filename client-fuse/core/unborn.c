#include "client-fuse/core/unborn.h"

#include "client-fuse/core/flush.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/transfer.h"

/* An OST that fails or fills up gets new files for this much longer. */
#define OFFER_LIFETIME (500 * MSEC)

void unborn_take_offer(struct core *core, const uint32_t *targets, size_t count)
{
	struct offer *offer = &core->offer;

	offer->count = min_u64(count, OPS_MAX_OFFERED);
	for (size_t i = 0; i < offer->count; i++)
		offer->targets[i] = targets[i];
	offer->until = clock_now() + OFFER_LIFETIME;
}

/* In the order of their ids, so that one offer carries on where the last ended. */
static uint32_t take_turn(struct offer *offer)
{
	uint32_t next = offer->targets[0];

	for (size_t i = 1; offer->last && i < offer->count; i++)
		if (offer->targets[i] - offer->last - 1 < next - offer->last - 1)
			next = offer->targets[i];
	return offer->last = next;
}

static void fetch_root(void *arg)
{
	struct core *core = ((struct node *)arg)->core;
	struct attributes attributes;

	CORE_ENTER(core);
	SCOPED(node) struct node *root = arg;

	node_getattr(root, NULL, &attributes);
	core_pause(core, OFFER_LIFETIME);
	core->offer.fetching_root = false;
}

/* How much of a new file is sure to lie on an OST that this client chooses. */
static uint64_t first_unit(const struct node *dir)
{
	struct core *core = dir->core;
	uint64_t root = volume_root(volume_of(dir->node.key));
	const struct node *source = dir->record->layout ? dir : node_find(core, root);

	if (!source || !source->attributes) {
		if (!core->offer.fetching_root)
			fiber_spawn(fetch_root, node_get(core, root));
		core->offer.fetching_root = true;
		return 0;
	}
	if (!source->record->layout)
		return INODE_STRIPE_SIZE;

	const Sheen__Component *first = source->record->layout->components[0];

	return first->n_indexes || first->pool[0] || component_is_protected(first)
		       ? 0
		       : min_u64(first->stripe_size, first->end);
}

uint32_t unborn_choose(struct node *node, const struct node *dir)
{
	struct offer *offer = &node->core->offer;

	if (offer->count && clock_now() < offer->until)
		node->first_unit = first_unit(dir);
	return node->first_target = node->first_unit ? take_turn(offer) : 0;
}

static bool is_unborn(const struct node *node)
{
	return node->born > node->core->landed;
}

bool unborn_locate(const struct node *node, uint64_t offset, struct place *place)
{
	uint64_t end = min_u64(node->first_unit,
			       min_u64(node->core->settings->client_rpc_size, CORE_MAX_IO));

	if (!is_unborn(node) || !node->first_target || offset >= end)
		return false;
	*place = (struct place){ .target = node->first_target,
				 .offset = offset,
				 .length = end - offset };
	return true;
}

static void send_off(struct chunk *chunk)
{
	struct node *node = chunk->node;
	struct place place = cache_locate(node, chunk->start);

	if (place.target == chunk->place.target && place.offset == chunk->place.offset &&
	    place.length >= chunk->length) {
		chunk->place.object = place.object;
		transfer_queue(chunk);
		return;
	}
	/* Its creation was lost. */
	flush_chunk_ended(chunk, -EIO, NULL);
	waitq_wake_all(&node->changed);
}

void unborn_queue(struct chunk *chunk)
{
	struct core *core = chunk->node->core;

	if (!is_unborn(chunk->node)) {
		send_off(chunk);
		return;
	}
	list_append(&core->unborn_chunks, &chunk->in_queue);
	if (!chunk->charge)
		unborn_hurry(core);
}

void unborn_deliver(struct core *core)
{
	list_for_each(chunk, &core->unborn_chunks, struct chunk, in_queue) {
		if (is_unborn(chunk->node))
			continue;
		list_remove(&chunk->in_queue);
		send_off(chunk);
	}
}

void unborn_hurry(struct core *core)
{
	if (!list_empty(&core->unborn_chunks))
		log_hurry(core, core->logged);
}
