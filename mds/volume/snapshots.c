#include "mds/volume/snapshots.h"

#include <time.h>

#include "common/log.h"
#include "mds/audit.h"
#include "mds/check/check.h"
#include "mds/room.h"
#include "mds/volume/halt.h"
#include "mds/volume/history.h"
#include "mds/volume/view.h"

#define TICK (250 * MSEC)
#define RETRY_TIME (60 * SEC)
#define RECALLS_AT_ONCE 256
#define RECALL_POLL (2 * MSEC)
#define VIEWS (VOLUME_LIMIT - VOLUME_FIRST_VIEW)

static ProtobufCBinaryData bytes_of(const char *text)
{
	return (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
}

int snapshots_find(const struct volume *volume, const char *name, Sheen__Snapshot **out,
		   struct error *error)
{
	*out = volume_find_snapshot(volume, bytes_of(name));
	return *out ? 0
		    : error_set(error, -ENOENT,
				"there is no snapshot '%.255s'; 'sheen snapshot list' shows them",
				name);
}

char *snapshots_make_name(const struct volume *volume, const char *prefix)
{
	time_t seconds = (time_t)(clock_wall() / SEC);
	char stamp[32];
	struct tm utc;

	strftime(stamp, sizeof(stamp), "%Y%m%d-%H%M%S", gmtime_r(&seconds, &utc));

	char *name = xasprintf("%s-%s", prefix, stamp);

	for (unsigned count = 2; volume_find_snapshot(volume, bytes_of(name)); count++) {
		free(name);
		name = xasprintf("%s-%s-%u", prefix, stamp, count);
	}
	return name;
}

/* In turn, so that a number rests for as long as it can. 0 if all are taken. */
static uint32_t take_view(struct mds *mds)
{
	for (uint32_t tried = 0; tried < VIEWS; tried++) {
		uint32_t index = mds->super->next_view++ % VIEWS;

		if (mds->volumes->by_view[index])
			continue;
		mds_save_superblock(mds);
		return VOLUME_FIRST_VIEW + index;
	}
	return 0;
}

static int check_new(const struct volume *volume, const char *name, struct error *error)
{
	if (change_check_name(bytes_of(name)))
		return error_set(
			error, -EINVAL,
			"a snapshot's name has 1 to %d bytes and no '/', and is not '.' or "
			"'..'",
			INODE_MAX_NAME);
	if (volume_find_snapshot(volume, bytes_of(name)))
		return error_set(error, -EEXIST,
				 "the snapshot '%s' exists; delete it, or choose another name",
				 name);
	if (volume_count_snapshots(volume) >= SNAPSHOTS_MAX)
		return error_set(error, -EMLINK, "the volume has %d snapshots; delete some",
				 SNAPSHOTS_MAX);
	return 0;
}

static void note(struct mds *mds, struct txn *txn, const char *action, const struct pin *root,
		 const char *name)
{
	if (txn)
		audit_setting(txn, action, root->inode, "%s", name);
	else
		audit_schedule(mds, action, root->inode, name);
}

MAY_WAIT int snapshots_take(struct mds *mds, struct volume *volume, const char *name,
			    struct txn *txn, struct error *error)
{
	SCOPED(pin) struct pin root = { 0 };
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(halt) struct halt halt = { 0 };
	Sheen__Snapshot snapshot = SHEEN__SNAPSHOT__INIT;
	Sheen__VolumeRecord *record = volume->record;
	int err = check_new(volume, name, error);

	if (!err && !room_await(mds))
		err = error_set(error, -ENOSPC, "the MDT is full; remove files or snapshots");
	if (!err)
		err = pin_inode(&root, mds, volume_root(record->number));
	if (!err)
		err = hold_name(&hold, mds, volume_shelf(record->number), bytes_of(name), 0);
	if (!err)
		err = halt_begin(&halt, mds, volume, error);
	if (err)
		return err;
	snapshot.view = take_view(mds);
	if (!snapshot.view)
		return error_set(error, -EMLINK, "the file system has %u snapshots; delete some",
				 VIEWS);

	snapshot.name = (char *)name;
	snapshot.generation = record->generation++;
	snapshot.time = clock_wall();
	snapshot.scheduled = !txn;
	snapshot.beside_volumes = !record->number && mds->volumes->count > 1;
	record->snapshots = xrealloc(record->snapshots, (record->n_snapshots + 1) * sizeof(void *));
	record->snapshots[record->n_snapshots++] = message_copy(&snapshot.base);
	volume_save(mds, volume);
	history_watch_pinned(mds, volume);
	view_refresh_shelf(mds, volume);
	note(mds, txn, "snapshot create", &root, name);
	return 0;
}

struct recalling {
	struct mds *mds;
	struct lease *lease;
};

static MAY_WAIT int recall_one(void *arg)
{
	SCOPED(heap) struct recalling *recalling = arg;
	int err = lease_recall_all(recalling->mds, recalling->lease);

	lease_put(recalling->mds, recalling->lease);
	return err;
}

static bool has_any_in(struct tree *tree, uint64_t from)
{
	const struct tree_node *node = tree_ceil(tree, from, 0);

	return node && volume_of(node->key) == volume_of(from);
}

/* Its inodes are in memory only while handlers have them, and those may yet grant something. */
static MAY_WAIT int recall_view(struct mds *mds, uint32_t view)
{
	struct group group;

	while (has_any_in(&mds->inodes, volume_root(view)))
		if (!mds_pause(mds, RECALL_POLL))
			return -ECANCELED;
	group_init(&group, RECALLS_AT_ONCE);
	for (uint64_t ino = volume_root(view);
	     volume_of(ino) == view && has_any_in(&mds->leases, ino); ino++) {
		ino = tree_ceil(&mds->leases, ino, 0)->key;

		struct recalling recalling = { mds, lease_get(mds, ino) };

		group_spawn(&group, recall_one, xmemdup(&recalling, sizeof(recalling)));
	}
	return group_join(&group);
}

/* Until then a file must not be written in place, for its readers would see that. */
static MAY_WAIT int recall_deleted(struct mds *mds, struct volume *volume,
				   Sheen__Snapshot *snapshot)
{
	int err = snapshot->recalled ? 0 : recall_view(mds, snapshot->view);

	if (err)
		return err;
	snapshot->recalled = true;
	volume_save(mds, volume);
	return 0;
}

MAY_WAIT int snapshots_delete(struct mds *mds, struct volume *volume, const char *name,
			      struct txn *txn, struct error *error)
{
	SCOPED(pin) struct pin root = { 0 };
	SCOPED(hold) struct hold hold = { 0 };
	Sheen__Snapshot *snapshot;
	int err = snapshots_find(volume, name, &snapshot, error);

	if (!err)
		err = pin_inode(&root, mds, volume_root(volume->node.key));
	if (!err)
		err = hold_name(&hold, mds, volume_shelf(volume->node.key), bytes_of(name), 0);
	if (err)
		return err;
	snapshot->deleted = true;
	volume_save(mds, volume);
	view_refresh_shelf(mds, volume);
	note(mds, txn, "snapshot delete", &root, name);
	hold_cleanup(&hold);
	volume->retry_at = 0;
	return recall_deleted(mds, volume, snapshot);
}

static Sheen__Snapshot *first_deleted(const struct volume *volume)
{
	for (size_t i = 0; i < volume->record->n_snapshots; i++)
		if (volume->record->snapshots[i]->deleted)
			return volume->record->snapshots[i];
	return NULL;
}

static void drop(struct mds *mds, struct volume *volume, Sheen__Snapshot *snapshot)
{
	Sheen__VolumeRecord *record = volume->record;
	size_t left = 0;

	for (size_t i = 0; i < record->n_snapshots; i++)
		if (record->snapshots[i] != snapshot)
			record->snapshots[left++] = record->snapshots[i];
	record->n_snapshots = left;
	mds->volumes->by_view[snapshot->view - VOLUME_FIRST_VIEW] = NULL;
	message_free(snapshot);
	volume_save(mds, volume);
}

/* A restart may have come between the deletion and its recalls. */
static MAY_WAIT void sweep(struct mds *mds, uint64_t number)
{
	struct volume *volume = volume_find(mds, number);
	Sheen__Snapshot *snapshot;
	int err = 0;

	while (!err && (snapshot = first_deleted(volume))) {
		err = recall_deleted(mds, volume, snapshot);
		if (!err)
			err = history_forget(mds, volume, snapshot->generation);
		mutex_lock(&volume->changing);
		if (!err)
			drop(mds, volume, snapshot);
		mutex_unlock(&volume->changing);
	}
	if (err && !mds->stopping) {
		log_error("cannot free a deleted snapshot of volume %" PRIu64 ": %s", number,
			  strerror(-err));
		volume->retry_at = clock_now() + RETRY_TIME;
	}
	volume->sweeping = false;
	waitq_wake_all(&volume->changed);
}

/* Of those that the schedule took. */
struct series {
	size_t count;
	const Sheen__Snapshot *oldest, *newest;
};

static struct series series_of(const struct volume *volume)
{
	struct series series = { 0 };

	for (size_t i = 0; i < volume->record->n_snapshots; i++) {
		const Sheen__Snapshot *snapshot = volume->record->snapshots[i];

		if (!snapshot->scheduled || snapshot->deleted)
			continue;
		if (!series.count++)
			series.oldest = snapshot;
		series.newest = snapshot;
	}
	return series;
}

/* One in each interval since 1970, so that hourly ones come on the hour. */
static bool is_due(const struct volume *volume)
{
	const Sheen__Schedule *schedule = volume->record->schedule;

	if (!schedule || !schedule->interval || volume->deleted || volume->closed)
		return false;

	struct series series = series_of(volume);

	return !series.count ||
	       series.newest->time / schedule->interval != clock_wall() / schedule->interval;
}

/* The oldest go only once there is a new one. */
static MAY_WAIT int take_and_prune(struct mds *mds, struct volume *volume, struct error *error)
{
	SCOPED(heap) char *name = snapshots_make_name(volume, "auto");
	int err = snapshots_take(mds, volume, name, NULL, error);

	while (!err && series_of(volume).count > volume->record->schedule->keep)
		err = snapshots_delete(mds, volume, series_of(volume).oldest->name, NULL, error);
	return err;
}

static MAY_WAIT void follow_schedule(struct mds *mds, uint64_t number)
{
	struct volume *volume = volume_find(mds, number);
	struct error error = { 0 };

	if (!volume)
		return;
	mutex_lock(&volume->changing);

	int err = is_due(volume) ? take_and_prune(mds, volume, &error) : 0;

	if (err && !mds->stopping) {
		log_warning("no scheduled snapshot of volume %" PRIu64 ": %s", number,
			    error.text[0] ? error.text : strerror(-err));
		/* Each try may hold the writers up. */
		volume->retry_at =
			clock_now() + RETRY_TIME + 10 * halt_patience(mds) * (err == -ETIMEDOUT);
	}
	mutex_unlock(&volume->changing);
	volume->ticking = false;
}

static void look_after(struct mds *mds, struct volume *volume)
{
	if (clock_now() < volume->retry_at)
		return;
	if (!volume->sweeping && first_deleted(volume)) {
		volume->sweeping = true;
		mds_spawn(mds, sweep, volume->node.key);
	}
	if (!volume->ticking && is_due(volume)) {
		volume->ticking = true;
		mds_spawn(mds, follow_schedule, volume->node.key);
	}
}

MAY_WAIT void snapshots_run(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, TICK))
		for (struct volume *volume = mds->recovering ? NULL : volume_from(mds, 0); volume;
		     volume = volume_from(mds, volume->node.key + 1))
			look_after(mds, volume);
}
