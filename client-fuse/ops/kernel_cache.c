#include "client-fuse/ops/kernel_cache.h"

#include <linux/fuse.h>
#include <sys/uio.h>
#include <unistd.h>

#include "client-fuse/core/extents.h"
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

static void compare_with_earlier(struct stores *stores, const struct page_lock *earlier)
{
	SCOPED(ranges) struct ranges shared = { 0 };
	const struct stores *before = earlier->stores;

	ranges_add_from(&shared, &earlier->untouched, stores->range);
	for (size_t i = 0; i < shared.count; i++)
		stores_compare(stores, shared.at[i],
			       before->pages + (shared.at[i].start - before->range.start));
}

static void add_lock(struct page_lock *lock, struct stores *stores)
{
	struct mount *mount = lock->mount;
	bool is_read = lock->dirtied.start == lock->dirtied.end;

	monitor_enter(&mount->monitor);
	list_for_each(other, &mount->page_locks, struct page_lock, in_mount) {
		if (other->ino != lock->ino)
			continue;
		if (stores && other->disturbed)
			compare_with_earlier(stores, other);
		if (stores)
			ranges_add(&stores->skipped, other->bypassed);
		if (stores || is_read)
			ranges_remove(&other->untouched, lock->locked);
	}
	lock->serial = ++mount->page_locks_taken;
	list_append(&mount->page_locks, &lock->in_mount);
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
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

void kernel_cache_lock_stores(struct page_lock *lock, struct mount *mount, uint64_t ino,
			      struct stores *stores)
{
	*lock = (struct page_lock){ .mount = mount,
				    .ino = ino,
				    .locked = whole_pages(stores->range),
				    .dirtied = whole_pages(stores->range),
				    .stores = stores };
	ranges_add(&lock->untouched, stores->range);
	add_lock(lock, stores);
}

void kernel_cache_bypass_pages(struct page_lock *lock, struct mount *mount, uint64_t ino,
			       struct range range)
{
	*lock = (struct page_lock){ .mount = mount, .ino = ino, .bypassed = range };
	add_lock(lock, NULL);
}

void kernel_cache_unlock_pages(struct page_lock *lock, bool disturbed)
{
	if (!lock->mount)
		return;
	monitor_enter(&lock->mount->monitor);
	lock->locked = lock->bypassed = (struct range){ 0 };
	lock->disturbed |= disturbed;
	monitor_leave(&lock->mount->monitor);
}

static MAY_WAIT void invalidate(struct mount *mount, uint64_t ino, struct range range);

MAY_WAIT void page_lock_cleanup(struct page_lock *lock)
{
	struct mount *mount = lock->mount;

	if (!mount)
		return;
	monitor_enter(&mount->monitor);
	lock->locked = (struct range){ 0 };
	if (lock->disturbed)
		invalidate(mount, lock->ino, lock->dirtied);
	list_remove(&lock->in_mount);
	ranges_cleanup(&lock->untouched);
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
}

static bool has_stale_pages(const struct mount *mount, uint64_t ino, uint64_t serial)
{
	list_for_each(lock, &mount->page_locks, struct page_lock, in_mount)
		if (lock->ino == ino && lock->disturbed && lock->serial <= serial)
			return true;
	return false;
}

MAY_WAIT void kernel_cache_await_fresh(struct mount *mount, uint64_t ino)
{
	monitor_enter(&mount->monitor);
	for (uint64_t serial = mount->page_locks_taken; has_stale_pages(mount, ino, serial);)
		waitq_wait(&mount->changed, NEVER);
	monitor_leave(&mount->monitor);
}

void kernel_cache_spoil_pages(struct page_lock *lock, uint64_t offset)
{
	monitor_enter(&lock->mount->monitor);
	lock->dirtied = whole_pages((struct range){ offset, RANGE_END });
	lock->disturbed = true;
	monitor_leave(&lock->mount->monitor);
}

struct size_notice {
	struct mount *mount;
	uint64_t ino, size;
};

/*
 * Only a store raises the size, and the file's last byte is not known without a lease. So the store
 * is given no byte to copy: the kernel raises the size first, and then fails with EFAULT.
 */
static int store_nothing(void *arg)
{
	const struct size_notice *notice = arg;
	struct {
		struct fuse_out_header header;
		struct fuse_notify_store_out store;
	} message = { { .len = sizeof(message) + 1, .error = FUSE_NOTIFY_STORE },
		      { .nodeid = notice->ino, .offset = notice->size - 1, .size = 1 } };
	struct iovec parts[] = { { &message, sizeof(message) }, { NULL, 1 } };

	return writev(fuse_session_fd(notice->mount->session), parts, ARRAY_SIZE(parts)) < 0
		       ? -errno
		       : 0;
}

MAY_WAIT void kernel_cache_tell_size(const struct fuse_file_info *info,
				     const struct attributes *attributes)
{
	struct handle *handle = handle_of(info);
	struct mount *mount = handle->mount;
	uint64_t size = attributes->stat.st_size;

	if (!handle->file)
		return;
	/* With no lease, the file may have shrunk and grown again since. */
	if (size && (size != handle->size_told || !attributes->valid_for)) {
		monitor_enter(&mount->monitor);
		mount->invalidations++;
		if (!mount->detached)
			offload(store_nothing,
				&(struct size_notice){ mount, attributes->stat.st_ino, size });
		mount->invalidations--;
		waitq_wake_all(&mount->changed);
		monitor_leave(&mount->monitor);
	}
	handle->size_told = size;
}

MAY_WAIT void kernel_cache_refresh_size(const struct fuse_file_info *info)
{
	struct attributes attributes;

	if (!core_file_getattr(handle_of(info)->file, &attributes))
		kernel_cache_tell_size(info, &attributes);
}

/* This kind of notification never blocks. */
void kernel_cache_drop_attributes(void *owner, uint64_t ino)
{
	struct mount *mount = owner;

	monitor_enter(&mount->monitor);
	if (!mount->detached)
		fuse_lowlevel_notify_inval_inode(mount->session, ino_for_kernel(mount, ino), -1, 0);
	monitor_leave(&mount->monitor);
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
	while (mount->invalidations)
		waitq_wait(&mount->changed, NEVER);
	monitor_leave(&mount->monitor);
}
