#include "client-fuse/core/node.h"

#include "client-fuse/core/access.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/idle.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/places.h"
#include "client-fuse/core/recall.h"
#include "client-fuse/core/rows.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/unborn.h"
#include "common/log.h"

/* An open may follow a lookup this much later, and must still find a file unlinked in between. */
#define LOOKUP_GRACE SEC
#define MAX_ATTRIBUTE_AGE (5 * SEC)
/* From an answer until the thread that asked has woken and applied it. */
#define APPLYING_TIME (50 * MSEC)
#define RELEASE_BATCH 4096
/* A recall may overtake a grant, which is then asked for again; but not so often in a row. */
#define MAX_VOID_GRANTS 256
#define VOID_GRANT_PAUSE (10 * MSEC)

struct release {
	struct list in_core;
	uint64_t ino, sequence;
};

static void send_releases(void *arg)
{
	struct core *core = arg;
	SCOPED(heap) uint64_t *numbers = xcalloc(RELEASE_BATCH, 2 * sizeof(uint64_t));

	CORE_ENTER(core);
	while (!list_empty(&core->releases)) {
		Sheen__Release request = SHEEN__RELEASE__INIT;

		request.inos = numbers;
		request.sequences = numbers + RELEASE_BATCH;
		list_for_each(release, &core->releases, struct release, in_core) {
			if (request.n_inos == RELEASE_BATCH)
				break;
			request.inos[request.n_inos++] = release->ino;
			request.sequences[request.n_sequences++] = release->sequence;
			list_remove(&release->in_core);
			free(release);
		}
		session_call(core, NULL, OP_RELEASE, &request, CALL_ONE_ERA | CALL_UNORDERED, NULL);
	}
	core->releasing = false;
}

static void release_to_mds(struct node *node)
{
	struct core *core = node->core;
	struct release release = { .ino = node->node.key,
				   .sequence = max_u64(node->sequence, node->recalled) };

	/* A grant that is still on its way and that this release ends must not be believed. */
	node->recalled = release.sequence;
	lease_drop(node);
	if (core->stopping || !node->registered)
		return;
	node->registered = false;

	struct release *queued = xmemdup(&release, sizeof(release));

	list_append(&core->releases, &queued->in_core);
	if (!core->releasing)
		fiber_spawn(send_releases, core);
	core->releasing = true;
}

struct node *node_find(struct core *core, uint64_t ino)
{
	return tree_item(tree_find(&core->nodes, ino, 0), struct node, node);
}

struct node *node_after(struct core *core, uint64_t ino)
{
	return tree_item(tree_ceil(&core->nodes, ino, 1), struct node, node);
}

struct node *node_ref(struct node *node)
{
	if (!node->references++)
		idle_remove(node);
	return node;
}

struct node *node_get(struct core *core, uint64_t ino)
{
	struct node *node = node_find(core, ino);

	if (node)
		return node_ref(node);
	node = xcalloc(1, sizeof(*node));
	node->node.key = ino;
	node->core = core;
	node->recalled = core->sequence_floor;
	sheen__time__init(&node->written_at);
	waitq_init(&node->changed);
	list_init(&node->pins);
	list_init(&node->in_idle);
	list_init(&node->in_cover);
	directory_init(&node->directory);
	list_init(&node->names);
	list_init(&node->write_backs);
	list_init(&node->dirty);
	list_init(&node->gathering_rows);
	list_init(&node->troubled);
	list_init(&node->in_uncommitted);
	list_init(&node->in_losses);

	mutex_init(&node->resizing);
	mutex_init(&node->committing);
	tree_insert(&core->nodes, &node->node);
	return node_ref(node);
}

int node_get_known(struct core *core, uint64_t ino, struct node **out)
{
	struct node *node = node_find(core, ino);

	if (!node || !node->record)
		return -ESTALE;
	*out = node_ref(node);
	return 0;
}

