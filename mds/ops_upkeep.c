/* The calls of sheen migrate, sheen ost and sheen rebalance. mds/upkeep/ does the work. */
#include "common/record.h"
#include "common/target.h"
#include "mds/audit.h"
#include "mds/map.h"
#include "mds/placement.h"
#include "mds/service.h"
#include "mds/upkeep/evacuate.h"

#define PING_TIME (2 * SEC)

#define DEPARTURE(name) SHEEN__DEPARTURE__DEPARTURE_##name
#define TENDING(name) SHEEN__TENDING__TENDING_##name

MAY_WAIT int mds_migrate(struct txn *txn, const void *message)
{
	const Sheen__Migrate *in = message;
	SCOPED(message) Sheen__Layout *layout = NULL;
	struct inode *inode;
	int err = in->layout ? txn_pin(txn, in->ino, &inode) : -EINVAL;

	if (!err && ino_is_read_only(in->ino))
		err = -EROFS;
	if (!err)
		err = placement_accept(txn->mds, in->layout, &layout, txn->request->error);
	if (!err)
		err = upkeep_migrate(txn->mds, in->ino, layout, txn->request->conn);
	if (!err && inode->deleted)
		err = -ESTALE;
	if (!err)
		err = txn_check(txn);
	if (err)
		return err;
	audit_layout(txn, "migrate", inode, layout);
	txn_await_journal(txn);
	txn_report(txn, inode);
	return 0;
}

/* The map may be seconds behind. */
static MAY_WAIT bool is_serving(struct mds *mds, struct ost *ost)
{
	for (int tries = 0; tries < 2; tries++) {
		Sheen__Statfs request = SHEEN__STATFS__INIT;
		struct lnet_call call = { OP_STATFS, &request.base,
					  .deadline = clock_now() + PING_TIME };

		if (map_call(mds, ost, &call))
			continue;
		message_free(call.reply);
		return !ost_is_lost(ost) &&
		       ost->record->target->state != SHEEN__TARGET_STATE__TARGET_STATE_FAILED;
	}
	return false;
}

static MAY_WAIT void send_away(struct mds *mds, struct ost *ost, bool for_good)
{
	bool serving = for_good && !ost_is_lost(ost) && is_serving(mds, ost);
	Sheen__Departure departure = ost->record->target->departure;

	if (ost_is_lost(ost))
		map_set_departure(mds, ost, DEPARTURE(NONE));
	else if (for_good && (!serving || departure == DEPARTURE(DONE)))
		map_remove(mds, ost);
	else if (departure != DEPARTURE(DONE))
		map_set_departure(mds, ost, for_good ? DEPARTURE(LEAVING) : DEPARTURE(DRAINING));
	upkeep_survey_afresh(mds, ost);
}

static MAY_WAIT int tend_target(struct mds *mds, const Sheen__Tend *in, Sheen__TendReply *reply,
				struct error *error)
{
	struct ost *ost = in->action == TENDING(LOOK) ? map_find(mds, in->id)
						      : map_find_latest(mds, in->index);

	if (!ost)
		return error_set(error, -ENXIO,
				 "no OST has the index %" PRIu32 "; 'sheen status' lists them",
				 in->index);
	if (ost_is_lost(ost) && in->action != TENDING(LOOK) && in->action != TENDING(FAIL))
		return error_set(error, -ENXIO, "%s is already out of the file system",
				 target_name(mds->label->fsname, false, in->index).text);
	if (in->action == TENDING(KEEP)) {
		ost->upkeep.stuck = 0;
		evacuate_forbid(ost);
		map_set_departure(mds, ost, DEPARTURE(NONE));
	} else if (in->action != TENDING(LOOK)) {
		send_away(mds, ost, in->action == TENDING(FAIL));
	}

	reply->target = ost->record->target;
	reply->done = reply->target->departure == DEPARTURE(DONE);
	reply->files = ost->upkeep.files;
	reply->lost_files = ost->upkeep.lost_files;
	if (!reply->done && ost->upkeep.stuck)
		reply->obstacle = (char *)upkeep_explain(ost->upkeep.stuck);
	else if (!reply->done && !ost_is_lost(ost) && !ost_is_departing(ost))
		reply->obstacle = "the drain has been stopped";
	return 0;
}

static void audit_tending(struct txn *txn, const Sheen__Tend *in)
{
	if (in->action >= TENDING(REBALANCE))
		audit_setting(txn, "rebalance", NULL, "%s",
			      in->action == TENDING(REBALANCE) ? "" : "--stop");
	else if (in->action != TENDING(LOOK))
		audit_setting(txn, in->action == TENDING(FAIL) ? "ost fail" : "ost drain", NULL,
			      "%" PRIu32 "%s", in->index,
			      in->action == TENDING(KEEP) ? " --stop" : "");
}

MAY_WAIT int mds_tend(struct txn *txn, const void *message)
{
	const Sheen__Tend *in = message;
	struct mds *mds = txn->mds;
	Sheen__TendReply reply = SHEEN__TEND_REPLY__INIT;
	int err = (unsigned)in->action > TENDING(STOP_REBALANCE) ? -EINVAL : 0;

	if (!err && in->action >= TENDING(REBALANCE))
		upkeep_rebalance(mds, in->action == TENDING(REBALANCE));
	else if (!err && (in->action != TENDING(LOOK) || in->id))
		err = tend_target(mds, in, &reply, txn->request->error);
	if (err)
		return err;

	audit_tending(txn, in);

	Sheen__Rebuild rebuild = upkeep_progress(mds);

	if (!reply.target)
		reply.done = !mds->super->rebalancing;
	reply.moved_bytes = upkeep_rebalanced_bytes(mds);
	reply.rebuild = &rebuild;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
