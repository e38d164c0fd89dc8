#include "oss/store/clone.h"

#include "common/log.h"
#include "oss/store/shares.h"
#include "oss/store/survey.h"

/* Damage can hide a sparse object's windows for longer than they can be guessed. */
#define MAX_BLIND_SURVEYS 16

struct cloning {
	struct object_id id;
	struct survey survey;	/* of the source, from where the copy has come to */
	unsigned blind_surveys; /* in a row */
	bool over;
};

static void raise_version(struct version *version, struct version least)
{
	if (version_older(*version, least))
		*version = least;
}

/* Done for each batch, as a source may be mended meanwhile. */
static void inherit(struct object *copy, const struct object *source)
{
	copy->written = source->written;
	raise_version(&copy->newest, source->newest);
	raise_version(&copy->destroyed, source->destroyed);
	raise_version(&copy->floor, source->floor);
	for (size_t i = 0; i < source->cut_count; i++)
		object_add_cut(copy, source->cuts[i]);
}

static void abandon(const struct txn *txn, struct object *copy)
{
	log_warning("%s: object %#" PRIx64 ", shard %" PRIu32
		    " cannot be read: its source %#" PRIx64
		    " was destroyed or damaged before it was copied",
		    txn->store->dir, copy->id.id, copy->id.shard, copy->source);
	copy->written = true;
	copy->copy_state = SHEEN__COPY_STATE__COPY_ABANDONED;
}

/* What a cut hides in the source, but has not swept yet, is left out. */
static MAY_WAIT int share_extents(struct txn *txn, const struct object *copy,
				  const struct window *from, struct open_window *to)
{
	SCOPED(ranges) struct ranges blocks = { 0 };
	int err = 0;

	for (size_t i = 0; i < from->count; i++)
		window_add(&to->window, &from->extents[i]);
	object_cut_window(copy, &to->window, to->node.key);
	txn->weight += to->window.count;

	window_blocks(&to->window, &blocks);
	for (size_t i = 0; i < blocks.count && !err; i++) {
		ranges_add(&to->held, blocks.at[i]);
		err = shares_add(txn, blocks.at[i]);
	}
	return err;
}

static MAY_WAIT int copy_window(struct txn *txn, struct open_object *copy,
				struct open_object *source, uint64_t number)
{
	struct open_window *from, *to;
	int err = txn_window(txn, source, number, &from);

	copy->object.copied = number + 1;
	if (err || number * WINDOW_SIZE >= source->object.end ||
	    (!from->damaged && !from->window.count))
		return err;
	err = txn_window(txn, copy, number, &to);
	if (err)
		return err;
	copy->object.end =
		max_u64(copy->object.end, min_u64(source->object.end, (number + 1) * WINDOW_SIZE));
	to->changed = true;
	if (!from->damaged)
		return share_extents(txn, &copy->object, &from->window, to);
	to->damaged = to->lost = true;
	return 0;
}

static void complete(struct object *copy, const struct object *source)
{
	copy->end = max_u64(copy->end, source->end);
	copy->copy_state = SHEEN__COPY_STATE__COPY_WHOLE;
}

static MAY_WAIT int begin(struct txn *txn, struct open_object *copy, struct open_object *source)
{
	uint64_t windows = object_exists(&source->object) ? windows_below(source->object.end) : 0;
	int err = 0;

	copy->object.source = source->object.id.id;
	copy->changed = true;
	if (source->damaged || !object_is_whole(&source->object)) {
		abandon(txn, &copy->object);
		return 0;
	}
	/* The tombstone of a destroyed source would refuse the writes to its copy. */
	if (!object_exists(&source->object) && !version_is_zero(source->object.destroyed))
		return 0;

	inherit(&copy->object, &source->object);
	if (windows > SURVEY_NEEDLESS) {
		copy->object.copy_state = SHEEN__COPY_STATE__COPY_RUNNING;
		return 0;
	}
	for (uint64_t number = 0; number < windows && !err; number++)
		err = copy_window(txn, copy, source, number);
	complete(&copy->object, &source->object);
	return err;
}

static bool is_new(const struct open_object *open)
{
	return !open->object.stamp && !open->changed && !open->damaged;
}

MAY_WAIT int clone_start(struct txn *txn, struct object_id id, uint64_t source, uint64_t *awaited)
{
	struct open_object *copy, *original;
	int err = txn_object(txn, id, &copy);

	if (!err && is_new(copy)) {
		err = txn_object(txn, (struct object_id){ source, id.shard }, &original);
		if (!err && object_is_being_copied(&original->object)) {
			*awaited = source;
			return 0;
		}
		if (!err)
			err = begin(txn, copy, original);
	}
	*awaited = object_is_being_copied(&copy->object) ? id.id : 0;
	return err;
}

/* A source that was destroyed may exist again, by a newer write, but not with what it had. */
static bool is_still_there(const struct object *source, const struct object *copy)
{
	return object_exists(source) && object_is_whole(source) &&
	       !version_older(copy->destroyed, source->destroyed);
}

static MAY_WAIT int copy_surveyed(struct txn *txn, struct open_object *copy,
				  struct open_object *source, const struct survey *survey)
{
	size_t done = 0;
	int err = 0;

	inherit(&copy->object, &source->object);
	while (done < survey->count && !txn_is_full(txn) && !err)
		err = copy_window(txn, copy, source, survey->windows[done++]);
	if (done == survey->count && survey_is_last(survey))
		complete(&copy->object, &source->object);
	return err;
}

static MAY_WAIT int copy_some(struct txn *txn, void *arg)
{
	struct cloning *cloning = arg;
	struct open_object *copy, *source;
	int err = txn_object(txn, cloning->id, &copy);

	cloning->over = !object_is_being_copied(&copy->object);
	if (err || cloning->over)
		return err;
	err = txn_object(txn, object_source(&copy->object), &source);
	if (err)
		return err;

	copy->changed = true;
	if (source->damaged || !is_still_there(&source->object, &copy->object) ||
	    cloning->survey.cut_short || cloning->blind_surveys > MAX_BLIND_SURVEYS)
		abandon(txn, &copy->object);
	else
		err = copy_surveyed(txn, copy, source, &cloning->survey);
	cloning->over = !object_is_being_copied(&copy->object);
	return err;
}

static MAY_WAIT int run_batch(struct store *store, struct cloning *cloning)
{
	SCOPED(object) struct object copy = { 0 };
	int err = object_load(&copy, store->kv, cloning->id);

	if (err && err != -EUCLEAN) {
		store_fail(store, "reading the index", err);
		return -EIO;
	}
	cloning->over = !object_is_being_copied(&copy);
	if (cloning->over)
		return 0;
	err = survey_take(store, object_source(&copy),
			  (struct range){ copy.copied, windows_below(OBJECT_MAX_SIZE) },
			  &cloning->survey);
	cloning->blind_surveys = cloning->survey.blind ? cloning->blind_surveys + 1 : 0;
	return err ? err : commit(store, copy_some, cloning);
}

/*
 * Batches take turns, so no copy moves on between a survey and its commit, and a write waits for
 * one batch however many clones are running.
 */
MAY_WAIT int clone_finish(struct store *store, struct object_id id)
{
	struct cloning cloning = { .id = id };
	int err = 0;

	while (!cloning.over && !err) {
		mutex_lock(&store->cloning);
		err = run_batch(store, &cloning);
		mutex_unlock(&store->cloning);
	}
	return err;
}
