#include "client-fuse/core/lease.h"

#include <unistd.h>

#include "client-fuse/core/cache.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/halt.h"
#include "client-fuse/core/idle.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/timings.h"
#include "client-fuse/core/uses.h"
#include "proto/change.h"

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

static void end_cover(struct node *node)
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
	end_cover(node);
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
		return true;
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
	end_cover(node);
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

static bool is_pinned(const struct node *node, struct range range, bool writers_only)
{
	list_for_each(pin, &node->pins, struct pin, in_node)
		if (range_overlaps(pin->range, range) && (pin->write || !writers_only))
			return true;
	return false;
}

static void move_range(struct ranges *from, struct ranges *to, struct range range)
{
	ranges_add_from(to, from, range);
	ranges_remove(from, range);
}

static void give_up_names(struct node *dir, const Sheen__Recall *recall)
{
	for (size_t i = 0; i < recall->n_names; i++) {
		ProtobufCBinaryData name = recall->names[i];

		if (!recall->only_adding && !change_check_name(name))
			promise_take_back(dir, name, promise_end(dir, name));
		directory_forget(dir, name);
	}
	if (recall->all_names) {
		directory_forget_all(dir);
		promise_take_back_all(dir);
	}
}

static MAY_WAIT void give_up(struct node *node, const Sheen__Recall *recall)
{
	struct range range = { recall->start, max_u64(recall->start, recall->end) };
	struct range dropped = recall->keep_reading ? (struct range){ 0 } : range;

	if (recall->attributes) {
		node->attributes = false;
		directory_forget_listing(node);
	}

	move_range(&node->writable, &node->recalled_writable, range);
	move_range(&node->readable, &node->recalled_readable, dropped);

	node->recalling = true;
	give_up_names(node, recall);
	while (is_pinned(node, range, recall->keep_reading))
		waitq_wait(&node->changed, NEVER);
	if (ranges_overlap(&node->recalled_writable, range))
		flush_node(node);
	cache_drop(node, dropped, false);
	/* Or the next write would invalidate pages, and the kernel then ignore a smaller size. */
	if (!node->readable.count)
		node->user_read = false;
	lease_drop_user_cache(node, recall->attributes, dropped);
	ranges_remove(&node->recalled_writable, range);
	ranges_remove(&node->recalled_readable, dropped);
	if (recall->new_owner)
		promise_outlast(node);
	node->recalling = false;
}

static MAY_WAIT void give_up_unasked(struct node *node, bool only_writing)
{
	Sheen__Recall all = SHEEN__RECALL__INIT;

	all.attributes = all.all_names = !only_writing;
	all.keep_reading = only_writing;
	all.end = RANGE_END;
	while (node->recalling && core_pause(node->core, MSEC))
		continue;
	give_up(node, &all);
}

MAY_WAIT void lease_surrender(struct node *node)
{
	give_up_unasked(node, false);
}

MAY_WAIT void lease_stop_writing(struct node *node)
{
	give_up_unasked(node, true);
}

static MAY_WAIT int serve_recall(struct core *core, const Sheen__Recall *recall)
{
	CORE_ENTER(core);

	if (recall->epoch != core->epoch || !recall->ino)
		return -ESTALE;

	SCOPED(node) struct node *node = node_get(core, recall->ino);

	/* A slow recall is sent again. The copy may neither be answered first nor hold a credit. */
	if (node->recalling && !recall->unlinked)
		return -EAGAIN;
	node->recalled = max_u64(node->recalled, recall->sequence);
	node->registered = true;
	if (recall->unlinked)
		node_mark_unlinked(node);
	else
		give_up(node, recall);
	/* What could not be flushed must not be taken for flushed. */
	return core->stopping ? -ECANCELED : 0;
}

/* A repeat gets the same answer, or one that does no harm. */
static void uncover(struct node *node, Sheen__UncoverReply *reply)
{
	reply->covered = node->was_covered;
	node->held |= node->was_covered;
	node->registered |= node->was_covered;
	end_cover(node);
}

static bool any_is_open(const struct list *covered)
{
	list_for_each(node, covered, struct node, in_cover)
		if (node->opens || node->unreported)
			return true;
	return false;
}

