/* Calls by the writers of a file: its objects, their states and its size. None waits for a recall.
 */
#include <sys/stat.h>

#include "common/log.h"
#include "common/stripe.h"
#include "mds/jobs.h"
#include "mds/placement.h"
#include "mds/policy/policy.h"
#include "mds/reclaim.h"
#include "mds/service.h"
#include "mds/upkeep/health.h"
#include "mds/usage.h"
#include "proto/attributes.h"

/* How long a new component waits for full OSTs to get the space of removed files back. */
#define PLACEMENT_PATIENCE (5 * SEC)
#define PLACEMENT_POLL (20 * MSEC)
/* Of the inodes in one reply, before the counts of their objects are added. */
#define MAX_COMMITTED_BYTES (256 * KIB)

/* That the client may write the file: somewhere, or with @whole everywhere. */
static int check_writer(const struct txn *txn, const struct inode *inode, bool whole)
{
	int err = txn_check(txn);

	if (err)
		return err;

	const struct holder *holder = lease_find_holder(txn->mds, inode->node.key, txn->session);

	if (!S_ISREG(inode->record->mode))
		return -EINVAL;
	if (!holder || !holder->writable.count)
		return -ENOLCK;
	return whole && !ranges_cover(&holder->writable, RANGE_ALL) ? -ENOLCK : 0;
}

static MAY_WAIT int pin_for_writer(struct txn *txn, uint64_t ino, bool whole, struct inode **inode)
{
	int err = txn_pin(txn, ino, inode);

	return err ? err : check_writer(txn, *inode, whole);
}

static bool is_cramped(struct mds *mds, const struct inode *inode, uint64_t offset)
{
	uint64_t start;
	const Sheen__Component *component =
		layout_component_at(inode->record->layout, offset, &start);

	return !component_has_objects(component) && placement_is_cramped(mds, component);
}

/* A component keeps its OSTs for good, so it must not pass over one that has just been emptied. */
static MAY_WAIT void await_removals(struct mds *mds, const struct inode *inode, uint64_t offset)
{
	uint64_t deadline = clock_now() + PLACEMENT_PATIENCE;

	while (!mds->recovering && is_cramped(mds, inode, offset) && clock_now() < deadline)
		if (reclaim_round(mds, RECLAIM_FULL_OSTS, 0) || !mds_pause(mds, PLACEMENT_POLL))
			return;
}

static bool are_shards_of(const Sheen__Component *component, const uint32_t *shards, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (shards[i] >= component->n_targets)
			return false;
	return count <= PROTECTION_MAX_GROUP;
}

MAY_WAIT int mds_trouble(struct txn *txn, const void *message)
{
	const Sheen__Trouble *in = message;
	struct inode *inode;
	int err = in->n_missed ? pin_for_writer(txn, in->ino, false, &inode)
			       : txn_pin(txn, in->ino, &inode);

	if (err)
		return err;

	Sheen__Component *component = layout_component_of(inode->record->layout, in->object, NULL);
	bool changed = false;

	/* A reader may tell of an object that a migration has replaced. */
	if (component && component_is_protected(component) && !ino_is_in_view(in->ino)) {
		if (!are_shards_of(component, in->missed, in->n_missed) ||
		    !are_shards_of(component, in->damaged, in->n_damaged))
			return -EINVAL;
		changed = health_note_miss(txn->mds, component, in->missed, in->n_missed);
		for (size_t i = 0; i < in->n_damaged; i++)
			changed |= health_note_damage(txn->mds, component, in->damaged[i]);
	}
	if (changed)
		inode_save(txn->mds, inode);
	txn_report(txn, inode);
	return 0;
}

MAY_WAIT int mds_extend(struct txn *txn, const void *message)
{
	const Sheen__Extend *in = message;
	struct inode *inode;
	uint64_t start;
	int err = pin_for_writer(txn, in->ino, false, &inode);

	if (!err && is_cramped(txn->mds, inode, in->offset)) {
		await_removals(txn->mds, inode, in->offset);
		err = pin_for_writer(txn, in->ino, false, &inode);
	}
	if (err)
		return err;

	Sheen__Component *component =
		layout_component_at(inode->record->layout, in->offset, &start);

	if (!component_has_objects(component)) {
		policy_spill_new(txn->mds, component);
		err = placement_force(txn->mds, in->ino, component);
		if (err == -EDOM)
			log_error("inode %" PRIu64 " cannot be written: its code needs %" PRIu32
				  " failure domains at the least, and %zu are left",
				  in->ino, component->ec_data, txn->mds->all.domains);
		if (err)
			return err == -EDOM ? -EIO : err;
		inode_save(txn->mds, inode);
	}
	txn_report(txn, inode);
	return 0;
}

