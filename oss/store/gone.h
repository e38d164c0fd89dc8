/* What an object has lost since a backup of the metadata. */
#pragma once

#include "oss/store/state.h"

/* Answers the `since` of @place. The caller frees state->gone, even if this fails. */
MAY_WAIT int gone_describe(struct store *store, const struct object *object,
			   const Sheen__ObjectPlace *place, Sheen__ObjectState *state);
