/* Access times, by the rule of relatime. They go to the MDS in background batches. */
#pragma once

#include "client-fuse/core/node.h"

/* Whether a read now would change the access time. */
bool access_is_due(const struct node *node);
void access_note(struct node *node);
