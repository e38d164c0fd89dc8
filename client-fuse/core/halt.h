/* For a snapshot: giving up every right to change a volume, in one call from the MDS. */
#pragma once

#include "lnet/lnet.h"

MAY_WAIT int halt_serve(struct lnet_request *request);
