/* The state of the cluster, of a volume and of a client as messages, for the tools and for
 * monitoring. */
#pragma once

#include "mds/session.h"
#include "mds/volume/volumes.h"

/*
 * Lists @most OSTs, or with 0 all, from the id @first on. It has no drives yet. The caller frees
 * it, and awaits the journal before showing it.
 */
MAY_WAIT int condition_report(struct mds *mds, uint32_t first, uint32_t most,
			      Sheen__StatusReply **out);
/* The caller frees it. */
MAY_WAIT Sheen__VolumeReport *condition_of_volume(struct mds *mds, const struct volume *volume);
/* It points into the session, and lasts until a wait. */
Sheen__ClientReport condition_of_client(const struct session *session);
