/* What the key of a connection allows, beyond its role, whatever the client says of itself. */
#pragma once

#include "mds/txn.h"

/* -EROFS if a read-only key asks for a lease that would let it change something. */
int rights_check_read_only(const struct lnet_request *request);

/* The context as it counts: with a key that squashes root, user and group 0 are nobody. */
Sheen__Context rights_context(const struct lnet_request *request);
/* For a key that squashes root: -EACCES or -EPERM if only root could do what the request asks. */
MAY_WAIT int rights_check_squashed(const struct txn *txn);
