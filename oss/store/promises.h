/* The store's side of store_promise. */
#pragma once

#include "oss/store/state.h"

/* Moves the unsaved promises to @batch, or drops them if that is NULL. */
void promises_save(struct space *space, struct kv_batch *batch);
