/*
 * Access times, by the rule of relatime. They go to the MDS in background batches and recall
 * nothing, so that reading stays free: another node sees one when it next fetches the inode.
 */
#pragma once

#include "client-fuse/core/node.h"

/* With this client's reads counted. */
Sheen__Time access_time(const struct node *node);
/* Whether a read now would change the access time. */
bool access_is_due(const struct node *node);
void access_note(struct node *node);
/* The reads that have yet to be reported, for message_free; or NULL. */
Sheen__Access *access_take_report(struct core *core);
