#include "mds/upkeep/queue.h"

#include <sys/stat.h>

#include "common/record.h"
#include "mds/upkeep/health.h"
#include "mds/usage.h"

#define BLOCK ((uint64_t)OPS_PIECE_ALIGN)
/* Folding copies the whole file, so it waits until the overlay adds this share to it. */
#define FOLD_SHARE 50

struct need {
	uint32_t urgency;
	uint64_t bytes;
	bool ruined;
};

static void add_group(struct mds *mds, const Sheen__Inode *record,
		      const Sheen__Component *component, struct shard_group group,
		      struct need *need)
{
	uint32_t degraded = 0, moving = 0;

	for (uint32_t i = 0; i < group.count; i++) {
		uint32_t shard = group_shard(group, i);
		const struct ost *ost = health_ost(mds, component, shard);

		if (group.count > 1 &&
		    (shard_state(component, shard) != SHARD_CURRENT || ost_is_absent(ost)))
			degraded++;
		else if (ost_is_departing(ost))
			moving++;
	}
	if (health_is_ruined(mds, component, group)) {
		need->ruined = true;
		return;
	}
	if (!(degraded + moving))
		return;

	uint32_t spare =
		(uint32_t)max_u64(health_ready(mds, component, group), group.need) - group.need;
	uint32_t urgency = degraded ? spare + 1 : QUEUE_MOVING;

	if (!need->urgency || urgency < need->urgency)
		need->urgency = urgency;
	need->bytes += (degraded + moving) * usage_of_group(record, component, group) * BLOCK;
}

static struct need need_of(struct mds *mds, const Sheen__Inode *record)
{
	bool targets_leave = mds->all.departing || mds->all.size < mds->ost_count;
	struct need need = { 0 };

	for (size_t i = 0;
	     S_ISREG(record->mode) && record->layout && i < record->layout->n_components; i++) {
		const Sheen__Component *component = record->layout->components[i];

		if (!component_is_protected(component) && !targets_leave)
			continue;
		for (uint32_t group = 0; group < component_groups(component); group++)
			add_group(mds, record, component, component_group(component, group), &need);
	}
	return need;
}

bool queue_is_up_to_date(struct mds *mds, const Sheen__Inode *record)
{
	struct need need = need_of(mds, record);

	return need.urgency == record->urgency && need.ruined == record->ruined;
}

static void add_to_totals(struct mds *mds, struct need need, uint64_t sign)
{
	*(need.urgency == QUEUE_MOVING ? &mds->super->moving_files : &mds->super->degraded_files) +=
		sign;
	mds->super->mending_bytes += sign * need.bytes;
	mds_save_superblock(mds);
}

static void set_need(struct mds *mds, Sheen__Inode *record, struct need need)
{
	Sheen__MendRecord entry = SHEEN__MEND_RECORD__INIT;

	if (need.ruined != record->ruined) {
		mds->super->lost_files += need.ruined ? 1 : -1;
		mds_save_superblock(mds);
		record->ruined = need.ruined;
		if (!mds->super->lost_files)
			upkeep_note_progress(mds);
	}
	if (need.urgency == record->urgency && need.bytes == record->mending_bytes)
		return;
	if (record->urgency) {
		add_to_totals(
			mds,
			(struct need){ .urgency = record->urgency, .bytes = record->mending_bytes },
			-1);
		journal_delete(&mds->journal, record_key_2(TAG_MEND, record->urgency, record->ino));
	}
	if (need.urgency) {
		entry.bytes = need.bytes;
		add_to_totals(mds, need, 1);
		journal_put(&mds->journal, record_key_2(TAG_MEND, need.urgency, record->ino),
			    &entry.base);
	}
	if (need.urgency && !record->urgency)
		upkeep_notice(mds);
	if (record->urgency && !mds->super->degraded_files && !mds->super->moving_files)
		upkeep_note_progress(mds);
	record->urgency = need.urgency;
	record->mending_bytes = need.bytes;
}

uint64_t queue_overlay_blocks(const Sheen__Inode *record)
{
	uint64_t blocks = 0;

	for (size_t i = 0; record->n_overlaid && i < record->layout->n_components; i++) {
		const Sheen__Component *component = record->layout->components[i];

		for (uint32_t stripe = 0;
		     component_has_objects(component) && stripe < component->ec_data; stripe++)
			blocks += usage_of_group(record, component,
						 component_group(component, stripe));
	}
	return blocks;
}

static bool wants_folding(const Sheen__Inode *record, uint64_t blocks)
{
	for (size_t i = 0; blocks && i < record->layout->n_components; i++) {
		const Sheen__Component *component = record->layout->components[i];

		if (component_is_coded(component) && component_has_objects(component) &&
		    component_is_worth_coding(component, blocks * BLOCK, component->stripe_size) &&
		    blocks * component_copies(component) > record->usage->blocks / FOLD_SHARE)
			return true;
	}
	return false;
}

static void set_unfolded(struct mds *mds, Sheen__Inode *record, bool unfolded)
{
	if (unfolded && !record->unfolded)
		journal_put_mark(&mds->journal, record_key_1(TAG_FOLD, record->ino));
	if (!unfolded && record->unfolded)
		journal_delete(&mds->journal, record_key_1(TAG_FOLD, record->ino));
	record->unfolded = unfolded;
}

void queue_update(struct mds *mds, Sheen__Inode *record)
{
	uint64_t overlay = S_ISREG(record->mode) ? queue_overlay_blocks(record) : 0;

	set_need(mds, record, need_of(mds, record));
	record->overlay_left = min_u64(record->overlay_left, overlay);
	/* Folding what a snapshot keeps would end its sharing of blocks, and so cost room. */
	set_unfolded(mds, record,
		     !record->kept && wants_folding(record, overlay - record->overlay_left));
}

void queue_remove(struct mds *mds, Sheen__Inode *record)
{
	set_need(mds, record, (struct need){ 0 });
	set_unfolded(mds, record, false);
}

MAY_WAIT void queue_drop(struct mds *mds, uint64_t urgency, uint64_t ino)
{
	SCOPED(message) Sheen__MendRecord *entry = NULL;
	struct record_key key = record_key_2(TAG_MEND, urgency, ino);

	if (journal_get(&mds->journal, key, &sheen__mend_record__descriptor, &entry))
		return;
	add_to_totals(mds, (struct need){ .urgency = urgency, .bytes = entry->bytes }, -1);
	journal_delete(&mds->journal, key);
}
