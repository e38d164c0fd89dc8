/* The table of leases and their holders. */
#include "mds/lease.h"

#include "mds/orphan.h"

struct lease *lease_find(struct mds *mds, uint64_t ino)
{
	return tree_item(tree_find(&mds->leases, ino, 0), struct lease, node);
}

struct lease *lease_get(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_find(mds, ino);

	if (!lease) {
		lease = xcalloc(1, sizeof(*lease));
		lease->node.key = ino;
		mutex_init(&lease->claim);
		list_init(&lease->holders);
		list_init(&lease->cachers);
		list_init(&lease->writers);
		list_init(&lease->coverers);
		waitq_init(&lease->cut_made);
		tree_insert(&mds->leases, &lease->node);
	}
	lease->references++;
	return lease;
}

static void free_lease(struct mds *mds, struct lease *lease)
{
	tree_remove(&mds->leases, &lease->node);
	free(lease->dead_writers);
	free(lease);
}

void lease_put(struct mds *mds, struct lease *lease)
{
	if (--lease->references || lease->dead_count)
		return;
	if (lease->orphan)
		mds_spawn(mds, orphan_reap, lease->node.key);
	free_lease(mds, lease);
}

struct holder *lease_find_holder(struct mds *mds, uint64_t ino, const struct session *session)
{
	return tree_item(tree_find(&mds->holders, ino, session->node.key), struct holder, node);
}

struct holder *lease_hold(struct mds *mds, uint64_t ino, struct session *session)
{
	struct holder *holder = lease_find_holder(mds, ino, session);

	assert(!session->ended);
	if (holder)
		return holder;
	holder = xcalloc(1, sizeof(*holder));
	holder->node.key = ino;
	holder->node.subkey = session->node.key;
	holder->lease = lease_get(mds, ino);
	holder->session = session;
	list_init(&holder->as_cacher);
	list_init(&holder->as_coverer);
	list_init(&holder->as_writer);
	list_append(&holder->lease->holders, &holder->in_lease);
	list_append(&session->holders, &holder->in_session);
	tree_insert(&mds->holders, &holder->node);
	return holder;
}

void lease_set_writer(struct mds *mds, struct holder *holder, bool writer)
{
	if (writer == !list_empty(&holder->as_writer))
		return;

	struct record_key key = record_key_2(TAG_WRITER, holder->node.subkey, holder->node.key);

	if (writer) {
		list_append(&holder->lease->writers, &holder->as_writer);
		journal_put_mark(&mds->journal, key);
	} else {
		list_remove(&holder->as_writer);
		journal_delete(&mds->journal, key);
	}
}

void lease_set_cacher(struct holder *holder)
{
	if (list_empty(&holder->as_cacher))
		list_append(&holder->lease->cachers, &holder->as_cacher);
}

void lease_set_coverer(struct holder *holder)
{
	if (list_empty(&holder->as_coverer))
		list_append(&holder->lease->coverers, &holder->as_coverer);
}

void lease_set_owner(struct lease *lease, struct holder *owner)
{
	if (lease->owner)
		lease->owner->session->owned--;
	lease->owner = owner;
	if (owner) {
		owner->session->owned++;
		lease->uncovered = true;
	}
}

static void free_holder(struct mds *mds, struct holder *holder)
{
	if (holder->lease->owner == holder)
		lease_set_owner(holder->lease, NULL);
	list_remove(&holder->as_coverer);
	tree_remove(&mds->holders, &holder->node);
	list_remove(&holder->in_lease);
	list_remove(&holder->in_session);
	list_remove(&holder->as_cacher);
	list_remove(&holder->as_writer);
	ranges_cleanup(&holder->readable);
	ranges_cleanup(&holder->writable);
	lease_put(mds, holder->lease);
	free(holder);
}

void lease_release(struct mds *mds, struct holder *holder)
{
	lease_set_writer(mds, holder, false);
	free_holder(mds, holder);
}

