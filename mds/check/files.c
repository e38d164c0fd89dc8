#include "mds/check/files.h"

#include "mds/restored.h"
#include "mds/upkeep/health.h"
#include "mds/usage.h"

/* The size that the file would need to reach the end of the object's data, or 0 if it does. */
static uint64_t size_needed(const struct probe *probe)
{
	if (!probe->answered || probe->damaged || !probe->offset)
		return 0;

	uint64_t most = shard_size(&probe->shape, STRIPE_MAX_FILE_SIZE);

	if (!most)
		return 0;
	return min_u64(
		shard_file_range(&probe->shape, (struct range){ 0, min_u64(probe->offset, most) })
			.end,
		STRIPE_MAX_FILE_SIZE);
}

static bool is_miscounted(const struct probe *probe)
{
	return probe->answered && probe->exists && !probe->damaged &&
	       probe->blocks != probe->recorded_blocks;
}

static void record_counts(Sheen__Inode *file, const struct probes *probes)
{
	for (size_t i = 0; i < probes->count; i++) {
		const struct probe *probe = &probes->at[i];
		Sheen__ObjectUsage count = SHEEN__OBJECT_USAGE__INIT;
		Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

		id.id = probe->object;
		id.shard = probe->shard;
		count.object = &id;
		count.blocks = probe->blocks;
		count.stamp = probe->stamp;
		if (probe->exists && !probe->damaged)
			usage_correct(file, &count);
	}
}

/* A piece may have missed rows that the others have. Tells whether enough have them all. */
static bool pass_over_short_pieces(struct mds *mds, Sheen__Component *component,
				   const struct probes *probes)
{
	uint32_t short_ones[PROTECTION_MAX_GROUP];
	uint64_t most = 0;
	size_t count = 0;

	for (const struct probe *probe = probes->at; probe < probes->at + probes->count; probe++)
		if (probe->object == component->object && probe->shape.is_piece)
			most = max_u64(most, probe->blocks);
	for (const struct probe *probe = probes->at; probe < probes->at + probes->count; probe++)
		if (probe->object == component->object && probe->shape.is_piece &&
		    probe->blocks < most && shard_is_current(component, probe->shard))
			short_ones[count++] = probe->shard;
	return !count || health_note_miss(mds, component, short_ones, count);
}

/* Rows past the old size count from now on, as does what the overlay has there. */
static void take_in_coding(struct mds *mds, Sheen__Inode *file, const struct probes *probes)
{
	for (const struct probe *probe = probes->at; probe < probes->at + probes->count; probe++) {
		Sheen__Component *component =
			layout_component_of(file->layout, probe->object, NULL);
		struct range added = { max_u64(file->size, probe->shape.striping.start),
				       size_needed(probe) };
		struct ranges one = { &added, 1, 1 }, none = { 0 };

		if (!component || !component_is_coded(component) || added.start >= added.end)
			continue;
		if (!probe->shape.is_piece) {
			inode_add_coding(file, none, one);
			continue;
		}
		added.start =
			shard_file_range(&probe->shape,
					 (struct range){ shard_size(&probe->shape, file->size),
							 probe->offset })
				.start;
		if (!pass_over_short_pieces(mds, component, probes))
			restored_note_loss(file, added);
		else if (shard_is_current(component, probe->shard))
			inode_add_coding(file, one, none);
	}
}

struct verdict {
	uint64_t size, needed;
	uint64_t recorded_blocks, blocks; /* of the objects that are miscounted */
	bool miscounted;
	struct range gone; /* the first such range, or an empty one */
};

