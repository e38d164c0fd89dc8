#include "mds/volume/history.h"

#include "mds/room.h"
#include "mds/volume/sharing.h"

#define PAGE 1024
#define FORGOTTEN_AT_ONCE 16

void history_watch(struct mds *mds, struct inode *inode)
{
	Sheen__Inode *record = inode->record;

	if (!inode->before && record->nlink && !ino_is_read_only(record->ino) &&
	    volume_keeps(mds, record->ino, record->generation, UINT64_MAX))
		inode->before = record_pack(&record->base, &inode->before_size);
}

void history_watch_pinned(struct mds *mds, const struct volume *volume)
{
	for (struct tree_node *node = tree_ceil(&mds->inodes, volume_root(volume->node.key), 0);
	     node && volume_of(node->key) == volume->node.key; node = tree_next(node)) {
		struct inode *inode = tree_item(node, struct inode, node);

		if (inode->pins && inode->record && !inode->deleted)
			history_watch(mds, inode);
	}
}

static struct record_key index_key(uint32_t volume, uint64_t until)
{
	return record_key_with(record_key(volume_number(volume, 0), TAG_PAST), until);
}

/* Lists a version, and gives its key. @key ends before the generation. */
static struct record_key enlist(struct mds *mds, struct record_key key, uint64_t since,
				uint64_t until, uint64_t kept)
{
	Sheen__PastRecord past = SHEEN__PAST_RECORD__INIT;
	struct record_key place = index_key(volume_of(record_key_ino(&key)), until);

	key = record_key_with(key, until);
	past.key = (ProtobufCBinaryData){ key.size, key.bytes };
	past.since = since;
	past.kept = kept;
	place = record_key_with(record_key_with(place, mds->epoch), ++mds->sequence);
	journal_put(&mds->journal, place, &past.base);
	return key;
}

void history_keep_inode(struct mds *mds, struct inode *inode)
{
	uint64_t ino = inode->node.key, since = inode->record->generation;
	void *before = inode->before;

	inode->before = NULL;
	if (!before || !volume_keeps(mds, ino, since, UINT64_MAX)) {
		free(before);
		return;
	}

	uint64_t until = volume_generation(mds, ino) - 1;

	journal_put_packed(&mds->journal,
			   enlist(mds, record_key(ino, TAG_OLD_INODE), since, until, 0), before,
			   inode->before_size);
}

static struct record_key with_tag(struct record_key key, int tag)
{
	key.bytes[RECORD_KEY_PREFIX - 1] = (uint8_t)tag;
	return key;
}

void history_keep_entry(struct mds *mds, struct record_key key, Sheen__EntryRecord *entry)
{
	uint64_t dir = record_key_ino(&key);

	/* A snapshot leaves out the volumes that lie in its own. */
	if (volume_of(entry->ino) == volume_of(dir) &&
	    volume_keeps(mds, dir, entry->generation, UINT64_MAX))
		journal_put(&mds->journal,
			    enlist(mds, with_tag(key, TAG_OLD_ENTRY), entry->generation,
				   volume_generation(mds, dir) - 1, 0),
			    &entry->base);
}

void history_keep_data(struct mds *mds, const Sheen__Inode *kept)
{
	Sheen__EntryRecord entry = SHEEN__ENTRY_RECORD__INIT;

	entry.ino = kept->ino;
	entry.generation = kept->data_since;
	journal_put(&mds->journal,
		    enlist(mds, record_key(kept->kept_for, TAG_OLD_DATA), kept->data_since,
			   kept->kept_until, kept->ino),
		    &entry.base);
}

/* The first version from @generation on. What made the caller look for it may not be durable. */
static MAY_WAIT int find(struct mds *mds, struct record_key key, uint64_t generation,
			 const ProtobufCMessageDescriptor *type, void *out)
{
	SCOPED(rows) struct rows rows = { 0 };

	journal_wait(&mds->journal, journal_position(&mds->journal));

	int err = journal_scan(&mds->journal, record_key_with(key, generation), type, 1, &rows);

	if (err)
		return err;
	if (!rows.count || rows.at->key.size != key.size + sizeof(generation) ||
	    memcmp(rows.at->key.data, key.bytes, key.size) != 0)
		return -ENOENT;
	memcpy(out, &rows.at->record, sizeof(void *));
	rows.at->record = NULL;
	return 0;
}

MAY_WAIT int history_find_inode(struct mds *mds, uint64_t ino, uint64_t generation,
				Sheen__Inode **out)
{
	SCOPED(message) Sheen__Inode *record = NULL;
	int err = find(mds, record_key(ino, TAG_OLD_INODE), generation, &sheen__inode__descriptor,
		       &record);

	if (err || record->generation > generation)
		return err ? err : -ENOENT;
	if (!inode_is_sound(record) || record->ino != ino)
		return -EIO;
	*out = record;
	record = NULL;
	return 0;
}

