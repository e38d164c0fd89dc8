#include "mds/accounts/totals.h"

#define CARRY_INTERVAL SEC
/* A shared store answers each read after a round trip. */
#define READS_AT_ONCE 32

struct pending {
	struct tree_node node; /* directory */
	uint64_t serial;       /* in its key; of two for one directory the later has the greater */
	Sheen__TotalsRecord change;
	uint64_t saved_in;
	bool stuck; /* the last run could not carry it */
	/* Brent's way of finding a ring: where it was after the last power of two of its steps. */
	uint64_t steps, mark;
};

static struct pending *pending_of(struct tree_node *node)
{
	return tree_item(node, struct pending, node);
}

static struct record_key key_of(const struct pending *pending)
{
	return record_key_2(TAG_PENDING_TOTALS, pending->node.key, pending->serial);
}

void totals_add(Sheen__TotalsRecord *to, const Sheen__TotalsRecord *from, int sign)
{
	to->bytes += sign * from->bytes;
	to->size += sign * from->size;
	to->files += sign * from->files;
	to->directories += sign * from->directories;
}

bool totals_are_zero(const Sheen__TotalsRecord *totals)
{
	return !totals->bytes && !totals->size && !totals->files && !totals->directories;
}

static struct pending *new_pending(struct tree *set, uint64_t dir, uint64_t serial)
{
	struct pending *pending = xmalloc(sizeof(*pending));

	*pending = (struct pending){ .node.key = dir,
				     .serial = serial,
				     .change = SHEEN__TOTALS_RECORD__INIT };
	tree_insert(set, &pending->node);
	return pending;
}

static struct pending *add_to(struct mds *mds, struct tree *set, uint64_t dir,
			      const Sheen__TotalsRecord *change)
{
	struct pending *pending = pending_of(tree_find(set, dir, 0));

	if (!pending)
		pending = new_pending(set, dir, ++mds->accounts->serial);
	totals_add(&pending->change, change, 1);
	if (change->moves) {
		pending->change.moves = true;
		pending->change.parent = change->parent;
	}
	if (pending->saved_in <= mds->journal.sealed) {
		journal_put_live(&mds->journal, key_of(pending), &pending->change.base);
		pending->saved_in = journal_position(&mds->journal);
	}
	return pending;
}

void totals_change(struct mds *mds, uint64_t dir, const Sheen__TotalsRecord *change)
{
	if (!dir || (totals_are_zero(change) && !change->moves))
		return;
	add_to(mds, &mds->accounts->fresh, dir, change);
	mds->accounts->wanted = true;
}

Sheen__TotalsRecord totals_of_share(uint64_t ino, const struct inode_share *share, uint64_t *dir)
{
	Sheen__TotalsRecord totals = SHEEN__TOTALS_RECORD__INIT;

	*dir = share->directory ? ino : share->parent;
	totals.bytes = share->bytes;
	totals.size = share->size;
	totals.files = share->counts && !share->directory;
	totals.directories = share->directory;
	return totals;
}

void totals_book(struct mds *mds, uint64_t ino, const struct inode_share *old,
		 const struct inode_share *new)
{
	uint64_t from, to;
	Sheen__TotalsRecord before = totals_of_share(ino, old, &from);
	Sheen__TotalsRecord after = totals_of_share(ino, new, &to);
	Sheen__TotalsRecord leaving = SHEEN__TOTALS_RECORD__INIT;

	totals_add(from == to ? &after : &leaving, &before, -1);
	leaving.moves = old->directory && !new->directory;
	after.moves = new->directory && (!old->directory || old->parent != new->parent);
	after.parent = after.moves ? new->parent : 0;
	totals_change(mds, from, &leaving);
	totals_change(mds, to, &after);
}

static bool is_held_back(struct mds *mds, uint64_t dir)
{
	const struct account *volume = ledger_volume(mds, volume_of(dir));

	return volume && volume->record.held_back;
}

static void pass_up(struct mds *mds, const struct pending *from, uint64_t parent,
		    const Sheen__TotalsRecord *change)
{
	struct accounts *accounts = mds->accounts;
	uint64_t steps = from->steps + 1;
	uint64_t mark = steps & (steps - 1) ? from->mark : from->node.key;

	if (!parent || totals_are_zero(change))
		return;
	if (parent == mark || is_held_back(mds, parent)) {
		add_to(mds, &accounts->fresh, parent, change)->stuck |= parent == mark;
		return;
	}

	struct pending *next = add_to(mds, &accounts->carried, parent, change);

	if (steps > next->steps) {
		next->steps = steps;
		next->mark = mark;
	}
}

static void make_change(struct mds *mds, struct pending *pending, Sheen__TotalsRecord *totals)
{
	Sheen__TotalsRecord up = SHEEN__TOTALS_RECORD__INIT, leaving = SHEEN__TOTALS_RECORD__INIT;
	struct record_key key = record_key(pending->node.key, TAG_TOTALS);

	if (pending->change.moves && pending->change.parent != totals->parent) {
		totals_add(&leaving, totals, -1);
		/* This way leads elsewhere, so the mark of the other says nothing about it. */
		pass_up(mds, &(struct pending){ .node.key = pending->node.key }, totals->parent,
			&leaving);
		totals_add(&up, totals, 1);
		totals->parent = pending->change.parent;
	}
	totals_add(totals, &pending->change, 1);
	totals_add(&up, &pending->change, 1);
	pass_up(mds, pending, totals->parent, &up);
	if (totals->parent || !totals_are_zero(totals))
		journal_put(&mds->journal, key, &totals->base);
	else
		journal_delete(&mds->journal, key);
}

