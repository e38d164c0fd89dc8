#include "client-fuse/ops/kernel_cache.h"

#include <unistd.h>

#include "common/fault.h"
#include "common/offload.h"

/* Shared by the fiber that waits for it and the one that runs it, either of which may end first. */
struct invalidation {
	struct mount *mount;
	uint64_t ino;
	struct ranges ranges;
	bool done, abandoned;
};

static struct range whole_pages(struct range range)
{
	uint64_t page = getpagesize();

	if (range.start >= range.end)
		return (struct range){ 0 };
	return (struct range){ round_down(range.start, page),
			       range.end > INT64_MAX ? RANGE_END : round_up(range.end, page) };
}

static bool is_read(const struct page_lock *lock)
{
	return lock->dirtied.start == lock->dirtied.end;
}

static void tell_of_earlier(struct stores *stores, const struct page_lock *earlier)
{
	ranges_add(&stores->skipped, earlier->written);
	ranges_add(&stores->skipped, earlier->appended);
	if (!earlier->disturbed)
		return;
	image_compare(&earlier->pages, stores);
	image_compare(&earlier->blank, stores);
	image_compare(&earlier->misplaced, stores);
}

static void forget_images(struct page_lock *lock, struct range range)
{
	ranges_remove(&lock->pages.ranges, range);
	ranges_remove(&lock->blank.ranges, range);
	ranges_remove(&lock->misplaced.ranges, range);
}

/* The kernel has put the bytes of @write in the pages that @lock has images of. */
static void update_images(struct page_lock *lock, const struct page_lock *write)
{
	struct image *pages = &lock->pages;
	struct range range = write->written;

	if (lock != write) {
		ranges_remove(&lock->blank.ranges, range);
		ranges_remove(&lock->misplaced.ranges, range);
	}
	if (!ranges_overlap(&pages->ranges, range))
		return;

	uint64_t end = pages->ranges.at[pages->ranges.count - 1].end;

	if (!lock->copy)
		pages->data = lock->copy = xmemdup(pages->data, end - pages->start);
	range = (struct range){ max_u64(range.start, pages->start), min_u64(range.end, end) };
	memcpy(lock->copy + (range.start - pages->start),
	       write->misplaced.data + (range.start - write->misplaced.start),
	       range.end - range.start);
}

static bool has_earlier_stores(const struct page_lock *change)
{
	list_for_each(lock, &change->mount->page_locks, struct page_lock, in_mount)
		if (lock->ino == change->ino && lock->serial < change->serial && lock->storing &&
		    range_overlaps(lock->dirtied, change->written))
			return true;
	return false;
}

static void enlist(struct page_lock *lock, struct stores *stores)
{
	struct mount *mount = lock->mount;

	if (stores)
		images_compare(&mount->images, lock->ino, stores);
	images_forget(&mount->images, lock->ino,
		      stores || is_read(lock) ? lock->locked : lock->written);
	list_for_each(other, &mount->page_locks, struct page_lock, in_mount) {
		if (other->ino != lock->ino)
			continue;
		if (stores)
			tell_of_earlier(stores, other);
		if (stores || is_read(lock))
			forget_images(other, lock->locked);
		else if (lock->misplaced.data)
			update_images(other, lock);
	}
	lock->fiber = fiber_current();
	lock->serial = ++mount->page_locks_taken;
	list_append(&mount->page_locks, &lock->in_mount);
	waitq_wake_all(&mount->changed);
}

static void add_lock(struct page_lock *lock, struct stores *stores)
{
	monitor_enter(&lock->mount->monitor);
	enlist(lock, stores);
	monitor_leave(&lock->mount->monitor);
}

static MAY_WAIT void add_change(struct page_lock *lock)
{
	monitor_enter(&lock->mount->monitor);
	enlist(lock, NULL);
	while (has_earlier_stores(lock))
		waitq_wait(&lock->mount->changed, NEVER);
	monitor_leave(&lock->mount->monitor);
}

