/*
 * New data for a pool that is full. A component that has no objects yet just takes the other pool.
 *
 * One that a write has found full ends at the boundary before that write, and a new one in the
 * other pool takes the rest of its stretch. What the file has there, which for a stream is less
 * than a row, is copied first. One batch then changes the layout and cuts those bytes out of the
 * old objects. The file stands still throughout, and a restart destroys the new objects.
 */
#include "common/counters.h"
#include "common/fault.h"
#include "mds/check/orphans.h"
#include "mds/jobs.h"
#include "mds/placement.h"
#include "mds/policy/state.h"
#include "mds/service.h"
#include "mds/upkeep/tending.h"
#include "mds/usage.h"

/* Past this, bytes that follow a refused write are taken for those of other writers. */
#define LONGEST_TAIL (64 * MIB)

/* Whether enough OSTs of the pool have room for one group of the component's shards. */
static bool has_room(struct mds *mds, const char *name, const Sheen__Component *component)
{
	const struct pool *pool = pools_find(mds, name);
	const char *domains[PROTECTION_MAX_GROUP];
	size_t found = 0;

	for (size_t i = 0; pool && i < pool->rotation.size; i++) {
		const struct ost *ost = pool->rotation.osts[i];
		size_t known = 0;

		if (!ost_is_up(ost) || ost_is_departing(ost) || !placement_has_room(ost))
			continue;
		domains[found] = ost->record->target->domain;
		while (strcmp(domains[known], domains[found]) != 0)
			known++;
		found += known == found;
		if (found == component_width(component))
			return true;
	}
	return false;
}

/* The first pool with room down the line from the component's, or NULL. */
static const char *next_pool(struct mds *mds, const Sheen__Component *component)
{
	const struct policy *policy = mds->policies->current;
	const char *pool = component->pool;

	while (policy && (pool = policy_spill_of(policy, pool)))
		if (has_room(mds, pool, component))
			return pool;
	return NULL;
}

void policy_spill_new(struct mds *mds, Sheen__Component *component)
{
	const struct policy *policy = mds->policies->current;

	if (!policy || component_has_objects(component) ||
	    !policy_spill_of(policy, component->pool) || has_room(mds, component->pool, component))
		return;

	const char *pool = next_pool(mds, component);

	if (!pool)
		return;
	free(component->pool);
	component->pool = xstrdup(pool);
	counter_add(mds_spills, 1);
}

struct split {
	struct mds *mds;
	struct inode *file;
	size_t index; /* of the component that is full */
	uint64_t start;
	struct range moved;
	/* The new component, between others that have no objects, and what it holds. */
	Sheen__Inode *to;
	size_t new_index;
	uint64_t dormant;
};

static void split_cleanup(struct split *split)
{
	if (split->dormant) {
		jobs_cancel(split->mds, split->dormant);
		jobs_add_discard(split->mds, split->file->node.key, split->to->layout);
	}
	message_free(split->to);
}

static Sheen__Component blank_like(const Sheen__Component *old, uint64_t end)
{
	Sheen__Component blank = SHEEN__COMPONENT__INIT;

	blank.end = end;
	blank.stripe_size = old->stripe_size;
	blank.stripe_count = old->stripe_count;
	blank.copies = old->copies;
	blank.ec_data = old->ec_data;
	blank.ec_parity = old->ec_parity;
	return blank;
}

/* For message_free: a layout that has no objects but those of @component, which covers @range. */
static Sheen__Layout *layout_around(Sheen__Component *component, struct range range)
{
	Sheen__Component before = blank_like(component, range.start);
	Sheen__Component after = blank_like(component, STRIPE_EOF);
	Sheen__Component *listed[] = { &before, component, &after };
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	layout.components = listed + !range.start;
	layout.n_components = 1 + (range.start > 0) + (range.end != STRIPE_EOF);
	return message_copy(&layout.base);
}

/*
 * Many writers of one file would each split it at their own offset. So the second moves all that is
 * left of the component, as does one for whose split the layout has no room.
 */
static uint64_t choose_cut(const Sheen__Inode *record, size_t index, uint64_t start,
			   uint64_t offset)
{
	const Sheen__Layout *layout = record->layout;
	const Sheen__Component *full = layout->components[index];
	uint64_t grain =
		component_is_coded(full) ? full->stripe_size * full->ec_data : STRIPE_ALIGN;
	bool was_split = index + 1 < layout->n_components &&
			 component_has_objects(layout->components[index + 1]) &&
			 strcmp(layout->components[index + 1]->pool, full->pool) != 0;

	if (layout->n_components == STRIPE_MAX_COMPONENTS ||
	    (was_split && min_u64(record->size, full->end) > offset + LONGEST_TAIL))
		return start;
	return start + round_down(offset - start, grain);
}

/* Under the claim. */
static int plan(struct split *split, uint64_t offset)
{
	struct mds *mds = split->mds;
	const Sheen__Inode *record = split->file->record;
	const Sheen__Component *full = layout_component_at(record->layout, offset, &split->start);
	Sheen__Component wish = blank_like(full, full->end);

	wish.pool = (char *)next_pool(mds, full);
	/* What a restore has left unsettled is told by the objects that the file has. */
	if (!wish.pool || record->restored || record->overhang || record->n_gone)
		return -ENOSPC;
	while (record->layout->components[split->index] != full)
		split->index++;
	split->moved =
		(struct range){ choose_cut(record, split->index, split->start, offset), full->end };
	split->new_index = split->moved.start > 0;
	sheen__inode__init(split->to = xmalloc(sizeof(*split->to)));
	split->to->layout = layout_around(&wish, split->moved);
	if (placement_force(mds, record->ino, split->to->layout->components[split->new_index]))
		return -ENOSPC;
	split->dormant = jobs_add_dormant(mds, record->ino, split->to->layout);
	return 0;
}

