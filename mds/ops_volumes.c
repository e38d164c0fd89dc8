/* The calls of sheen volume and sheen snapshot. mds/volume/ does the work. */
#include <sys/stat.h>

#include "common/text.h"
#include "mds/audit.h"
#include "mds/check/check.h"
#include "mds/condition.h"
#include "mds/dir.h"
#include "mds/fair.h"
#include "mds/orphan.h"
#include "mds/path.h"
#include "mds/placement.h"
#include "mds/room.h"
#include "mds/service.h"
#include "mds/volume/rollback.h"
#include "mds/volume/snapshots.h"
#include "proto/rules.h"

#define VOLUMES_PER_PAGE 32
/* For clients to let go of files that have just been removed. */
#define RELEASE_TIME (5 * SEC)
#define RELEASE_POLL (10 * MSEC)
#define ROOT_MODE (S_IFDIR | 0755)

#define VOLUME(name) SHEEN__VOLUME_ACTION__VOLUME_ACTION_##name
#define SNAPSHOT(name) SHEEN__SNAPSHOT_ACTION__SNAPSHOT_ACTION_##name

static MAY_WAIT int pin_place(struct txn *txn, const Sheen__Place *place, struct inode **dir)
{
	int err = place ? txn_pin_path(txn, place->ino ? place->ino : INODE_ROOT, place->path, dir)
			: -EINVAL;

	return err ? error_set(txn->request->error, err, "cannot find that directory: %s",
			       strerror(-err))
		   : 0;
}

static MAY_WAIT int find_volume(struct txn *txn, const Sheen__Place *place, struct inode **root,
				struct volume **volume)
{
	int err = pin_place(txn, place, root);

	if (err)
		return err;

	uint64_t ino = (*root)->node.key;

	*volume = ino_is_volume_root(ino) && !ino_is_in_view(ino)
			  ? volume_find(txn->mds, volume_of(ino))
			  : NULL;
	return *volume ? 0
		       : error_set(
				 txn->request->error, -EINVAL,
				 "that directory is not a volume; 'sheen volume list' shows them");
}

/* For SCOPED(turn): a volume's `changing`. */
struct turn {
	struct volume *volume;
};

static void turn_cleanup(struct turn *turn)
{
	if (turn->volume)
		mutex_unlock(&turn->volume->changing);
}

static MAY_WAIT int take_turn(struct turn *turn, struct txn *txn, struct volume *volume)
{
	mutex_lock(&volume->changing);
	turn->volume = volume;
	/* Whoever has given up waiting must not find it done much later. */
	if (txn->mds->stopping || !lnet_conn_is_open(txn->request->conn))
		return -ECANCELED;
	return volume->deleted ? error_set(txn->request->error, -ENOENT, "the volume was deleted")
			       : 0;
}

static void set_limits(struct txn *txn, const Sheen__ChangeVolume *in, const struct inode *root)
{
	uint32_t number = volume_of(root->node.key);

	if (in->set_size) {
		accounts_set_volume_size(txn->mds, number, in->size);
		audit_setting(txn, "volume set", root, "--size %s", text_exact_size(in->size).text);
	}
	if (in->set_share) {
		fair_set_share(txn->mds, number, in->share);
		audit_setting(txn, "volume set", root, "--share %" PRIu32, in->share);
	}
}

static int check_parent(struct txn *txn, const struct inode *dir, ProtobufCBinaryData name)
{
	struct error *error = txn->request->error;

	/* A new tenant must not get the number of one whose data is still on the OSTs. */
	if (txn->mds->super->volumes_unsure)
		return error_set(
			error, -EUCLEAN,
			"the MDT was restored from a backup; run 'sheen fsck --repair' first");
	if (volume_of(dir->node.key) || ino_is_read_only(dir->node.key))
		return error_set(error, -EXDEV,
				 "a volume cannot lie in another, or in a snapshot; choose a "
				 "directory outside them");
	return change_check_name(name) ? error_set(error, change_check_name(name),
						   "that cannot be the name of a directory")
				       : 0;
}

/* Without flags it starts with what a file would get in its place. */
static MAY_WAIT int choose_layout(struct txn *txn, const Sheen__ChangeVolume *in,
				  const struct inode *dir, Sheen__Layout **layout)
{
	struct inode *top;
	int err = txn_pin(txn, INODE_ROOT, &top);

	if (err || in->layout)
		return err ? err
			   : placement_accept(txn->mds, in->layout, layout, txn->request->error);
	if (dir->record->layout || top->record->layout)
		*layout = placement_default(dir->record->layout, top->record->layout);
	return 0;
}

static MAY_WAIT int claim_free_name(struct txn *txn, struct hold *hold, const struct name *name)
{
	struct error *error = txn->request->error;
	uint64_t taken;
	int err = room_await(txn->mds) ? 0 : error_set(error, -ENOSPC, "the MDT is full");

	if (!err)
		err = hold_name(hold, txn->mds, name->parent, name->text, 0);
	if (!err)
		err = dir_find(txn->mds, name->parent, name->text, &taken);
	if (err)
		return err;
	if (!name->dir->record->nlink)
		return error_set(error, -ENOENT, "its directory has been removed");
	return taken ? error_set(error, -EEXIST,
				 "that name exists, and a volume starts as a new directory")
		     : 0;
}

