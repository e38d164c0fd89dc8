/* The calls that an OST answers; proto/oss.proto is their manual. */
#include "common/checksum.h"
#include "common/fault.h"
#include "common/record.h"
#include "lnet/tally.h"
#include "oss/ost.h"
#include "oss/room.h"
#include "oss/turns.h"
#include "proto/figures.h"
#include "proto/volume.h"

/* How often a waiting request looks whether its caller is still there. */
#define PATIENCE SEC

#define BUSY_TIME (500 * MSEC)

bool service_is_busy(const struct ost *ost)
{
	return ost->served_client_at && clock_now() < ost->served_client_at + BUSY_TIME;
}

static void note_caller(struct ost *ost, const Sheen__Context *context)
{
	if (context->client)
		ost->served_client_at = clock_now();
}

bool service_is_abandoned(const struct ost *ost, const struct lnet_request *request)
{
	return ost->stopping || !lnet_conn_is_open(request->conn);
}

static int check_address(const struct ost *ost, const Sheen__Address *address, struct error *error)
{
	const Sheen__TargetLabel *label = ost->label;

	if (ost->refused)
		return error_set(error, -ENXIO, "%s is no longer in its file system",
				 ost->name.text);
	if (!address || address->target != label->id ||
	    address->fs_uuid.len != label->fs_uuid.len ||
	    memcmp(address->fs_uuid.data, label->fs_uuid.data, label->fs_uuid.len) != 0)
		return error_set(error, -ENXIO, "%s is at this address, not the target asked for",
				 ost->name.text);
	return 0;
}

/* A heartbeat that began after the request came has brought the newest fence that there is. */
static bool needs_fence(const struct ost *ost, const Sheen__Context *context, uint64_t beats_before)
{
	if (!ost->registered)
		return context->client || context->map;
	return context->map > (ost->fence ? ost->fence->map : 0) &&
	       ost->last_answered_beat <= beats_before;
}

/*
 * Lets a request in. It waits for a fence as new as the caller's, and for the end of any write that
 * an evicted client got in before it: the caller may hold what was that client's lease.
 */
static MAY_WAIT int admit(struct ost *ost, struct lnet_request *request,
			  const Sheen__Context *context, const Sheen__Address *address)
{
	uint64_t beats_before = ost->beats_begun;

	if (!context)
		return error_set(request->error, -EINVAL, "a request has no context");
	for (;;) {
		if (ost->store && membership_has_joined(ost)) {
			int err = check_address(ost, address, request->error);
			if (err)
				return err;
			if (membership_fences(ost, context->client))
				return error_set(request->error, -ESHUTDOWN,
						 "this client was evicted");
			if (needs_fence(ost, context, beats_before))
				membership_hurry(ost, 0);
			else if (!ost->fenced_writes)
				return 0;
		}
		if (service_is_abandoned(ost, request))
			return -ECANCELED;
		waitq_wait(&ost->admission, clock_now() + PATIENCE);
	}
}

/* What the objects of a call's pieces hold after it. */
struct usages {
	size_t count;
	Sheen__ObjectUsage at[OPS_MAX_PIECES], *listed[OPS_MAX_PIECES];
};

static MAY_WAIT int add_usage(struct ost *ost, struct usages *usages, Sheen__ObjectId *object,
			      struct error *error)
{
	Sheen__ObjectUsage *usage = &usages->at[usages->count];
	const Sheen__ObjectId *last = usages->count ? usage[-1].object : NULL;

	usages->listed[usages->count++] = usage;
	if (last && last->id == object->id && last->shard == object->shard) {
		*usage = usage[-1];
		return 0;
	}
	sheen__object_usage__init(usage);
	usage->object = object;
	return store_count(ost->store, usage, error);
}