MAY_WAIT int history_find_entry(struct mds *mds, struct record_key key, uint64_t generation,
				Sheen__EntryRecord **out)
{
	SCOPED(message) Sheen__EntryRecord *entry = NULL;
	int err = find(mds, with_tag(key, TAG_OLD_ENTRY), generation,
		       &sheen__entry_record__descriptor, &entry);

	if (err || entry->generation > generation)
		return err ? err : -ENOENT;
	*out = entry;
	entry = NULL;
	return 0;
}

MAY_WAIT int history_find_data(struct mds *mds, uint64_t ino, uint64_t generation, uint64_t *kept)
{
	SCOPED(message) Sheen__EntryRecord *entry = NULL;
	int err = find(mds, record_key(ino, TAG_OLD_DATA), generation,
		       &sheen__entry_record__descriptor, &entry);

	if (err || entry->generation > generation)
		return err ? err : -ENOENT;
	*kept = entry->ino;
	return 0;
}

/* Takes the generation off its key, and tells whether it is an entry that @generation had. */
static bool trim_if_in(struct row *row, uint64_t generation)
{
	uint64_t until;

	if (row->key.size <= RECORD_KEY_PREFIX + 2 * sizeof(until))
		return false;
	row->key.size -= sizeof(until);
	memcpy(&until, (const uint8_t *)row->key.data + row->key.size, sizeof(until));
	return be64toh(until) >= generation &&
	       ((const Sheen__EntryRecord *)row->record)->generation <= generation;
}

MAY_WAIT int history_list(struct mds *mds, uint64_t dir, uint64_t generation, struct range cookies,
			  size_t limit, struct rows *rows)
{
	struct record_key from = record_key_with(record_key(dir, TAG_OLD_ENTRY), cookies.start);

	for (;;) {
		SCOPED(rows) struct rows page = { 0 };
		int err = journal_scan(&mds->journal, from, &sheen__entry_record__descriptor, PAGE,
				       &page);

		if (!err && page.count)
			err = record_key_after(page.at[page.count - 1].key, &from);
		for (struct row *row = page.at; !err && row < page.at + page.count; row++) {
			if (record_key_number(row->key, 0) >= cookies.end || rows->count == limit)
				return 0;
			if (trim_if_in(row, generation))
				rows_take(rows, row);
		}
		if (err || page.count < PAGE)
			return err;
	}
}

struct forgetting {
	struct mds *mds;
	const struct row *row;
};

static MAY_WAIT int forget_one(void *arg)
{
	SCOPED(heap) struct forgetting *forgetting = arg;
	const Sheen__PastRecord *past = forgetting->row->record;
	struct mds *mds = forgetting->mds;
	struct record_key key, place;
	int err = record_key_from((struct slice){ past->key.data, past->key.len }, &key);

	if (!err)
		err = record_key_from(forgetting->row->key, &place);
	if (!err && past->kept)
		err = sharing_drop_kept(mds, past->kept);
	if (err)
		return err;
	journal_delete(&mds->journal, key);
	journal_delete(&mds->journal, place);
	room_note_freed(mds, key.size + place.size + past->key.len);
	return 0;
}

static uint64_t next_snapshot(const struct volume *volume, uint64_t generation)
{
	for (size_t i = 0; i < volume->record->n_snapshots; i++)
		if (!volume->record->snapshots[i]->recalled &&
		    volume->record->snapshots[i]->generation > generation)
			return volume->record->snapshots[i]->generation;
	return volume->record->generation;
}

MAY_WAIT int history_forget(struct mds *mds, struct volume *volume, uint64_t generation)
{
	struct record_key from = index_key(volume->node.key, generation);
	uint64_t root = volume_root(volume->node.key), end = next_snapshot(volume, generation);

	for (bool more = true; more;) {
		SCOPED(rows) struct rows rows = { 0 };
		struct group group;

		journal_wait(&mds->journal, journal_position(&mds->journal));

		int err = journal_scan(&mds->journal, from, &sheen__past_record__descriptor, PAGE,
				       &rows);

		if (!err && rows.count)
			err = record_key_after(rows.at[rows.count - 1].key, &from);
		if (err || mds->stopping)
			return err ? err : -ECANCELED;
		more = rows.count == PAGE;
		group_init(&group, FORGOTTEN_AT_ONCE);
		for (const struct row *row = rows.at; row && row < rows.at + rows.count; row++) {
			struct forgetting forgetting = { mds, row };
			uint64_t until = record_key_number(row->key, 0);

			more &= until < end;
			if (!volume_keeps(mds, root, ((Sheen__PastRecord *)row->record)->since,
					  until))
				group_spawn(&group, forget_one,
					    xmemdup(&forgetting, sizeof(forgetting)));
		}
		err = group_join(&group);
		if (err)
			return err;
	}
	return 0;
}
