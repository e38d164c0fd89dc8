#include "client-fuse/core/log.h"

#include "client-fuse/core/caps.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/unborn.h"
#include "common/counters.h"
#include "common/log.h"
#include "proto/attributes.h"
#include "proto/rules.h"

#define MAX_ENTRIES 4096
/* Callers wait while the oldest entry is older than this. */
#define MAX_LAG SEC
#define MAX_TOUCHED 4
#define INODE_COST 384

struct entry {
	struct list in_log;
	uint64_t number, made_at, cost;
	Sheen__LogEntry *message;
	bool sending; /* the sender frees the message, should the entry go meanwhile */
	struct node *nodes[MAX_TOUCHED]; /* as many as the message has `inos` */
};

static struct entry *oldest_entry(struct core *core)
{
	return list_first(&core->log, struct entry, in_log);
}

static void drop_landed(struct core *core)
{
	unborn_deliver(core);
	list_for_each(entry, &core->log, struct entry, in_log) {
		if (entry->number > core->landed)
			break;
		list_remove(&entry->in_log);
		core->log_cost -= entry->cost;
		for (size_t i = 0; i < entry->message->n_inos; i++)
			node_put(entry->nodes[i]);
		if (!entry->sending)
			message_free(entry->message);
		free(entry);
	}
	waitq_wake_all(&core->log_moved);
}

/*
 * Tells whether the MDS may destroy an inode with the entry that removes it. A later entry could
 * then not be applied, so there must be none, now or afterwards.
 */
static bool let_go_with(const struct entry *removal)
{
	struct node *removed = removal->nodes[1];

	if (removed->logged != removal->number || removed->lookups || removed->opens ||
	    node_is_uncommitted(removed) || !list_empty(&removed->dirty))
		return false;
	removed->owned = false;
	return true;
}

static MAY_WAIT int send_batch(struct core *core)
{
	Sheen__LogEntry *entries[OPS_MAX_LOG_ENTRIES];
	Sheen__Log batch = SHEEN__LOG__INIT;

	batch.first = oldest_entry(core)->number;
	batch.entries = entries;
	list_for_each(entry, &core->log, struct entry, in_log) {
		if (batch.n_entries == OPS_MAX_LOG_ENTRIES)
			break;
		entry->message->release = entry->message->remove && let_go_with(entry);
		entry->sending = true;
		entries[batch.n_entries++] = entry->message;
	}

	int err = node_call(
		core, NULL,
		&(struct node_call){ OP_LOG, &batch, .flags = CALL_LEASED | CALL_UNORDERED });

	drop_landed(core);
	for (size_t i = 0; i < batch.n_entries && batch.first + i <= core->landed; i++)
		message_free(entries[i]);
	list_for_each(entry, &core->log, struct entry, in_log) {
		if (!entry->sending)
			break;
		entry->sending = false;
	}
	if (core->landed >= batch.first)
		return 0;
	return err ? err : -EPROTO;
}

static bool is_wanted_now(const struct core *core)
{
	return core->awaited > core->landed || core->logged - core->landed >= OPS_MAX_LOG_ENTRIES;
}

static void run_sender(void *arg)
{
	struct core *core = arg;

	CORE_ENTER(core);
	while (!list_empty(&core->log) && !core->stopping) {
		uint64_t due = oldest_entry(core)->made_at + LOG_DELAY;

		if (!is_wanted_now(core) && clock_now() < due) {
			waitq_wait(&core->log_wanted, due);
			continue;
		}

		int err = send_batch(core);

		if (err && !core->stopping) {
			log_error("cannot send changes to the MDS: %s", strerror(-err));
			core_pause(core, SEC);
		}
	}
	log_abandon(core);
	core->log_sender_runs = false;
}

void log_hurry(struct core *core, uint64_t number)
{
	if (core->landed >= number)
		return;
	core->awaited = max_u64(core->awaited, number);
	waitq_wake_all(&core->log_wanted);
}

static MAY_WAIT bool await_entry(struct core *core, uint64_t number, uint64_t deadline)
{
	log_hurry(core, number);
	while (core->landed < number && !waitq_wait(&core->log_moved, deadline))
		continue;
	return core->landed >= number;
}

MAY_WAIT void log_await(struct core *core, uint64_t number)
{
	await_entry(core, number, NEVER);
}

MAY_WAIT void log_await_node(struct node *node)
{
	log_await(node->core, node->logged);
}

MAY_WAIT bool log_flush(struct core *core)
{
	uint64_t landed = core->landed, logged = core->logged;

	await_entry(core, logged, NEVER);
	return landed == logged || core->last_lost <= landed;
}

MAY_WAIT bool log_drain(struct core *core, uint64_t deadline)
{
	return await_entry(core, core->logged, deadline);
}

