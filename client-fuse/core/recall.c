#include "client-fuse/core/recall.h"

#include "client-fuse/core/cache.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/idle.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/session.h"
#include "proto/change.h"

#define CREATE_POLL (10 * MSEC)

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

MAY_WAIT void recall_surrender(struct node *node)
{
	give_up_unasked(node, false);
}

MAY_WAIT void recall_stop_writing(struct node *node)
{
	give_up_unasked(node, true);
}

/*
 * The recall of an unknown inode may have overtaken the answer to its creation. If it were given
 * back it could be destroyed before its maker has opened it, and the kernel would make another.
 */
static void outlast_creates(void *arg)
{
	struct core *core = ((struct node *)arg)->core;

	CORE_ENTER(core);
	uint64_t last = core->last_change;

	while (session_oldest_create(core) <= last && core_pause(core, CREATE_POLL))
		continue;
	node_put(arg);
}

static MAY_WAIT int take_recall(struct core *core, const Sheen__Recall *recall)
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
	if (!node->record && session_oldest_create(core) != NEVER)
		fiber_spawn(outlast_creates, node_ref(node));
	if (recall->unlinked)
		node_mark_unlinked(node);
	else
		give_up(node, recall);
	/* What could not be flushed must not be taken for flushed. */
	return core->stopping ? -ECANCELED : 0;
}

MAY_WAIT int recall_serve(struct lnet_request *request)
{
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	int err = take_recall(request->owner, request->in);

	if (!err)
		lnet_reply(request, &reply.base);
	return err;
}

/* A repeat gets the same answer, or one that does no harm. */
static void uncover(struct node *node, Sheen__UncoverReply *reply)
{
	reply->covered = node->was_covered;
	node->held |= node->was_covered;
	node->registered |= node->was_covered;
	lease_end_cover(node);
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

		recall_surrender(node);
		if ((node->opens || node->unreported) && !node->held)
			return false;
		node->was_covered &= node->held;
		lease_end_cover(node);
	}
	return true;
}

/* Tells whether it could. */
static MAY_WAIT bool yield(struct node *dir)
{
	struct directory *directory = &dir->directory;

	if (any_is_open(&directory->visited) || any_is_open(&directory->unvisited))
		return false;
	recall_surrender(dir);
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

MAY_WAIT int recall_serve_notice(struct lnet_request *request)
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
