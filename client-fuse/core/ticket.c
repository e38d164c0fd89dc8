#include "client-fuse/core/ticket.h"

#include "client-fuse/core/state.h"

struct core_rights core_rights(const struct core *core)
{
	return core->rights;
}

static MAY_WAIT bool show(struct lnet_peer *ost, const struct credential *ticket, uint64_t deadline)
{
	Sheen__ShowTicket request = SHEEN__SHOW_TICKET__INIT;
	struct lnet_call call = { OP_SHOW_TICKET, &request.base, .deadline = deadline };

	request.name = credential_name(ticket);
	if (lnet_peer_call(ost, &call))
		return false;
	message_free(call.reply);
	return true;
}

MAY_WAIT int ticket_call(struct lnet_peer *ost, const struct credential *ticket,
			 struct lnet_call *call, bool *stale)
{
	lnet_peer_set_credential(ost, ticket);

	int err = lnet_peer_call(ost, call);

	/* A connection outlives the ticket with which it was made. */
	if (err == -EKEYEXPIRED && call->answered && show(ost, ticket, call->deadline))
		err = lnet_peer_call(ost, call);
	*stale = err == -EKEYEXPIRED || err == -EKEYREJECTED || err == -EKEYREVOKED;
	return *stale ? -EAGAIN : err;
}
