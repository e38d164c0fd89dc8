#include "mds/jobs.h"

#include "common/fault.h"
#include "common/log.h"
#include "common/stripe.h"
#include "mds/inode.h"
#include "mds/jobs_parts.h"
#include "mds/lease.h"
#include "mds/map.h"
#include "mds/restored.h"
#include "mds/usage.h"

/* Past this many jobs in memory, destroys wait in the store alone. */
#define MAX_JOBS 65536
#define LOAD_PAGE 1024
/* Small files that are removed in a burst are destroyed when it pauses, or after a while. */
#define SMALL_FILE MIB
#define LEAST_BURST 64
#define BURST_PAUSE (75 * MSEC)
#define LONGEST_DEFERRAL (2 * SEC)
#define DEFERRAL_POLL (10 * MSEC)

static void load_spilled(struct mds *mds, uint64_t unused);

static struct lease *begin_cut(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_get(mds, ino);

	lease->cuts++;
	return lease;
}

/* Takes NULL. */
static void end_cut(struct mds *mds, struct lease *lease)
{
	if (!lease)
		return;
	lease->cuts--;
	waitq_wake_all(&lease->cut_made);
	lease_put(mds, lease);
}

static void free_job(struct mds *mds, struct job *job)
{
	if (job->source)
		job->lease->cloning = false;
	end_cut(mds, job->lease);
	end_cut(mds, job->source);
	list_for_each(part, &job->all_parts, struct part, in_job)
		free(part);
	tree_remove(&mds->jobs, &job->node);
	mds->job_count--;
	free(job);
}

static void load_if_spilled(struct mds *mds)
{
	if (mds->jobs_spilled && !mds->jobs_loading && mds->job_count < MAX_JOBS / 2) {
		mds->jobs_loading = true;
		mds_spawn(mds, load_spilled, 0);
	}
}

static void note_spill(struct mds *mds, uint64_t id)
{
	mds->jobs_spilled_from = mds->jobs_spilled ? min_u64(mds->jobs_spilled_from, id) : id;
	mds->jobs_spilled = true;
}

static void finish_job(struct mds *mds, struct job *job)
{
	if (!job->parked)
		journal_delete(&mds->journal, record_key_1(TAG_JOB, job->node.key));
	free_job(mds, job);
	load_if_spilled(mds);
}

void jobs_resume(struct mds *mds, struct ost *ost)
{
	if (!ost->parked)
		return;
	ost->parked = false;
	note_spill(mds, 0);
	load_if_spilled(mds);
}

/* After any other cut only its author can have cached the attributes, and it asks again. */
static MAY_WAIT void recall_settled(struct mds *mds, uint64_t ino)
{
	struct lease *lease = lease_claim(mds, ino);

	lease_recall_attributes(mds, lease, NULL);
	lease_unclaim(mds, lease);
}

static MAY_WAIT void finish_cut(struct mds *mds, uint64_t id)
{
	struct job *job = jobs_find(mds, id);
	struct inode *inode;

	if (!inode_get(mds, job->lease->node.key, &inode)) {
		bool changed = false;

		list_for_each(part, &job->all_parts, struct part, in_job)
			changed |=
				inode->record->layout && usage_apply(inode->record, &part->usage);
		if (changed)
			inode_save(mds, inode);
		if (changed && job->settles)
			mds_spawn(mds, recall_settled, inode->node.key);
		inode_put(mds, inode);
	}
	finish_job(mds, job);
}

void jobs_finish_part(struct mds *mds, struct part *part)
{
	struct job *job = part->job;

	part->ended = true;
	part->ost->pressing_parts -= !job->deferred_until;
	if (part->sending) {
		list_remove(&part->in_job);
		part->job = NULL;
	} else {
		list_remove(&part->in_queue);
	}
	if (--job->parts)
		return;
	if (job->lease)
		mds_spawn(mds, finish_cut, job->node.key);
	else
		finish_job(mds, job);
}

/* For the first @count parts of the queue. Takes NULL for a reply. */
static void take_answer(struct mds *mds, struct ost *ost, size_t count, int err,
			const Sheen__CutReply *reply)
{
	size_t i = 0;

	list_for_each(part, &ost->cuts, struct part, in_queue) {
		if (i++ == count)
			break;
		part->sending = false;
		if (!part->job) {
			list_remove(&part->in_queue);
			free(part);
			continue;
		}
		if (reply && i <= reply->n_usages) {
			part->made = true;
			part->usage.blocks = reply->usages[i - 1]->blocks;
			part->usage.stamp = reply->usages[i - 1]->stamp;
		}
		if (!err)
			jobs_finish_part(mds, part);
	}
}

