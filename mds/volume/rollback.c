#include "mds/volume/rollback.h"

#include <sys/stat.h>

#include "common/fault.h"
#include "common/log.h"
#include "mds/audit.h"
#include "mds/check/check.h"
#include "mds/dir.h"
#include "mds/orphan.h"
#include "mds/volume/halt.h"
#include "mds/volume/sharing.h"
#include "mds/volume/snapshots.h"
#include "mds/volume/view.h"

#define PAGE_INODES 4096
#define PAGE_KEYS 65536
/* A recall of a directory may wait a second for its clients' kernels. */
#define INODES_AT_ONCE 256
/* Clones wait in memory. */
#define MOST_JOBS 32768
#define JOBS_POLL (200 * MSEC)
#define POLL (10 * MSEC)

/* The inodes that have changed since a generation, from one number on. */
struct page {
	uint64_t generation, next;
	uint64_t inos[PAGE_INODES];
	size_t count, keys;
};

/* One that cannot be read may have, and fails its step. */
static bool has_changed(struct slice key, struct slice value, uint64_t generation)
{
	SCOPED(message) Sheen__Inode *record = NULL;
	int tag = ((const uint8_t *)key.data)[RECORD_KEY_PREFIX - 1];

	if (tag == TAG_OLD_INODE)
		return record_key_number(key, 0) >= generation;
	return tag == TAG_INODE &&
	       (record_unpack(&sheen__inode__descriptor, value.data, value.size, &record) ||
		(record->generation > generation && !record->kept));
}

/* It stops only past an inode's own record, which sorts after its old ones. */
static int note_key(void *arg, struct slice key, struct slice value)
{
	struct page *page = arg;
	struct record_key own;

	if (record_key_from(key, &own))
		return 0;

	uint64_t ino = record_key_ino(&own);
	bool listed = page->count && page->inos[page->count - 1] == ino;

	if (!listed && has_changed(key, value, page->generation)) {
		page->inos[page->count++] = ino;
		listed = true;
	}
	if (page->count < PAGE_INODES &&
	    (++page->keys < PAGE_KEYS || (!listed && own.bytes[RECORD_KEY_PREFIX - 1] < TAG_INODE)))
		return 0;
	page->next = ino + 1;
	return 1;
}

/* Sets `next` to 0 at the end of the volume. */
static MAY_WAIT int read_page(struct mds *mds, const Sheen__VolumeRecord *volume, struct page *page)
{
	struct store *store = mds->journal.store;
	struct record_key from = record_key(volume->restore_next, 0);
	struct record_key to = record_key(volume_number(volume->number + 1, 0), 0);

	page->generation = volume->restoring;
	page->next = page->count = page->keys = 0;
	journal_wait(&mds->journal, journal_position(&mds->journal));
	return store->scan(store, record_key_slice(&from), record_key_slice(&to), note_key, page);
}

struct step {
	struct mds *mds;
	uint64_t ino, generation;
	bool adds;
	Sheen__Inode *wanted; /* NULL if the snapshot does not have it */
	struct hold hold;     /* the inode's claim, and that of the keeper of its bytes */
	struct pin living, keeper;
};

static void step_cleanup(struct step *step)
{
	pin_cleanup(&step->living);
	pin_cleanup(&step->keeper);
	hold_cleanup(&step->hold);
	message_free(step->wanted);
}

/* Claims and pins it, if it lives, and takes back all that clients have of it. */
static MAY_WAIT int take_over(struct step *step)
{
	struct mds *mds = step->mds;
	struct lease *lease = lease_claim(mds, step->ino);

	step->hold = (struct hold){ mds, { lease } };

	int err = pin_inode(&step->living, mds, step->ino);

	if (!err)
		err = lease_uncover(mds, lease);
	return err && err != -ESTALE ? err : lease_recall_all(mds, lease);
}

static MAY_WAIT int remove_names(struct step *step)
{
	int err = ino_is_volume_root(step->ino) ? 0 : take_over(step);
	struct inode *inode = step->living.inode;

	if (err || !inode || !inode->record->nlink)
		return err;

	Sheen__Inode *record = inode->record;

	for (size_t i = record->n_links; i-- > 0;)
		if (!step->wanted || !dir_has_link(step->wanted, record->links[i]))
			dir_drop_link(step->mds, inode, record->links[i]);
	if (!step->wanted) {
		record->nlink = 0;
		record->size = S_ISDIR(record->mode) ? 0 : record->size;
	}
	inode_save(step->mds, inode);
	if (!step->wanted)
		orphan_add(step->mds, inode, true);
	return 0;
}

static bool keeps_its_bytes(const struct step *step)
{
	const struct inode *file = step->living.inode;

	/* This step may have been taken before a restart. */
	if (file && file->record->data_since == volume_generation(step->mds, step->ino))
		return true;
	return file && file->record->data_version && step->wanted->data_version &&
	       file->record->data_since <= step->generation;
}