static int check_commit(const Sheen__Inode *record, const Sheen__Commit *in)
{
	if (in->size > STRIPE_MAX_FILE_SIZE || !time_is_valid(in->mtime) ||
	    !ranges_are_pairs(in->coded, in->n_coded) ||
	    !ranges_are_pairs(in->overlaid, in->n_overlaid) ||
	    in->n_overlaid / 2 > PROTECTION_MAX_OVERLAID)
		return -EINVAL;
	if ((record->n_coded + in->n_coded) / 2 > PROTECTION_MAX_CODED)
		return -E2BIG;
	for (size_t i = 0; i < in->n_written; i++)
		if (!usage_component_of(record, in->written[i]->object))
			return -EINVAL;
	return 0;
}

static void apply_commit(struct mds *mds, struct inode *inode, const Sheen__Commit *in)
{
	Sheen__Inode *record = inode->record;

	for (size_t i = 0; i < in->n_written; i++)
		usage_note_written(record, in->written[i]);
	inode_add_coding(record, ranges_of_pairs(in->coded, in->n_coded),
			 ranges_of_pairs(in->overlaid, in->n_overlaid));
	record->size = max_u64(record->size, in->size);
	inode_raise_data_version(record);
	if (in->lost)
		lease_unsettle(mds, lease_find(mds, in->ino));
	if (in->mtime)
		time_apply_write(record->mtime, record->ctime, in->mtime);
	inode_save(mds, inode);
}

MAY_WAIT int mds_commit(struct txn *txn, const void *message)
{
	const Sheen__Commit *in = message;
	struct inode *inode;
	int err = pin_for_writer(txn, in->ino, false, &inode);

	if (!err)
		err = check_commit(inode->record, in);
	if (err)
		return err;
	apply_commit(txn->mds, inode, in);
	txn_report(txn, inode);
	return 0;
}

MAY_WAIT int mds_commit_many(struct txn *txn, const void *message)
{
	const Sheen__CommitMany *in = message;
	SCOPED(pins) struct pins files = { .mds = txn->mds };
	size_t bytes = 0;
	int err = 0;

	if (in->n_commits > OPS_MAX_COMMITS)
		return -EINVAL;
	files.at = xcalloc(in->n_commits + 1, sizeof(void *));
	while (!err && files.count < in->n_commits) {
		uint64_t ino = in->commits[files.count]->ino;

		err = inode_get(txn->mds, ino, &files.at[files.count++]);
	}
	for (size_t i = 0; !err && i < files.count; i++) {
		err = check_writer(txn, files.at[i], false);
		if (!err)
			err = check_commit(files.at[i]->record, in->commits[i]);
		bytes += sheen__inode__get_packed_size(files.at[i]->record);
	}
	if (err || bytes > MAX_COMMITTED_BYTES)
		return err ? err : -E2BIG;
	for (size_t i = 0; i < files.count; i++)
		apply_commit(txn->mds, files.at[i], in->commits[i]);
	txn_reply_with_inodes(txn, files.at, files.count);
	return 0;
}

static MAY_WAIT int pin_for_cut(struct txn *txn, uint64_t ino, uint64_t end,
				const Sheen__Version *version, struct inode **inode)
{
	int err = pin_for_writer(txn, ino, true, inode);

	if (err)
		return err;
	if (end > STRIPE_MAX_FILE_SIZE)
		return -EFBIG;
	return version && version->epoch <= txn->mds->epoch ? 0 : -EINVAL;
}

/* Removes @range from the file, whose size is then @size. */
static void cut(struct txn *txn, struct inode *inode, struct range range, Sheen__Version *version,
		uint64_t size)
{
	Sheen__Inode *record = inode->record;

	/* Such a tombstone covers, and so replaces, more of the earlier ones. */
	if (range.end >= record->size)
		range.end = RANGE_END;
	if (range.start < record->size && record->data_version)
		jobs_add_punch(txn->mds, record, range, version);
	if (record->data_version)
		record->data_version++;
	record->size = size;
	attributes_drop_capability(record);
	txn_save(txn, inode, true);
}

MAY_WAIT int mds_truncate(struct txn *txn, const void *message)
{
	const Sheen__Truncate *in = message;
	struct inode *inode;
	int err = pin_for_cut(txn, in->ino, in->size, in->version, &inode);

	if (err)
		return err;
	lease_find(txn->mds, in->ino)->truncations++;
	cut(txn, inode, (struct range){ in->size, RANGE_END }, in->version, in->size);
	return 0;
}

static bool splits_too_many(const Sheen__Inode *record, const Sheen__Punch *in)
{
	struct ranges coded = inode_coded(record);

	return coded.count >= 2 * PROTECTION_MANY_CODED && in->start && in->end < record->size &&
	       ranges_cover(&coded, (struct range){ in->start - 1, in->end + 1 });
}

MAY_WAIT int mds_punch(struct txn *txn, const void *message)
{
	const Sheen__Punch *in = message;
	struct inode *inode;
	int err = in->start < in->end ? pin_for_cut(txn, in->ino, in->end, in->version, &inode)
				      : -EINVAL;

	if (err || splits_too_many(inode->record, in))
		return err ? err : -E2BIG;
	cut(txn, inode, (struct range){ in->start, in->end }, in->version,
	    max_u64(inode->record->size, in->extend ? in->end : 0));
	return 0;
}
