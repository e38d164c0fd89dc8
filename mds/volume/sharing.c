#include "mds/volume/sharing.h"

#include <sys/stat.h>

#include "mds/check/orphans.h"
#include "mds/jobs.h"
#include "mds/orphan.h"
#include "mds/upkeep/state.h"
#include "mds/usage.h"
#include "mds/volume/history.h"

#define LONGEST_DELAY (600 * SEC)

struct range sharing_generations(struct mds *mds, const Sheen__Inode *record)
{
	uint64_t end = record->kept	    ? record->kept_until + 1
		       : record->gone_since ? record->gone_since
					    : volume_generation(mds, record->ino);

	return (struct range){ record->data_since, end };
}

bool sharing_is_shared(struct mds *mds, const Sheen__Inode *file)
{
	struct range generations = sharing_generations(mds, file);

	return S_ISREG(file->mode) && !file->kept &&
	       volume_keeps(mds, file->ino, generations.start, generations.end - 1);
}

static void swap_data(Sheen__Inode *a, Sheen__Inode *b)
{
	SWAP(a->layout, b->layout);
	SWAP(a->usage, b->usage);
	SWAP(a->coded, b->coded);
	SWAP(a->n_coded, b->n_coded);
	SWAP(a->overlaid, b->overlaid);
	SWAP(a->n_overlaid, b->n_overlaid);
	SWAP(a->overlay_left, b->overlay_left);
	SWAP(a->gone, b->gone);
	SWAP(a->n_gone, b->n_gone);
	SWAP(a->last_cut, b->last_cut);
	SWAP(a->restored, b->restored);
	SWAP(a->overhang, b->overhang);
	SWAP(a->data_version, b->data_version);
}

void sharing_copy_data(Sheen__Inode *file, const Sheen__Inode *from)
{
	SCOPED(message) Sheen__Inode *copy = message_copy(&from->base);

	swap_data(file, copy);
}

void sharing_clear_data(Sheen__Inode *file)
{
	Sheen__Inode blank = SHEEN__INODE__INIT;
	SCOPED(message) Sheen__Layout *layout = layout_without_objects(file->layout);

	blank.layout = layout;
	sharing_copy_data(file, &blank);
}

/* A walk over the inodes that is under way may have passed this one, or never get to it. */
static void tell_walks(struct mds *mds, const Sheen__Inode *record)
{
	if (mds->known)
		known_add_layout(mds->known, record->layout);
	survey_add(mds, record->layout);
}

/* Gives the file's objects to a new inode, and pins that. */
static struct pin hand_over(struct mds *mds, const Sheen__Inode *file)
{
	struct inode *kept = inode_create_in(mds, volume_of(file->ino), S_IFREG, clock_wall());
	struct range generations = sharing_generations(mds, file);
	Sheen__Inode *record = kept->record;

	sharing_copy_data(record, file);
	record->size = file->size;
	record->kept = true;
	record->kept_for = file->ino;
	record->data_since = generations.start;
	record->kept_until = generations.end - 1;
	inode_save(mds, kept);
	history_keep_data(mds, record);
	tell_walks(mds, record);
	return (struct pin){ mds, kept };
}

void sharing_give_up(struct mds *mds, const Sheen__Inode *file)
{
	SCOPED(pin) struct pin kept = { 0 };

	if (file->data_version && sharing_is_shared(mds, file))
		kept = hand_over(mds, file);
	else if (file->data_version)
		jobs_add_destroy(mds, file);
}

/* A shard that has missed writes is left for mending to fill. */
static void renumber(struct mds *mds, Sheen__Inode *file, Sheen__Component *component)
{
	uint64_t object = volume_number(volume_of(file->ino), mds_new_id(mds));

	usage_renumber(file, component, object);
	component->object = object;
	for (uint32_t shard = 0; shard < component->n_targets; shard++) {
		if (!shard_takes_writes(component, shard))
			usage_restart(file, component, shard);
	}
}

void sharing_clone(struct mds *mds, Sheen__Inode *file, const Sheen__Inode *kept)
{
	uint64_t version =
		max_u64(max_u64(file->data_version, kept->data_version) + 1, clock_wall());

	sharing_copy_data(file, kept);
	file->data_version = version;
	for (size_t i = 0; i < file->layout->n_components; i++)
		if (component_has_objects(file->layout->components[i]))
			renumber(mds, file, file->layout->components[i]);
	jobs_add_clone(mds, file, kept);
	tell_walks(mds, file);
}

MAY_WAIT void sharing_stop_mending(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_get(mds, ino);

	lease->interrupting++;
	while (lease->mending && !mds->stopping)
		waitq_wait(&mds->upkeep->changed, NEVER);
	lease->interrupting--;
	lease_put(mds, lease);
}

MAY_WAIT void sharing_await_turn(struct mds *mds, uint64_t ino)
{
	struct volume *volume = volume_find(mds, volume_of(ino));

	while (volume && volume->halting && !mds->stopping)
		waitq_wait(&volume->changed, NEVER);

	const struct lease *lease = lease_find(mds, ino);
	const Sheen__Inode *file = lease && lease->mending ? inode_peek(mds, ino) : NULL;

	if (file && sharing_is_shared(mds, file))
		sharing_stop_mending(mds, ino);
}

/* A schedule whose snapshots come faster than a large file is cloned would starve its writer. */
static void give_clone_time(struct mds *mds, struct lease *lease)
{
	struct volume *volume = volume_find(mds, volume_of(lease->node.key));
	uint64_t now = clock_now();

	if (lease->cloned_at)
		volume->retry_at =
			max_u64(volume->retry_at,
				now + min_u64(2 * (now - lease->cloned_at), LONGEST_DELAY));
	lease->cloned_at = now;
}

MAY_WAIT int sharing_end(struct mds *mds, struct lease *lease, struct inode *file)
{
	Sheen__Inode *record = file->record;
	SCOPED(pin) struct pin kept = { 0 };

	if (mds->stopping || volume_is_halting(mds, record->ino))
		return mds->stopping ? -ECANCELED : -EAGAIN;
	if (!sharing_is_shared(mds, record)) {
		lease->cloned_at = 0;
		return 0;
	}
	if (record->data_version) {
		/* Every reader has the numbers of the objects, the asker too. */
		int err = lease->mending ? -EAGAIN
					 : lease_make_way(mds, lease, NULL, RANGE_ALL, true);

		if (err || !sharing_is_shared(mds, record))
			return err ? err : -EAGAIN;
		give_clone_time(mds, lease);
		kept = hand_over(mds, record);
		sharing_clone(mds, record, kept.inode->record);
	}
	record->data_since = volume_generation(mds, record->ino);
	inode_save(mds, file);
	return kept.inode ? -EAGAIN : 0;
}

/* As an orphan it outlasts the clones that are being made of it, and the work on it. */
MAY_WAIT int sharing_drop_kept(struct mds *mds, uint64_t ino)
{
	SCOPED(pin) struct pin kept = { 0 };
	int err = pin_inode(&kept, mds, ino);

	if (err || !inode_serves_snapshots(kept.inode->record))
		return err == -ESTALE ? 0 : err;
	kept.inode->record->kept_for = 0;
	if (!lease_find(mds, ino)) {
		orphan_destroy(mds, kept.inode);
		return 0;
	}
	inode_save(mds, kept.inode);
	orphan_add(mds, kept.inode, false);
	return 0;
}