static MAY_WAIT int create_volume(struct txn *txn, const Sheen__ChangeVolume *in)
{
	SCOPED(turn) struct turn turn = { 0 };
	SCOPED(pin) struct pin root = { 0 };
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(message) Sheen__Layout *layout = NULL;
	struct name name = { .text = in->name };
	struct mds *mds = txn->mds;
	/* So that volume 0 is not being restored. */
	int err = take_turn(&turn, txn, volume_find(mds, 0));

	if (!err)
		err = pin_place(txn, in->place, &name.dir);
	if (!err)
		err = check_parent(txn, name.dir, in->name);
	if (!err)
		err = choose_layout(txn, in, name.dir, &layout);
	name.parent = err ? 0 : name.dir->node.key;
	if (!err)
		err = claim_free_name(txn, &hold, &name);
	/* A request may be asking for a root that does not exist yet. */
	while (!err && inode_is_cached(mds, volume_root(mds->super->last_volume + 1)))
		err = mds_pause(mds, MSEC) ? 0 : -ECANCELED;
	if (err)
		return err;

	struct volume *volume = volume_add(mds);

	if (!volume)
		return error_set(txn->request->error, -ENOSPC,
				 "the file system has had all its %u volumes",
				 VOLUME_FIRST_VIEW - 1);
	root = (struct pin){ mds, inode_create(mds, volume_root(volume->node.key), ROOT_MODE,
					       txn_time(txn)) };
	root.inode->record->uid = txn->context->uid;
	root.inode->record->gid = txn->context->gid;
	SWAP(root.inode->record->layout, layout);
	dir_add(mds, name.dir, name.text, root.inode);
	inode_save(mds, root.inode);
	change_touch(name.dir->record, txn_time(txn), true);
	inode_save(mds, name.dir);
	audit_name(txn, "volume create", root.inode, &name, NULL);
	set_limits(txn, in, root.inode);
	hold_cleanup(&hold);
	txn->reply = condition_of_volume(mds, volume);
	return 0;
}

static int check_deletion(struct txn *txn, const struct volume *volume, const struct inode *root)
{
	struct error *error = txn->request->error;

	if (!volume->node.key)
		return error_set(error, -EBUSY, "the root of the file system cannot be deleted");
	if (volume_count_snapshots(volume))
		return error_set(error, -ENOTEMPTY,
				 "the volume has snapshots; 'sheen snapshot delete' each first");
	if (root->record->size)
		return error_set(error, -ENOTEMPTY,
				 "the volume is not empty; remove what it holds first");
	return root->record->n_links ? 0 : error_set(error, -EUCLEAN, "it has no name; run fsck");
}

/* Of one that is empty. */
static bool has_unlinked_files(struct mds *mds, const struct volume *volume)
{
	return accounts_of_volume(mds, volume->node.key).files > 1;
}

/* -EAGAIN if it has been renamed meanwhile. */
static MAY_WAIT int try_deletion(struct txn *txn, struct volume *volume, struct inode *root)
{
	SCOPED(message) Sheen__Link *link = message_copy(&root->record->links[0]->base);
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(pin) struct pin dir = { 0 };
	struct mds *mds = txn->mds;
	int err = hold_name(&hold, mds, link->parent, link->name, root->node.key);

	if (!err && !dir_has_link(root->record, link))
		return -EAGAIN;
	if (!err)
		err = pin_inode(&dir, mds, link->parent);
	if (err || (err = check_deletion(txn, volume, root)))
		return err;
	if (has_unlinked_files(mds, volume))
		return error_set(
			txn->request->error, -EBUSY,
			"files that were removed from it are still open; close them first");
	audit_name(txn, "volume delete", root, &(struct name){ link->parent, .text = link->name },
		   NULL);
	dir_remove(mds, dir.inode, link->name, root);
	change_touch(dir.inode->record, txn_time(txn), true);
	inode_save(mds, dir.inode);
	inode_save(mds, root);
	orphan_add(mds, root, true);
	accounts_drop_volume(mds, volume->node.key);
	fair_set_share(mds, volume->node.key, 0);
	volume_remove(mds, volume);
	return 0;
}

static MAY_WAIT int delete_volume(struct txn *txn, struct volume *volume, struct inode *root)
{
	SCOPED(turn) struct turn turn = { 0 };
	uint64_t deadline = clock_now() + RELEASE_TIME;
	int err;

	while (!root->record->size && has_unlinked_files(txn->mds, volume) &&
	       clock_now() < deadline && mds_pause(txn->mds, RELEASE_POLL))
		continue;
	do {
		turn_cleanup(&turn);
		turn.volume = NULL;
		/* Deleted snapshots are still being freed. */
		while (volume->record->n_snapshots && !volume_count_snapshots(volume) &&
		       lnet_conn_is_open(txn->request->conn) && !txn->mds->stopping)
			waitq_wait(&volume->changed, clock_now() + SEC);
		err = take_turn(&turn, txn, volume);
		if (!err)
			err = check_deletion(txn, volume, root);
		if (!err && volume->record->n_snapshots)
			err = -EAGAIN;
		if (!err)
			err = try_deletion(txn, volume, root);
	} while (err == -EAGAIN);
	return err;
}