static void free_node(struct node *node)
{
	idle_remove(node);
	lease_drop(node);
	directory_forget_child(node);
	tree_remove(&node->core->nodes, &node->node);
	message_free(node->record);
	usage_free(node);
	rows_forget(node);
	places_forget(node);
	free(node->found_as);
	free(node);
}

void node_put(struct node *node)
{
	if (!--node->references)
		idle_add(node);
}

void node_discard(struct node *node)
{
	release_to_mds(node);
	node->core->sequence_floor = max_u64(node->core->sequence_floor, node->recalled);
	free_node(node);
}

void node_cleanup(struct node **node)
{
	if (*node)
		node_put(*node);
}

void core_forget(struct core *core, uint64_t ino, uint64_t lookups)
{
	CORE_ENTER(core);
	struct node *node = node_find(core, ino);

	if (!node)
		return;
	node_ref(node)->lookups -= min_u64(lookups, node->lookups);
	/* Its pages have gone with it. */
	node->user_cached &= node->lookups || node->opens;
	if (node->unlinked && !node->lookups)
		waitq_wake_all(&node->changed);
	node_put(node);
}

/*
 * The user may keep a file long after another node removed its name, so it is not waited for.
 * Other inodes hold no data, and may be open without the core knowing.
 */
static void expire_unlinked(void *arg)
{
	struct core *core = ((struct node *)arg)->core;

	CORE_ENTER(core);
	SCOPED(node) struct node *node = arg;

	while (node->unlinked && !node->opens && !core->stopping) {
		uint64_t due = node->looked_up_at + LOOKUP_GRACE;
		bool forgotten = node->record && !node->lookups;

		if (forgotten || (node->record && !S_ISREG(node->record->mode)))
			break;
		if (clock_now() >= due && node->references == 1 && node->user_cached &&
		    node->readable.count) {
			/* A snapshot may bring the file back with other bytes. */
			recall_surrender(node);
			continue;
		}
		if (clock_now() >= due && node->references == 1) {
			release_to_mds(node);
			break;
		}
		waitq_wait(&node->changed, max_u64(due, clock_now() + 10 * MSEC));
	}
	node->expiring = false;
}

void node_mark_unlinked(struct node *node)
{
	node->unlinked = true;
	if (!node->opens)
		flush_report_loss(node);
	/* The answer to a lookup may still be on its way. */
	if (!node->record)
		node->looked_up_at = clock_now();
	/* The user may have found it by a name that it had kept. */
	node->looked_up_at = max_u64(node->looked_up_at, min_u64(node->named_until, clock_now()));
	if (node->expiring || node->opens)
		return;
	node->expiring = true;
	fiber_spawn(expire_unlinked, node_ref(node));
}

void node_closed(struct node *node)
{
	if (--node->opens)
		return;
	cache_retire(node);
	if (node->unlinked)
		node_mark_unlinked(node);
}

uint64_t node_size(const struct node *node)
{
	return max_u64(node->record->size, node_is_uncommitted(node) ? node->written_size : 0);
}

static struct timespec timespec_of(const Sheen__Time *time)
{
	return (struct timespec){ .tv_sec = time->seconds, .tv_nsec = time->nanoseconds };
}

static void note_size_given(struct node *node, uint64_t size, uint64_t now)
{
	if (S_ISREG(node->record->mode) && size < node->user_size) {
		node->shrunk_size =
			now < node->shrunk_until ? min_u64(node->shrunk_size, size) : size;
		/* An answer that this one has overtaken may have any size. */
		if (node->core->asking_attributes)
			node->shrunk_size = 0;
		node->shrunk_until = now + APPLYING_TIME;
	}
	node->user_size = size;
}

