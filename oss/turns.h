/*
 * How an OST shares its disk among jobs. A client's read or write takes a turn from before it gets
 * its buffer until the store is done with it. No turn lasts while its reply is sent, and one that
 * waits long for the pool or the network is given up: those may be held by calls that wait for
 * turns, or by a client that has stopped.
 */
#pragma once

#include "oss/ost.h"

void turns_init(struct ost *ost);

/*
 * Each is for a request that has been admitted. If turn->waited is set afterwards, its client may
 * have been evicted since. -ECANCELED if nobody waits for the answer any more.
 */
MAY_WAIT int turns_begin_read(struct ost *ost, const struct lnet_request *request, size_t size,
			      struct fair_turn *turn, struct buf **buf);
/* The request has its bulk data afterwards. */
MAY_WAIT int turns_begin_write(struct ost *ost, struct lnet_request *request,
			       struct fair_turn *turn);

/* For lnet_config: writes that wait for turns must not fill the pool. */
bool turns_defer_bulk(const struct lnet_request *request);

/* For a heartbeat: the jobs' activity, for message_free; or NULL if the last was only just sent. */
Sheen__Activities *turns_report(struct ost *ost);
