#include "mds/locks_table.h"

/* The longest chain of waits that is followed in search of a deadlock. */
#define MAX_CHAIN 256

void lock_table_init(struct lock_table *table)
{
	*table = (struct lock_table){ 0 };
	list_init(&table->contended);
	list_init(&table->due);
}

struct lock_client *lock_table_find_client(struct lock_table *table, uint64_t id)
{
	return tree_item(tree_find(&table->clients, id, 0), struct lock_client, node);
}

struct lock_client *lock_table_client(struct lock_table *table, uint64_t id)
{
	struct lock_client *client = lock_table_find_client(table, id);

	if (client)
		return client;
	client = xcalloc(1, sizeof(*client));
	client->node.key = id;
	list_init(&client->in_due);
	list_init(&client->turns);
	tree_insert(&table->clients, &client->node);
	return client;
}

struct lock_file *lock_table_find_file(struct lock_table *table, uint64_t ino)
{
	return tree_item(tree_find(&table->files, ino, 0), struct lock_file, node);
}

struct lock_holder *lock_table_find_holder(struct lock_client *client, uint64_t ino, uint64_t owner)
{
	return tree_item(tree_find(&client->holders, ino, owner), struct lock_holder, node);
}

static struct lock_waiter *find_waiter(struct lock_client *client, const Sheen__FileLock *lock,
				       uint64_t ticket)
{
	return tree_item(tree_find(&client->waiters, lock->process, ticket), struct lock_waiter,
			 node);
}

static struct lock_file *get_file(struct lock_table *table, uint64_t ino)
{
	struct lock_file *file = lock_table_find_file(table, ino);

	if (file)
		return file;
	file = xcalloc(1, sizeof(*file));
	file->node.key = ino;
	list_init(&file->holders);
	list_init(&file->waiters);
	list_init(&file->in_contended);
	tree_insert(&table->files, &file->node);
	return file;
}

static struct lock_party party_of(struct lock_client *client, struct lock_file *file,
				  const Sheen__FileLock *lock)
{
	return (struct lock_party){
		client, file, lock->owner, lock->process, lock->kind, lock->pid
	};
}

Sheen__FileLock lock_party_describe(const struct lock_party *party, struct lock_span span)
{
	Sheen__FileLock lock = SHEEN__FILE_LOCK__INIT;

	lock.ino = party->file->node.key;
	lock.kind = party->kind;
	lock.pid = party->pid;
	lock_assign_span(&lock, span);
	return lock;
}

/* ---- Conflicts */

static bool are_rivals(const struct lock_party *a, const struct lock_party *b)
{
	return (a->kind == LOCK_KIND_FLOCK) == (b->kind == LOCK_KIND_FLOCK) &&
	       (a->client != b->client || a->owner != b->owner);
}

bool lock_holder_blocks(const struct lock_holder *holder, const struct lock_party *party,
			struct lock_span span)
{
	return are_rivals(&holder->party, party) && lock_set_obstacle(&holder->set, span).mode;
}

static struct lock_holder *find_obstacle(const struct lock_party *party, struct lock_span span)
{
	/* A crowd of readers costs another reader nothing. */
	if (span.mode == LOCK_MODE_SHARED && !party->file->writers)
		return NULL;
	list_for_each(holder, &party->file->holders, struct lock_holder, in_file)
		if (lock_holder_blocks(holder, party, span))
			return holder;
	return NULL;
}

struct lock_holder *lock_table_obstacle(struct lock_table *table, struct lock_client *client,
					const Sheen__FileLock *lock)
{
	struct lock_party party = party_of(client, lock_table_find_file(table, lock->ino), lock);

	return party.file ? find_obstacle(&party, lock_span_of(lock)) : NULL;
}

static bool waits_clash(const struct lock_waiter *a, const struct lock_waiter *b)
{
	return are_rivals(&a->party, &b->party) && range_overlaps(a->span.range, b->span.range) &&
	       (a->span.mode == LOCK_MODE_EXCLUSIVE || b->span.mode == LOCK_MODE_EXCLUSIVE);
}

/* @asker need not be in the queue. */
static bool may_go(const struct lock_waiter *asker, bool courteous)
{
	const struct lock_party *party = &asker->party;
	const struct lock_holder *own =
		lock_table_find_holder(party->client, party->file->node.key, party->owner);

	if (find_obstacle(party, asker->span))
		return false;
	list_for_each(other, &party->file->waiters, struct lock_waiter, in_file) {
		courteous &= other != asker;
		if (!waits_clash(other, asker))
			continue;
		/* There is no sense in staying behind one who waits for the asker. */
		if (other->has_turn ||
		    (courteous && !(own && lock_holder_blocks(own, &other->party, other->span))))
			return false;
	}
	return true;
}