static MAY_WAIT int reserve_numbers(struct core *core, const struct caller *caller)
{
	SCOPED(message) Sheen__ReserveReply *reply = NULL;
	Sheen__Reserve request = SHEEN__RESERVE__INIT;
	uint64_t client = core->client;

	if (core->next_ino < core->end_ino)
		return 0;
	request.used_up = core->end_ino;

	int err = session_call(core, caller, OP_RESERVE, &request, CALL_LEASED, &reply);

	if (err)
		return client == core->client ? err : 0;
	if (reply->start <= INODE_ROOT || reply->start >= reply->end)
		return -EIO;
	core->next_ino = reply->start;
	core->end_ino = reply->end;
	return 0;
}

/* It inherits no more than the directory has. The name is in its entry and in its link. */
uint64_t log_cost_of(const struct node *dir, const Sheen__Create *create)
{
	return INODE_COST + sheen__inode__get_packed_size(dir->record) + 2 * create->name.len +
	       create->symlink.len;
}

MAY_WAIT int log_make_room(struct core *core, const struct caller *caller, uint64_t cost)
{
	for (;;) {
		int err = session_await_lease(core);
		const struct entry *oldest = oldest_entry(core);

		if (err || core->draining)
			return err ? err : -ENOTCONN;
		if (cost > core->log_window)
			return -ENOSPC;
		if (oldest && (core->logged - core->landed >= MAX_ENTRIES ||
			       (cost && core->log_cost + cost > core->log_window) ||
			       clock_now() > oldest->made_at + MAX_LAG)) {
			await_entry(core, oldest->number, NEVER);
			continue;
		}
		if (!cost || core->next_ino < core->end_ino)
			return 0;

		mutex_lock(&core->reserving);
		err = reserve_numbers(core, caller);
		mutex_unlock(&core->reserving);
		if (err)
			return err;
	}
}

uint64_t log_take_ino(struct core *core)
{
	assert(core->next_ino < core->end_ino);
	return core->next_ino++;
}

void log_add(struct core *core, const struct caller *caller, Sheen__LogEntry entry,
	     struct node *const *nodes, size_t count)
{
	struct entry *added = xcalloc(1, sizeof(*added));
	Sheen__Context context = core_context(core, caller);
	uint64_t inos[MAX_TOUCHED];

	assert(count <= MAX_TOUCHED);
	added->number = ++core->logged;
	added->made_at = clock_now();
	added->cost = entry.create ? log_cost_of(nodes[0], entry.create) : 0;
	core->log_cost += added->cost;
	entry.caller = &context;
	entry.inos = inos;
	for (size_t i = 0; i < count; i++) {
		if (!nodes[i])
			continue;
		nodes[i]->logged = added->number;
		if (entry.setattr && entry.setattr->mtime)
			nodes[i]->logged_mtime = added->number;
		added->nodes[entry.n_inos] = node_ref(nodes[i]);
		inos[entry.n_inos++] = nodes[i]->node.key;
	}
	added->message = message_copy(&entry.base);
	list_append(&core->log, &added->in_log);
	caps_charge(core, caller, rules_subject_of_entry(&entry), CAP_OPERATIONS, 1);
	counter_add(client_logged_changes, 1);

	if (!core->log_sender_runs)
		fiber_spawn(run_sender, core);
	core->log_sender_runs = true;
	if (is_wanted_now(core))
		waitq_wake_all(&core->log_wanted);
}

void log_for_each_new_inode(struct core *core, void (*visit)(void *arg, const struct node *node),
			    void *arg)
{
	list_for_each(entry, &core->log, struct entry, in_log)
		if (entry->message->create)
			visit(arg, entry->nodes[1]);
}

/* While the node is owned, only the log changes these parts. Writers change the rest. */
void log_carry_over(const struct node *node, Sheen__Inode *record)
{
	Sheen__Inode *own = node->record;

	if (!log_has_changes_of(node))
		return;

	Sheen__Link **links = record->links;
	size_t link_count = record->n_links;

	record->links = own->links;
	record->n_links = own->n_links;
	own->links = links;
	own->n_links = link_count;
	record->nlink = own->nlink;
	attributes_copy(record, own);

	if (S_ISDIR(own->mode))
		record->size = own->size;
	if (S_ISDIR(own->mode) || node->logged_mtime > node->core->landed)
		time_assign(record->mtime, own->mtime);
	if (time_is_after(own->ctime, record->ctime))
		time_assign(record->ctime, own->ctime);
	if (own->atime_since > record->atime_since) {
		time_assign(record->atime, own->atime);
		record->atime_since = own->atime_since;
	}
}

void log_abandon(struct core *core)
{
	if (core->landed == core->logged)
		return;
	log_error("the last %" PRIu64 " changes to names and attributes are lost",
		  core->logged - core->landed);
	list_for_each(entry, &core->log, struct entry, in_log) {
		for (size_t i = 0; i < entry->message->n_inos; i++) {
			struct node *node = entry->nodes[i];

			/* So that whatever the MDS has replaces it. */
			node->record->change = 0;
			node->unlinked = false;
			flush_note_loss(node, -EIO, RANGE_END);
		}
	}
	core->landed = core->last_lost = core->logged;
	drop_landed(core);
}
