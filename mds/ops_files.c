/* Calls by the writers of a file: its objects and its size. None waits for a recall. */
#include <sys/stat.h>

#include "common/stripe.h"
#include "mds/jobs.h"
#include "mds/placement.h"
#include "mds/service.h"
#include "proto/attributes.h"

/* Pins a file that the client may write: somewhere, or with @whole everywhere. */
static MAY_WAIT int pin_for_writer(struct txn *txn, uint64_t ino, bool whole, struct inode **inode)
{
	int err = txn_pin(txn, ino, inode);

	if (!err)
		err = txn_check(txn);
	if (err)
		return err;

	const struct holder *holder = lease_find_holder(txn->mds, ino, txn->session);

	if (!S_ISREG((*inode)->record->mode))
		return -EINVAL;
	if (!holder || !holder->writable.count)
		return -ENOLCK;
	return whole && !ranges_cover(&holder->writable, RANGE_ALL) ? -ENOLCK : 0;
}

MAY_WAIT int mds_extend(struct txn *txn, const void *message)
{
	const Sheen__Extend *in = message;
	struct inode *inode;
	uint64_t start;
	int err = pin_for_writer(txn, in->ino, false, &inode);

	if (err)
		return err;

	Sheen__Component *component =
		layout_component_at(inode->record->layout, in->offset, &start);

	if (!component_has_objects(component)) {
		err = placement_assign(txn->mds, component);
		if (err)
			return err;
		inode_save(txn->mds, inode);
	}
	txn_report(txn, inode);
	return 0;
}

static Sheen__Component *component_of(const Sheen__Layout *layout, const Sheen__ObjectId *object)
{
	for (size_t i = 0; i < layout->n_components; i++) {
		Sheen__Component *component = layout->components[i];

		if (component->object == object->id && object->shard < component->n_targets)
			return component;
	}
	return NULL;
}

MAY_WAIT int mds_commit(struct txn *txn, const void *message)
{
	const Sheen__Commit *in = message;
	struct inode *inode;
	int err = pin_for_writer(txn, in->ino, false, &inode);

	if (err)
		return err;

	Sheen__Inode *record = inode->record;

	if (in->size > STRIPE_MAX_FILE_SIZE || !time_is_valid(in->mtime))
		return -EINVAL;
	for (size_t i = 0; i < in->n_written; i++)
		if (!component_of(record->layout, in->written[i]))
			return -EINVAL;

	for (size_t i = 0; i < in->n_written; i++) {
		uint32_t shard = in->written[i]->shard;

		component_of(record->layout, in->written[i])->written.data[shard / 8] |=
			1U << shard % 8;
	}
	record->size = max_u64(record->size, in->size);
	record->data_version++;
	if (in->lost)
		lease_unsettle(txn->mds, lease_find(txn->mds, in->ino));
	if (in->mtime)
		time_apply_write(record->mtime, record->ctime, in->mtime);
	inode_save(txn->mds, inode);
	txn_report(txn, inode);
	return 0;
}

MAY_WAIT int mds_truncate(struct txn *txn, const void *message)
{
	const Sheen__Truncate *in = message;
	struct inode *inode;
	int err = pin_for_writer(txn, in->ino, true, &inode);

	if (err)
		return err;
	if (in->size > STRIPE_MAX_FILE_SIZE)
		return -EFBIG;
	if (!in->version || in->version->epoch > txn->mds->epoch)
		return -EINVAL;

	Sheen__Inode *record = inode->record;
	bool shrinks = in->size < record->size;

	record->size = in->size;
	attributes_drop_capability(record);
	if (shrinks && record->data_version)
		jobs_add_cut(txn->mds, record, in->version);
	if (record->data_version)
		record->data_version++;
	lease_find(txn->mds, in->ino)->truncations++;
	txn_save(txn, inode, true);
	return 0;
}

MAY_WAIT int mds_punch(struct txn *txn, const void *message)
{
	return -EOPNOTSUPP;
}