static void take_counts(Sheen__Inode *record, const Sheen__Usage *usage)
{
	Sheen__ObjectUsage count = SHEEN__OBJECT_USAGE__INIT;
	Sheen__ObjectId object = SHEEN__OBJECT_ID__INIT;

	count.object = &object;
	for (size_t i = 0; usage && i < usage->n_components; i++) {
		const Sheen__ComponentUsage *counts = usage->components[i];

		object.id = counts->object;
		for (object.shard = 0; object.shard < counts->n_blocks; object.shard++) {
			count.blocks = counts->blocks[object.shard];
			count.stamp = counts->stamps[object.shard];
			usage_apply(record, &count);
		}
	}
}

static void discard_component(struct split *split, Sheen__Component *full)
{
	SCOPED(message) Sheen__Layout *layout = layout_around(full, split->moved);
	Sheen__Inode *record = split->file->record;
	Sheen__Usage *usage = record->usage;

	jobs_add_discard(split->mds, record->ino, layout);
	inode_cut_coding(record, split->moved);
	for (uint32_t shard = 0; shard < full->n_targets; shard++)
		usage_restart(record, full, shard);
	for (size_t i = 0; usage && i < usage->n_components; i++) {
		if (usage->components[i]->object != full->object)
			continue;
		message_free(usage->components[i]);
		usage->components[i] = usage->components[--usage->n_components];
	}
	message_free(full);
}

/* Ends the full component early, and leaves a gap in the layout after it. */
static void shorten_component(struct split *split, Sheen__Component *full)
{
	Sheen__Inode *record = split->file->record;
	Sheen__Layout *layout = record->layout;
	Sheen__Version version = mds_new_version(split->mds);

	if (split->moved.start < record->size)
		jobs_add_punch(split->mds, record, split->moved, &version);
	full->end = split->moved.start;
	layout->components =
		xrealloc(layout->components, (layout->n_components + 1) * sizeof(void *));
	split->index++;
	memmove(&layout->components[split->index + 1], &layout->components[split->index],
		(layout->n_components++ - split->index) * sizeof(void *));
}

static void swap_in(struct split *split)
{
	struct mds *mds = split->mds;
	Sheen__Inode *record = split->file->record, *to = split->to;
	Sheen__Component *full = record->layout->components[split->index];

	if (split->moved.start == split->start)
		discard_component(split, full);
	else
		shorten_component(split, full);
	record->layout->components[split->index] =
		message_copy(&to->layout->components[split->new_index]->base);
	take_counts(record, to->usage);
	inode_add_coding(record, inode_coded(to), inode_overlaid(to));
	inode_save(mds, split->file);
	jobs_cancel(mds, split->dormant);
	split->dormant = 0;
	/* A check that has passed the inode would take these for orphans. */
	if (mds->known)
		known_add_layout(mds->known, record->layout);
	counter_add(mds_spills, 1);
}

static bool is_expected_back(const struct ost *ost)
{
	return !ost_is_up(ost) && !ost_is_absent(ost) && placement_has_room(ost);
}

static bool may_get_room(struct mds *mds, const Sheen__Component *component)
{
	const struct policy *policy = mds->policies->current;

	for (const char *name = component->pool;
	     policy && (name = policy_spill_of(policy, name));) {
		const struct pool *pool = pools_find(mds, name);

		for (size_t i = 0; pool && i < pool->rotation.size; i++)
			if (is_expected_back(pool->rotation.osts[i]))
				return true;
	}
	return false;
}

/* -ENOSPC if there is nothing to try; 1 if another writer has seen to it. */
static int check_request(struct mds *mds, const Sheen__Inode *record, const Sheen__Spill *in)
{
	uint64_t start;
	const Sheen__Component *component = layout_component_at(record->layout, in->offset, &start);

	if (component->object != in->object)
		return 1;
	if (!component_has_objects(component) || record->ruined)
		return -ENOSPC;
	if (next_pool(mds, component))
		return 0;
	return may_get_room(mds, component) ? -EHOSTDOWN : -ENOSPC;
}

static MAY_WAIT int spill(struct txn *txn, const Sheen__Spill *in)
{
	struct mds *mds = txn->mds;
	SCOPED(tending) struct tending tending = { 0 };
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(split) struct split split = { .mds = mds };
	int err = tending_begin(&tending, mds, in->ino, true);

	split.file = tending.inode;
	if (!err)
		err = check_request(mds, split.file->record, in);
	if (!err)
		err = hold_file(&hold, mds, in->ino, true);
	if (!err)
		err = check_request(mds, split.file->record, in);
	if (!err)
		err = plan(&split, in->offset);
	if (!err)
		err = upkeep_copy_part(&tending, split.to, split.new_index, split.moved.start);
	if (!err)
		err = fault_point(mds_before_spill);
	if (!err && !(err = tending_check(&tending)))
		swap_in(&split);
	return err;
}

MAY_WAIT int mds_spill(struct txn *txn, const void *message)
{
	const Sheen__Spill *in = message;
	struct inode *file;
	int err = in->offset > STRIPE_MAX_FILE_SIZE ? -EINVAL : txn_pin(txn, in->ino, &file);

	if (err || ino_is_read_only(in->ino))
		return err ? err : -EROFS;
	err = txn->mds->policies->current ? spill(txn, in) : -ENOSPC;
	if (txn_check(txn))
		return txn_check(txn);
	/* A restart is a pause, so the client is to ask again. */
	if (err == -ENOTCONN || err == -EHOSTDOWN || err == -ETIMEDOUT || err == -ECANCELED)
		return -EINPROGRESS;
	if (err < 0)
		return -ENOSPC;
	txn_report(txn, file);
	return 0;
}