static bool is_same_process(const struct lock_party *a, const struct lock_party *b)
{
	return a->client == b->client && a->process == b->process;
}

/* Whether @waiter waits for @asker's process, through POSIX locks alone: only those have one. */
/* NOLINTNEXTLINE(misc-no-recursion): MAX_CHAIN bounds it. */
static bool leads_back(struct lock_waiter *waiter, const struct lock_party *asker, uint64_t search,
		       unsigned depth)
{
	if (waiter->party.kind != LOCK_KIND_POSIX || waiter->visited == search || depth > MAX_CHAIN)
		return false;
	waiter->visited = search;
	list_for_each(holder, &waiter->party.file->holders, struct lock_holder, in_file) {
		const struct lock_party *party = &holder->party;

		if (party->kind != LOCK_KIND_POSIX ||
		    !lock_holder_blocks(holder, &waiter->party, waiter->span))
			continue;
		if (is_same_process(party, asker))
			return true;
		for (struct tree_node *node = tree_ceil(&party->client->waiters, party->process, 0);
		     node && node->key == party->process; node = tree_next(node))
			if (leads_back(tree_item(node, struct lock_waiter, node), asker, search,
				       depth + 1))
				return true;
	}
	return false;
}

/* ---- Changes */

static void give_turns(struct lock_table *table, struct lock_file *file, uint64_t now)
{
	list_for_each(waiter, &file->waiters, struct lock_waiter, in_file) {
		struct lock_client *client = waiter->party.client;

		if (waiter->has_turn || !may_go(waiter, now < waiter->since + LOCK_COURTESY))
			continue;
		waiter->has_turn = true;
		list_append(&client->turns, &waiter->in_turns);
		if (list_empty(&client->in_due))
			list_append(&table->due, &client->in_due);
	}
}

/* After a holder or a waiter has made room. It frees a file that has neither. */
static void settle(struct lock_table *table, struct lock_file *file, uint64_t now)
{
	give_turns(table, file, now);
	if (!list_empty(&file->holders) || !list_empty(&file->waiters))
		return;
	tree_remove(&table->files, &file->node);
	free(file);
}

/* Keeps the counts right, and frees a holder that is left with nothing. */
static void change(struct lock_holder *holder, void (*apply)(struct lock_set *, struct lock_span),
		   struct lock_span span)
{
	struct lock_client *client = holder->party.client;
	struct lock_file *file = holder->party.file;

	client->count -= lock_set_count(&holder->set);
	file->writers -= holder->set.exclusive.count > 0;
	apply(&holder->set, span);
	client->count += lock_set_count(&holder->set);
	file->writers += holder->set.exclusive.count > 0;
	if (lock_set_count(&holder->set))
		return;
	tree_remove(&client->holders, &holder->node);
	list_remove(&holder->in_file);
	lock_set_cleanup(&holder->set);
	free(holder);
}

static void grant(struct lock_table *table, const struct lock_party *party, struct lock_span span)
{
	uint64_t ino = party->file->node.key;
	struct lock_holder *holder = lock_table_find_holder(party->client, ino, party->owner);

	if (!holder) {
		holder = xcalloc(1, sizeof(*holder));
		holder->node.key = ino;
		holder->node.subkey = party->owner;
		holder->party = *party;
		holder->confirmed = ++table->clock;
		tree_insert(&party->client->holders, &holder->node);
		list_append(&party->file->holders, &holder->in_file);
	}
	change(holder, lock_set_raise, span);
}

static void add_waiter(struct lock_table *table, const struct lock_waiter *asker)
{
	struct lock_waiter *waiter = xmemdup(asker, sizeof(*asker));
	struct lock_file *file = waiter->party.file;

	list_init(&waiter->in_turns);
	tree_insert(&waiter->party.client->waiters, &waiter->node);
	waiter->party.client->count++;
	if (list_empty(&file->waiters))
		list_append(&table->contended, &file->in_contended);
	list_append(&file->waiters, &waiter->in_file);
}

static void remove_waiter(struct lock_waiter *waiter)
{
	struct lock_file *file = waiter->party.file;

	tree_remove(&waiter->party.client->waiters, &waiter->node);
	waiter->party.client->count--;
	list_remove(&waiter->in_turns);
	list_remove(&waiter->in_file);
	if (list_empty(&file->waiters))
		list_remove(&file->in_contended);
	free(waiter);
}

