#include "client-fuse/core/flush.h"

#include "client-fuse/core/file.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/rows.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"
#include "client-fuse/core/unborn.h"
#include "common/counters.h"
#include "common/log.h"

#define MAX_UNCOMMITTED_FILES 4096
/* Files that are due this much later are committed along with the first. */
#define GATHERING (20 * MSEC)
/* Records of different ages can form a circle. */
#define MAX_DEPTH 4096
/* Writers are slowed from this backlog on, and most from twice it: by so much for each MiB. */
#define BACKLOG SEC
#define MAX_DELAY (20 * MSEC)
#define LEAST_DELAYED_SIZE (64 * KIB)
/* The timer sees every file in each FLUSH_DELAY, so a backlog that it has not seen since is over.
 */
#define BACKLOG_MEMORY (2 * FLUSH_DELAY)

uint64_t flush_dirty_limit(const struct core *core)
{
	return min_u64(core->settings->client_write_behind, buf_pool_size(core->config.pool) / 2);
}

bool flush_may_linger(const struct core *core)
{
	return core->dirty_bytes < flush_dirty_limit(core) / 2;
}

static void note_backlog(struct core *core, uint64_t backlog, uint64_t now)
{
	if (backlog < core->backlog && now < core->backlog_seen_at + BACKLOG_MEMORY)
		return;
	core->backlog = backlog;
	core->backlog_seen_at = now;
}

/* It never waits for the backlog itself, which may be that of one OST that is away. */
static MAY_WAIT void slow_down(struct core_file *file, size_t size)
{
	struct core *core = file->node->core;

	if (core->backlog <= BACKLOG || !core->uncommitted_count ||
	    clock_now() >= core->backlog_seen_at + BACKLOG_MEMORY || job_may_write_past_limit(file))
		return;

	uint64_t per_mib = MAX_DELAY * min_u64(core->backlog - BACKLOG, BACKLOG) / BACKLOG;

	counter_add(client_slowed_writes, 1);
	core_pause(core, per_mib * max_u64(size, LEAST_DELAYED_SIZE) / MIB);
}

MAY_WAIT int flush_throttle(struct core_file *file, size_t size)
{
	struct node *node = file->node;
	struct core *core = node->core;

	slow_down(file, size);
	while (!core->draining && !core->stopping &&
	       ((core->dirty_bytes >= flush_dirty_limit(core) && !job_may_write_past_limit(file)) ||
		(core->uncommitted_count >= MAX_UNCOMMITTED_FILES && !node_is_uncommitted(node)))) {
		flush_seal(node);
		unborn_hurry(core);
		waitq_wait(&core->cleaned, NEVER);
	}
	return core->draining || core->stopping ? -ENOTCONN : 0;
}

void flush_seal(struct node *node)
{
	struct chunk *tail = node->tail;

	node->tail = NULL;
	if (tail && tail->place.protected)
		rows_queue(tail);
	else if (tail && tail->place.object)
		transfer_queue(tail);
	else if (tail)
		unborn_queue(tail);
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
	job_hold(chunk, JOB_DIRTY, chunk->memory);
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
		if (chunk->target)
			chunk->target->settled += chunk->charge;
		for (size_t i = 0; i < ARRAY_SIZE(chunk->charged); i++)
			if (chunk->charged[i])
				chunk->charged[i]->settled += chunk->charge;
		if (count)
			usage_note_count(node, chunk->place.object, chunk->place.shard, count);
		else if (err && chunk->charge)
			flush_note_loss(node, err, chunk->start);
	}
	chunk_hide(chunk);
	chunk->state = err ? CHUNK_FAILED : CHUNK_WRITTEN;
	chunk->err = err;
	core->dirty_bytes -= chunk->memory;
	job_release(chunk);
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
	node->usage.settled = node->usage.paid;
	list_remove(&node->in_uncommitted);
	core->uncommitted_count--;
	waitq_wake_all(&core->cleaned);
	node_put(node);
}

/* The commit of a file's writes up to one moment. */
struct commit {
	struct node *node;
	Sheen__Commit request;
	Sheen__Time written_at;
	uint64_t writes, began;
	uint64_t touched, paid; /* the running totals of the node's usage */
	uint64_t client;
};

static void plan_commit(struct commit *commit, struct node *node)
{
	*commit = (struct commit){
		node,	     SHEEN__COMMIT__INIT, node->written_at, node->writes,
		clock_now(), node->usage.touched, node->usage.paid, node->core->client
	};
	commit->request.ino = node->node.key;
	commit->request.size = node->written_size;
	commit->request.mtime = &commit->written_at;
}

/* Once those writes have been answered, and under the node's `committing`. */
static void begin_commit(struct commit *commit)
{
	struct node *node = commit->node;

	usage_take_counts(node, &commit->request);
	rows_begin_commit(node, &commit->request);
	commit->request.lost = !list_empty(&node->in_losses);
	if (commit->request.lost)
		commit->request.size = min_u64(commit->request.size, node->lost_from);
	commit->request.lost |= node->diverged;
	node->diverged = false;
}

static MAY_WAIT int send_commit(struct core *core, enum opcode opcode, void *request)
{
	return node_call(core, NULL,
			 &(struct node_call){ opcode, request, .flags = CALL_ONCE | CALL_LEASED });
}

