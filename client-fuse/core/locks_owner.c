#include "client-fuse/core/locks_owner.h"

#include "client-fuse/core/session.h"

#define SLOTS_PER_ERRAND (LOCK_SLOTS / ERRAND_COUNT)

/* A file through which an owner holds its locks. */
struct use {
	struct list in_owner;
	struct core_file *file;
};

static bool belongs_to_file(enum lock_kind kind)
{
	return kind == LOCK_KIND_FLOCK || kind == LOCK_KIND_OFD;
}

struct lock_owner *owner_after(struct core *core, uint64_t ino, uint64_t number)
{
	return tree_item(tree_ceil(&core->locks->owners, ino, number + 1), struct lock_owner, node);
}

static bool is_owner_of(const struct lock_owner *owner, const struct lock_request *request)
{
	if ((owner->kind == LOCK_KIND_FLOCK) != (request->kind == LOCK_KIND_FLOCK))
		return false;
	/* The number that stands for a closed file may be given to the next. */
	return owner->process == request->process &&
	       (!belongs_to_file(owner->kind) || owner->file == request->file);
}

struct lock_owner *owner_find(const struct lock_request *request)
{
	const struct node *node = request->file->node;

	for (struct tree_node *at = tree_ceil(&node->core->locks->owners, node->node.key, 0);
	     at && at->key == node->node.key; at = tree_next(at))
		if (is_owner_of(tree_item(at, struct lock_owner, node), request))
			return tree_item(at, struct lock_owner, node);
	return NULL;
}

struct lock_owner *owner_ref(struct lock_owner *owner)
{
	owner->references++;
	return owner;
}

struct lock_owner *owner_get(const struct lock_request *request)
{
	struct core *core = request->file->node->core;
	struct lock_owner *owner = owner_find(request);

	if (owner)
		return owner_ref(owner);
	owner = xcalloc(1, sizeof(*owner));
	owner->node.key = request->file->node->node.key;
	owner->node.subkey = ++core->locks->last_number;
	owner->core = core;
	owner->kind = request->kind;
	owner->process = request->process;
	owner->pid = request->pid;
	owner->file = belongs_to_file(request->kind) ? request->file : NULL;
	list_init(&owner->uses);
	mutex_init(&owner->calling);
	tree_insert(&core->locks->owners, &owner->node);
	return owner_ref(owner);
}

static void forget_uses(struct lock_owner *owner)
{
	list_for_each(use, &owner->uses, struct use, in_owner)
		free(use);
	list_init(&owner->uses);
}

static void free_owner(struct lock_owner *owner)
{
	forget_uses(owner);
	lock_set_cleanup(&owner->set);
	tree_remove(&owner->core->locks->owners, &owner->node);
	free(owner);
}

void owner_cleanup(struct lock_owner **owner)
{
	if (*owner && !--(*owner)->references && !lock_set_count(&(*owner)->set))
		free_owner(*owner);
}

void owner_free_all(struct core *core)
{
	struct lock_owner *owner;

	while ((owner = owner_after(core, 0, 0)))
		free_owner(owner);
}

Sheen__FileLock owner_describe(const struct lock_owner *owner, struct lock_span span)
{
	Sheen__FileLock lock = SHEEN__FILE_LOCK__INIT;

	lock.ino = owner->node.key;
	lock.owner = owner->node.subkey;
	lock.kind = owner->kind;
	lock.process = owner->kind == LOCK_KIND_POSIX ? owner->process : 0;
	lock.pid = owner->pid;
	lock_assign_span(&lock, span);
	return lock;
}

bool owner_uses(const struct lock_owner *owner, const struct core_file *file)
{
	list_for_each(use, &owner->uses, struct use, in_owner)
		if (use->file == file)
			return true;
	return false;
}

static void change(struct lock_owner *owner, void (*apply)(struct lock_set *, struct lock_span),
		   struct lock_span span)
{
	struct lock_state *locks = owner->core->locks;

	locks->count -= lock_set_count(&owner->set);
	apply(&owner->set, span);
	locks->count += lock_set_count(&owner->set);
	if (!lock_set_count(&owner->set))
		forget_uses(owner);
}

void owner_note_grant(struct lock_owner *owner, struct core_file *file, struct lock_span span)
{
	change(owner, lock_set_raise, span);
	if (owner_uses(owner, file))
		return;

	struct use *use = xmalloc(sizeof(*use));

	use->file = file;
	list_append(&owner->uses, &use->in_owner);
}

void owner_lose(struct lock_owner *owner)
{
	list_for_each(use, &owner->uses, struct use, in_owner)
		use->file->lost_locks = true;
	change(owner, lock_set_lower, (struct lock_span){ RANGE_ALL, LOCK_MODE_NONE });
}

static MAY_WAIT unsigned take_slot(struct lock_state *locks, enum lock_errand errand)
{
	for (;;) {
		for (unsigned i = errand; i < SLOTS_PER_ERRAND * ERRAND_COUNT; i += ERRAND_COUNT) {
			if (!locks->slot_taken[i]) {
				locks->slot_taken[i] = true;
				return i;
			}
		}
		waitq_wait(&locks->slot_freed[errand], NEVER);
	}
}

MAY_WAIT int owner_call(struct core *core, const struct caller *caller, enum lock_errand errand,
			void *request, Sheen__LockSlot **slot, void *reply)
{
	struct lock_state *locks = core->locks;
	Sheen__LockSlot taken = SHEEN__LOCK_SLOT__INIT;

	taken.index = take_slot(locks, errand);
	taken.number = ++locks->last_number;
	*slot = &taken;
	int err = session_call(core, caller, errand == ERRAND_UNLOCK ? OP_UNLOCK : OP_LOCK, request,
			       0, reply);

	*slot = NULL;
	locks->slot_taken[taken.index] = false;
	waitq_wake_one(&locks->slot_freed[errand]);
	return err;
}

MAY_WAIT int owner_send_unlock(struct lock_owner *owner, const struct caller *caller,
			       struct lock_span span, uint64_t ticket)
{
	Sheen__Unlock request = SHEEN__UNLOCK__INIT;
	Sheen__FileLock lock = owner_describe(owner, span);

	request.lock = &lock;
	request.ticket = ticket;
	return owner_call(owner->core, caller, ERRAND_UNLOCK, &request, &request.slot, NULL);
}

MAY_WAIT int owner_lower(struct lock_owner *owner, const struct caller *caller,
			 struct lock_span span)
{
	int err = 0;

	mutex_lock(&owner->calling);
	if (lock_set_strongest(&owner->set, span.range) > span.mode) {
		change(owner, lock_set_lower, span);
		err = owner_send_unlock(owner, caller, span, 0);
	}
	mutex_unlock(&owner->calling);
	return err;
}
