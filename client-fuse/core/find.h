/* Searching a tree on the MDS. */
#pragma once

#include "client-fuse/core/core.h"
#include "proto/find.pb-c.h"

/* One page, which the caller frees. It has what this client has logged so far. */
MAY_WAIT int core_find(struct core *core, const struct caller *caller, Sheen__Find *request,
		       Sheen__FindReply **out);