/* Looks again while the file stands still. With @mend it then takes in what its objects hold. */
static MAY_WAIT int judge(struct check *check, uint64_t ino, bool mend, struct verdict *verdict)
{
	SCOPED(probes) struct probes probes = { 0 };
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(pin) struct pin file = { 0 };
	int err = hold_file(&hold, check->mds, ino, mend);

	if (!err)
		err = pin_inode(&file, check->mds, ino);
	if (!err)
		err = restored_compare(check->mds, file.inode, clock_now() + check->patience);
	if (err)
		return err;

	Sheen__Inode *record = file.inode->record;

	*verdict = (struct verdict){ .size = record->size };
	if (!record->n_links && !inode_serves_snapshots(record))
		return 0;
	if (record->n_gone)
		verdict->gone = (struct range){ record->gone[0], record->gone[1] };
	probes_add_file(check->mds, &probes, record);
	probes_look_up(check, &probes);
	for (const struct probe *probe = probes.at; probe < probes.at + probes.count; probe++) {
		if (!probe->answered)
			return -EHOSTDOWN;
		verdict->needed = max_u64(verdict->needed, size_needed(probe));
		if (!is_miscounted(probe))
			continue;
		verdict->miscounted = true;
		verdict->recorded_blocks += probe->recorded_blocks;
		verdict->blocks += probe->blocks;
	}
	if (mend && (verdict->needed > record->size || verdict->miscounted)) {
		record_counts(record, &probes);
		take_in_coding(check->mds, record, &probes);
		record->size = max_u64(record->size, verdict->needed);
		inode_raise_data_version(record);
		change_touch(record, clock_wall(), record->size > verdict->size);
		inode_save(check->mds, file.inode);
	}
	return 0;
}

/* If an OST does not answer, the file's writers could not flush. */
static MAY_WAIT bool targets_answer(struct check *check, uint64_t ino)
{
	SCOPED(probes) struct probes probes = { 0 };
	SCOPED(pin) struct pin file = { 0 };

	if (pin_inode(&file, check->mds, ino))
		return false;
	probes_add_file(check->mds, &probes, file.inode->record);
	probes_look_up(check, &probes);
	for (size_t i = 0; i < probes.count; i++)
		if (!probes.at[i].answered)
			return false;
	return true;
}

static MAY_WAIT void confirm(struct check *check, uint64_t ino)
{
	struct finding finding = { .kind = FINDING_UNCHECKED, .ino = ino };
	struct verdict verdict, mended;
	int err = judge(check, ino, false, &verdict);

	if (err == -ETIMEDOUT)
		check_report(check, finding, "its writers did not finish in time");
	if (!err && verdict.gone.end)
		check_report(check, (struct finding){ .kind = FINDING_MISSING_OBJECT, .ino = ino },
			     "from byte %" PRIu64
			     " on it has lost data since the backup that was restored",
			     verdict.gone.start);
	if (err || (verdict.needed <= verdict.size && !verdict.miscounted))
		return;

	/* Only now, so that the readers of a sound file keep their caches. */
	finding.repaired = check->repair && !judge(check, ino, true, &mended);
	if (verdict.needed > verdict.size) {
		finding.kind = FINDING_PAST_SIZE;
		check_report(check, finding,
			     "its size is %" PRIu64 ", but its objects hold bytes up to %" PRIu64,
			     verdict.size, verdict.needed);
	} else {
		finding.kind = FINDING_BLOCK_COUNT;
		check_report(check, finding,
			     "it counts %" PRIu64 " blocks where its objects hold %" PRIu64,
			     verdict.recorded_blocks, verdict.blocks);
	}
}

static MAY_WAIT void confirm_all(struct check *check, const struct ranges *suspects)
{
	for (size_t i = 0; i < suspects->count; i++)
		for (uint64_t ino = suspects->at[i].start;
		     ino < suspects->at[i].end && check->go_on(check); ino++)
			if (targets_answer(check, ino))
				confirm(check, ino);
}

MAY_WAIT void files_check(struct check *check, struct probes *probes)
{
	SCOPED(ranges) struct ranges suspects = { 0 };

	probes_look_up(check, probes);
	for (size_t i = 0; i < probes->count && check->go_on(check); i++) {
		const struct probe *probe = &probes->at[i];
		struct range file = { probe->ino, probe->ino + 1 };

		if (probe->answered && !probe_report_loss(check, probe, FINDING_DAMAGED_INDEX) &&
		    (size_needed(probe) || is_miscounted(probe) || probe->gone))
			ranges_add(&suspects, file);
	}
	probes_cleanup(probes);
	confirm_all(check, &suspects);
}

MAY_WAIT void files_check_gone(struct check *check, struct probes *probes)
{
	SCOPED(ranges) struct ranges suspects = { 0 };

	probes_look_up(check, probes);
	for (size_t i = 0; i < probes->count; i++) {
		const struct probe *probe = &probes->at[i];

		if (probe->exists && probe->gone)
			ranges_add(&suspects, (struct range){ probe->ino, probe->ino + 1 });
	}
	probes_cleanup(probes);
	confirm_all(check, &suspects);
}