/* The store refuses the pieces that this passes over. */
static void sum_for_client(const struct lnet_request *request)
{
	const Sheen__Write *in = request->in;
	uint64_t end = 0;

	for (size_t i = 0; i < in->n_pieces && request->bulk; i++) {
		Sheen__WritePiece *piece = in->pieces[i];
		uint64_t start = round_up(end, OPS_PIECE_ALIGN);

		end = start + piece->length;
		if (end > request->bulk_size || end == start || piece->checksums ||
		    piece->offset > INT64_MAX)
			return;
		piece->n_checksums = checksum_count(piece->offset, piece->length);
		piece->checksums = xmalloc(piece->n_checksums * sizeof(*piece->checksums));
		checksum_blocks(request->bulk->data + start, piece->offset, piece->length,
				piece->checksums);
	}
}

static MAY_WAIT int apply_write(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Write *in = request->in;
	struct ost_write tracked = { .client = in->context->client };
	struct store_write write = {
		.pieces = in->pieces,
		.count = in->n_pieces,
		.bulk = request->bulk ? request->bulk->data : NULL,
		.bulk_size = request->bulk ? request->bulk_size : 0,
	};

	if (in->unsummed)
		sum_for_client(request);
	list_append(&ost->writes, &tracked.link);
	int err = room_write(ost, in, &write, request->error);
	list_remove(&tracked.link);
	if (!tracked.fenced)
		return err;
	if (!--ost->fenced_writes)
		waitq_wake_all(&ost->admission);
	return error_set(request->error, -ESHUTDOWN, "this client was evicted");
}