/* Sends the first parts of the queue. */
static MAY_WAIT int send_parts(struct mds *mds, struct ost *ost)
{
	Sheen__CutPiece *pieces[OPS_MAX_PIECES];
	Sheen__Cut cut = SHEEN__CUT__INIT;
	struct lnet_call call = { .opcode = OP_CUT, .request = &cut.base };
	int err = 0;

	list_for_each(part, &ost->cuts, struct part, in_queue) {
		if (cut.n_pieces == OPS_MAX_PIECES)
			break;
		part->sending = true;
		pieces[cut.n_pieces++] = &part->piece;
	}
	cut.pieces = pieces;

	/* No byte is removed on the word of a change that a crash could undo. */
	journal_wait(&mds->journal, journal_position(&mds->journal));
	if (!ost_is_lost(ost) && !(err = fault_point(mds_before_job)))
		err = map_call(mds, ost, &call);
	if (err)
		log_debug("cutting on target %" PRIu64 ": %s", ost->node.key, call.error.text);
	take_answer(mds, ost, cut.n_pieces, err, err ? NULL : call.reply);
	message_free(err ? NULL : call.reply);
	if (!err || !ost->failing_since)
		ost->failing_since = err ? clock_now() : 0;
	return err;
}

/* They would fill the table, and keep out the destroys that can be made. */
static void park_destroys(struct mds *mds, struct ost *ost)
{
	list_for_each(part, &ost->cuts, struct part, in_queue) {
		if (part->job->lease)
			continue;
		ost->parked = part->job->parked = true;
		jobs_finish_part(mds, part);
	}
}

void jobs_press(struct ost *ost)
{
	ost->pressed_until = clock_now() + LONGEST_DEFERRAL;
}

static bool may_defer(const struct mds *mds, const struct ost *ost)
{
	uint64_t now = clock_now();

	return mds->job_count >= LEAST_BURST && !ost->pressing_parts && now >= ost->pressed_until &&
	       now < mds->burst_until &&
	       now < container_of(ost->cuts.next, struct part, in_queue)->job->deferred_until;
}

static MAY_WAIT void work_queue(struct mds *mds, uint64_t target)
{
	struct ost *ost = map_find(mds, target);
	while (!list_empty(&ost->cuts) && !mds->stopping) {
		if (may_defer(mds, ost)) {
			mds_pause(mds, DEFERRAL_POLL);
			continue;
		}
		if (!send_parts(mds, ost))
			continue;
		if (ost->absent)
			park_destroys(mds, ost);
		mds_pause(mds, 200 * MSEC);
	}
	ost->cutting = false;
}

/* The end is RANGE_END if there is none. */
static struct range bytes_to_cut(const Sheen__JobRecord *record, const struct shard_shape *shape)
{
	const struct striping *striping = &shape->striping;
	uint64_t end = shape->is_piece ? record->uncoded_end : record->end;
	struct range bytes = { shard_size(shape,
					  shape->is_piece ? record->uncoded_start : record->start),
			       shard_size(shape, end) };

	if (shape->is_piece && end < striping->end)
		bytes.end = (end - min_u64(end, striping->start)) /
			    (striping->size * striping->count) * striping->size;
	if (bytes.start >= bytes.end && !record->settles && !record->destroy)
		return (struct range){ 0 };
	return (struct range){ bytes.start, end == RANGE_END ? RANGE_END : bytes.end };
}