/* @state, if not NULL, has what other clients have written and not committed. */
static void describe(struct node *node, const Sheen__InodeState *state, struct attributes *out)
{
	const Sheen__Inode *record = node->record;
	Sheen__Time atime = access_time(node), mtime = *record->mtime, ctime = *record->ctime;
	uint64_t size = node_size(node), now = clock_now();

	if (node_is_uncommitted(node))
		time_apply_write(&mtime, &ctime, &node->written_at);
	if (state) {
		size = max_u64(size, min_u64(state->pending_size, INT64_MAX));
		if (state->pending_mtime)
			time_apply_write(&mtime, &ctime, state->pending_mtime);
	}
	out->stat = (struct stat){
		.st_ino = record->ino,
		.st_mode = record->mode,
		.st_nlink = record->nlink,
		.st_uid = record->uid,
		.st_gid = record->gid,
		.st_rdev = record->rdev,
		.st_size = (off_t)size,
		.st_blksize = CORE_MAX_IO,
		.st_blocks = (blkcnt_t)(usage_bytes(node, size, state) / 512),
		.st_atim = timespec_of(&atime),
		.st_mtim = timespec_of(&mtime),
		.st_ctim = timespec_of(&ctime),
	};
	out->life = S_ISDIR(record->mode) ? (uint32_t)record->revived : 0;
	out->estimated = node_is_uncommitted(node);
	note_size_given(node, size, now);
	out->smaller_until = size > node->shrunk_size ? node->shrunk_until : 0;
	out->name_valid_for = 0;
	out->valid_for = node->attributes && now < node->core->lease_until
				 ? min_u64((node->core->lease_until - now) / 2, MAX_ATTRIBUTE_AGE)
				 : 0;
}

void node_describe(struct node *node, struct attributes *out)
{
	describe(node, NULL, out);
}

void node_count_lookup(struct node *node)
{
	node->lookups++;
	node->looked_up_at = clock_now();
}

/* Replies overtake each other, so a record replaces only an older one. */
static void take_record(struct node *node, Sheen__InodeState *state)
{
	if (node->record && state->inode->change <= node->record->change)
		return;
	if (state->inode->revived != (node->record ? node->record->revived : 0))
		node->unlinked = !state->inode->nlink;
	log_carry_over(node, state->inode);
	message_free(node->record);
	node->record = state->inode;
	state->inode = NULL;
}

/* The inode that a request names by its number, or 0. */
static uint64_t subject_of(const ProtobufCMessage *request)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(request->descriptor, "ino");

	return field ? *(const uint64_t *)((const char *)request + field->offset) : 0;
}

/* Numbers are never reused, so an inode keeps its type. */
static bool keeps_type(struct core *core, const Sheen__Inode *inode)
{
	const struct node *node = node_find(core, inode->ino);

	return !node || !node->record || !((node->record->mode ^ inode->mode) & S_IFMT);
}

static bool state_is_sound(struct core *core, const Sheen__InodeState *state)
{
	return inode_is_sound(state->inode) && keeps_type(core, state->inode) &&
	       state->pending_size <= INT64_MAX && time_is_valid(state->pending_mtime);
}

static bool is_sound(struct core *core, const Sheen__InodeReply *reply,
		     const struct node_call *call)
{
	uint64_t subject = subject_of(call->request);

	for (size_t i = 0; i < reply->n_inodes; i++)
		if (!state_is_sound(core, reply->inodes[i]))
			return false;
	if (subject)
		return reply->n_inodes && reply->inodes[0]->inode->ino == subject;
	return reply->n_inodes || !call->attributes || call->dir;
}

static void take_first(struct node *node, const Sheen__InodeState *state, struct node_call *call)
{
	if (state->grant && !state->grant->covered)
		node->core->void_grants =
			lease_accept(node, state->grant) ? 0 : node->core->void_grants + 1;
	else if (state->grant && call->named)
		lease_accept_cover(node, call->dir, state->grant);
	if (call->attributes)
		describe(node, state, call->attributes);
	if (call->counts_lookup)
		node_count_lookup(node);
	if (call->dir)
		call->found = node_ref(node);
}

struct node *node_take_listed(struct node *dir, Sheen__DirectoryEntry *entry)
{
	Sheen__InodeState *state = entry->state;

