#include "client-fuse/core/flush.h"

#include "client-fuse/core/log.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"
#include "common/counters.h"
#include "common/log.h"

#define MAX_UNCOMMITTED_FILES 1024
/* Records of different ages can form a circle. */
#define MAX_DEPTH 4096
/* Writers are slowed from this backlog on, and most from twice it: by so much for each MiB. */
#define BACKLOG SEC
#define MAX_DELAY (20 * MSEC)
#define LEAST_DELAYED_SIZE (64 * KIB)
/* The timer sees every file in each FLUSH_DELAY, so a backlog that it has not seen since is over.
 */
#define BACKLOG_MEMORY (2 * FLUSH_DELAY)

static uint64_t dirty_limit(const struct core *core)
{
	return min_u64(core->settings->client_write_behind, buf_pool_size(core->config.pool) / 2);
}

static void note_backlog(struct core *core, uint64_t backlog, uint64_t now)
{
	if (backlog < core->backlog && now < core->backlog_seen_at + BACKLOG_MEMORY)
		return;
	core->backlog = backlog;
	core->backlog_seen_at = now;
}

/* It never waits for the backlog itself, which may be that of one OST that is away. */
static MAY_WAIT void slow_down(struct core *core, size_t size)
{
	if (core->backlog <= BACKLOG || !core->uncommitted_count ||
	    clock_now() >= core->backlog_seen_at + BACKLOG_MEMORY)
		return;

	uint64_t per_mib = MAX_DELAY * min_u64(core->backlog - BACKLOG, BACKLOG) / BACKLOG;

	counter_add(client_slowed_writes, 1);
	core_pause(core, per_mib * max_u64(size, LEAST_DELAYED_SIZE) / MIB);
}

MAY_WAIT int flush_throttle(struct node *node, size_t size)
{
	struct core *core = node->core;

	slow_down(core, size);
	while (!core->draining && !core->stopping &&
	       (core->dirty_bytes >= dirty_limit(core) ||
		(core->uncommitted_count >= MAX_UNCOMMITTED_FILES && !node_is_uncommitted(node)))) {
		flush_seal(node);
		waitq_wait(&core->cleaned, NEVER);
	}
	return core->draining || core->stopping ? -ENOTCONN : 0;
}

void flush_seal(struct node *node)
{
	if (node->tail)
		transfer_queue(node->tail);
	node->tail = NULL;
}

struct chunk *flush_tail_before(const struct node *node, uint64_t offset)
{
	struct chunk *tail = node->tail;

	if (!tail || tail->start + tail->length != offset || tail->length == tail->place.length)
		return NULL;
	return tail->version.grant == node->write_grant && tail->version.epoch == node->write_epoch
		       ? tail
		       : NULL;
}

void flush_add_chunk(struct chunk *chunk, bool stay_back)
{
	struct node *node = chunk->node;
	struct core *core = node->core;
	const struct chunk *before = flush_tail_before(node, chunk->start);

	flush_seal(node);
	chunk->state = CHUNK_DIRTY;
	chunk->version.epoch = node->write_epoch;
	chunk->version.grant = node->write_grant;
	chunk->version.counter = before ? before->version.counter : ++core->write_counter;
	core->dirty_bytes += chunk->memory;
	list_append(&node->dirty, &chunk_get(chunk)->in_list);
	node->tail = chunk;
	if (!stay_back)
		flush_seal(node);
}

void flush_note_loss(struct node *node, int err, uint64_t offset)
{
	if (list_empty(&node->in_losses)) {
		list_append(&node->core->losses, &node_ref(node)->in_losses);
		node->lost_from = offset;
	}
	node->lost_from = min_u64(node->lost_from, offset);
	node->error = err;
	node->errors++;
}

int flush_report_loss(struct node *node)
{
	if (list_empty(&node->in_losses))
		return 0;
	node->errors_reported = node->errors;
	list_remove(&node->in_losses);
	node_put(node);
	return node->error;
}

