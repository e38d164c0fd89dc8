/*
 * Fair service on the MDS: its own queue, the rules, the caps, and what `sheen top` shows.
 *
 * A handler may wait for a recall, which may wait for any other call. So a turn here is only leave
 * to start: it ends when the loop next looks at the network, whatever its handler does. Calls that
 * flush, renew or give back take none.
 *
 * Caps are kept by the clients, which buy bytes and operations from here before they accept work.
 * Each cap is one clock that purchases move on, so it holds for any number of clients and OSTs.
 */
#pragma once

#include "mds/txn.h"

struct fair *fair_create(void);
MAY_WAIT int fair_load(struct mds *mds);
/* Once no task runs. */
void fair_destroy(struct fair *fair);
/* Every second. Gives the work of its own last second, which lasts until the next tick. */
const Sheen__Activities *fair_tick(struct mds *mds);
/* The last second of all servers, with the busiest job first. For message_free. */
Sheen__Activities *fair_top(struct mds *mds, size_t most);

/* Before a request's handler, or before that of an @entry of its log; with nothing claimed. */
MAY_WAIT void fair_await_turn(const struct txn *txn, const Sheen__LogEntry *entry);

/*
 * Gives a volume a weight, of up to RULES_MAX_WEIGHT, for all its jobs together; 0 takes it away.
 * It is in the open batch on return, and outlasts `sheen rules set`. -EINVAL changes nothing.
 */
int fair_set_share(struct mds *mds, uint32_t volume, uint32_t weight);
/* 0 if it has none. */
uint32_t fair_share(const struct mds *mds, uint32_t volume);

/* For a client with that key: 0 if no cap can meet it, or else a number that changes with them. */
uint64_t fair_caps_stamp(const struct mds *mds, const struct identity *who);
/* Takes in the heartbeat of the OST with that id, and gives the rules if it lacks them. */
Sheen__Rules *fair_hear_ost(struct mds *mds, uint32_t id, const Sheen__Register *in);