static void queue_component(struct mds *mds, struct job *job, const Sheen__JobRecord *record,
			    size_t index, uint64_t start)
{
	const Sheen__Component *component = record->layout->components[index];
	bool whole = record->destroy || record->source;

	for (uint32_t shard = 0; shard < component->n_targets; shard++) {
		struct ost *ost = map_find(mds, component->targets[shard]);
		struct shard_shape shape = shard_shape(component, start, shard);
		struct range bytes = whole ? RANGE_ALL : bytes_to_cut(record, &shape);

		if (!ost || bytes.start >= bytes.end ||
		    (!record->destroy && !shard_takes_writes(component, shard)))
			continue;

		struct part *part = xmalloc(sizeof(*part));

		*part = (struct part){ .job = job,
				       .ost = ost,
				       .version = job->version,
				       .object = SHEEN__OBJECT_ID__INIT,
				       .piece = SHEEN__CUT_PIECE__INIT,
				       .usage = SHEEN__OBJECT_USAGE__INIT };
		part->object.id = component->object;
		part->object.shard = shard;
		part->piece.object = part->usage.object = &part->object;
		part->piece.offset = bytes.start;
		part->piece.end = bytes.end == RANGE_END ? 0 : bytes.end;
		part->piece.version = &part->version;
		part->piece.destroy = record->destroy;
		part->piece.source = record->source ? record->source_objects[index] : 0;
		list_append(&ost->cuts, &part->in_queue);
		list_append(&job->all_parts, &part->in_job);
		job->parts++;
		ost->pressing_parts += !job->deferred_until;
		if (!ost->cutting)
			mds_spawn(mds, work_queue, ost->node.key);
		ost->cutting = true;
	}
}

static struct job *new_job(struct mds *mds, uint64_t id)
{
	struct job *job = xcalloc(1, sizeof(*job));

	job->node.key = id;
	list_init(&job->all_parts);
	tree_insert(&mds->jobs, &job->node);
	mds->job_count++;
	return job;
}

static void queue_job(struct mds *mds, uint64_t id, const Sheen__JobRecord *record, bool deferrable)
{
	if (record->destroy && mds->job_count >= MAX_JOBS) {
		note_spill(mds, id);
		return;
	}

	struct job *job = new_job(mds, id);
	uint64_t start = 0;
	job->settles = record->settles;
	if (deferrable) {
		uint64_t now = clock_now();

		job->deferred_until = now + LONGEST_DEFERRAL;
		mds->burst_until = now + BURST_PAUSE;
	}

	sheen__version__init(&job->version);
	job->version.epoch = record->version->epoch;
	job->version.grant = record->version->grant;
	job->version.counter = record->version->counter;
	job->lease = record->destroy ? NULL : begin_cut(mds, record->ino);
	if (job->lease && record->source) {
		job->source = begin_cut(mds, record->source);
		job->lease->cloning = true;
	}
	for (size_t i = 0; i < record->layout->n_components; i++) {
		queue_component(mds, job, record, i, start);
		start = record->layout->components[i]->end;
	}
	if (!job->parts)
		finish_job(mds, job);
	else if (!record->destroy && layout_is_protected(record->layout))
		mds_spawn(mds, jobs_spare, id);
}

static uint64_t store_job(struct mds *mds, Sheen__JobRecord *record)
{
	uint64_t id = mds_new_id(mds);

	journal_put(&mds->journal, record_key_1(TAG_JOB, id), &record->base);
	return id;
}

static void add_cut(struct mds *mds, Sheen__Inode *inode, struct range range,
		    Sheen__Version *version, bool settles)
{
	Sheen__JobRecord record = SHEEN__JOB_RECORD__INIT;
	struct range uncoded = inode_cut_coding(inode, range);

	restored_note_cut(inode, range, version);
	record.ino = inode->ino;
	record.layout = inode->layout;
	record.start = range.start;
	record.end = range.end;
	record.uncoded_start = uncoded.start;
	record.uncoded_end = uncoded.end;
	record.version = version;
	record.settles = settles;
	queue_job(mds, store_job(mds, &record), &record, false);
}

void jobs_add_punch(struct mds *mds, Sheen__Inode *inode, struct range range,
		    Sheen__Version *version)
{
	add_cut(mds, inode, range, version, false);
}

void jobs_add_cut(struct mds *mds, Sheen__Inode *inode, Sheen__Version *version)
{
	add_cut(mds, inode, (struct range){ inode->size, RANGE_END }, version, true);
}

void jobs_add_clone(struct mds *mds, const Sheen__Inode *inode, const Sheen__Inode *source)
{
	Sheen__JobRecord record = SHEEN__JOB_RECORD__INIT;
	Sheen__Version version = mds_new_version(mds);
	uint64_t objects[STRIPE_MAX_COMPONENTS];

	for (size_t i = 0; i < source->layout->n_components; i++)
		objects[record.n_source_objects++] = source->layout->components[i]->object;
	record.ino = inode->ino;
	record.layout = inode->layout;
	record.end = RANGE_END;
	record.version = &version;
	record.source = source->ino;
	record.source_objects = objects;
	queue_job(mds, store_job(mds, &record), &record, false);
}

