/*
 * Mending. The object's map is compared with that of a current shard. What only the object has is
 * cut, and what it lacks, or has from another write, is fetched and written.
 *
 * Clients may write and cut meanwhile. All that is done here has the errand's version, which is
 * newer than what came before and older than theirs, so the two can arrive in any order. The bytes
 * keep the version of their first write as their origin, by which the next comparison knows them.
 */
#include "common/counters.h"
#include "common/record.h"
#include "oss/room.h"
#include "oss/store/version.h"
#include "oss/worker/errand.h"

struct mending {
	struct errand errand;
	const Sheen__Mend *in;
	struct shard_group group;
	Sheen__MendReply reply;
	struct consignment out;
	size_t staged; /* bytes of it, in the errand's spare memory */
};

/* A stretch of the object, as the two maps show it. */
struct stretch {
	Sheen__MapReply *ours, *theirs;
	struct ranges wanted, surplus, data;
};

static void stretch_cleanup(struct stretch *stretch)
{
	message_free(stretch->ours);
	message_free(stretch->theirs);
	ranges_cleanup(&stretch->wanted);
	ranges_cleanup(&stretch->surplus);
	ranges_cleanup(&stretch->data);
}

static struct range bytes_of(const Sheen__Run *run, struct range within)
{
	return (struct range){ max_u64(run->start, within.start), min_u64(run->end, within.end) };
}

static void compare(const struct mending *mending, struct stretch *stretch, struct range range)
{
	const Sheen__Runs *ours = stretch->ours->runs, *theirs = stretch->theirs->runs;

	if (shard_state(mending->in->component, mending->in->shard) == SHARD_CATCHING_UP) {
		/* It lacks the tombstones of the cuts that it missed, and an old write may come. */
		ranges_add(&stretch->surplus, range);
	} else if (!mending->in->merge) {
		for (size_t i = 0; i < ours->n_at; i++)
			ranges_add(&stretch->surplus, bytes_of(ours->at[i], range));
	}
	for (size_t i = 0, next = 0; i < theirs->n_at; i++) {
		struct range bytes = bytes_of(theirs->at[i], range);
		struct version origin = version_from(theirs->at[i]->origin);

		ranges_remove(&stretch->surplus, bytes);
		/* A newer row may not have reached all of its pieces yet, and would decode wrongly.
		 */
		if (mending->group.need > 1 &&
		    version_older(version_from(mending->in->errand->version), origin))
			continue;
		ranges_add(&stretch->data, bytes);
		ranges_add(&stretch->wanted, bytes);
		while (next < ours->n_at && ours->at[next]->end <= bytes.start)
			next++;
		for (size_t j = next; j < ours->n_at && ours->at[j]->start < bytes.end; j++) {
			struct version own = version_from(ours->at[j]->origin);

			if (version_equal(own, origin) ||
			    (mending->in->merge && version_older(origin, own)))
				ranges_remove(&stretch->wanted, bytes_of(ours->at[j], bytes));
		}
	}
}

static MAY_WAIT int cut_surplus(struct mending *mending, const struct ranges *surplus)
{
	Sheen__CutPiece pieces[OPS_MAX_PIECES], *listed[OPS_MAX_PIECES];
	int err = 0;

	for (size_t done = 0; !err && done < surplus->count;) {
		size_t count = min_u64(surplus->count - done, OPS_MAX_PIECES);

		for (size_t i = 0; i < count; i++, done++) {
			sheen__cut_piece__init(listed[i] = &pieces[i]);
			pieces[i].object = &mending->out.object;
			pieces[i].offset = surplus->at[done].start;
			pieces[i].end = surplus->at[done].end;
			pieces[i].version = mending->in->errand->version;
		}
		err = store_cut(mending->errand.ost->store, listed, count,
				mending->errand.request->error);
	}
	return err;
}

static MAY_WAIT int write_staged(struct mending *mending)
{
	Sheen__Write ordinary = SHEEN__WRITE__INIT;
	struct store_write write = { .pieces = mending->out.listed,
				     .count = mending->out.count,
				     .bulk = mending->errand.spare,
				     .bulk_size = mending->staged };
	int err =
		room_write(mending->errand.ost, &ordinary, &write, mending->errand.request->error);

	mending->out.count = mending->out.sum_count = mending->staged = 0;
	return err;
}