/* An append need not wait for earlier write-backs, which the core ends where it begins. */
static void note_append(void *arg, struct range range)
{
	struct page_lock *lock = arg;
	struct range in_pages = lock->written;

	monitor_enter(&lock->mount->monitor);
	lock->appended = range;
	if (lock->misplaced.data && range.start != in_pages.start) {
		ranges_add(&lock->blank.ranges, range);
		ranges_add(&lock->misplaced.ranges, in_pages);
		lock->dirtied = whole_pages(
			(struct range){ min_u64(lock->dirtied.start, range.start), RANGE_END });
		lock->disturbed = true;
	}
	monitor_leave(&lock->mount->monitor);
}

void kernel_cache_lock_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
			     struct range locked, struct range dirtied)
{
	*lock = (struct page_lock){ .mount = mount,
				    .ino = ino,
				    .locked = whole_pages(locked),
				    .dirtied = whole_pages(dirtied) };
	add_lock(lock, NULL);
}

MAY_WAIT void kernel_cache_lock_written(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct write_request *request)
{
	struct range range = { request->offset, request->offset + request->size };
	struct range last = whole_pages((struct range){ range.end - 1, range.end });

	*lock = (struct page_lock){ .mount = mount,
				    .ino = ino,
				    .dirtied = whole_pages(range),
				    .written = range,
				    .misplaced = { .data = request->data, .start = range.start } };
	request->placed = note_append;
	request->arg = lock;
	if (range.start > last.start || range.end < last.end)
		lock->locked = lock->partial = last;
	add_change(lock);
}

void kernel_cache_lock_stores(struct page_lock *lock, struct mount *mount, uint64_t ino,
			      struct stores *stores)
{
	*lock = (struct page_lock){ .mount = mount,
				    .ino = ino,
				    .locked = whole_pages(stores->range),
				    .dirtied = whole_pages(stores->range),
				    .storing = true,
				    .pages = { .data = stores->pages,
					       .start = stores->range.start } };
	ranges_add(&lock->pages.ranges, stores->range);
	ranges_add(&lock->blank.ranges, (struct range){ stores->range.end, lock->locked.end });
	add_lock(lock, stores);
}

MAY_WAIT void kernel_cache_bypass_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct range range)
{
	*lock = (struct page_lock){ .mount = mount, .ino = ino, .written = range };
	add_change(lock);
}

MAY_WAIT void kernel_cache_write_around(struct page_lock *lock, struct mount *mount, uint64_t ino,
					struct write_request *request)
{
	struct range range = { request->offset, request->offset + request->size };

	request->placed = note_append;
	request->arg = lock;
	kernel_cache_bypass_pages(lock, mount, ino, request->append ? (struct range){ 0 } : range);
}

void kernel_cache_unlock_pages(struct page_lock *lock, bool disturbed)
{
	if (!lock->mount)
		return;
	monitor_enter(&lock->mount->monitor);
	lock->locked = lock->written = lock->appended = (struct range){ 0 };
	lock->storing = false;
	lock->disturbed |= disturbed;
	waitq_wake_all(&lock->mount->changed);
	monitor_leave(&lock->mount->monitor);
}

void kernel_cache_forget_locked(struct mount *mount, const struct fiber *fiber)
{
	list_for_each(lock, &mount->page_locks, struct page_lock, in_mount)
		if (lock->fiber == fiber)
			lock->locked = (struct range){ 0 };
}

static MAY_WAIT void invalidate(struct mount *mount, uint64_t ino, struct range range);
static MAY_WAIT void keep_images(struct mount *mount, uint64_t ino, struct range range,
				 uint64_t serial);

/* Its stale pages are about to be dropped. Those that are being read are gone already. */
static void leave_images(const struct page_lock *lock)
{
	struct mount *mount = lock->mount;

	if (mount->detached)
		return;
	images_keep_copy(&mount->images, lock->ino, &lock->pages);
	images_keep_copy(&mount->images, lock->ino, &lock->blank);
	images_keep_copy(&mount->images, lock->ino, &lock->misplaced);
	list_for_each(other, &mount->page_locks, struct page_lock, in_mount)
		if (other->ino == lock->ino && is_read(other))
			images_forget(&mount->images, lock->ino, other->locked);
}