void flush_chunk_ended(struct chunk *chunk, int err, const Sheen__ObjectUsage *count)
{
	struct node *node = chunk->node;
	struct core *core = node->core;

	if (chunk->client == core->client) {
		chunk->target->settled += chunk->charge;
		if (!err)
			usage_note_count(node, chunk->place.object, chunk->place.shard, count);
		else if (chunk->charge)
			flush_note_loss(node, err, chunk->start);
	}
	chunk_hide(chunk);
	chunk->state = err ? CHUNK_FAILED : CHUNK_WRITTEN;
	chunk->err = err;
	core->dirty_bytes -= chunk->memory;
	waitq_wake_all(&core->cleaned);
	list_remove(&chunk->in_list);
	chunk_put(chunk);
}

/* Writes up to the @writes-th need no more work. */
static void mark_committed(struct node *node, uint64_t writes)
{
	struct core *core = node->core;

	if (writes <= node->committed_writes)
		return;
	node->committed_writes = writes;
	if (node_is_uncommitted(node))
		return;
	node->written_size = node->usage.touched_to = 0;
	list_remove(&node->in_uncommitted);
	core->uncommitted_count--;
	waitq_wake_all(&core->cleaned);
	node_put(node);
}

/* @touched is the running total of the node's usage that the commit covers. */
static MAY_WAIT int commit(struct node *node, Sheen__Commit *request, uint64_t touched)
{
	usage_take_counts(node, request);
	request->lost = !list_empty(&node->in_losses);
	if (request->lost)
		request->size = min_u64(request->size, node->lost_from);

	int err = node_call(
		node->core, NULL,
		&(struct node_call){ OP_COMMIT, request, .flags = CALL_ONCE | CALL_LEASED });

	usage_free_counts(request);
	node->usage.committed = max_u64(node->usage.committed, touched);
	return err;
}

MAY_WAIT void flush_node(struct node *node)
{
	Sheen__Commit request = SHEEN__COMMIT__INIT;
	Sheen__Time written_at = node->written_at;
	uint64_t writes = node->writes, counter = node->core->write_counter;
	uint64_t touched = node->usage.touched, began = clock_now();
	const struct chunk *oldest;

	if (!node_is_uncommitted(node))
		return;
	request.ino = node->node.key;
	request.size = node->written_size;
	request.mtime = &written_at;
	flush_seal(node);
	while ((oldest = list_first(&node->dirty, struct chunk, in_list)) &&
	       oldest->version.counter <= counter)
		waitq_wait(&node->changed, NEVER);

	mutex_lock(&node->committing);
	if (node->committed_writes < writes) {
		int err = commit(node, &request, touched);

		if (err && node->committed_writes < writes) {
			log_error("cannot commit the size of inode %" PRIu64 ": %s", node->node.key,
				  strerror(-err));
			flush_note_loss(node, -EIO, node->record->size);
		}
		node->uncommitted_since = max_u64(node->uncommitted_since, began);
		mark_committed(node, writes);
	}
	mutex_unlock(&node->committing);
}

static void flush_in_background(void *arg)
{
	CORE_ENTER(((struct node *)arg)->core);
	SCOPED(node) struct node *node = arg;

	flush_node(node);
	node->flushing = false;
}

/* Runs while any file is uncommitted. */
static void run_flush_timer(void *arg)
{
	struct core *core = arg;
	struct node *node;

	CORE_ENTER(core);
	while ((node = list_first(&core->uncommitted, struct node, in_uncommitted))) {
		uint64_t now = clock_now();

		if (now < node->flush_due) {
			fiber_sleep(node->flush_due - now);
			continue;
		}
		list_remove(&node->in_uncommitted);
		list_append(&core->uncommitted, &node->in_uncommitted);
		node->flush_due = now + FLUSH_DELAY;
		note_backlog(core, now - node->uncommitted_since, now);
		flush_seal(node);
		if (!node->flushing)
			fiber_spawn(flush_in_background, node_ref(node));
		node->flushing = true;
	}
	core->flush_timer_runs = false;
}

