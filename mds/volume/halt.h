/*
 * Bringing a volume to rest. Each client that may write or log changes in it is told once, however
 * many files it holds, and answers when all of that is durable. None is granted any again until the
 * halt ends, so at that moment the MDS has every change whose call has returned on any node.
 */
#pragma once

#include "mds/volume/volumes.h"

/* For SCOPED(halt). Starts zeroed. */
struct halt {
	struct volume *volume;
};

/* Needs the volume's `changing`. -ETIMEDOUT, with the reason, if a client cannot finish. */
MAY_WAIT int halt_begin(struct halt *halt, struct mds *mds, struct volume *volume,
			struct error *error);
void halt_cleanup(struct halt *halt);
/* For how long a volume is held up for one client or call: time enough to evict a dead one. */
uint64_t halt_patience(const struct mds *mds);