static Sheen__JobRecord destroy_of(uint64_t ino, Sheen__Layout *layout, Sheen__Version *version)
{
	Sheen__JobRecord record = SHEEN__JOB_RECORD__INIT;

	record.ino = ino;
	record.layout = layout;
	record.end = RANGE_END;
	record.version = version;
	record.destroy = true;
	return record;
}

static void add_destroy(struct mds *mds, uint64_t ino, Sheen__Layout *layout, bool deferrable)
{
	Sheen__Version version = mds_new_version(mds);
	Sheen__JobRecord record = destroy_of(ino, layout, &version);

	queue_job(mds, store_job(mds, &record), &record, deferrable);
}

void jobs_add_destroy(struct mds *mds, const Sheen__Inode *inode)
{
	add_destroy(mds, inode->ino, inode->layout, inode->size <= SMALL_FILE);
}

void jobs_add_discard(struct mds *mds, uint64_t ino, Sheen__Layout *layout)
{
	add_destroy(mds, ino, layout, false);
}

bool jobs_is_dormant(const Sheen__JobRecord *record)
{
	return record->version && record->version->grant == UINT64_MAX;
}

/* Its version is newer than all that this epoch can write. */
uint64_t jobs_add_dormant(struct mds *mds, uint64_t ino, Sheen__Layout *layout)
{
	Sheen__Version version = mds_new_version(mds);
	Sheen__JobRecord record = destroy_of(ino, layout, &version);

	version.grant = UINT64_MAX;
	return new_job(mds, store_job(mds, &record))->node.key;
}

struct job *jobs_find(struct mds *mds, uint64_t id)
{
	return tree_item(tree_find(&mds->jobs, id, 0), struct job, node);
}

void jobs_cancel(struct mds *mds, uint64_t id)
{
	finish_job(mds, jobs_find(mds, id));
}

/* Queues stored jobs that are not in memory. Doing one again that has just ended is harmless. */
static MAY_WAIT int queue_stored(struct mds *mds, uint64_t from, bool destroys_only)
{
	for (uint64_t id = from;; id++) {
		SCOPED(rows) struct rows rows = { 0 };
		int err = journal_scan(&mds->journal, record_key_1(TAG_JOB, id),
				       &sheen__job_record__descriptor, LOAD_PAGE, &rows);

		if (err || !rows.count)
			return err;
		if (destroys_only)
			(void)fault_point(mds_after_job_scan);
		for (size_t i = 0; i < rows.count; i++) {
			const Sheen__JobRecord *record = rows.at[i].record;

			if (!record->version || record->start >= record->end ||
			    !layout_is_sound(record->layout) ||
			    (record->source &&
			     (record->destroy ||
			      record->n_source_objects != record->layout->n_components)))
				return -EUCLEAN;
			id = record_key_number(rows.at[i].key, 0);
			/* A dormant one may have been cancelled since it was read. */
			if (jobs_is_dormant(record) && record->version->epoch == mds->epoch)
				continue;
			if ((record->destroy || !destroys_only) && !jobs_find(mds, id))
				queue_job(mds, id, record, false);
		}
		if (destroys_only && (mds->jobs_spilled || mds->stopping)) {
			note_spill(mds, id + 1);
			return 0;
		}
	}
}

static void load_spilled(struct mds *mds, uint64_t unused)
{
	uint64_t from = mds->jobs_spilled_from;

	mds->jobs_spilled = false;
	journal_wait(&mds->journal, journal_position(&mds->journal));

	int err = queue_stored(mds, from, true);

	if (err)
		log_error("cannot read the stored jobs: %s", strerror(-err));
	mds->jobs_loading = false;
	if (!err)
		load_if_spilled(mds);
}

MAY_WAIT int jobs_load(struct mds *mds)
{
	return queue_stored(mds, 0, false);
}

void jobs_free_all(struct mds *mds)
{
	struct tree_node *node;

	while ((node = tree_first(&mds->jobs)))
		free_job(mds, tree_item(node, struct job, node));
}
