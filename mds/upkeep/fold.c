/* Coding the overlays of files that have stopped changing. */
#include "common/log.h"
#include "mds/inode.h"
#include "mds/upkeep/state.h"

#define PAGE 256
#define FILES_AT_ONCE 4
#define LOOKS_PER_DELAY 4
#define LONGEST_PAUSE (600 * SEC)

struct folding {
	struct mds *mds;
	uint64_t ino;
};

/* Protection comes first, and a degraded cluster may not have a target for every piece. */
static MAY_WAIT int fold_if_idle(void *arg)
{
	SCOPED(heap) struct folding *folding = arg;
	SCOPED(pin) struct pin file = { 0 };
	struct mds *mds = folding->mds;
	int err = pin_inode(&file, mds, folding->ino);

	if (err == -ESTALE)
		journal_delete(&mds->journal, record_key_1(TAG_FOLD, folding->ino));
	if (err)
		return 0;

	const Sheen__Inode *record = file.inode->record;
	Sheen__Time since = time_from_nanoseconds(
		clock_wall() - min_u64(clock_wall(), mds->settings->mds_fold_delay));

	if (!record->unfolded || record->urgency || time_is_after(record->ctime, &since))
		return 0;
	err = migrate_fold(mds, folding->ino);
	if (!err || err == -EAGAIN || err == -ECANCELED || err == -ENOTCONN)
		return 0;
	log_warning("cannot fold the overlay of inode %" PRIu64 " yet: %s", folding->ino,
		    upkeep_explain(err));
	return err;
}

static MAY_WAIT int fold_all(struct mds *mds)
{
	struct group group;

	group_init(&group, FILES_AT_ONCE);
	for (uint64_t next = 0; !mds->stopping;) {
		SCOPED(rows) struct rows rows = { 0 };

		if (journal_scan(&mds->journal, record_key_1(TAG_FOLD, next),
				 &sheen__mark_record__descriptor, PAGE, &rows))
			break;
		for (size_t i = 0; i < rows.count && !mds->stopping; i++) {
			struct folding folding = { mds, record_key_number(rows.at[i].key, 0) };

			group_spawn(&group, fold_if_idle, xmemdup(&folding, sizeof(folding)));
			next = folding.ino + 1;
		}
		if (rows.count < PAGE || !next)
			break;
	}
	return group_join(&group);
}

static uint64_t usual_pause(const struct mds *mds)
{
	return min_u64(mds->settings->mds_fold_delay / LOOKS_PER_DELAY, LONGEST_PAUSE);
}

MAY_WAIT void upkeep_fold(struct mds *mds, uint64_t unused)
{
	for (uint64_t pause = usual_pause(mds); mds_pause(mds, pause);)
		pause = !mds->recovering && fold_all(mds) ? min_u64(2 * pause, LONGEST_PAUSE)
							  : usual_pause(mds);
}
