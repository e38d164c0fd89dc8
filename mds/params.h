/*
 * Settings that the MDS keeps for the whole file system. OSTs hear of a change with their next
 * heartbeat, and clients with their next renewal.
 */
#pragma once

#include "mds/service.h"

MAY_WAIT int params_load(struct mds *mds);
void params_free(struct mds *mds);

/* Valid until a wait. */
const Sheen__Params *params_kept(const struct mds *mds);
/* What a daemon with that role reads, for message_free; NULL if nothing has changed since @stamp.
 */
Sheen__Params *params_since(const struct mds *mds, enum key_role role, uint64_t stamp);

service_handler mds_set_params, mds_get_params;
