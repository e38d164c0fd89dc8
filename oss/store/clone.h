/*
 * Clones. A copy gets windows of its own that point to its source's blocks. A short object is
 * copied in one transaction. A long one's copy records how far it has come, in the batch that
 * brings it there, so whoever goes on, after a crash or at the same time, copies each window once.
 *
 *  - Only an object with no record can become a copy, and even a missing copy gets one. So a late
 *    repeat changes nothing.
 *  - A copy that is not whole cannot be read or written. It is destroyed like any object, which
 *    also stops the copying.
 *  - Each batch looks at the source afresh. If that is gone or damaged the copy is abandoned, and
 *    never becomes whole. A damaged window only makes the same window of the copy a lost one.
 *  - A copy starts only once its source is no longer being copied itself.
 */
#pragma once

#include "oss/store/commit.h"

/*
 * Makes @id a copy of its shard of @source, if it is new. Sets *awaited to 0 if that is all, or
 * else to the id that needs clone_finish: its own, or @source, after which this is called again.
 */
MAY_WAIT int clone_start(struct txn *txn, struct object_id id, uint64_t source, uint64_t *awaited);
/* Returns when @id is no longer being copied. Gives -ECANCELED, or -EIO as commit does. */
MAY_WAIT int clone_finish(struct store *store, struct object_id id);