static MAY_WAIT int change_volume(struct txn *txn, const Sheen__ChangeVolume *in)
{
	struct volume *volume;
	struct inode *root;

	if (in->size > INT64_MAX || in->share > RULES_MAX_WEIGHT)
		return -EINVAL;
	if (in->action == VOLUME(CREATE))
		return create_volume(txn, in);

	int err = find_volume(txn, in->place, &root, &volume);

	if (err)
		return err;
	if (in->action == VOLUME(SET)) {
		set_limits(txn, in, root);
		accounts_announce(txn->mds, volume->node.key);
	}
	txn->reply = condition_of_volume(txn->mds, volume);
	if (in->action == VOLUME(SET))
		return 0;
	return in->action == VOLUME(DELETE) ? delete_volume(txn, volume, root) : -EINVAL;
}

MAY_WAIT int mds_change_volume(struct txn *txn, const void *message)
{
	int err = change_volume(txn, message);

	txn_await_journal(txn);
	return err;
}

MAY_WAIT int mds_list_volumes(struct txn *txn, const void *message)
{
	const Sheen__ListVolumes *in = message;
	Sheen__ListVolumesReply blank = SHEEN__LIST_VOLUMES_REPLY__INIT;
	struct volume *volume = volume_from(txn->mds, in->first);
	struct inode *root;
	int err = in->place ? find_volume(txn, in->place, &root, &volume) : 0;

	if (err)
		return err;

	Sheen__ListVolumesReply *reply = txn->reply = message_copy(&blank.base);

	reply->volumes = xcalloc(VOLUMES_PER_PAGE, sizeof(void *));
	while (volume && reply->n_volumes < VOLUMES_PER_PAGE) {
		reply->volumes[reply->n_volumes++] = condition_of_volume(txn->mds, volume);
		volume = in->place ? NULL : volume_from(txn->mds, volume->node.key + 1);
	}
	reply->more = volume != NULL;
	txn_await_journal(txn);
	return 0;
}

static int set_schedule(struct txn *txn, struct volume *volume, const struct inode *root,
			const Sheen__Schedule *schedule)
{
	if (schedule && (schedule->interval < SNAPSHOTS_LEAST_INTERVAL || !schedule->keep ||
			 schedule->keep >= SNAPSHOTS_MAX))
		return error_set(
			txn->request->error, -EINVAL,
			"a schedule has a second or more between snapshots, and keeps 1 to %d",
			SNAPSHOTS_MAX - 1);
	message_free(volume->record->schedule);
	volume->record->schedule = schedule ? message_copy(&schedule->base) : NULL;
	volume->retry_at = 0;
	volume_save(txn->mds, volume);
	if (schedule)
		audit_setting(txn, "snapshot schedule", root,
			      "--every %" PRIu64 "s --keep %" PRIu32, schedule->interval / SEC,
			      schedule->keep);
	else
		audit_setting(txn, "snapshot schedule", root, "--off");
	return 0;
}

static MAY_WAIT int change_snapshots(struct txn *txn, const Sheen__ManageSnapshots *in,
				     struct volume *volume, const struct inode *root,
				     char **replaced)
{
	SCOPED(turn) struct turn turn = { 0 };
	struct error *error = txn->request->error;
	int err = take_turn(&turn, txn, volume);

	if (err)
		return err;
	switch (in->action) {
	case SNAPSHOT(CREATE):
		return snapshots_take(txn->mds, volume, in->name, txn, error);
	case SNAPSHOT(DELETE):
		return snapshots_delete(txn->mds, volume, in->name, txn, error);
	case SNAPSHOT(RESTORE):
		return rollback_start(txn, volume, in->name, replaced);
	case SNAPSHOT(SCHEDULE):
		return set_schedule(txn, volume, root, in->schedule);
	default:
		return -EINVAL;
	}
}

MAY_WAIT int mds_snapshots(struct txn *txn, const void *message)
{
	const Sheen__ManageSnapshots *in = message;
	Sheen__ManageSnapshotsReply reply = SHEEN__MANAGE_SNAPSHOTS_REPLY__INIT;
	SCOPED(heap) char *replaced = NULL;
	struct volume *volume;
	struct inode *root;
	int err = find_volume(txn, in->place, &root, &volume);

	if (!err && in->action != SNAPSHOT(LIST))
		err = change_snapshots(txn, in, volume, root, &replaced);
	txn_await_journal(txn);
	if (err)
		return err;
	reply.volume = volume->record;
	reply.replaced = replaced ? replaced : "";
	txn_reply(txn, &reply.base);
	return 0;
}