MAY_WAIT void page_lock_cleanup(struct page_lock *lock)
{
	struct mount *mount = lock->mount;

	if (!mount)
		return;
	monitor_enter(&mount->monitor);
	lock->locked = (struct range){ 0 };
	if (lock->disturbed) {
		monitor_leave(&mount->monitor);
		(void)fault_point(client_before_stale_drop);
		monitor_enter(&mount->monitor);
		leave_images(lock);
		invalidate(mount, lock->ino, lock->dirtied);
		keep_images(mount, lock->ino, lock->dirtied, lock->serial + 1);
	}
	list_remove(&lock->in_mount);
	ranges_cleanup(&lock->pages.ranges);
	ranges_cleanup(&lock->blank.ranges);
	ranges_cleanup(&lock->misplaced.ranges);
	free(lock->copy);
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
}

static bool has_earlier_write(const struct page_lock *read)
{
	list_for_each(lock, &read->mount->page_locks, struct page_lock, in_mount)
		if (lock->ino == read->ino && lock->serial < read->serial && !is_read(lock) &&
		    range_overlaps(lock->written, read->locked))
			return true;
	return false;
}

MAY_WAIT void kernel_cache_await_writes(const struct page_lock *read)
{
	monitor_enter(&read->mount->monitor);
	while (has_earlier_write(read))
		waitq_wait(&read->mount->changed, NEVER);
	monitor_leave(&read->mount->monitor);
}

static bool has_stale_pages(const struct mount *mount, uint64_t ino, uint64_t serial)
{
	list_for_each(lock, &mount->page_locks, struct page_lock, in_mount)
		if (lock->ino == ino && lock->disturbed && lock->serial <= serial)
			return true;
	return false;
}

bool kernel_cache_is_stale(struct mount *mount, uint64_t ino)
{
	monitor_enter(&mount->monitor);

	bool stale = has_stale_pages(mount, ino, UINT64_MAX);

	monitor_leave(&mount->monitor);
	return stale;
}

MAY_WAIT void kernel_cache_await_fresh(struct mount *mount, uint64_t ino)
{
	monitor_enter(&mount->monitor);
	for (uint64_t serial = mount->page_locks_taken; has_stale_pages(mount, ino, serial);)
		waitq_wait(&mount->changed, NEVER);
	monitor_leave(&mount->monitor);
}

/* This kind of notification never blocks. */
bool kernel_cache_drop_attributes(void *owner, uint64_t ino)
{
	struct mount *mount = owner;

	monitor_enter(&mount->monitor);

	bool known = mount->detached || !mount->session ||
		     fuse_lowlevel_notify_inval_inode(mount->session, ino_for_kernel(mount, ino),
						      -1, 0) != -ENOENT;

	monitor_leave(&mount->monitor);
	return known;
}

static int notify_kernel(void *arg)
{
	const struct invalidation *invalidation = arg;
	const struct mount *mount = invalidation->mount;

	for (size_t i = 0; i < invalidation->ranges.count; i++) {
		struct range range = invalidation->ranges.at[i];

		if (range.start <= INT64_MAX)
			fuse_lowlevel_notify_inval_inode(
				mount->session, ino_for_kernel(mount, invalidation->ino),
				(off_t)range.start,
				range.end > INT64_MAX ? 0 : (off_t)(range.end - range.start));
	}
	return 0;
}

static void free_invalidation(struct invalidation *invalidation)
{
	ranges_cleanup(&invalidation->ranges);
	free(invalidation);
}

static void run_invalidation(void *arg)
{
	struct invalidation *invalidation = arg;
	struct mount *mount = invalidation->mount;

	offload(notify_kernel, invalidation);
	monitor_enter(&mount->monitor);
	invalidation->done = true;
	if (invalidation->abandoned)
		free_invalidation(invalidation);
	mount->invalidations--;
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
}

static struct invalidation *start_invalidation(struct mount *mount, uint64_t ino,
					       struct range range)
{
	struct invalidation *invalidation = xcalloc(1, sizeof(*invalidation));

	invalidation->mount = mount;
	invalidation->ino = ino;
	ranges_add(&invalidation->ranges, range);
	list_for_each(lock, &mount->page_locks, struct page_lock, in_mount) {
		if (lock->ino != ino)
			continue;
		ranges_remove(&invalidation->ranges, lock->locked);
		lock->passed_over |= range_overlaps(lock->locked, range);
		lock->disturbed |= range_overlaps(lock->dirtied, range);
	}
	mount->invalidations++;
	fiber_spawn(run_invalidation, invalidation);
	return invalidation;
}

