#include "mds/upkeep/tending.h"

#include <sys/stat.h>

#include "common/log.h"
#include "common/record.h"
#include "mds/lease.h"
#include "mds/restored.h"
#include "mds/upkeep/state.h"
#include "mds/volume/volumes.h"

/* In the background. Each takes a credit of the connection that cuts need too. */
#define ERRANDS_PER_OST 8

MAY_WAIT int tending_begin(struct tending *tending, struct mds *mds, uint64_t ino, bool wait)
{
	struct lease *lease = lease_get(mds, ino);

	while (wait && lease->tended && !mds->stopping)
		waitq_wait(&mds->upkeep->changed, NEVER);
	if (lease->tended) {
		lease_put(mds, lease);
		return -EBUSY;
	}
	lease->tended = true;
	*tending = (struct tending){ .mds = mds, .lease = lease };

	int err = inode_get(mds, ino, &tending->inode);

	return err || S_ISREG(tending->inode->record->mode) ? err : -EINVAL;
}

void tending_cleanup(struct tending *tending)
{
	if (!tending->lease)
		return;
	if (tending->inode)
		inode_put(tending->mds, tending->inode);
	tending->lease->tended = tending->lease->mending = false;
	lease_put(tending->mds, tending->lease);
	waitq_wake_all(&tending->mds->upkeep->changed);
}

int tending_check(const struct tending *tending)
{
	const struct lease *lease = tending->lease;

	if (tending->mds->stopping || tending->inode->deleted ||
	    (tending->conn && !lnet_conn_is_open(tending->conn)))
		return -ECANCELED;
	/* A migration may hold the claim for hours, which the restore of a snapshot needs. */
	if (lease && (lease->mending ? lease->interrupting > 0
				     : volume_is_closed(tending->mds, lease->node.key)))
		return -ECANCELED;
	return lease && lease->orphan && list_empty(&lease->holders) ? -ECANCELED : 0;
}

void tending_take_version(struct tending *tending)
{
	tending->version = mds_new_version(tending->mds);
	/* Workers cut too, which after a restore must not pass for a loss. */
	restored_note_cut(tending->inode->record, (struct range){ 0 }, &tending->version);
}

static MAY_WAIT int call(struct tending *tending, struct ost *ost, enum opcode opcode,
			 ProtobufCMessage *request, void *reply)
{
	struct mds *mds = tending->mds;
	struct lnet_call call = { .opcode = opcode, .request = request };

	/* Nothing is written on the word of a change that a crash could undo. */
	journal_wait(&mds->journal, journal_position(&mds->journal));

	int err = tending_check(tending);

	if (err || ost_is_lost(ost))
		return err ? err : -ENOTCONN;
	err = map_call(mds, ost, &call);
	if (!err) {
		memcpy(reply, &call.reply, sizeof(call.reply));
		return 0;
	}
	log_debug("%s for inode %" PRIu64 " on target %" PRIu64 ": %s", op_find(opcode)->name,
		  tending->inode->node.key, ost->node.key, call.error.text);
	return !call.answered || err == -ENXIO || err == -ECANCELED || err == -EIO ? -ENOTCONN
										   : err;
}

static void list_target(struct mds *mds, struct ranges *listed, uint32_t id, Sheen__Errand *errand)
{
	const struct ost *ost = map_find(mds, id);
	struct range one = { id, (uint64_t)id + 1 };

	if (!ost_is_up(ost) || ranges_overlap(listed, one))
		return;
	ranges_add(listed, one);

	Sheen__Target *target = xmalloc(sizeof(*target));

	sheen__target__init(target);
	target->id = id;
	target->nids = xstrdup(ost->record->target->nids);
	errand->targets = xrealloc(errand->targets, (errand->n_targets + 1) * sizeof(void *));
	errand->targets[errand->n_targets++] = target;
}

static Sheen__Errand *new_errand(const struct tending *tending)
{
	Sheen__Errand *errand = xmalloc(sizeof(*errand));

	sheen__errand__init(errand);
	errand->version = message_copy(&tending->version.base);
	errand->background = tending->background;
	return errand;
}

