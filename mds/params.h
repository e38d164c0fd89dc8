/* Settings that the MDS keeps for the whole file system. */
#pragma once

#include "mds/service.h"

MAY_WAIT int params_load(struct mds *mds);
void params_free(struct mds *mds);

service_handler mds_set_params, mds_get_params;