/* Each file stays covered until the user has dropped it, for a third client may be changing it. */
static MAY_WAIT bool end_covers(struct list *covered)
{
	while (!list_empty(covered)) {
		SCOPED(node)
		struct node *node = node_ref(list_first(covered, struct node, in_cover));

		lease_surrender(node);
		if ((node->opens || node->unreported) && !node->held)
			return false;
		node->was_covered &= node->held;
		end_cover(node);
	}
	return true;
}

/* Tells whether it could. */
static MAY_WAIT bool yield(struct node *dir)
{
	struct directory *directory = &dir->directory;

	if (any_is_open(&directory->visited) || any_is_open(&directory->unvisited))
		return false;
	lease_surrender(dir);
	while (directory_covers_any(directory))
		if (!end_covers(&directory->unvisited) || !end_covers(&directory->visited))
			return false;
	return true;
}

static MAY_WAIT int take_notice(struct lnet_request *request, Sheen__UncoverReply *uncovered,
				Sheen__YieldReply *yielded)
{
	const Sheen__Notice *notice = request->in;
	struct core *core = request->owner;

	CORE_ENTER(core);
	if (notice->epoch != core->epoch || !notice->ino)
		return -ESTALE;

	SCOPED(node) struct node *node = node_get(core, notice->ino);

	node->recalled = max_u64(node->recalled, notice->sequence);
	if (request->opcode == OP_UNCOVER) {
		uncover(node, uncovered);
		return 0;
	}
	if (request->opcode == OP_YIELD) {
		yielded->busy = !yield(node);
		return core->stopping ? -ECANCELED : 0;
	}
	bool was_owned = node->owned;

	node->owned = false;
	log_flush(core);
	/* A core that is stopping frees idle nodes at once, and names with them. */
	if (was_owned && notice->for_reader && !core->stopping)
		directory_for_each_child(node, idle_hand_over);
	return core->stopping ? -ECANCELED : 0;
}

static MAY_WAIT int serve_notice(struct lnet_request *request)
{
	Sheen__UncoverReply uncovered = SHEEN__UNCOVER_REPLY__INIT;
	Sheen__Empty disowned = SHEEN__EMPTY__INIT;
	Sheen__YieldReply yielded = SHEEN__YIELD_REPLY__INIT;
	int err = take_notice(request, &uncovered, &yielded);

	if (!err)
		lnet_reply(request, request->opcode == OP_UNCOVER ? &uncovered.base
				    : request->opcode == OP_YIELD ? &yielded.base
								  : &disowned.base);
	return err;
}

static Sheen__GlimpseReply glimpse(struct core *core, const Sheen__Glimpse *in, Sheen__Time *time)
{
	CORE_ENTER(core);
	Sheen__GlimpseReply reply = SHEEN__GLIMPSE_REPLY__INIT;
	const struct node *node = node_find(core, in->ino);

	if (node && node_is_uncommitted(node)) {
		*time = node->written_at;
		reply.size = node->written_size;
		reply.mtime = time;
	}
	reply.idle = !node || (node->record && !node->write_opens && list_empty(&node->pins));
	return reply;
}

static MAY_WAIT void flush_for_mds(struct core *core)
{
	CORE_ENTER(core);

	flush_all(core);
}

MAY_WAIT int lease_serve(struct lnet_request *request)
{
	if (request->opcode == OP_FLUSH) {
		Sheen__Empty reply = SHEEN__EMPTY__INIT;

		flush_for_mds(request->owner);
		lnet_reply(request, &reply.base);
		return 0;
	}
	if (request->opcode == OP_GLIMPSE) {
		Sheen__Time time;
		Sheen__GlimpseReply reply = glimpse(request->owner, request->in, &time);

		lnet_reply(request, &reply.base);
		return 0;
	}
	if (request->opcode == OP_UNCOVER || request->opcode == OP_DISOWN ||
	    request->opcode == OP_YIELD)
		return serve_notice(request);
	if (request->opcode == OP_HALT)
		return halt_serve(request);
	if (request->opcode == OP_LOCK_NOTICE)
		return locks_serve(request);
	if (request->opcode == OP_GIVE_BACK)
		return room_serve(request);
	if (request->opcode == OP_IN_USE)
		return uses_serve(request);
	if (request->opcode == OP_END_ALLOWANCE)
		return quota_serve(request);
	if (request->opcode == OP_METRICS)
		return timings_serve(request);
	if (request->opcode != OP_RECALL)
		return -EOPNOTSUPP;

	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	int err = serve_recall(request->owner, request->in);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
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