static MAY_WAIT int stage(struct mending *mending, struct range bytes, const uint8_t *data,
			  Sheen__Version *origin)
{
	uint64_t length = bytes.end - bytes.start;
	int err = 0;

	if (mending->out.count == OPS_MAX_PIECES ||
	    round_up(mending->staged, OPS_PIECE_ALIGN) + length > ERRAND_SPAN)
		err = write_staged(mending);
	if (err)
		return err;
	mending->staged = round_up(mending->staged, OPS_PIECE_ALIGN);
	consignment_add(&mending->out, &mending->errand, bytes, data)->origin = origin;
	memcpy(mending->errand.spare + mending->staged, data, length);
	mending->staged += length;
	counter_add(oss_bytes_mended, length);
	return 0;
}

/* Fetches @span at once, and writes what is wanted of it. */
static MAY_WAIT int take_span(struct mending *mending, const struct stretch *stretch,
			      struct range span)
{
	const struct ranges *wanted = &stretch->wanted;
	struct fetch fetch = { .shard = mending->in->shard,
			       .offset = span.start,
			       .length = span.end - span.start,
			       .data = mending->errand.span,
			       .wants_runs = true };
	int err = assemble_shard(&mending->errand.assembly, &fetch);

	if (err)
		return errand_explain(&mending->errand, err);

	/* A copy may have been written since it was mapped. A row that counts is not. */
	SCOPED(message) Sheen__Runs *fetched = fetch.runs;
	const Sheen__Runs *runs = mending->group.need == 1 ? fetched : stretch->theirs->runs;

	for (size_t i = 0; !err && runs && i < runs->n_at; i++) {
		struct range run = bytes_of(runs->at[i], span);

		for (size_t j = ranges_seek(wanted, run.start);
		     !err && run.start < run.end && j < wanted->count &&
		     wanted->at[j].start < run.end;
		     j++) {
			struct range bytes = { max_u64(wanted->at[j].start, run.start),
					       min_u64(wanted->at[j].end, run.end) };

			err = stage(mending, bytes, fetch.data + (bytes.start - span.start),
				    runs->at[i]->origin);
		}
	}
	return err ? err : write_staged(mending);
}

/* Other shards may each be damaged somewhere in a span, and yet have every block between them. */
static MAY_WAIT int take_by_blocks(struct mending *mending, const struct stretch *stretch,
				   struct range span)
{
	for (uint64_t at = round_down(span.start, STORE_BLOCK); at < span.end; at += STORE_BLOCK) {
		struct range block = { at, min_u64(at + STORE_BLOCK, span.end) };
		int err = ranges_overlap(&stretch->wanted, block)
				  ? take_span(mending, stretch, block)
				  : 0;

		if (err == -EREMOTEIO && mending->in->verify)
			mending->reply.damage_remains = true;
		else if (err)
			return err;
	}
	return 0;
}

static MAY_WAIT int take_wanted(struct mending *mending, const struct stretch *stretch,
				struct range span)
{
	const struct ranges *wanted = &stretch->wanted;

	if (!ranges_overlap(wanted, span))
		return 0;

	size_t last = ranges_seek(wanted, span.end - 1);

	span.start =
		max_u64(span.start,
			round_down(wanted->at[ranges_seek(wanted, span.start)].start, STORE_BLOCK));
	if (last == wanted->count || wanted->at[last].start >= span.end)
		span.end = wanted->at[last - 1].end;

	int err = take_span(mending, stretch, span);

	return err == -EREMOTEIO ? take_by_blocks(mending, stretch, span) : err;
}

static MAY_WAIT int try_own(struct mending *mending, struct range bytes, bool *damaged)
{
	Sheen__ReadPiece piece = SHEEN__READ_PIECE__INIT, *pieces[] = { &piece };
	Sheen__ReadReply reply;

	piece.object = &mending->out.object;
	piece.offset = bytes.start;
	piece.length = bytes.end - bytes.start;

	int err = store_read(mending->errand.ost->store, pieces, 1, mending->errand.span, &reply,
			     mending->errand.request->error);

	if (err)
		return err;
	*damaged = reply.results[0]->damaged;
	store_reply_cleanup(&reply);
	return 0;
}

static MAY_WAIT int want_damaged(struct mending *mending, struct stretch *stretch,
				 struct range span)
{
	bool any = false, damaged = false;
	int err = try_own(mending, span, &any);

	for (uint64_t at = span.start; !err && any && at < span.end; at += STORE_BLOCK) {
		struct range block = { at, min_u64(at + STORE_BLOCK, span.end) };

		err = try_own(mending, block, &damaged);
		if (!err && damaged)
			ranges_add_from(&stretch->wanted, &stretch->data, block);
	}
	return err;
}

