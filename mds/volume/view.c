#include "mds/volume/view.h"

#include <sys/stat.h>

#include "common/log.h"
#include "mds/dir.h"
#include "mds/restored.h"
#include "mds/volume/history.h"
#include "mds/volume/sharing.h"

#define SHELF_MODE (S_IFDIR | 0555)

/* An inode of a view, as its volume knows it. */
struct sight {
	struct volume *volume;
	uint32_t view;
	uint64_t ino, generation;
};

static int look(struct mds *mds, uint64_t ino, struct sight *sight)
{
	struct volume *volume = volume_find(mds, volume_of(ino));
	const Sheen__Snapshot *snapshot = volume ? volume_find_view(volume, volume_of(ino)) : NULL;

	if (!snapshot || ino_is_shelf(volume_number(0, ino)))
		return -ENOENT;
	*sight = (struct sight){ volume, snapshot->view, volume_number(volume->node.key, ino),
				 snapshot->generation };
	return 0;
}

/* What was read of a snapshot that has been deleted meanwhile may have lacked parts. */
static bool is_gone(const struct sight *sight)
{
	return !volume_find_view(sight->volume, sight->view);
}

static void set_only_link(Sheen__Inode *record, uint64_t parent, const char *name)
{
	Sheen__Link link = SHEEN__LINK__INIT;

	while (record->n_links)
		message_free(record->links[--record->n_links]);
	link.parent = parent;
	link.name = (ProtobufCBinaryData){ strlen(name), (uint8_t *)name };
	dir_set_link(record, &link, true);
}

static void describe_shelf(struct mds *mds, const struct volume *volume, Sheen__Inode *record)
{
	const Sheen__VolumeRecord *stored = volume->record;

	record->size = volume_count_snapshots(volume);
	record->nlink = 2 + record->size;
	record->change = ++mds->sequence;
	change_touch(record,
		     stored->n_snapshots ? stored->snapshots[stored->n_snapshots - 1]->time : 0,
		     true);
}

void view_refresh_shelf(struct mds *mds, const struct volume *volume)
{
	struct inode *shelf = tree_item(tree_find(&mds->inodes, volume_shelf(volume->node.key), 0),
					struct inode, node);

	if (!shelf || !shelf->record)
		return;
	describe_shelf(mds, volume, shelf->record);
	shelf->name_changes++;
	shelf->position = journal_position(&mds->journal);
}

static int load_shelf(struct mds *mds, uint64_t ino, Sheen__Inode **out)
{
	const struct volume *volume = volume_find(mds, volume_of(ino));

	if (!volume)
		return -ENOENT;
	*out = change_new_record(ino, SHELF_MODE, 0);
	set_only_link(*out, volume_root(volume->node.key), VOLUME_SHELF_NAME);
	describe_shelf(mds, volume, *out);
	return 0;
}

MAY_WAIT int view_find(struct mds *mds, uint64_t ino, uint64_t generation, Sheen__Inode **out)
{
	SCOPED(pin) struct pin living = { 0 };
	int err = pin_inode(&living, mds, ino);

	if (err && err != -ESTALE)
		return err;
	if (err || living.inode->record->generation > generation)
		return history_find_inode(mds, ino, generation, out);
	if (!living.inode->record->nlink)
		return -ENOENT;
	*out = message_copy(&living.inode->record->base);
	return 0;
}

static bool is_keeper(const struct inode *inode, uint64_t generation)
{
	return !inode->deleted && inode->record->data_since <= generation;
}

MAY_WAIT int view_find_keeper(struct mds *mds, uint64_t ino, uint64_t generation, uint64_t *keeper)
{
	SCOPED(pin) struct pin living = { 0 };
	int err = pin_inode(&living, mds, ino);

	*keeper = ino;
	if (err ? err != -ESTALE : is_keeper(living.inode, generation))
		return err;
	err = history_find_data(mds, ino, generation, keeper);
	return err == -ENOENT ? -EIO : err;
}

static MAY_WAIT int pin_keeper(struct mds *mds, const struct sight *sight, struct pin *keeper)
{
	for (;;) {
		uint64_t ino;
		int err = view_find_keeper(mds, sight->ino, sight->generation, &ino);

		if (!err)
			err = pin_inode(keeper, mds, ino);
		if (is_gone(sight))
			return -ENOENT;
		if (!err && is_keeper(keeper->inode, sight->generation))
			return 0;
		pin_cleanup(keeper);
		if (ino != sight->ino || (err && err != -ESTALE))
			return -EIO;
	}
}

/* Clients take a record only if it is newer than theirs, and forget that with each epoch. */
static void take_data(struct mds *mds, Sheen__Inode *file, const Sheen__Inode *keeper)
{
	sharing_copy_data(file, keeper);
	file->change = ++mds->sequence;
}

