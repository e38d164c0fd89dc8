/*
 * Telling the MDS which files are read, for a policy that goes by that. Access times will not do:
 * they may be a day behind, and some mounts keep none. While no policy asks, this does nothing.
 *
 * A read is reported unless one within half of the MDS's grain is known. A report is never dropped,
 * and its file stays held until the MDS has it, so that a purge which asks the holders misses none.
 * The kernel serves reads from its pages unseen, so a file that is open there counts as being read.
 */
#pragma once

#include "client-fuse/core/node.h"

void uses_note(struct node *node);
void uses_note_close(struct node *node);
/* With each renewal. It notes the files that are open, once in a grain. */
void uses_take_grain(struct core *core, uint64_t grain);
/* The reads that the MDS has yet to confirm, for message_free; or NULL. */
Sheen__Use *uses_report(struct core *core);

/* Answers OP_IN_USE. It enters the monitor itself. */
int uses_serve(struct lnet_request *request);
