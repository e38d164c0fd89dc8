/* What the MDS knows of the drives under the targets. */
#pragma once

#include "mds/mds.h"

void drives_start(struct mds *mds);
void drives_free(struct mds *mds);

/* Takes in the heartbeat of the OST @id. */
void drives_hear(struct mds *mds, uint32_t id, const Sheen__Register *in);
/* The last report of an OST, or with 0 of the MDT; NULL if there is none. Valid until a wait. */
const Sheen__Drive *drives_find(struct mds *mds, uint32_t id);
/* Adds the drives of the MDT and of the OSTs that @reply lists. They are freed with it. */
void drives_add_to_status(struct mds *mds, Sheen__StatusReply *reply);
