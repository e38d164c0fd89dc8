/* The calls that servers make to a client. */
#pragma once

#include "lnet/lnet.h"

/* The request's owner is the core. Each handler enters the monitor itself. */
MAY_WAIT int callbacks_serve(struct lnet_request *request);