void flush_note_write(struct node *node, uint64_t end)
{
	struct core *core = node->core;

	if (!node_is_uncommitted(node)) {
		node->uncommitted_since = clock_now();
		node->flush_due = node->uncommitted_since + FLUSH_DELAY;
		list_append(&core->uncommitted, &node_ref(node)->in_uncommitted);
		core->uncommitted_count++;
		if (!core->flush_timer_runs)
			fiber_spawn(run_flush_timer, core);
		core->flush_timer_runs = true;
	}
	node->writes++;
	node->closing = false;
	node->written_size = max_u64(node->written_size, end);
	node->written_at = time_from_nanoseconds(clock_wall());
}

static MAY_WAIT int flush_step(void *arg)
{
	CORE_ENTER(((struct node *)arg)->core);
	SCOPED(node) struct node *node = arg;

	flush_node(node);
	return 0;
}

MAY_WAIT void flush_all(struct core *core)
{
	struct group group;

	group_init(&group, 0);
	list_for_each(node, &core->uncommitted, struct node, in_uncommitted)
		group_spawn(&group, flush_step, node_ref(node));
	log_flush(core);
	group_join(&group);
}

/* As far as the records that this client last saw can tell. It asks for those that it lacks. */
static MAY_WAIT bool leads_up_to(struct core *core, uint64_t ino, const struct node *dir)
{
	for (size_t steps = 0; ino != dir->node.key && steps < MAX_DEPTH; steps++) {
		SCOPED(node) struct node *node = node_get(core, ino);
		struct attributes attributes;
		int err = node->record ? 0 : node_getattr(node, NULL, &attributes);

		if (err || !node->record)
			return err != -ESTALE;
		if (ino == core->root || !node->record->n_links)
			return false;
		ino = node->record->links[0]->parent;
	}
	return true;
}

static MAY_WAIT bool may_lie_under(const struct node *node, const struct node *dir)
{
	for (size_t i = 0; node != dir && i < node->record->n_links; i++)
		if (leads_up_to(node->core, node->record->links[i]->parent, dir))
			return true;
	return node == dir;
}

static MAY_WAIT int report_losses_under(struct node *dir)
{
	SCOPED(heap) struct node **lost = NULL;
	size_t count = 0;
	int err = 0;

	/* The list may change while ancestors are asked for. */
	list_for_each(node, &dir->core->losses, struct node, in_losses) {
		if (node->write_opens && !node->closing)
			continue;
		lost = xrealloc(lost, (count + 1) * sizeof(void *));
		lost[count++] = node_ref(node);
	}
	for (size_t i = 0; i < count; i++) {
		SCOPED(node) struct node *node = lost[i];

		if (may_lie_under(node, dir) && flush_report_loss(node))
			err = node->error;
	}
	return err;
}

MAY_WAIT int flush_closed_files(struct node *dir)
{
	struct core *core = dir->core;
	struct group group;

	group_init(&group, 0);
	list_for_each(node, &core->uncommitted, struct node, in_uncommitted)
		if (!node->write_opens || node->closing)
			group_spawn(&group, flush_step, node_ref(node));
	group_join(&group);
	return report_losses_under(dir);
}

void flush_abandon(struct node *node)
{
	if (!node_is_uncommitted(node))
		return;
	log_error("writes to inode %" PRIu64 " are lost, for this client was evicted",
		  node->node.key);
	flush_seal(node);
	flush_note_loss(node, -EIO, node->record->size);
	usage_free(node);
	mark_committed(node, node->writes);
}

static bool has_data_to_deliver(const struct core *core)
{
	return core->uncommitted_count || core->dirty_bytes || core->accepting;
}

MAY_WAIT bool core_drain(struct core *core, uint64_t deadline)
{
	CORE_ENTER(core);

	core->draining = true;
	waitq_wake_all(&core->cleaned);
	while (has_data_to_deliver(core) && !waitq_wait(&core->cleaned, deadline))
		continue;
	return log_drain(core, deadline) && !has_data_to_deliver(core);
}
