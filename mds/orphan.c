#include "mds/orphan.h"

#include "common/log.h"
#include "mds/room.h"
#include "mds/volume/sharing.h"

static void watch(struct mds *mds, uint64_t ino, bool announce)
{
	struct lease *lease = lease_get(mds, ino);

	lease->orphan = true;
	if (announce && !list_empty(&lease->holders))
		mds_spawn(mds, lease_announce_orphan, ino);
	lease_put(mds, lease);
}

void orphan_add(struct mds *mds, struct inode *inode, bool announce)
{
	journal_put_mark(&mds->journal, record_key_1(TAG_ORPHAN, inode->node.key));
	watch(mds, inode->node.key, announce);
}

void orphan_destroy(struct mds *mds, struct inode *inode)
{
	sharing_give_up(mds, inode->record);
	room_note_freed(mds, sheen__inode__get_packed_size(inode->record));
	inode_delete(mds, inode);
}

void orphan_cancel(struct mds *mds, struct lease *lease)
{
	lease->orphan = false;
	journal_delete(&mds->journal, record_key_1(TAG_ORPHAN, lease->node.key));
}

MAY_WAIT void orphan_reap(struct mds *mds, uint64_t ino)
{
	struct inode *inode;
	int err = inode_get(mds, ino, &inode);

	if (err == -ESTALE)
		journal_delete(&mds->journal, record_key_1(TAG_ORPHAN, ino));
	if (err)
		return;

	if (!inode->record->nlink && lease_find(mds, ino)) {
		watch(mds, ino, true);
	} else if (!inode->record->nlink) {
		orphan_destroy(mds, inode);
		journal_delete(&mds->journal, record_key_1(TAG_ORPHAN, ino));
	}
	inode_put(mds, inode);
}

MAY_WAIT void orphan_sweep(struct mds *mds)
{
	SCOPED(rows) struct rows rows = { 0 };
	int err = journal_scan(&mds->journal, record_key(0, TAG_ORPHAN),
			       &sheen__mark_record__descriptor, SIZE_MAX, &rows);

	if (err)
		log_error("cannot read the list of unlinked files: %s", strerror(-err));
	for (size_t i = 0; i < rows.count && !mds->stopping; i++)
		orphan_reap(mds, record_key_number(rows.at[i].key, 0));
}
