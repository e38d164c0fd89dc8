/* Calls about file locks. */
#include "mds/locks.h"
#include "mds/service.h"
#include "mds/volume/confine.h"
#include "proto/mount.h"

/* A page of a listing has to fit an extended attribute. An entry is its name and this at most. */
#define LISTED_SIZE 128
#define MAX_LISTED (MOUNT_XATTR_MAX / LISTED_SIZE)

static struct lock_client *client_of(struct txn *txn)
{
	return lock_table_client(txn->mds->locks, txn->session->node.key);
}

static bool is_slot(const Sheen__LockSlot *slot)
{
	return slot && slot->index < LOCK_SLOTS && slot->number;
}

/* Whether the call is the next of its slot, in which case its result is to be left in @answer. */
static bool is_new(struct lock_answer *answer, const Sheen__LockSlot *slot)
{
	if (slot->number <= answer->number)
		return false;
	answer->number = slot->number;
	return true;
}

/* An older call is a copy that lingered on a dead connection; nobody waits for it. */
static int result_of(const struct lock_answer *answer, const Sheen__LockSlot *slot)
{
	return slot->number == answer->number ? answer->err : -EALREADY;
}

static void reply_to_test(struct txn *txn, const struct lock_holder *holder,
			  const Sheen__FileLock *wanted)
{
	Sheen__LockReply reply = SHEEN__LOCK_REPLY__INIT;
	Sheen__FileLock obstacle;

	if (holder) {
		obstacle = lock_party_describe(
			&holder->party, lock_set_obstacle(&holder->set, lock_span_of(wanted)));
		if (holder->party.client != client_of(txn) || holder->party.kind == LOCK_KIND_OFD)
			obstacle.pid = 0;
		reply.obstacle = &obstacle;
	}
	txn_reply(txn, &reply.base);
}

MAY_WAIT int mds_lock(struct txn *txn, const void *message)
{
	const Sheen__Lock *in = message;
	struct mds *mds = txn->mds;
	Sheen__LockReply reply = SHEEN__LOCK_REPLY__INIT;

	if (!lock_is_sound(in->lock) || !in->lock->mode || !is_slot(in->slot))
		return -EINVAL;

	const struct lock_holder *obstacle =
		in->ticket ? NULL : locks_confirm_obstacle(mds, txn->session, in->lock);
	int err = txn_check(txn);

	txn->position = max_u64(txn->position, mds->locks->position);
	if (err)
		return err;
	if (in->test) {
		reply_to_test(txn, obstacle, in->lock);
		return 0;
	}

	struct lock_client *client = client_of(txn);
	struct lock_answer *answer = &client->slots[in->slot->index];

	if (is_new(answer, in->slot))
		answer->err =
			lock_table_raise(mds->locks, client, in->lock, in->ticket, clock_now());
	locks_follow_up(mds);
	err = result_of(answer, in->slot);
	if (err && err != -EAGAIN)
		return err;
	reply.granted = !err;
	txn_reply(txn, &reply.base);
	return 0;
}

static int unlock(struct mds *mds, struct lock_client *client, const Sheen__Unlock *in)
{
	if (!in->ticket)
		return lock_table_lower(mds->locks, client, in->lock, clock_now());
	lock_table_end_wait(mds->locks, client, in->lock, in->ticket, clock_now());
	return 0;
}

MAY_WAIT int mds_unlock(struct txn *txn, const void *message)
{
	const Sheen__Unlock *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;

	if (!lock_is_sound(in->lock) || !is_slot(in->slot))
		return -EINVAL;

	struct lock_client *client = client_of(txn);
	struct lock_answer *answer = &client->slots[in->slot->index];

	if (is_new(answer, in->slot))
		answer->err = unlock(txn->mds, client, in);
	locks_follow_up(txn->mds);
	txn_reply(txn, &reply.base);
	return result_of(answer, in->slot);
}

MAY_WAIT int mds_reclaim_locks(struct txn *txn, const void *message)
{
	const Sheen__ReclaimLocks *in = message;
	Sheen__Empty reply = SHEEN__EMPTY__INIT;
	int err = txn->context->epoch == txn->mds->epoch ? 0 : -ERESTART;

	/* Once it is back, a claim is a repeat, and may name what has been unlocked since. */
	for (size_t i = 0; !err && txn->session->absent && i < in->n_locks; i++) {
		if (!lock_is_sound(in->locks[i]))
			err = -EINVAL;
		else if (confine_allows(txn, in->locks[i]->ino))
			err = lock_table_restore(txn->mds->locks, client_of(txn), in->locks[i]);
	}
	txn_reply(txn, &reply.base);
	return err;
}

struct listing {
	struct mds *mds;
	uint64_t skip;
	size_t size;
	Sheen__ListLocksReply reply;
	Sheen__ListedLock entries[MAX_LISTED], *pointers[MAX_LISTED];
	Sheen__FileLock locks[MAX_LISTED];
};

static void list_one(struct listing *listing, const struct lock_party *party, struct lock_span span,
		     bool waiting)
{
	if (listing->skip) {
		listing->skip--;
		return;
	}

	char *name = session_find(listing->mds, party->client->node.key)->record->name;

	listing->size += LISTED_SIZE + strlen(name);
	listing->reply.more = listing->size > MOUNT_XATTR_MAX;
	if (listing->reply.more)
		return;

	size_t i = listing->reply.n_locks++;
	Sheen__ListedLock *entry = listing->pointers[i] = &listing->entries[i];

	sheen__listed_lock__init(entry);
	listing->locks[i] = lock_party_describe(party, span);
	entry->lock = &listing->locks[i];
	entry->waiting = waiting;
	entry->client = party->client->node.key;
	entry->client_name = (ProtobufCBinaryData){ strlen(name), (uint8_t *)name };
}

static void list_file(struct listing *listing, const struct lock_file *file)
{
	list_for_each(holder, &file->holders, struct lock_holder, in_file) {
		size_t count = lock_set_count(&holder->set);

		if (listing->skip >= count) {
			listing->skip -= count;
			continue;
		}
		for (struct lock_span span = lock_set_next(&holder->set, 0);
		     span.mode && !listing->reply.more;
		     span = lock_set_next(&holder->set, span.range.end))
			list_one(listing, &holder->party, span, false);
	}
	list_for_each(waiter, &file->waiters, struct lock_waiter, in_file)
		if (!listing->reply.more)
			list_one(listing, &waiter->party, waiter->span, true);
}

MAY_WAIT int mds_list_locks(struct txn *txn, const void *message)
{
	const Sheen__ListLocks *in = message;
	const struct lock_file *file = lock_table_find_file(txn->mds->locks, in->ino);
	SCOPED(heap) struct listing *listing = xcalloc(1, sizeof(*listing));

	listing->mds = txn->mds;
	listing->skip = in->skip;
	sheen__list_locks_reply__init(&listing->reply);
	listing->reply.locks = listing->pointers;
	if (file)
		list_file(listing, file);
	txn_reply(txn, &listing->reply.base);
	return 0;
}
