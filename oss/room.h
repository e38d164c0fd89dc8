/*
 * Who gets an OST's space. A grant is safe to rely on because it is stored before it is given, lies
 * in blocks that the data files already have, and is left alone by every write that was not
 * charged.
 */
#pragma once

#include "oss/ost.h"

/* Takes up the grants of the last run. Call it before @store serves anybody. */
MAY_WAIT int room_open(struct ost *ost, struct store *store, struct error *error);

/* Hears the client's grant. Returns the most that may be kept for it if the write succeeds. */
uint64_t room_plan(struct ost *ost, const struct lnet_request *request);
/* Makes the write of @in, within the space that it may use. */
MAY_WAIT int room_write(struct ost *ost, const Sheen__Write *in, struct store_write *write,
			struct error *error);
/* Fills in the grant of the reply. @most is from room_plan. */
MAY_WAIT void room_renew(struct ost *ost, const Sheen__Write *in, uint64_t most,
			 Sheen__WriteReply *reply);

/* Answers an OP_TAKE_GRANTS that has been let in. */
MAY_WAIT int room_take_grants(struct ost *ost, struct lnet_request *request);
