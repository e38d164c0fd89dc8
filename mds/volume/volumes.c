#include "mds/volume/volumes.h"

#define FIRST_GENERATION 1

static struct volume *volume_at(struct tree_node *node)
{
	return tree_item(node, struct volume, node);
}

static void note_snapshots(struct mds *mds, struct volume *volume)
{
	volume->newest = 0;
	for (size_t i = 0; i < volume->record->n_snapshots; i++) {
		const Sheen__Snapshot *snapshot = volume->record->snapshots[i];

		mds->volumes->by_view[snapshot->view - VOLUME_FIRST_VIEW] = volume;
		if (!snapshot->recalled)
			volume->newest = snapshot->generation;
	}
}

static struct volume *take_in(struct mds *mds, Sheen__VolumeRecord *record)
{
	struct volume *volume = xcalloc(1, sizeof(*volume));

	volume->node.key = record->number;
	volume->record = record;
	mutex_init(&volume->changing);
	waitq_init(&volume->changed);
	tree_insert(&mds->volumes->table, &volume->node);
	mds->volumes->count++;
	note_snapshots(mds, volume);
	volume_set_closed(mds, volume, record->restoring != 0);
	return volume;
}

static Sheen__VolumeRecord *new_record(uint32_t number)
{
	Sheen__VolumeRecord record = SHEEN__VOLUME_RECORD__INIT;

	record.number = number;
	record.generation = FIRST_GENERATION;
	return message_copy(&record.base);
}

static bool is_sound(const Sheen__VolumeRecord *record, uint64_t number)
{
	for (size_t i = 0; i < record->n_snapshots; i++)
		if (record->snapshots[i]->view < VOLUME_FIRST_VIEW ||
		    record->snapshots[i]->view >= VOLUME_LIMIT)
			return false;
	return record->number == number && number < VOLUME_FIRST_VIEW && record->generation;
}

MAY_WAIT int volumes_load(struct mds *mds)
{
	SCOPED(rows) struct rows rows = { 0 };
	int err = journal_scan(&mds->journal, record_key(0, TAG_VOLUME),
			       &sheen__volume_record__descriptor, SIZE_MAX, &rows);

	mds->volumes = xcalloc(1, sizeof(*mds->volumes));
	for (struct row *row = rows.at; !err && row && row < rows.at + rows.count; row++) {
		if (!is_sound(row->record, record_key_number(row->key, 0)))
			return -EUCLEAN;
		take_in(mds, row->record);
		row->record = NULL;
	}
	if (!volume_find(mds, 0))
		take_in(mds, new_record(0));
	return err;
}

void volumes_wake_all(struct mds *mds)
{
	for (struct tree_node *node = mds->volumes ? tree_first(&mds->volumes->table) : NULL; node;
	     node = tree_next(node))
		waitq_wake_all(&volume_at(node)->changed);
}

void volumes_free(struct mds *mds)
{
	struct volume *volume;

	while (mds->volumes && (volume = volume_at(tree_first(&mds->volumes->table)))) {
		tree_remove(&mds->volumes->table, &volume->node);
		message_free(volume->record);
		free(volume);
	}
	free(mds->volumes);
}

struct volume *volume_find(struct mds *mds, uint32_t number)
{
	if (number >= VOLUME_FIRST_VIEW)
		return number < VOLUME_LIMIT ? mds->volumes->by_view[number - VOLUME_FIRST_VIEW]
					     : NULL;

	struct volume *volume = volume_at(tree_find(&mds->volumes->table, number, 0));

	return volume && !volume->deleted ? volume : NULL;
}

struct volume *volume_from(struct mds *mds, uint32_t number)
{
	struct tree_node *node = tree_ceil(&mds->volumes->table, number, 0);

	while (node && volume_at(node)->deleted)
		node = tree_next(node);
	return volume_at(node);
}

struct volume *volume_add(struct mds *mds)
{
	if (mds->super->last_volume + 1 >= VOLUME_FIRST_VIEW)
		return NULL;

	struct volume *volume = take_in(mds, new_record(++mds->super->last_volume));

	mds_save_superblock(mds);
	volume_save(mds, volume);
	return volume;
}

void volume_remove(struct mds *mds, struct volume *volume)
{
	volume->deleted = true;
	mds->volumes->count--;
	journal_delete(&mds->journal, record_key_1(TAG_VOLUME, volume->node.key));
}

void volume_save(struct mds *mds, struct volume *volume)
{
	note_snapshots(mds, volume);
	journal_put(&mds->journal, record_key_1(TAG_VOLUME, volume->node.key),
		    &volume->record->base);
}

uint64_t volume_generation(struct mds *mds, uint64_t ino)
{
	const struct volume *volume = volume_find(mds, volume_of(ino));

	return volume ? volume->record->generation : FIRST_GENERATION;
}

bool volume_keeps(struct mds *mds, uint64_t ino, uint64_t since, uint64_t until)
{
	const struct volume *volume = volume_find(mds, volume_of(ino));

	if (!volume || !volume->newest || volume->newest < since)
		return false;
	for (size_t i = volume->record->n_snapshots; i-- > 0;) {
		const Sheen__Snapshot *snapshot = volume->record->snapshots[i];

		if (!snapshot->recalled && snapshot->generation <= until)
			return snapshot->generation >= since;
	}
	return false;
}

bool volume_is_halting(struct mds *mds, uint64_t ino)
{
	const struct volume *volume = volume_find(mds, volume_of(ino));

	return volume && volume->halting;
}

bool volume_is_closed(struct mds *mds, uint64_t ino)
{
	const struct volume *volume = volume_find(mds, volume_of(ino));

	return volume && volume->closed;
}

Sheen__Snapshot *volume_find_snapshot(const struct volume *volume, ProtobufCBinaryData name)
{
	for (size_t i = 0; i < volume->record->n_snapshots; i++) {
		Sheen__Snapshot *snapshot = volume->record->snapshots[i];

		if (!snapshot->deleted && name.len && strlen(snapshot->name) == name.len &&
		    !memcmp(snapshot->name, name.data, name.len))
			return snapshot;
	}
	return NULL;
}

Sheen__Snapshot *volume_find_view(const struct volume *volume, uint32_t view)
{
	for (size_t i = 0; i < volume->record->n_snapshots; i++)
		if (volume->record->snapshots[i]->view == view)
			return volume->record->snapshots[i]->deleted ? NULL
								     : volume->record->snapshots[i];
	return NULL;
}

size_t volume_count_snapshots(const struct volume *volume)
{
	size_t count = 0;

	for (size_t i = 0; i < volume->record->n_snapshots; i++)
		count += !volume->record->snapshots[i]->deleted;
	return count;
}

int visit_begin(struct visit *visit, struct mds *mds, uint64_t ino)
{
	struct volume *volume = ino_is_read_only(ino) ? NULL : volume_find(mds, volume_of(ino));

	if (!volume)
		return 0;
	if (volume->closed)
		return -EINPROGRESS;
	visit->volume = volume;
	volume->calls++;
	return 0;
}

void visit_cleanup(struct visit *visit)
{
	if (visit->volume && !--visit->volume->calls && visit->volume->closed)
		waitq_wake_all(&visit->volume->changed);
	visit->volume = NULL;
}

void volume_set_closed(struct mds *mds, struct volume *volume, bool closed)
{
	mds->volumes->closed += closed - volume->closed;
	volume->closed = closed;
	waitq_wake_all(&volume->changed);
}