static MAY_WAIT int serve_write(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Write *in = request->in;
	Sheen__WriteReply reply = SHEEN__WRITE_REPLY__INIT;
	struct usages usages;
	SCOPED(fair_turn) struct fair_turn turn = { 0 };
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = turns_begin_write(ost, request, &turn);
	if (!err && turn.waited)
		err = admit(ost, request, in->context, in->address);
	if (err)
		return err;

	note_caller(ost, in->context);

	uint64_t most_granted = room_plan(ost, request);

	err = apply_write(ost, request);
	fair_turn_cleanup(&turn);
	usages.count = 0;
	for (size_t i = 0; i < in->n_pieces && !err; i++)
		err = add_usage(ost, &usages, in->pieces[i]->object, request->error);
	if (err)
		return err;

	for (size_t i = 0; i < in->n_pieces; i++)
		ost->traffic.written_bytes += in->pieces[i]->length;
	reply.usages = usages.listed;
	reply.n_usages = usages.count;
	room_renew(ost, in, most_granted, &reply);
	return lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve_read(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Read *in = request->in;
	SCOPED(buf) struct buf *buf = NULL;
	struct iovec bulk = { 0 };
	Sheen__ReadReply reply;
	SCOPED(fair_turn) struct fair_turn turn = { 0 };
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_read_size(in->pieces, in->n_pieces, &bulk.iov_len, request->error);
	if (err)
		return err;
	if (bulk.iov_len > min_u64(request->reply_room, LNET_MAX_BULK))
		return error_set(request->error, -EINVAL,
				 "a read asks for more than it has room for");

	err = turns_begin_read(ost, request, bulk.iov_len, &turn, &buf);
	if (!err && turn.waited)
		err = admit(ost, request, in->context, in->address);
	if (err)
		return err;
	bulk.iov_base = buf ? buf->data : NULL;
	err = store_read(ost->store, in->pieces, in->n_pieces, bulk.iov_base, &reply,
			 request->error);
	fair_turn_cleanup(&turn);
	if (err)
		return err;
	note_caller(ost, in->context);
	for (size_t i = 0; i < in->n_pieces; i++)
		ost->traffic.read_bytes += in->pieces[i]->length;
	reply.busy = service_is_busy(ost);
	if (buf && fault_point(oss_damage_reply))
		buf->data[0] ^= 1;
	err = lnet_reply_bulk(request, &reply.base, &bulk, buf ? 1 : 0);
	store_reply_cleanup(&reply);
	return err;
}

static MAY_WAIT int serve_cut(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Cut *in = request->in;
	Sheen__CutReply reply = SHEEN__CUT_REPLY__INIT;
	struct usages usages;
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_cut(ost->store, in->pieces, in->n_pieces, request->error);
	usages.count = 0;
	for (size_t i = 0; i < in->n_pieces && !err; i++)
		err = add_usage(ost, &usages, in->pieces[i]->object, request->error);
	reply.usages = usages.listed;
	reply.n_usages = usages.count;
	return err ? err : lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve_seek(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Seek *in = request->in;
	Sheen__SeekReply reply = SHEEN__SEEK_REPLY__INIT;
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_seek(ost->store, in, &reply, request->error);
	return err ? err : lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve_map(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Map *in = request->in;
	SCOPED(message) Sheen__MapReply *reply = NULL;
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_map(ost->store, in, &reply, request->error);
	return err ? err : lnet_reply(request, &reply->base);
}

static MAY_WAIT int serve_errand(struct ost *ost, struct lnet_request *request)
{
	int err = admit(ost, request, *op_context(request->in), *op_address(request->in));

	if (err)
		return err;
	return request->opcode == OP_MEND ? worker_mend(ost, request) : worker_copy(ost, request);
}

static MAY_WAIT int serve_list_objects(struct ost *ost, struct lnet_request *request)
{
	const Sheen__ListObjects *in = request->in;
	SCOPED(message) Sheen__ListObjectsReply *reply = NULL;
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_list(ost->store, in, &reply, request->error);
	return err ? err : lnet_reply(request, &reply->base);
}

static MAY_WAIT int serve_verify(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Verify *in = request->in;
	SCOPED(message) Sheen__VerifyReply *reply = NULL;
	int err = admit(ost, request, in->context, in->address);

	if (!err)
		err = store_verify(ost->store, in, &reply, request->error);
	return err ? err : lnet_reply(request, &reply->base);
}

static MAY_WAIT int serve_statfs(struct ost *ost, struct lnet_request *request)
{
	const Sheen__Statfs *in = request->in;
	Sheen__StatfsReply reply = SHEEN__STATFS_REPLY__INIT;
	struct counter_list counters;
	Sheen__Space space;
	int err = admit(ost, request, in->context, in->address);

	if (err)
		return err;
	store_space(ost->store, &space);
	reply.space = &space;
	reply.n_counters = COUNTER_COUNT;
	reply.counters = figures_list_counters(&counters);
	if (request->who->volume) {
		space_hide_use(&space);
		reply.n_counters = 0;
	}
	return lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve_take_grants(struct ost *ost, struct lnet_request *request)
{
	const Sheen__TakeGrants *in = request->in;
	int err = admit(ost, request, in->context, in->address);

	return err ? err : room_take_grants(ost, request);
}

static MAY_WAIT int serve_metrics(struct ost *ost, struct lnet_request *request)
{
	const Sheen__GetMetrics *in = request->in;
	int err = admit(ost, request, in->context, in->address);

	if (err)
		return err;

	SCOPED(message) Sheen__Metrics *metrics = tally_metrics(ost->net);

	return lnet_reply(request, &metrics->base);
}

typedef int handler(struct ost *ost, struct lnet_request *request);

static handler *const handlers[OP_LIMIT] = {
	[OP_WRITE] = serve_write,
	[OP_READ] = serve_read,
	[OP_CUT] = serve_cut,
	[OP_SEEK] = serve_seek,
	[OP_STATFS] = serve_statfs,
	[OP_LIST_OBJECTS] = serve_list_objects,
	[OP_VERIFY] = serve_verify,
	[OP_SHOW_TICKET] = access_serve_ticket,
	[OP_TAKE_GRANTS] = serve_take_grants,
	[OP_MAP] = serve_map,
	[OP_MEND] = serve_errand,
	[OP_COPY] = serve_errand,
	[OP_METRICS] = serve_metrics,
};

MAY_WAIT int service_serve(struct lnet_request *request)
{
	struct ost *ost = request->owner;
	handler *serve = request->opcode < OP_LIMIT ? handlers[request->opcode] : NULL;

	if (!serve)
		return error_set(request->error, -EOPNOTSUPP, "this is %s, an OST, and not an MDS",
				 ost->name.text);
	/* A read that held a buffer while it waited for another could stall the pool. */
	if (request->bulk && request->opcode != OP_WRITE)
		return error_set(request->error, -EINVAL, "only a write carries data");

	int err = access_check(ost, request);

	return err ? err : serve(ost, request);
}