static MAY_WAIT int run_errand(struct tending *tending, struct ost *ost, enum opcode opcode,
			       ProtobufCMessage *request, void *reply)
{
	struct mds *mds = tending->mds;

	while (tending->background && ost->upkeep.errands >= ERRANDS_PER_OST && !mds->stopping)
		waitq_wait(&mds->upkeep->changed, NEVER);
	ost->upkeep.errands++;

	int err = call(tending, ost, opcode, request, reply);

	ost->upkeep.errands--;
	waitq_wake_all(&mds->upkeep->changed);
	return err;
}

static MAY_WAIT int mend_some(struct tending *tending, struct ost *ost, Sheen__Mend *request,
			      Sheen__MendReply **reply)
{
	SCOPED(message) Sheen__Errand *errand = new_errand(tending);
	SCOPED(ranges) struct ranges listed = { 0 };
	struct shard_group group = component_group_of(request->component, request->shard);

	for (uint32_t i = 0; i < group.count; i++)
		list_target(tending->mds, &listed,
			    request->component->targets[group_shard(group, i)], errand);
	request->errand = errand;

	int err = run_errand(tending, ost, OP_MEND, &request->base, reply);

	request->errand = NULL;
	return err || (*reply)->offset > request->offset ? err : -EPROTO;
}

MAY_WAIT int tending_mend(struct tending *tending, struct ost *ost, Sheen__Mend *request,
			  uint64_t *done, Sheen__MendReply **last)
{
	struct upkeep *upkeep = tending->mds->upkeep;
	bool damage_remains = false;

	for (request->offset = 0; request->offset < request->end;
	     request->offset = (*last)->offset) {
		message_free(*last);
		*last = NULL;

		int err = mend_some(tending, ost, request, last);

		if (err)
			return err;
		damage_remains = (*last)->damage_remains |= damage_remains;

		uint64_t has = (*last)->usage ? (*last)->usage->blocks * OPS_PIECE_ALIGN : 0;
		uint64_t reached = min_u64((*last)->offset, has);

		if (done && reached > *done) {
			upkeep->done_bytes += reached - *done;
			upkeep->partial_bytes += reached - *done;
			*done = reached;
		}
	}
	return 0;
}

MAY_WAIT int tending_copy(struct tending *tending, struct ost *ost, Sheen__Copy *request,
			  Sheen__CopyReply **reply)
{
	SCOPED(message) Sheen__Errand *errand = new_errand(tending);
	SCOPED(ranges) struct ranges listed = { 0 };
	const Sheen__Layout *from = request->from->layout;

	for (size_t i = 0; i <= from->n_components; i++) {
		const Sheen__Component *component =
			i < from->n_components ? from->components[i] : request->to;

		for (size_t shard = 0; shard < component->n_targets; shard++)
			list_target(tending->mds, &listed, component->targets[shard], errand);
	}
	request->errand = errand;

	int err = run_errand(tending, ost, OP_COPY, &request->base, reply);

	request->errand = NULL;
	if (!err && ((*reply)->offset <= request->offset ||
		     !ranges_are_pairs((*reply)->coded, (*reply)->n_coded) ||
		     !ranges_are_pairs((*reply)->overlaid, (*reply)->n_overlaid)))
		return -EPROTO;
	return err;
}

MAY_WAIT int tending_map(struct tending *tending, const Sheen__Component *component, uint32_t shard,
			 uint64_t offset, Sheen__MapReply **reply)
{
	Sheen__ObjectId object = SHEEN__OBJECT_ID__INIT;
	Sheen__Map request = SHEEN__MAP__INIT;

	object.id = component->object;
	object.shard = shard;
	request.object = &object;
	request.offset = offset;

	int err = call(tending, health_ost(tending->mds, component, shard), OP_MAP, &request.base,
		       reply);

	return err || ((*reply)->runs && (*reply)->end > offset) ? err : -EPROTO;
}

MAY_WAIT int tending_wipe(struct tending *tending, struct ost *ost, uint64_t object, uint32_t shard,
			  Sheen__Version version)
{
	SCOPED(message) Sheen__CutReply *reply = NULL;
	Sheen__CutPiece piece = SHEEN__CUT_PIECE__INIT, *pieces = &piece;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	Sheen__Cut request = SHEEN__CUT__INIT;

	id.id = object;
	id.shard = shard;
	piece.object = &id;
	piece.version = &version;
	piece.destroy = true;
	request.pieces = &pieces;
	request.n_pieces = 1;
	return call(tending, ost, OP_CUT, &request.base, &reply);
}