static void end_commit(struct commit *commit, int err)
{
	struct node *node = commit->node;

	usage_free_counts(&commit->request);
	rows_end_commit(node, &commit->request, commit->client);
	node->usage.committed = max_u64(node->usage.committed, commit->touched);
	node->usage.settled = max_u64(node->usage.settled, commit->paid);
	if (err && node->committed_writes < commit->writes) {
		log_error("cannot commit the size of inode %" PRIu64 ": %s", node->node.key,
			  strerror(-err));
		flush_note_loss(node, -EIO, node->record->size);
	}
	node->uncommitted_since = max_u64(node->uncommitted_since, commit->began);
	mark_committed(node, commit->writes);
}

static MAY_WAIT void commit_writes(struct node *node)
{
	uint64_t counter = node->core->write_counter;
	const struct chunk *oldest;
	struct commit commit;

	if (!node_is_uncommitted(node))
		return;
	plan_commit(&commit, node);
	flush_seal(node);
	log_hurry(node->core, node->born);
	while ((oldest = list_first(&node->dirty, struct chunk, in_list)) &&
	       oldest->version.counter <= counter)
		waitq_wait(&node->changed, NEVER);

	mutex_lock(&node->committing);
	if (node->committed_writes < commit.writes) {
		begin_commit(&commit);
		end_commit(&commit, send_commit(node->core, OP_COMMIT, &commit.request));
	}
	mutex_unlock(&node->committing);
}

MAY_WAIT void flush_node(struct node *node)
{
	flush_seal(node);
	rows_release(node, false);
	list_for_each(chunk, &node->dirty, struct chunk, in_list)
		if (chunk->lingers_until)
			transfer_hurry(chunk->target);
	commit_writes(node);
}

/* Small files whose data has all arrived, each with a reference and its `committing`. */
struct commits {
	uint64_t client;
	size_t count;
	struct commit at[OPS_MAX_COMMITS];
};

static bool may_share_commit(const struct node *node)
{
	return node->owned && list_empty(&node->dirty) && !node->committing.held &&
	       node->usage.objects == 1;
}

static void commit_together(void *arg)
{
	SCOPED(heap) struct commits *commits = arg;
	struct core *core = commits->at[0].node->core;
	Sheen__Commit *requests[OPS_MAX_COMMITS];
	Sheen__CommitMany request = SHEEN__COMMIT_MANY__INIT;

	CORE_ENTER(core);
	request.commits = requests;
	for (; request.n_commits < commits->count; request.n_commits++)
		requests[request.n_commits] = &commits->at[request.n_commits].request;

	/* After an eviction the writes are lost, and the files may have been written again. */
	uint64_t client = commits->client;
	int shared_err =
		client == core->client ? send_commit(core, OP_COMMIT_MANY, &request) : -EIO;

	for (size_t i = 0; i < commits->count; i++) {
		SCOPED(node) struct node *node = commits->at[i].node;
		int err = shared_err && client == core->client
				  ? send_commit(core, OP_COMMIT, requests[i])
				  : shared_err;

		end_commit(&commits->at[i], err);
		mutex_unlock(&node->committing);
	}
}

static void send_together(struct commits **commits)
{
	if (*commits)
		fiber_spawn(commit_together, *commits);
	*commits = NULL;
}

static void add_commit(struct commits **commits, struct node *node)
{
	if (!*commits) {
		*commits = xmalloc(sizeof(**commits));
		(*commits)->count = 0;
		(*commits)->client = node->core->client;
	}

	struct commit *commit = &(*commits)->at[(*commits)->count++];

	mutex_lock(&node->committing);
	plan_commit(commit, node_ref(node));
	begin_commit(commit);
	if ((*commits)->count == OPS_MAX_COMMITS)
		send_together(commits);
}

static void flush_in_background(void *arg)
{
	CORE_ENTER(((struct node *)arg)->core);
	SCOPED(node) struct node *node = arg;

	commit_writes(node);
	node->flushing = false;
}

static void start_commit(struct commits **commits, struct node *node)
{
	if (!node->flushing && may_share_commit(node)) {
		add_commit(commits, node);
	} else if (!node->flushing) {
		node->flushing = true;
		fiber_spawn(flush_in_background, node_ref(node));
	}
}

void flush_hurry(struct core *core, uint64_t before)
{
	struct commits *commits = NULL;

	list_for_each(node, &core->uncommitted, struct node, in_uncommitted) {
		if (node->uncommitted_since >= before)
			continue;
		flush_seal(node);
		rows_release(node, false);
		/* A small file waits for its data, to share a commit at the next call. */
		if (!node->committing.held && (list_empty(&node->dirty) || !cache_is_small(node)))
			start_commit(&commits, node);
	}
	send_together(&commits);
}

/* Runs while any file is uncommitted. */
static void run_flush_timer(void *arg)
{
	struct core *core = arg;
	struct commits *commits = NULL;
	struct node *node;

	CORE_ENTER(core);
	while ((node = list_first(&core->uncommitted, struct node, in_uncommitted))) {
		uint64_t now = clock_now();

		if (now + GATHERING < node->flush_due) {
			send_together(&commits);
			fiber_sleep(node->flush_due - now);
			continue;
		}
		list_remove(&node->in_uncommitted);
		list_append(&core->uncommitted, &node->in_uncommitted);
		node->flush_due = now + FLUSH_DELAY;
		note_backlog(core, now - node->uncommitted_since, now);
		flush_seal(node);
		rows_release(node, true);
		start_commit(&commits, node);
	}
	send_together(&commits);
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
	node->user_size = max_u64(node->user_size, end);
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
	rows_release(node, false);
	flush_note_loss(node, -EIO, node->record->size);
	usage_free(node);
	rows_forget(node);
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
