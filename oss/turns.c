#include "oss/turns.h"

#include "common/fault.h"
#include "proto/volume.h"

/* Costs are in pages. A piece costs a look at the index and a seek, beside its bytes. */
#define COST_UNIT (4 * KIB)
#define PIECE_COST 4
/* A fast disk needs more in flight than oss.fair_depth: what it serves in this time. */
#define QUEUE_TIME (20 * MSEC)
#define GAUGE_TIME (100 * MSEC)
#define PATIENCE (250 * MSEC)
#define MEMORY SEC
#define REPORT_INTERVAL (900 * MSEC)

static uint64_t least_depth(const struct ost *ost)
{
	return ost->settings->oss_fair_depth / COST_UNIT;
}

void turns_init(struct ost *ost)
{
	fair_init(&ost->queue, least_depth(ost), MEMORY);
	mutex_init(&ost->slow_disk);
}

static void gauge_depth(struct ost *ost)
{
	struct fair_queue *queue = &ost->queue;
	uint64_t now = clock_now();

	if (now < ost->gauged_at + GAUGE_TIME)
		return;
	queue->depth = max_u64(least_depth(ost), (queue->served - ost->served_when_gauged) *
							 QUEUE_TIME / (now - ost->gauged_at));
	ost->gauged_at = now;
	ost->served_when_gauged = queue->served;
}

/* Rebuilding has a share of its own, and a write of nothing asks for space that others wait for. */
static MAY_WAIT void take_turn(struct ost *ost, const struct lnet_request *request,
			       const Sheen__ObjectId *object, size_t pieces, size_t size,
			       struct fair_turn *turn)
{
	const Sheen__Context *context = *op_context(request->in);
	uint32_t confined_to = request->who->volume;

	if (!context->client || !object)
		return;

	struct flow_name name =
		flow_name(context->uid, context->job,
			  confined_to ? confined_to : volume_of(object->id), confined_to != 0);

	gauge_depth(ost);
	fair_enter(&ost->queue, &name,
		   size / COST_UNIT + min_u64(pieces, OPS_MAX_PIECES) * PIECE_COST, turn);

	struct fair_figures *figures = &turn->flow->figures;

	figures->calls++;
	*(request->opcode == OP_READ ? &figures->read : &figures->written) += size;
}

static MAY_WAIT void pass_slow_disk(struct ost *ost, size_t size)
{
	if (!fault_is_armed(oss_slow_disk))
		return;
	mutex_lock(&ost->slow_disk);
	for (ost->slow_bytes += size; ost->slow_bytes >= MIB; ost->slow_bytes -= MIB)
		(void)fault_point(oss_slow_disk);
	mutex_unlock(&ost->slow_disk);
}

MAY_WAIT int turns_begin_read(struct ost *ost, const struct lnet_request *request, size_t size,
			      struct fair_turn *turn, struct buf **buf)
{
	const Sheen__Read *in = request->in;

	take_turn(ost, request, in->n_pieces ? in->pieces[0]->object : NULL, in->n_pieces, size,
		  turn);

	int err = fault_point(oss_before_read);

	for (uint64_t patience = PATIENCE; !err && size && !*buf;
	     patience = ost->settings->net_timeout) {
		if (service_is_abandoned(ost, request))
			return -ECANCELED;
		*buf = buf_alloc(ost->pool, size, clock_now() + patience);
		if (!*buf)
			fair_leave(turn);
	}
	pass_slow_disk(ost, size);
	return err;
}

MAY_WAIT int turns_begin_write(struct ost *ost, struct lnet_request *request,
			       struct fair_turn *turn)
{
	const Sheen__Write *in = request->in;

	take_turn(ost, request, in->n_pieces ? in->pieces[0]->object : NULL, in->n_pieces,
		  request->bulk_size, turn);
	if (request->bulk_deferred) {
		turn->waited = true;
		if (!lnet_take_bulk(request, clock_now() + PATIENCE)) {
			fair_leave(turn);
			lnet_take_bulk(request, NEVER);
		}
	}
	if (turn->waited && service_is_abandoned(ost, request))
		return -ECANCELED;
	turn->waited |= fault_is_armed(oss_slow_disk);
	pass_slow_disk(ost, request->bulk_size);
	return 0;
}

bool turns_defer_bulk(const struct lnet_request *request)
{
	struct ost *ost = request->owner;

	return request->opcode == OP_WRITE && fair_is_contended(&ost->queue) &&
	       buf_pool_free_bytes(ost->pool) < buf_pool_size(ost->pool) / 2;
}

Sheen__Activities *turns_report(struct ost *ost)
{
	return clock_now() < ost->queue.reported_at + REPORT_INTERVAL ? NULL
								      : fair_report(&ost->queue);
}