/* Makes ready to replace the bytes. -EAGAIN if the file is being mended. */
static MAY_WAIT int hold_bytes(struct step *step)
{
	struct mds *mds = step->mds;
	struct lease *lease = step->hold.leases[0];
	uint64_t keeper;
	int err = lease->mending ? -EAGAIN : lease_make_way(mds, lease, NULL, RANGE_ALL, true);

	if (err || !step->wanted->data_version)
		return err;
	err = view_find_keeper(mds, step->ino, step->generation, &keeper);
	if (err || keeper == step->ino)
		return err ? err : -EIO;
	step->hold.leases[1] = lease_claim(mds, keeper);
	return pin_inode(&step->keeper, mds, keeper);
}

static void replace_bytes(struct step *step, Sheen__Inode *record)
{
	if (record->layout)
		sharing_give_up(step->mds, record);
	if (step->keeper.inode) {
		sharing_clone(step->mds, record, step->keeper.inode->record);
	} else {
		sharing_clear_data(step->wanted);
		sharing_copy_data(record, step->wanted);
	}
	record->data_since = volume_generation(step->mds, step->ino);
}

static void take_attributes(Sheen__Inode *record, Sheen__Inode *wanted)
{
	record->mode = wanted->mode;
	record->uid = wanted->uid;
	record->gid = wanted->gid;
	record->project = wanted->project;
	record->inherits_project = wanted->inherits_project;
	record->nlink = wanted->nlink;
	record->rdev = wanted->rdev;
	record->size = wanted->size;
	/* This counts as a use, or a purge would take at once what was brought back from one. */
	record->atime_since = clock_wall();
	SWAP(record->atime, wanted->atime);
	SWAP(record->mtime, wanted->mtime);
	SWAP(record->ctime, wanted->ctime);
	SWAP(record->symlink, wanted->symlink);
	SWAP(record->xattrs, wanted->xattrs);
	if (!S_ISREG(record->mode))
		SWAP(record->layout, wanted->layout);
}

static void revive(struct step *step)
{
	struct mds *mds = step->mds;

	if (!step->living.inode) {
		step->living =
			(struct pin){ mds, inode_create(mds, step->ino, step->wanted->mode, 0) };
		/* A client may still have its last record, and takes only a newer one. */
		step->living.inode->record->change = clock_wall();
	}
	step->living.inode->record->revived = volume_generation(mds, step->ino);
	orphan_cancel(mds, step->hold.leases[0]);
}

static MAY_WAIT int put_back(struct step *step)
{
	struct mds *mds = step->mds;
	int err = take_over(step);
	bool new_bytes = S_ISREG(step->wanted->mode) && !keeps_its_bytes(step);

	if (!err && new_bytes)
		err = hold_bytes(step);
	if (err)
		return err;
	/* Some handler still has it, or is looking for it. */
	if (!step->living.inode && inode_is_cached(mds, step->ino))
		return -EAGAIN;
	if (!step->living.inode || !step->living.inode->record->nlink)
		revive(step);

	struct inode *inode = step->living.inode;

	if (new_bytes)
		replace_bytes(step, inode->record);
	for (size_t i = 0; !ino_is_volume_root(step->ino) && i < step->wanted->n_links; i++)
		if (!dir_has_link(inode->record, step->wanted->links[i]))
			dir_put_link(mds, inode, step->wanted->links[i]);
	take_attributes(inode->record, step->wanted);
	inode->name_changes++;
	step->hold.leases[0]->truncations++;
	inode_save(mds, inode);
	return 0;
}

static MAY_WAIT int try_step(const struct step *plan)
{
	SCOPED(step) struct step step = *plan;
	int err = view_find(step.mds, step.ino, step.generation, &step.wanted);

	if (err && err != -ENOENT)
		return err;
	if (!step.adds)
		return remove_names(&step);
	return step.wanted ? put_back(&step) : 0;
}

/* What cannot be read is left as it is: the rest of the volume is worth more. */
static MAY_WAIT int run_step(void *arg)
{
	SCOPED(heap) struct step *plan = arg;
	struct mds *mds = plan->mds;
	int err;

	while ((err = try_step(plan)) == -EAGAIN && mds_pause(mds, POLL))
		sharing_stop_mending(mds, plan->ino);
	if (err && !mds->stopping)
		log_error("cannot restore inode %" PRIu64 ": %s", plan->ino, strerror(-err));
	return err;
}

