#include "client-fuse/core/lease.h"

#include <unistd.h>

#include "client-fuse/core/cache.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/session.h"

#define INTRODUCTION_POLL (200 * USEC)

static struct range whole_pages(struct range range)
{
	uint64_t page = getpagesize();

	return (struct range){ round_down(range.start, page),
			       range.end == RANGE_END ? RANGE_END : round_up(range.end, page) };
}

MAY_WAIT int lease_pin(struct pin *pin, struct node *node, const struct caller *caller,
		       struct range range, bool write)
{
	Sheen__Acquire request = SHEEN__ACQUIRE__INIT;
	struct core *core = node->core;

	range = whole_pages(range);
	request.ino = node->node.key;
	request.start = range.start;
	request.end = range.end;
	request.write = write;
	for (;;) {
		int err = session_await_lease(core);

		if (err)
			return err;
		if (node->truncating)
			waitq_wait(&node->changed, NEVER);
		else if (ranges_cover(write ? &node->writable : &node->readable, range))
			break;
		else
			err = node_call(
				core, caller,
				&(struct node_call){ .opcode = OP_ACQUIRE, .request = &request });
		if (err)
			return err;
	}
	*pin = (struct pin){ .node = node,
			     .range = range,
			     .write = write,
			     .client = core->client,
			     .serial = ++node->pins_taken };
	list_append(&node->pins, &pin->in_node);
	return 0;
}

void pin_cleanup(struct pin *pin)
{
	if (!pin->node)
		return;
	list_remove(&pin->in_node);
	waitq_wake_all(&pin->node->changed);
	pin->node = NULL;
}

bool lease_pin_holds(const struct pin *pin)
{
	return pin->client == pin->node->core->client;
}

static bool has_earlier_reader(const struct node *node, struct range range, uint64_t serial)
{
	list_for_each(pin, &node->pins, struct pin, in_node)
		if (!pin->write && pin->serial <= serial && range_overlaps(pin->range, range))
			return true;
	return false;
}

MAY_WAIT void lease_await_readers(struct node *node, struct range range)
{
	for (uint64_t serial = node->pins_taken; has_earlier_reader(node, range, serial);)
		waitq_wait(&node->changed, NEVER);
}

void lease_end_cover(struct node *node)
{
	struct node *dir = node->cover;

	node->cover = NULL;
	list_remove(&node->in_cover);
	node_cleanup(&dir);
}

static void take_ownership(struct node *node)
{
	node->owned = node->attributes = true;
	node->directory.leased = S_ISDIR(node->record->mode);
	node->directory.complete |= node->directory.leased && !node->record->size;
	node->was_covered = false;
	lease_end_cover(node);
}

bool lease_accept(struct node *node, const Sheen__Grant *grant)
{
	struct range range = { grant->start, grant->end };
	bool may_change = grant->sequence > node->core->halted_at;

	node->registered = true;
	node->sequence = max_u64(node->sequence, grant->sequence);
	if (grant->sequence <= node->recalled)
		return false;
	node->held = true;
	/* A grant on a directory comes with no record. */
	node->attributes |= grant->attributes && node->record;
	node->directory.leased |= grant->names;
	if (grant->owned && node->record && may_change)
		take_ownership(node);
	if (range.start >= range.end)
		return true;
	ranges_add(&node->readable, range);
	if (!grant->write || !may_change)
		return !grant->write;
	ranges_add(&node->writable, range);
	if (node->write_epoch != node->core->epoch || grant->sequence > node->write_grant) {
		node->write_epoch = node->core->epoch;
		node->write_grant = grant->sequence;
	}
	return true;
}

void lease_accept_cover(struct node *node, struct node *dir, const Sheen__Grant *grant)
{
	if (grant->sequence <= node->recalled || (node->cover && node->cover != dir) ||
	    S_ISDIR(node->record->mode))
		return;
	if (!node->cover) {
		node->cover = node_ref(dir);
		list_append(&dir->directory.unvisited, &node->in_cover);
	}
	node->attributes = node->was_covered = true;
	ranges_add(&node->readable, RANGE_ALL);
}