static int take_turn(struct lock_table *table, struct lock_waiter *waiter,
		     const Sheen__FileLock *lock)
{
	if (waiter->party.file->node.key != lock->ino || waiter->party.owner != lock->owner ||
	    waiter->span.range.start != lock->start || waiter->span.range.end != lock->end ||
	    waiter->span.mode != lock->mode)
		return -EINVAL;
	if (!waiter->has_turn)
		return -EAGAIN;
	grant(table, &waiter->party, waiter->span);
	remove_waiter(waiter);
	return 0;
}

int lock_table_raise(struct lock_table *table, struct lock_client *client,
		     const Sheen__FileLock *lock, uint64_t ticket, uint64_t now)
{
	struct lock_waiter *waiter = find_waiter(client, lock, ticket);

	if (!lock->mode)
		return -EINVAL;
	if (waiter)
		return take_turn(table, waiter, lock);
	if (client->count >= LOCK_MAX_PER_CLIENT)
		return -ENOLCK;

	struct lock_waiter asker = { .node = { .key = lock->process, .subkey = ticket },
				     .party = party_of(client, get_file(table, lock->ino), lock),
				     .span = lock_span_of(lock),
				     .since = now };

	if (may_go(&asker, ticket != 0)) {
		grant(table, &asker.party, asker.span);
		return 0;
	}
	if (!ticket)
		return -EAGAIN;
	if (leads_back(&asker, &asker.party, ++table->clock, 0))
		return -EDEADLK;
	add_waiter(table, &asker);
	return -EAGAIN;
}

int lock_table_restore(struct lock_table *table, struct lock_client *client,
		       const Sheen__FileLock *lock)
{
	if (!lock->mode)
		return -EINVAL;
	if (client->count >= LOCK_MAX_PER_CLIENT)
		return -ENOLCK;

	struct lock_party party = party_of(client, get_file(table, lock->ino), lock);

	grant(table, &party, lock_span_of(lock));
	return 0;
}

int lock_table_lower(struct lock_table *table, struct lock_client *client,
		     const Sheen__FileLock *lock, uint64_t now)
{
	struct lock_holder *holder = lock_table_find_holder(client, lock->ino, lock->owner);

	if (!holder)
		return 0;
	if (client->count >= LOCK_MAX_PER_CLIENT &&
	    lock_set_splits(&holder->set, lock_span_of(lock)))
		return -ENOLCK;

	struct lock_file *file = holder->party.file;

	change(holder, lock_set_lower, lock_span_of(lock));
	settle(table, file, now);
	return 0;
}

static void end_wait(struct lock_table *table, struct lock_waiter *waiter, uint64_t now)
{
	struct lock_file *file = waiter->party.file;

	remove_waiter(waiter);
	settle(table, file, now);
}

void lock_table_end_wait(struct lock_table *table, struct lock_client *client,
			 const Sheen__FileLock *lock, uint64_t ticket, uint64_t now)
{
	struct lock_waiter *waiter = find_waiter(client, lock, ticket);

	if (waiter)
		end_wait(table, waiter, now);
}

void lock_table_drop_client(struct lock_table *table, struct lock_client *client, uint64_t now)
{
	struct lock_waiter *waiter;
	struct lock_holder *holder;

	while ((waiter = tree_item(tree_first(&client->waiters), struct lock_waiter, node)))
		end_wait(table, waiter, now);
	while ((holder = tree_item(tree_first(&client->holders), struct lock_holder, node))) {
		struct lock_file *file = holder->party.file;

		change(holder, lock_set_lower, (struct lock_span){ RANGE_ALL, LOCK_MODE_NONE });
		settle(table, file, now);
	}
	list_remove(&client->in_due);
	tree_remove(&table->clients, &client->node);
	free(client);
}

void lock_table_cleanup(struct lock_table *table)
{
	struct lock_client *client;

	while ((client = tree_item(tree_first(&table->clients), struct lock_client, node)))
		lock_table_drop_client(table, client, 0);
}

void lock_table_tick(struct lock_table *table, uint64_t now)
{
	list_for_each(file, &table->contended, struct lock_file, in_contended)
		give_turns(table, file, now);
}

size_t lock_table_take_turns(struct lock_client *client, uint64_t *tickets, size_t room)
{
	size_t count = 0;

	list_for_each(waiter, &client->turns, struct lock_waiter, in_turns) {
		if (count == room)
			break;
		tickets[count++] = waiter->node.subkey;
		list_remove(&waiter->in_turns);
	}
	return count;
}