MAY_WAIT int view_load(struct mds *mds, uint64_t ino, Sheen__Inode **out)
{
	SCOPED(message) Sheen__Inode *record = NULL;
	SCOPED(pin) struct pin keeper = { 0 };
	struct sight sight;

	if (!ino_is_in_view(ino))
		return load_shelf(mds, ino, out);

	int err = look(mds, ino, &sight);

	if (!err)
		err = view_find(mds, sight.ino, sight.generation, &record);
	if (!err && record->data_version)
		err = pin_keeper(mds, &sight, &keeper);
	if (err || is_gone(&sight))
		return err ? err : -ENOENT;

	record->ino = ino;
	record->change = ++mds->sequence;
	if (keeper.inode)
		take_data(mds, record, keeper.inode->record);
	else if (S_ISREG(record->mode))
		sharing_clear_data(record);
	for (size_t i = 0; i < record->n_links; i++)
		record->links[i]->parent = volume_number(sight.view, record->links[i]->parent);
	if (ino_is_volume_root(ino))
		set_only_link(record, volume_shelf(sight.volume->node.key),
			      volume_find_view(sight.volume, sight.view)->name);
	*out = record;
	record = NULL;
	return 0;
}

static void read_shelf_entry(struct mds *mds, uint64_t shelf, ProtobufCBinaryData name,
			     uint64_t *ino, uint32_t *type)
{
	const struct volume *volume = volume_find(mds, volume_of(shelf));
	const Sheen__Snapshot *snapshot = volume ? volume_find_snapshot(volume, name) : NULL;

	*ino = snapshot ? volume_root(snapshot->view) : 0;
	*type = snapshot ? S_IFDIR : 0;
}

static bool shows(const struct sight *sight, const Sheen__EntryRecord *entry)
{
	return entry->generation <= sight->generation &&
	       volume_of(entry->ino) == sight->volume->node.key;
}

MAY_WAIT int view_read_entry(struct mds *mds, uint64_t dir, ProtobufCBinaryData name, uint64_t *ino,
			     uint32_t *type)
{
	SCOPED(message) Sheen__EntryRecord *living = NULL;
	SCOPED(message) Sheen__EntryRecord *old = NULL;
	struct sight sight;

	*ino = *type = 0;
	if (!ino_is_in_view(dir)) {
		read_shelf_entry(mds, dir, name, ino, type);
		return 0;
	}
	if (look(mds, dir, &sight))
		return -ESTALE;

	struct record_key key = dir_entry_key(mds, sight.ino, name);
	int err = journal_get(&mds->journal, key, &sheen__entry_record__descriptor, &living);

	if (err ? err == -ENOENT : !shows(&sight, living))
		err = history_find_entry(mds, key, sight.generation, &old);
	if (is_gone(&sight))
		return -ESTALE;
	if (err)
		return err == -ENOENT ? 0 : err;
	*ino = volume_number(sight.view, (old ? old : living)->ino);
	*type = (old ? old : living)->type;
	return 0;
}

/* By what follows the tag, which is the cookie and the name. */
static int compare_entries(const void *one, const void *other)
{
	struct slice a = ((const struct row *)one)->key, b = ((const struct row *)other)->key;
	int order = memcmp((const char *)a.data + RECORD_KEY_PREFIX,
			   (const char *)b.data + RECORD_KEY_PREFIX,
			   min_u64(a.size, b.size) - RECORD_KEY_PREFIX);

	return order ? order : (a.size > b.size) - (a.size < b.size);
}

/* Moves them in order, each once, until @rows has @limit. */
static void take_sorted(struct rows *rows, struct rows *found, size_t limit)
{
	if (found->count)
		qsort(found->at, found->count, sizeof(*found->at), compare_entries);
	for (size_t i = 0; i < found->count && rows->count < limit; i++)
		if (!rows->count || compare_entries(&rows->at[rows->count - 1], &found->at[i]))
			rows_take(rows, &found->at[i]);
}

static void list_shelf(struct mds *mds, uint64_t shelf, uint64_t cookie, size_t limit,
		       struct rows *rows)
{
	const struct volume *volume = volume_find(mds, volume_of(shelf));
	SCOPED(rows) struct rows found = { 0 };

	for (size_t i = 0; volume && i < volume->record->n_snapshots; i++) {
		const Sheen__Snapshot *snapshot = volume->record->snapshots[i];
		ProtobufCBinaryData name = { strlen(snapshot->name), (uint8_t *)snapshot->name };
		struct record_key key = dir_entry_key(mds, shelf, name);
		Sheen__EntryRecord entry = SHEEN__ENTRY_RECORD__INIT;

		if (snapshot->deleted || record_key_number(record_key_slice(&key), 0) <= cookie)
			continue;
		entry.ino = volume_root(snapshot->view);
		entry.type = S_IFDIR;
		rows_take(&found, &(struct row){ { xmemdup(key.bytes, key.size), key.size },
						 message_copy(&entry.base) });
	}
	take_sorted(rows, &found, limit);
}

/*
 * An entry leaves the living ones and joins the old in one batch, so reading them in that order
 * misses none. Moves *cookie to the last that it has covered, which is INT64_MAX at the end.
 */