/* Leaves it for another run, behind which a later move has the last word. */
static void put_back(struct mds *mds, struct pending *pending)
{
	const struct pending *later =
		pending_of(tree_find(&mds->accounts->fresh, pending->node.key, 0));

	if (later && later->change.moves)
		pending->change.moves = false;
	add_to(mds, &mds->accounts->fresh, pending->node.key, &pending->change)->stuck = true;
}

static MAY_WAIT int read_totals(struct mds *mds, uint64_t dir, Sheen__TotalsRecord *out)
{
	SCOPED(message) Sheen__TotalsRecord *record = NULL;
	int err = journal_get(&mds->journal, record_key(dir, TAG_TOTALS),
			      &sheen__totals_record__descriptor, &record);

	sheen__totals_record__init(out);
	if (err)
		return err == -ENOENT ? 0 : err;
	totals_add(out, record, 1);
	out->parent = record->parent;
	return 0;
}

struct step {
	struct mds *mds;
	struct pending *pending;
	Sheen__TotalsRecord totals;
	int err;
};

static MAY_WAIT int prepare_step(void *arg)
{
	struct step *step = arg;

	step->err = read_totals(step->mds, step->pending->node.key, &step->totals);
	return 0;
}

/* From the greatest number down, since most directories are younger than their parents. */
static MAY_WAIT void carry_some(struct mds *mds)
{
	struct tree *carried = &mds->accounts->carried;
	struct step steps[READS_AT_ONCE];
	struct group group;
	size_t count = 0;

	group_init(&group, 0);
	for (struct tree_node *node = tree_last(carried); node && count < READS_AT_ONCE;
	     node = tree_prev(node)) {
		steps[count] = (struct step){ .mds = mds, .pending = pending_of(node) };
		group_spawn(&group, prepare_step, &steps[count++]);
	}
	group_join(&group);
	for (size_t i = 0; i < count; i++) {
		SCOPED(heap) struct pending *pending = steps[i].pending;

		tree_remove(carried, &pending->node);
		journal_delete(&mds->journal, key_of(pending));
		if (steps[i].err)
			put_back(mds, pending);
		else
			make_change(mds, pending, &steps[i].totals);
	}
}

static MAY_WAIT void carry_all(struct mds *mds)
{
	struct accounts *accounts = mds->accounts;
	struct tree_node *node;

	accounts->wanted = false;
	for (uint64_t dir = 0; !mds->stopping && (node = tree_ceil(&accounts->fresh, dir, 1));) {
		dir = node->key;
		if (is_held_back(mds, dir)) {
			dir = volume_number(volume_of(dir), UINT64_MAX);
			continue;
		}
		tree_remove(&accounts->fresh, node);
		tree_insert(&accounts->carried, node);
	}
	while (!mds->stopping && tree_first(&accounts->carried)) {
		carry_some(mds);
		fiber_yield();
	}
}

MAY_WAIT void totals_carry(struct mds *mds)
{
	mutex_lock(&mds->accounts->carrying);
	carry_all(mds);
	mutex_unlock(&mds->accounts->carrying);
}

static bool any_is_stuck(struct mds *mds, uint32_t volume)
{
	for (struct tree_node *node = tree_ceil(&mds->accounts->fresh, volume_number(volume, 0), 0);
	     node && volume_of(node->key) == volume; node = tree_next(node))
		if (pending_of(node)->stuck)
			return true;
	return false;
}

MAY_WAIT int totals_read(struct mds *mds, uint64_t dir, Sheen__TotalsRecord *out)
{
	mutex_lock(&mds->accounts->carrying);
	int err = is_held_back(mds, dir) ? -EBUSY : 0;

	if (!err)
		carry_all(mds);
	/* Every directory counts itself. */
	if (!err && (any_is_stuck(mds, volume_of(dir)) || read_totals(mds, dir, out) ||
		     !out->directories || (out->directories | out->files) > INT64_MAX))
		err = -EUCLEAN;
	mutex_unlock(&mds->accounts->carrying);
	return mds->stopping ? -ECANCELED : err;
}

MAY_WAIT void totals_run(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, CARRY_INTERVAL))
		if (mds->accounts->wanted)
			totals_carry(mds);
}

/* Rows come by directory and then by age, so those of an interrupted run are merged in order. */
static void take_pending(struct mds *mds, struct slice key, void *record)
{
	uint64_t dir = record_key_number(key, 0), serial = record_key_number(key, 1);

	mds->accounts->serial = max_u64(mds->accounts->serial, serial);
	if (tree_find(&mds->accounts->fresh, dir, 0))
		journal_delete(&mds->journal, record_key_2(TAG_PENDING_TOTALS, dir, serial));
	else
		new_pending(&mds->accounts->fresh, dir, serial);
	totals_change(mds, dir, record);
}

MAY_WAIT int totals_load(struct mds *mds, size_t *damaged)
{
	return ledger_scan(mds, record_key(0, TAG_PENDING_TOTALS),
			   &sheen__totals_record__descriptor, take_pending, damaged);
}

static void free_set(struct tree *set)
{
	for (struct pending *pending; (pending = pending_of(tree_first(set)));) {
		tree_remove(set, &pending->node);
		free(pending);
	}
}

void totals_free(struct mds *mds)
{
	free_set(&mds->accounts->fresh);
	free_set(&mds->accounts->carried);
}
