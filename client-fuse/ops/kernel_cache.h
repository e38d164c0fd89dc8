/*
 * Takes attributes and pages back from the kernel.
 *
 * Invalidating a page blocks while a request has it locked, and that request may be waiting for a
 * lease that cannot come until the invalidation ends. So requests say which pages they may have
 * locked, and an invalidation goes around those; if one turns up that it may already be stuck
 * behind, it starts again on another thread. A read's pages hold nothing yet, and will be filled
 * under the new lease. Anything else that was passed over is invalidated after its answer.
 *
 * Until then such a page may be stale, and the kernel would serve it. But read(2) first asks for
 * the attributes that the recall or the write took away, so that answer is held back.
 */
#pragma once

#include "client-fuse/ops/ops.h"

struct page_lock {
	struct list in_mount;
	struct mount *mount; /* NULL if it was never taken */
	uint64_t ino;
	struct range locked;  /* what an invalidation must go around */
	struct range dirtied; /* what the request changes in the kernel's pages */
	bool disturbed;
	uint64_t serial;
};

void kernel_cache_lock_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
			     struct range locked, struct range dirtied);
/* Before the reply, once it needs no lease. With @disturbed its pages are wrong in any case. */
void kernel_cache_unlock_pages(struct page_lock *lock, bool disturbed);
/*
 * In its place, for an append that the kernel put at the wrong offset. The kernel drops the pages
 * itself when it next asks for the size, but ignores an answer that an invalidation has overtaken.
 * So this leaves none to come, of its own or of an earlier request.
 */
MAY_WAIT void kernel_cache_leave_to_kernel(struct page_lock *lock);
/* After the reply. */
MAY_WAIT void page_lock_cleanup(struct page_lock *lock);

/* Waits until the pages that are stale now have been invalidated. */
MAY_WAIT void kernel_cache_await_fresh(struct mount *mount, uint64_t ino);

/* Has the core take what was stored to mapped pages of @range. The pages are dropped. */
MAY_WAIT void kernel_cache_collect_stores(struct mount *mount, uint64_t ino, struct range range);
/* Before answering a request for the attributes of an open file, which a read is waiting for. */
MAY_WAIT void kernel_cache_tell_size(const struct fuse_file_info *info,
				     const struct attributes *attributes);

/* The core's hooks. */
void kernel_cache_drop_attributes(void *owner, uint64_t ino);
MAY_WAIT void kernel_cache_drop_data(void *owner, uint64_t ino, struct range range);

/* Starts no more invalidations, and waits for those that run. Requests must still be served. */
MAY_WAIT void kernel_cache_detach(struct mount *mount);
