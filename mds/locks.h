/*
 * File locks, as the MDS speaks to their clients: it tells waiters of their turn, and calls a
 * holder that has fallen silent while others wait, which evicts it if it is dead.
 */
#pragma once

#include "mds/locks_table.h"
#include "mds/session.h"

struct lock_table *locks_create(void);
void locks_drop_session(struct mds *mds, struct session *session);
void locks_free_all(struct mds *mds);

/* Call it after each change to the table. */
void locks_follow_up(struct mds *mds);
/*
 * The oldest holder in the way of @lock, or NULL. The kernel tells a client of a last close only
 * after close(2) has returned, so a holder counts once its client has said that it is still there.
 * The session may have ended on return.
 */
MAY_WAIT struct lock_holder *locks_confirm_obstacle(struct mds *mds, struct session *asker,
						    const Sheen__FileLock *lock);
