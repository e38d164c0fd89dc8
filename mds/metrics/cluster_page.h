/* The metrics of the cluster as a whole, and of the MDS. docs/monitoring.md lists them. */
#pragma once

#include "mds/mds.h"

/* The caller frees the text. */
MAY_WAIT int cluster_page_write(struct mds *mds, char **text);
