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
 *
 * A stale page may also be stored to and written back, when the file no longer has what it was
 * filled from. So the request that it was left to keeps an image of it, to tell the stores by.
 *
 * A write-back brings whole pages, and must not undo a change to other bytes of them. It leaves out
 * the bytes of the changes that came before it, and those that come after it wait for it.
 */
#pragma once

#include "client-fuse/ops/handle.h"
#include "client-fuse/ops/images.h"

struct page_lock {
	struct list in_mount;
	struct mount *mount; /* NULL if it was never taken */
	const struct fiber *fiber;
	uint64_t ino;
	struct range locked;  /* what an invalidation must go around */
	struct range dirtied; /* what the request changes in the kernel's pages */
	bool disturbed;
	bool storing; /* a write-back that the core has yet to take */
	uint64_t serial;
	struct range written;  /* the bytes of a write, which no write-back may undo */
	struct range appended; /* likewise, where the core put those of an append */
	/* Each overrides the one before: whole pages, what lay past the end, a misplaced append. */
	struct image pages, blank, misplaced;
	/* Of a write: a page that it fills in part, and has locked only if that held nothing. */
	struct range partial;
	bool passed_over;
	uint8_t *copy; /* the data of `pages`, if they are the lock's own */
};

void kernel_cache_lock_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
			     struct range locked, struct range dirtied);
/* In its place, for a write through the pages. */
MAY_WAIT void kernel_cache_lock_written(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct write_request *request);
/* In its place, for a write-back; and tells @stores what other requests did to its pages. */
void kernel_cache_lock_stores(struct page_lock *lock, struct mount *mount, uint64_t ino,
			      struct stores *stores);
/* In its place, for a change around the pages. */
MAY_WAIT void kernel_cache_bypass_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct range range);
/* The same for a write, which may be an append. */
MAY_WAIT void kernel_cache_write_around(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct write_request *request);
/* For a read, whose pages may have been dropped with the bytes of a write that is under way. */
MAY_WAIT void kernel_cache_await_writes(const struct page_lock *read);
/* Before the reply, once it needs no lease. With @disturbed its pages are wrong in any case. */
void kernel_cache_unlock_pages(struct page_lock *lock, bool disturbed);
/* Inside the monitor: the request of @fiber was answered early, and has no page locked now. */
void kernel_cache_forget_locked(struct mount *mount, const struct fiber *fiber);
/* After the reply. */
MAY_WAIT void page_lock_cleanup(struct page_lock *lock);

bool kernel_cache_is_stale(struct mount *mount, uint64_t ino);
/* Waits until the pages that are stale now have been invalidated. */
MAY_WAIT void kernel_cache_await_fresh(struct mount *mount, uint64_t ino);

/* Has the core take what was stored to mapped pages of @range. The pages are dropped. */
MAY_WAIT void kernel_cache_collect_stores(struct mount *mount, uint64_t ino, struct range range);
/*
 * Of two answers that are under way, the kernel takes the one whose caller wakes first. If that has
 * the size that a truncation left, and the other a size below the one from before, no store undoes
 * it. So the later answer waits. Tells whether it did, and the attributes are to be fetched again.
 */
MAY_WAIT bool kernel_cache_outwait_smaller_size(const struct attributes *attributes);
/*
 * Raises the size that the kernel knows of an open file. An answer with attributes may not: the
 * kernel ignores one that a write, an invalidation or another answer has overtaken.
 */
MAY_WAIT void kernel_cache_tell_size(const struct fuse_file_info *info,
				     const struct attributes *attributes);

/* The same, for requests after which the kernel goes by its size and does not ask. */
MAY_WAIT void kernel_cache_refresh_size(const struct fuse_file_info *info);

/* The core's hooks. */
bool kernel_cache_drop_attributes(void *owner, uint64_t ino);
MAY_WAIT void kernel_cache_drop_data(void *owner, uint64_t ino, struct range range);

/* Starts no more invalidations, and waits for those that run. Requests must still be served. */
MAY_WAIT void kernel_cache_detach(struct mount *mount);
