/*
 * Directories that another node has moved. The kernel has one entry for a directory, and moves it
 * when a lookup finds it in a new parent. During a rename it cannot, and fails with ESTALE, however
 * often that is tried. So the old entry is taken away first.
 */
#pragma once

#include "client-fuse/ops/ops.h"

/* Call before answering with an entry. */
MAY_WAIT void moves_note_entry(fuse_req_t req, uint64_t parent, const char *name,
			       const struct stat *found);
