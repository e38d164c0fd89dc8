/* Using the network from a program that has no loop. Each call blocks the thread. */
#pragma once

#include "lnet/lnet.h"

/* Runs @step on an endpoint that lives as long. @key is NULL if it proves none. */
int remote_run(const struct key *key, int (*step)(struct lnet *, void *, struct error *), void *arg,
	       struct error *error);
/* Likewise, for a step whose calls carry bulk data, which lies in @pool. */
int remote_run_bulk(const struct key *key, struct buf_pool *pool,
		    int (*step)(struct lnet *, void *, struct error *), void *arg,
		    struct error *error);

/* As lnet_peer_call, on a connection of its own. The cause of any failure is in call->error. */
int remote_call(const struct nid_list *nids, const struct key *key, struct lnet_call *call);