static bool may_be_stuck(const struct invalidation *invalidation)
{
	bool stuck = false;

	list_for_each(lock, &invalidation->mount->page_locks, struct page_lock, in_mount) {
		if (lock->ino != invalidation->ino)
			continue;
		stuck |= ranges_overlap(&invalidation->ranges, lock->locked);
		lock->disturbed |= ranges_overlap(&invalidation->ranges, lock->dirtied);
	}
	return stuck;
}

/* The first write from @serial on that was left a page of @range, and has no image of it. */
static struct page_lock *find_imageless(struct mount *mount, uint64_t ino, struct range range,
					uint64_t serial)
{
	list_for_each(lock, &mount->page_locks, struct page_lock, in_mount)
		if (lock->ino == ino && lock->serial >= serial && lock->passed_over &&
		    !lock->pages.ranges.count && range_overlaps(lock->partial, range))
			return lock;
	return NULL;
}

/* From another request, or else from @stored, which may be NULL. Tells whether that settles it. */
static bool take_image(struct page_lock *lock, const uint8_t *stored)
{
	struct range page = lock->partial;
	const uint8_t *image = stored;

	list_for_each(other, &lock->mount->page_locks, struct page_lock, in_mount) {
		if (other->ino != lock->ino)
			continue;
		if (is_read(other) && range_overlaps(other->locked, page))
			return true;
		if (ranges_cover(&other->pages.ranges, page))
			image = other->pages.data + (page.start - other->pages.start);
	}
	if (!image)
		return false;
	free(lock->copy);
	lock->pages.data = lock->copy = xmemdup(image, page.end - page.start);
	lock->pages.start = page.start;
	ranges_add(&lock->pages.ranges, page);
	update_images(lock, lock);
	return true;
}

/* A page that was left to a write may be mapped, and the file is about to change under it. */
static MAY_WAIT void keep_images(struct mount *mount, uint64_t ino, struct range range,
				 uint64_t serial)
{
	for (struct page_lock *lock; (lock = find_imageless(mount, ino, range, serial)); serial++) {
		struct range page = lock->partial;

		serial = lock->serial;
		if (take_image(lock, NULL))
			continue;

		SCOPED(heap) uint8_t *stored = xcalloc(page.end - page.start, 1);

		monitor_leave(&mount->monitor);
		int err = core_peek(mount->core, ino, page, stored);

		monitor_enter(&mount->monitor);
		lock = find_imageless(mount, ino, range, serial);
		if (!err && lock && lock->serial == serial)
			take_image(lock, stored);
	}
}

static MAY_WAIT void invalidate(struct mount *mount, uint64_t ino, struct range range)
{
	for (bool done = false; !done && !mount->detached;) {
		struct invalidation *invalidation =
			start_invalidation(mount, ino, whole_pages(range));

		while (!may_be_stuck(invalidation) && !invalidation->done)
			waitq_wait(&mount->changed, NEVER);
		done = invalidation->done;
		if (done)
			free_invalidation(invalidation);
		else
			invalidation->abandoned = true;
	}
}

MAY_WAIT void kernel_cache_drop_data(void *owner, uint64_t ino, struct range range)
{
	struct mount *mount = owner;

	monitor_enter(&mount->monitor);
	invalidate(mount, ino, range);
	keep_images(mount, ino, whole_pages(range), 0);
	monitor_leave(&mount->monitor);
}

MAY_WAIT void kernel_cache_collect_stores(struct mount *mount, uint64_t ino, struct range range)
{
	kernel_cache_drop_data(mount, ino, range);
	kernel_cache_await_fresh(mount, ino);
}

MAY_WAIT void kernel_cache_detach(struct mount *mount)
{
	monitor_enter(&mount->monitor);
	mount->detached = true;
	images_forget_all(&mount->images);
	waitq_wake_all(&mount->changed);
	while (mount->invalidations)
		waitq_wait(&mount->changed, NEVER);
	monitor_leave(&mount->monitor);
}