static MAY_WAIT int list_some(struct mds *mds, const struct sight *sight, uint64_t *cookie,
			      size_t limit, struct rows *rows)
{
	SCOPED(rows) struct rows living = { 0 };
	SCOPED(rows) struct rows found = { 0 };
	struct range cookies = { *cookie + 1, (uint64_t)INT64_MAX + 1 };
	int err = dir_list(mds, sight->ino, *cookie, limit, &living);

	if (!err && living.count == limit)
		cookies.end = dir_entry_of(&living.at[limit - 1]).cookie + 1;
	if (!err)
		err = history_list(mds, sight->ino, sight->generation, cookies, limit, &found);
	if (err)
		return err;
	for (struct row *row = living.at; row < living.at + living.count; row++)
		if (shows(sight, row->record))
			rows_take(&found, row);
	take_sorted(rows, &found, limit);
	*cookie = cookies.end - 1;
	return 0;
}

MAY_WAIT int view_list(struct mds *mds, uint64_t dir, uint64_t cookie, size_t limit,
		       struct rows *rows)
{
	struct sight sight;

	if (!ino_is_in_view(dir)) {
		list_shelf(mds, dir, cookie, limit, rows);
		return 0;
	}

	int err = look(mds, dir, &sight) ? -ESTALE : 0;

	while (!err && cookie < INT64_MAX && rows->count < limit)
		err = mds->stopping ? -ECANCELED : list_some(mds, &sight, &cookie, limit, rows);
	if (err || is_gone(&sight))
		return err ? err : -ESTALE;
	for (size_t i = 0; i < rows->count; i++) {
		Sheen__EntryRecord *entry = rows->at[i].record;

		entry->ino = volume_number(sight.view, entry->ino);
	}
	return 0;
}

/* -EAGAIN if the file has got another keeper. */
static MAY_WAIT int claim_keeper(struct txn *txn, const struct sight *sight, struct inode *file)
{
	SCOPED(pin) struct pin keeper = { 0 };
	struct mds *mds = txn->mds;
	struct lease *lease;
	int err = pin_keeper(mds, sight, &keeper);

	if (!err)
		err = txn_claim_lease(txn, keeper.inode->node.key, &lease);
	if (err || !is_keeper(keeper.inode, sight->generation))
		return err ? err : -EAGAIN;
	err = lease_make_way(mds, lease, NULL, RANGE_ALL, false);
	if (!err)
		err = restored_admit(txn, keeper.inode, false);
	if (!err)
		take_data(mds, file->record, keeper.inode->record);
	return err;
}

MAY_WAIT int view_claim_for_reading(struct txn *txn, uint64_t ino, struct inode **file)
{
	struct sight sight;
	int err = look(txn->mds, ino, &sight);

	if (!err)
		err = txn_pin(txn, ino, file);
	if (!err && !S_ISREG((*file)->record->mode))
		return -EINVAL;
	if (!err && (*file)->record->data_version)
		err = claim_keeper(txn, &sight, *file);
	return err == -ENOENT || (!err && is_gone(&sight)) ? -ESTALE : err;
}

/* The file that @keeper has the objects of, in the @index-th snapshot if that reads them; or 0. */
static uint64_t reader_in(struct mds *mds, const struct volume *volume, size_t index,
			  const Sheen__Inode *keeper)
{
	const Sheen__Snapshot *snapshot = volume->record->snapshots[index];
	struct range generations = sharing_generations(mds, keeper);
	uint64_t ino = keeper->kept ? keeper->kept_for : keeper->ino;

	return ino && snapshot->generation >= generations.start &&
			       snapshot->generation < generations.end
		       ? volume_number(snapshot->view, ino)
		       : 0;
}

uint64_t view_of_kept(struct mds *mds, const Sheen__Inode *kept)
{
	const struct volume *volume = volume_find(mds, volume_of(kept->ino));

	for (size_t i = volume ? volume->record->n_snapshots : 0; i-- > 0;)
		if (!volume->record->snapshots[i]->deleted && reader_in(mds, volume, i, kept))
			return reader_in(mds, volume, i, kept);
	return 0;
}

MAY_WAIT int view_recall_readers(struct mds *mds, uint64_t keeper)
{
	const struct volume *volume = volume_find(mds, volume_of(keeper));
	SCOPED(pin) struct pin pin = { 0 };
	struct group group;

	if (!volume || !volume->record->n_snapshots)
		return 0;

	int err = pin_inode(&pin, mds, keeper);

	if (err)
		return err == -ESTALE ? 0 : err;
	group_init(&group, 0);
	for (size_t i = 0; i < volume->record->n_snapshots; i++) {
		uint64_t reader = reader_in(mds, volume, i, pin.inode->record);
		struct lease *lease = reader ? lease_find(mds, reader) : NULL;

		if (lease)
			lease_start_recalling_ranges(mds, &group, lease);
	}
	return group_join(&group);
}