static MAY_WAIT int run_page(struct mds *mds, const Sheen__VolumeRecord *volume,
			     const struct page *page)
{
	struct group group;

	/* Not for the clones that wait for an OST that is away. */
	for (size_t before = SIZE_MAX; mds->job_count >= MOST_JOBS && mds->job_count < before;) {
		before = mds->job_count;
		mds_pause(mds, JOBS_POLL);
	}
	group_init(&group, INODES_AT_ONCE);
	for (size_t i = 0; i < page->count && !mds->stopping; i++) {
		struct step step = { mds, page->inos[i], volume->restoring,
				     .adds = volume->restore_adds };

		group_spawn(&group, run_step, xmemdup(&step, sizeof(step)));
	}
	return group_join(&group);
}

/* -EUCLEAN if it has ended, but left something out. */
static MAY_WAIT int finish(struct mds *mds, struct volume *volume)
{
	SCOPED(heap) struct page *page = xmalloc(sizeof(*page));
	Sheen__VolumeRecord *record = volume->record;
	bool whole = true;

	while (record->restoring) {
		int err = read_page(mds, record, page);

		if (err && !mds->stopping)
			log_error("cannot read all of volume %" PRIu32 " to restore it: %s",
				  record->number, strerror(-err));
		whole &= !run_page(mds, record, page) && !err;
		(void)fault_point(mds_while_restoring);
		if (mds->stopping)
			return -ECANCELED;
		record->restore_next = page->next ? page->next : volume_root(record->number);
		if (!page->next && record->restore_adds) {
			record->restoring = 0;
			accounts_hold_back(mds, record->number, false);
		}
		record->restore_adds ^= !page->next;
		volume_save(mds, volume);
	}
	journal_wait(&mds->journal, journal_position(&mds->journal));
	accounts_announce(mds, record->number);
	volume_set_closed(mds, volume, false);
	return whole ? 0 : -EUCLEAN;
}

static int check_start(struct mds *mds, const struct volume *volume,
		       const Sheen__Snapshot *snapshot, struct error *error)
{
	if (!volume->node.key && (snapshot->beside_volumes || mds->volumes->count > 1))
		return error_set(
			error, -EXDEV,
			"the root cannot be restored with other volumes in it, now or when "
			"the snapshot was taken; copy files out of .snap instead");
	if (mds->fsck)
		return error_set(error, -EBUSY, "fsck is running; try again when it has ended");
	return 0;
}

static MAY_WAIT int await_calls(struct mds *mds, struct volume *volume, struct error *error)
{
	uint64_t deadline = clock_now() + halt_patience(mds);

	while (volume->calls && !mds->stopping && !waitq_wait(&volume->changed, deadline))
		continue;
	if (mds->stopping)
		return -ECANCELED;
	return volume->calls ? error_set(error, -ETIMEDOUT,
					 "calls in the volume do not end; 'sheen status' shows "
					 "whether an OST is down")
			     : 0;
}

MAY_WAIT int rollback_start(struct txn *txn, struct volume *volume, const char *name,
			    char **replaced)
{
	SCOPED(pin) struct pin root = { 0 };
	struct error *error = txn->request->error;
	struct mds *mds = txn->mds;
	Sheen__Snapshot *snapshot;
	int err = pin_inode(&root, mds, volume_root(volume->node.key));

	if (!err)
		err = snapshots_find(volume, name, &snapshot, error);
	if (!err)
		err = check_start(mds, volume, snapshot, error);
	if (err)
		return err;

	volume_set_closed(mds, volume, true);
	*replaced = snapshots_make_name(volume, "before-restore");
	err = await_calls(mds, volume, error);
	if (!err)
		err = snapshots_take(mds, volume, *replaced, txn, error);
	if (err) {
		volume_set_closed(mds, volume, false);
		return err;
	}
	volume->record->restoring = snapshot->generation;
	volume->record->restore_next = root.inode->node.key;
	volume_save(mds, volume);
	accounts_hold_back(mds, volume->node.key, true);
	audit_setting(txn, "snapshot restore", root.inode, "%s", name);
	err = finish(mds, volume);
	return err != -EUCLEAN
		       ? err
		       : error_set(error, err,
				   "some metadata is damaged, and was not restored; see the "
				   "MDS's log, and run 'sheen fsck'");
}

static MAY_WAIT void resume(struct mds *mds, uint64_t number)
{
	struct volume *volume = volume_find(mds, number);

	mutex_lock(&volume->changing);
	while (mds->recovering && !mds->stopping)
		waitq_wait(&mds->state_changed, NEVER);
	if (!mds->stopping && !finish(mds, volume))
		log_info("volume %" PRIu64 " has been restored", number);
	mutex_unlock(&volume->changing);
}

void rollback_resume_all(struct mds *mds)
{
	for (struct volume *volume = volume_from(mds, 0); volume;
	     volume = volume_from(mds, volume->node.key + 1))
		if (volume->record->restoring)
			mds_spawn(mds, resume, volume->node.key);
}
