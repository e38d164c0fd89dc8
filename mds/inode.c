#include "mds/inode.h"

#include "common/log.h"
#include "mds/check/check.h"
#include "mds/policy/policy.h"
#include "mds/upkeep/queue.h"
#include "mds/volume/history.h"
#include "mds/volume/view.h"

static struct inode *add_to_cache(struct mds *mds, uint64_t ino)
{
	struct inode *inode = xcalloc(1, sizeof(*inode));

	inode->node.key = ino;
	list_init(&inode->idle);
	waitq_init(&inode->loaded);
	tree_insert(&mds->inodes, &inode->node);
	mds->cached_inodes++;
	return inode;
}

static void drop_from_cache(struct mds *mds, struct inode *inode)
{
	list_remove(&inode->idle);
	tree_remove(&mds->inodes, &inode->node);
	mds->cached_inodes--;
	message_free(inode->record);
	free(inode);
}

static MAY_WAIT int load(struct mds *mds, struct inode *inode)
{
	uint64_t ino = inode->node.key;
	Sheen__Inode *record = NULL;

	inode->loading = true;
	int err = ino_is_read_only(ino) ? view_load(mds, ino, &record)
					: journal_get(&mds->journal, record_key(ino, TAG_INODE),
						      &sheen__inode__descriptor, &record);

	if (ino_is_read_only(ino))
		inode->position = journal_position(&mds->journal);
	if (!err && (!inode_is_sound(record) || record->ino != ino)) {
		log_error("the stored inode %" PRIu64 " is damaged", ino);
		message_free(record);
		err = -EIO;
	}
	if (!err) {
		inode->record = record;
		inode->share = share_of(record);
	}
	inode->loading = false;
	waitq_wake_all(&inode->loaded);
	return err == -ENOENT ? -ESTALE : err;
}

MAY_WAIT int inode_get(struct mds *mds, uint64_t ino, struct inode **out)
{
	struct inode *inode = tree_item(tree_find(&mds->inodes, ino, 0), struct inode, node);
	int err = 0;

	if (!inode)
		inode = add_to_cache(mds, ino);
	inode->pins++;
	list_remove(&inode->idle);
	while (inode->loading)
		waitq_wait(&inode->loaded, NEVER);
	if (!inode->record)
		err = load(mds, inode);
	if (!err && inode->deleted)
		err = -ESTALE;
	if (err) {
		inode_put(mds, inode);
		return err;
	}
	history_watch(mds, inode);
	*out = inode;
	return 0;
}

void inode_put(struct mds *mds, struct inode *inode)
{
	if (--inode->pins)
		return;
	free(inode->before);
	inode->before = NULL;
	if (!inode->record || inode->deleted || ino_is_read_only(inode->node.key))
		drop_from_cache(mds, inode);
	else
		list_append(&mds->idle_inodes, &inode->idle);

	/* One whose change is not durable stays, for its position tells readers to wait. */
	list_for_each(oldest, &mds->idle_inodes, struct inode, idle) {
		if (mds->cached_inodes <= mds->settings->mds_cached_inodes ||
		    oldest->position > mds->journal.durable)
			break;
		drop_from_cache(mds, oldest);
	}
}

MAY_WAIT int pin_inode(struct pin *pin, struct mds *mds, uint64_t ino)
{
	pin->mds = mds;
	return inode_get(mds, ino, &pin->inode);
}

void pin_cleanup(struct pin *pin)
{
	if (pin->inode)
		inode_put(pin->mds, pin->inode);
	pin->inode = NULL;
}

void pins_cleanup(struct pins *pins)
{
	for (size_t i = 0; i < pins->count; i++)
		if (pins->at[i])
			inode_put(pins->mds, pins->at[i]);
	free(pins->at);
}

struct inode *inode_create(struct mds *mds, uint64_t ino, uint32_t mode, uint64_t now)
{
	struct inode *inode = add_to_cache(mds, ino);

	if (mds->census)
		census_note(mds->census, ino, true);
	mds->super->inodes++;
	mds_save_superblock(mds);
	inode->pins = 1;
	inode->record = change_new_record(ino, mode, now);
	inode->record->generation = inode->record->data_since = volume_generation(mds, ino);
	return inode;
}

bool inode_is_cached(struct mds *mds, uint64_t ino)
{
	return tree_find(&mds->inodes, ino, 0);
}

const Sheen__Inode *inode_peek(struct mds *mds, uint64_t ino)
{
	const struct inode *inode = tree_item(tree_find(&mds->inodes, ino, 0), struct inode, node);

	return inode && !inode->deleted ? inode->record : NULL;
}

struct inode *inode_create_in(struct mds *mds, uint32_t volume, uint32_t mode, uint64_t now)
{
	uint64_t ino;

	/* A request may be asking for a number that does not exist yet. */
	do
		ino = volume_number(volume, mds_new_id(mds));
	while (inode_is_cached(mds, ino));
	return inode_create(mds, ino, mode, now);
}

void inode_raise_data_version(Sheen__Inode *record)
{
	record->data_version = record->data_version ? record->data_version + 1 : clock_wall();
}

static void pass_generation(struct mds *mds, struct inode *inode)
{
	Sheen__Inode *record = inode->record;

	history_keep_inode(mds, inode);
	record->generation = volume_generation(mds, record->ino);
	if (record->nlink || !record->gone_since)
		record->gone_since = record->nlink ? 0 : record->generation;
}

void inode_save(struct mds *mds, struct inode *inode)
{
	assert(!inode->deleted && !ino_is_read_only(inode->node.key));
	pass_generation(mds, inode);
	queue_update(mds, inode->record);
	policy_notice(mds, inode->record);
	accounts_update(mds, inode);
	inode->record->change++;
	journal_put_live(&mds->journal, record_key(inode->node.key, TAG_INODE),
			 &inode->record->base);
	inode->position = journal_position(&mds->journal);
}

void inode_delete(struct mds *mds, struct inode *inode)
{
	history_keep_inode(mds, inode);
	queue_remove(mds, inode->record);
	inode->deleted = true;
	accounts_update(mds, inode);
	journal_delete(&mds->journal, record_key(inode->node.key, TAG_INODE));
	inode->position = journal_position(&mds->journal);
	if (mds->census)
		census_note(mds->census, inode->node.key, false);
	mds->super->inodes--;
	mds_save_superblock(mds);
}

void inode_free_all(struct mds *mds)
{
	list_for_each(inode, &mds->idle_inodes, struct inode, idle)
		drop_from_cache(mds, inode);
	assert(!mds->cached_inodes);
}