static void add_dead_writer(struct lease *lease, uint64_t client)
{
	lease->dead_writers =
		xrealloc(lease->dead_writers, (lease->dead_count + 1) * sizeof(uint64_t));
	lease->dead_writers[lease->dead_count++] = client;
}

void lease_unsettle(struct mds *mds, struct lease *lease)
{
	/* No client has the id 0. */
	journal_put_mark(&mds->journal, record_key_2(TAG_WRITER, 0, lease->node.key));
	add_dead_writer(lease, 0);
	if (!mds->recovering)
		mds_spawn(mds, lease_settle, lease->node.key);
}

void lease_drop_session(struct mds *mds, struct session *session, bool evicted)
{
	list_for_each(holder, &session->holders, struct holder, in_session) {
		if (!evicted || list_empty(&holder->as_writer)) {
			lease_release(mds, holder);
			continue;
		}
		/* The writer record stays until the file is settled. */
		add_dead_writer(holder->lease, session->node.key);
		if (!mds->recovering)
			mds_spawn(mds, lease_settle, holder->node.key);
		free_holder(mds, holder);
	}
}

void lease_settle_all(struct mds *mds)
{
	for (struct tree_node *node = tree_first(&mds->leases); node; node = tree_next(node))
		if (tree_item(node, struct lease, node)->dead_count)
			mds_spawn(mds, lease_settle, node->key);
}

static void add_pairs(struct ranges *set, const uint64_t *pairs, size_t count)
{
	for (size_t i = 0; i < count; i += 2)
		if (pairs[i] < pairs[i + 1])
			ranges_add(set, (struct range){ pairs[i], pairs[i + 1] });
}

int lease_reclaim(struct mds *mds, struct session *session, const Sheen__Holding *holding)
{
	if (holding->n_readable % 2 || holding->n_writable % 2 ||
	    (ino_is_read_only(holding->ino) && (holding->n_writable || holding->owned)))
		return -EINVAL;

	struct holder *holder = lease_hold(mds, holding->ino, session);

	holder->names |= holding->names;
	if (holding->attributes || holding->names)
		lease_set_cacher(holder);
	if (holding->covers)
		lease_set_coverer(holder);
	if (holding->owned)
		lease_set_owner(holder->lease, holder);
	add_pairs(&holder->readable, holding->readable, holding->n_readable);
	add_pairs(&holder->readable, holding->writable, holding->n_writable);
	add_pairs(&holder->writable, holding->writable, holding->n_writable);
	if (holder->writable.count)
		lease_set_writer(mds, holder, true);
	return 0;
}

MAY_WAIT int lease_load(struct mds *mds)
{
	SCOPED(rows) struct rows rows = { 0 };
	int err = journal_scan(&mds->journal, record_key(0, TAG_WRITER),
			       &sheen__mark_record__descriptor, SIZE_MAX, &rows);

	for (size_t i = 0; !err && i < rows.count; i++) {
		uint64_t client = record_key_number(rows.at[i].key, 0);
		struct lease *lease = lease_get(mds, record_key_number(rows.at[i].key, 1));
		struct session *session = session_find(mds, client);

		if (session)
			list_append(&lease->writers,
				    &lease_hold(mds, lease->node.key, session)->as_writer);
		else
			add_dead_writer(lease, client);
		lease_put(mds, lease);
	}
	return err;
}

void lease_wake_all(struct mds *mds)
{
	for (struct tree_node *node = tree_first(&mds->leases); node; node = tree_next(node))
		waitq_wake_all(&tree_item(node, struct lease, node)->cut_made);
}

void lease_free_all(struct mds *mds)
{
	struct tree_node *node;

	while ((node = tree_first(&mds->holders)))
		free_holder(mds, tree_item(node, struct holder, node));
	while ((node = tree_first(&mds->leases)))
		free_lease(mds, tree_item(node, struct lease, node));
}