void lease_assume_birthright(struct node *node, bool write)
{
	node->held = node->registered = true;
	take_ownership(node);
	if (!write)
		return;
	ranges_add(&node->readable, RANGE_ALL);
	ranges_add(&node->writable, RANGE_ALL);
	node->write_epoch = node->core->epoch;
}

void lease_drop(struct node *node)
{
	node->held = node->attributes = node->owned = node->was_covered = false;
	lease_end_cover(node);
	directory_forget_all(node);
	ranges_cleanup(&node->readable);
	ranges_cleanup(&node->writable);
	ranges_cleanup(&node->recalled_readable);
	ranges_cleanup(&node->recalled_writable);
	cache_drop(node, RANGE_ALL, true);
}

/* Tells whether the user has the inode. It may be about to, from an answer that is on its way. */
static MAY_WAIT bool drop_user_attributes(struct node *node)
{
	struct core *core = node->core;
	const struct core_hooks *hooks = &core->config.hooks;

	if (hooks->drop_attributes)
		promise_await_newborn(node);
	while (hooks->drop_attributes) {
		monitor_leave(&core->monitor);

		bool known = hooks->drop_attributes(hooks->owner, node->node.key);

		monitor_enter(&core->monitor);
		if (known || !node->lookups || clock_now() >= node->introduced_until ||
		    !core_pause(core, INTRODUCTION_POLL))
			return known;
	}
	return true;
}

MAY_WAIT void lease_drop_user_cache(struct node *node, bool attributes, struct range range)
{
	struct core *core = node->core;
	const struct core_hooks *hooks = &core->config.hooks;
	bool data = node->user_cached && range.start < range.end && hooks->drop_data;

	if ((attributes && !drop_user_attributes(node)) || !data)
		return;
	monitor_leave(&core->monitor);
	hooks->drop_data(hooks->owner, node->node.key, range);
	monitor_enter(&core->monitor);
}

static uint64_t *pairs_of(const struct ranges *held, const struct ranges *recalled, size_t *count)
{
	uint64_t *pairs = xcalloc(held->count + recalled->count + 1, sizeof(struct range));

	*count = 0;
	for (size_t i = 0; i < held->count + recalled->count; i++) {
		struct range range = i < held->count ? held->at[i] : recalled->at[i - held->count];

		pairs[(*count)++] = range.start;
		pairs[(*count)++] = range.end;
	}
	return pairs;
}

Sheen__Holding *lease_describe(const struct node *node)
{
	if (!node->held)
		return NULL;

	Sheen__Holding *holding = xmalloc(sizeof(*holding));

	sheen__holding__init(holding);
	holding->ino = node->node.key;
	/* A recall that is under way may not have reached the user's cache yet. */
	holding->attributes = node->attributes || node->recalling;
	holding->names = node->directory.leased;
	holding->covers = directory_covers_any(&node->directory);
	holding->owned = node->owned || log_has_changes_of(node);
	holding->readable =
		pairs_of(&node->readable, &node->recalled_readable, &holding->n_readable);
	holding->writable =
		pairs_of(&node->writable, &node->recalled_writable, &holding->n_writable);
	return holding;
}

MAY_WAIT void lease_lose_all(struct core *core)
{
	SCOPED(heap) struct node **nodes = NULL;
	size_t count = 0, capacity = 0;

	node_restart_sequences(core);
	log_abandon(core);
	/* None may go before the user has dropped it. */
	for (struct node *node = node_after(core, 0); node;
	     node = node_after(core, node->node.key)) {
		if (count == capacity)
			nodes = xrealloc(nodes, (capacity = 2 * capacity + 64) * sizeof(void *));
		nodes[count++] = node_ref(node);
	}
	for (size_t i = 0; i < count; i++) {
		/* The MDS may have been restored, and have an older record. */
		if (nodes[i]->record)
			nodes[i]->record->change = 0;
		flush_abandon(nodes[i]);
		lease_drop(nodes[i]);
	}
	for (size_t i = 0; i < count; i++) {
		SCOPED(node) struct node *node = nodes[i];

		promise_take_back_all(node);
		lease_drop_user_cache(node, true, RANGE_ALL);
	}
}