	if (!state || !state->grant || !state_is_sound(dir->core, state) ||
	    state->inode->ino != entry->ino || S_ISDIR(state->inode->mode))
		return NULL;

	struct node *node = node_get(dir->core, entry->ino);

	take_record(node, state);
	if (state->grant->covered)
		lease_accept_cover(node, dir, state->grant);
	else
		lease_accept(node, state->grant);
	return node;
}

void node_decline_listed(struct node *dir, const Sheen__DirectoryEntry *entry)
{
	const Sheen__Grant *grant = entry->state ? entry->state->grant : NULL;

	if (!grant || grant->covered || !entry->ino)
		return;

	SCOPED(node) struct node *node = node_get(dir->core, entry->ino);

	node->registered = true;
	node->sequence = max_u64(node->sequence, grant->sequence);
}

MAY_WAIT int node_call(struct core *core, const struct caller *caller, struct node_call *call)
{
	if (core->void_grants >= MAX_VOID_GRANTS)
		core_pause(core, VOID_GRANT_PAUSE);

	SCOPED(message) Sheen__InodeReply *reply = NULL;

	core->asking_attributes += call->attributes != NULL;
	int err = session_call(core, caller, call->opcode, call->request, call->flags, &reply);
	core->asking_attributes -= call->attributes != NULL;

	if (err == -ENOSPC && (call->opcode == OP_CREATE || call->opcode == OP_LINK))
		core->log_window = 0;
	if (err)
		return err;
	if (!is_sound(core, reply, call) || reply->logged > core->logged) {
		log_error("the MDS answered %s with a malformed inode",
			  op_find(call->opcode)->name);
		return -EIO;
	}
	core->map = max_u64(core->map, reply->map);
	core->log_window = reply->log_window;
	core->landed = max_u64(core->landed, reply->logged);
	if (call->opcode == OP_LOG || reply->n_offered)
		unborn_take_offer(core, reply->offered, reply->n_offered);
	call->existed = reply->existed;
	call->named = call->dir && reply->directory && lease_accept(call->dir, reply->directory);
	for (size_t i = 0; i < reply->n_inodes; i++) {
		Sheen__InodeState *state = reply->inodes[i];

		if (!state->grant && !node_find(core, state->inode->ino) &&
		    (i || !call->attributes))
			continue;

		SCOPED(node) struct node *node = node_get(core, state->inode->ino);

		take_record(node, state);
		if (i == 0)
			take_first(node, state, call);
	}
	return 0;
}

MAY_WAIT int node_getattr(struct node *node, const struct caller *caller, struct attributes *out)
{
	Sheen__Getattr request = SHEEN__GETATTR__INIT;
	int err = session_await_lease(node->core);

	if (err)
		return err;
	if (node->attributes) {
		describe(node, NULL, out);
		return 0;
	}
	request.ino = node->node.key;
	return node_call(
		node->core, caller,
		&(struct node_call){ OP_GETATTR, &request, CALL_UNORDERED, .attributes = out });
}

void node_restart_sequences(struct core *core)
{
	core->sequence_floor = core->halted_at = 0;
	for (struct node *node = node_after(core, 0); node;
	     node = node_after(core, node->node.key)) {
		node->sequence = node->recalled = 0;
		if (node->record && ino_is_read_only(node->node.key))
			node->record->change = 0;
	}
	list_for_each(release, &core->releases, struct release, in_core) {
		const struct node *again = node_find(core, release->ino);

		release->sequence = 0;
		/* It would end what is about to be reclaimed. */
		if (again && again->held) {
			list_remove(&release->in_core);
			free(release);
		}
	}
}

void node_free_all(struct core *core)
{
	struct node *node;

	for (node = node_after(core, 0); node; node = node_after(core, node->node.key)) {
		node->cover = NULL;
		list_remove(&node->in_cover);
	}
	while ((node = node_after(core, 0)))
		free_node(node);
}