static MAY_WAIT int map_own(struct mending *mending, uint64_t offset, Sheen__MapReply **reply)
{
	Sheen__Map map = SHEEN__MAP__INIT;

	map.object = &mending->out.object;
	map.offset = offset;
	return store_map(mending->errand.ost->store, &map, reply, mending->errand.request->error);
}

/* Moves the reply's offset on, by one step at least. */
static MAY_WAIT int mend_stretch(struct mending *mending)
{
	SCOPED(stretch) struct stretch stretch = { 0 };
	const Sheen__Mend *in = mending->in;
	uint64_t *offset = &mending->reply.offset;
	int err = map_own(mending, *offset, &stretch.ours);

	if (err)
		return err;
	if (in->verify && stretch.ours->missing &&
	    component_shard_written(in->component, in->shard))
		return error_set(mending->errand.request->error, -EUCLEAN, "the object is missing");
	err = errand_map(&mending->errand, mending->group, *offset, &stretch.theirs);
	if (err)
		return errand_explain(&mending->errand, err);

	uint64_t end = min_u64(in->end, min_u64(stretch.ours->end, stretch.theirs->end));
	const struct ranges *work = in->verify ? &stretch.data : &stretch.wanted;

	compare(mending, &stretch, (struct range){ *offset, end });
	err = cut_surplus(mending, &stretch.surplus);
	for (bool first = true; !err; first = false) {
		size_t next = ranges_seek(work, *offset);

		if (next == work->count) {
			*offset = end;
			break;
		}
		if (!first && !errand_goes_on(&mending->errand))
			break;

		uint64_t start = round_down(max_u64(*offset, work->at[next].start), STORE_BLOCK);
		struct range span = { start,
				      min_u64(start + ERRAND_SPAN, work->at[work->count - 1].end) };

		if (in->verify)
			err = want_damaged(mending, &stretch, span);
		if (!err)
			err = take_wanted(mending, &stretch, span);
		*offset = span.end;
	}
	return err;
}

/* After many newer cuts the store refuses the errand's writes, and does not say so. */
static MAY_WAIT int conclude(struct mending *mending, Sheen__ObjectUsage *usage)
{
	SCOPED(message) Sheen__MapReply *own = NULL;
	struct error *error = mending->errand.request->error;
	int err = map_own(mending, STRIPE_MAX_FILE_SIZE, &own);

	if (err)
		return err;
	if (version_older(version_from(mending->in->errand->version), version_from(own->floor)))
		return error_set(error, -ESTALE, "the file has been cut too often meanwhile");
	usage->object = &mending->out.object;
	mending->reply.usage = own->missing ? NULL : usage;
	return store_count(mending->errand.ost->store, usage, error);
}

static MAY_WAIT int mend(struct mending *mending, Sheen__Component *sources)
{
	const Sheen__Mend *in = mending->in;
	struct errand *errand = &mending->errand;
	Sheen__ObjectUsage usage = SHEEN__OBJECT_USAGE__INIT;
	int err;

	/* A shard that is being moved here is still where the component says, and is read first. */
	if (sources->targets[in->shard] == errand->ost->label->id)
		shard_set_state(sources, in->shard, SHARD_STALE);
	mending->group = component_group_of(sources, in->shard);
	errand->assembly.component = sources;
	errand->assembly.turn = (in->shard - mending->group.first) / mending->group.step;
	sheen__object_id__init(&mending->out.object);
	mending->out.object.id = sources->object;
	mending->out.object.shard = in->shard;
	sheen__mend_reply__init(&mending->reply);
	mending->reply.offset = in->offset;
	do
		err = mend_stretch(mending);
	while (!err && mending->reply.offset < in->end && errand_goes_on(errand));
	if (!err)
		err = conclude(mending, &usage);
	return err ? err : lnet_reply(errand->request, &mending->reply.base);
}

MAY_WAIT int worker_mend(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Mend *in = request->in;

	if (!in->component || !component_is_sound(in->component, 0) ||
	    in->shard >= in->component->n_targets || in->offset >= in->end ||
	    in->offset > STRIPE_MAX_FILE_SIZE)
		return error_set(request->error, -EINVAL, "an errand is malformed");

	SCOPED(heap) struct mending *mending = xcalloc(1, sizeof(*mending));
	SCOPED(message) Sheen__Component *sources = message_copy(&in->component->base);
	int err = errand_begin(&mending->errand, ost, request, in->errand);

	mending->in = in;
	if (!err)
		err = mend(mending, sources);
	errand_cleanup(&mending->errand);
	return err;
}
