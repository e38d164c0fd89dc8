/* The call of a client whose write an OST has refused. It never waits for a recall. */
#include "mds/reclaim.h"
#include "mds/service.h"

MAY_WAIT int mds_make_room(struct txn *txn, const void *message)
{
	const Sheen__MakeRoom *in = message;
	Sheen__MakeRoomReply reply = SHEEN__MAKE_ROOM_REPLY__INIT;

	reply.settled =
		reclaim_round(txn->mds, in->target ? RECLAIM_OST : RECLAIM_ALL_OSTS, in->target);
	txn_reply(txn, &reply.base);
	return txn_check(txn);
}
