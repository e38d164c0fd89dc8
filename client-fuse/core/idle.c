#include "client-fuse/core/idle.h"

#include "client-fuse/core/recall.h"

#define SHED_PER_TURN 64
#define PROMISE_POLL (10 * MSEC)

/* Other inodes may be open without the core knowing, and pages are dear to fetch again. */
static bool must_stay(const struct node *node)
{
	return node->lookups &&
	       (!node->record || !S_ISREG(node->record->mode) || node->user_cached);
}

static bool is_spent(const struct node *node)
{
	if (node->handing_over && node->owned)
		return true;
	if (node->lookups || !node->held)
		return false;
	if (node->unlinked || !node->record)
		return true;
	/* One that is owned and was never looked up has been fetched to be changed. */
	return !S_ISDIR(node->record->mode) && (node->looked_up_at || !node->owned);
}

static MAY_WAIT void shed(struct node *node)
{
	node->handing_over = false;
	recall_surrender(node_ref(node));
	if (node->references > 1 || node->attributes || node->readable.count || must_stay(node))
		node_put(node);
	else
		node_discard(node);
}

static struct node *next_to_shed(struct core *core)
{
	if (!list_empty(&core->spent))
		return list_first(&core->spent, struct node, in_idle);
	return core->idle_count > core->settings->client_cached_inodes
		       ? list_first(&core->idle, struct node, in_idle)
		       : NULL;
}

static void run_shedder(void *arg)
{
	struct core *core = arg;
	struct node *node;

	CORE_ENTER(core);
	for (unsigned turn = 1; !core->stopping && (node = next_to_shed(core)); turn++) {
		/* Without its lease the client would not hear of a new owner. */
		if (node->lookups && clock_now() < node->named_until)
			core_pause(core, PROMISE_POLL);
		else
			shed(node);
		if (turn % SHED_PER_TURN == 0)
			fiber_yield();
	}
	core->shedding = false;
}

void idle_add(struct node *node)
{
	struct core *core = node->core;

	if (!node->lookups && (core->stopping || !node_is_held(node))) {
		node_discard(node);
		return;
	}
	if (must_stay(node) || core->stopping)
		return;
	node->idle = !is_spent(node);
	core->idle_count += node->idle;
	list_append(node->idle ? &core->idle : &core->spent, &node->in_idle);
	if (!core->shedding && next_to_shed(core)) {
		core->shedding = true;
		fiber_spawn(run_shedder, core);
	}
}

void idle_hand_over(struct node *node)
{
	if (!node->owned || !S_ISREG(node->record->mode))
		return;
	node->handing_over = true;
	node_put(node_ref(node));
}

void idle_remove(struct node *node)
{
	node->core->idle_count -= node->idle;
	node->idle = false;
	list_remove(&node->in_idle);
}
