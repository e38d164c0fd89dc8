/* Requests about the holes of files, and copying. */
#include "client-fuse/core/extents.h"

#include <fcntl.h>
#include <unistd.h>

#include "client-fuse/core/accounts.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/ops/handle.h"
#include "client-fuse/ops/kernel_cache.h"
#include "common/fault.h"

/* Unlike a write, these requests do not say whether the caller may keep setuid. */
static struct writer writer_of(fuse_req_t req)
{
	return caller_as_writer(req, fuse_req_ctx(req)->uid != 0);
}

/* The kernel writes back the pages of a hole before it asks, but they may be stored to again. */
static MAY_WAIT int punch(struct mount *mount, uint64_t ino, struct core_file *file,
			  const struct allocation *allocation)
{
	SCOPED(page_lock) struct page_lock lock = { 0 };

	(void)fault_point(client_before_change);
	kernel_cache_bypass_pages(&lock, mount, ino, allocation->range);

	int err = core_allocate(file, allocation);

	if (!err && core_may_be_stored_to(file))
		kernel_cache_drop_data(mount, ino, allocation->range);
	return err;
}

/* Stores give way to the piece that is being written alone: a copy is long, and may stop short. */
static MAY_WAIT ssize_t write_piece(void *mount, struct core_file *to, struct write_request *piece)
{
	SCOPED(page_lock) struct page_lock lock = { 0 };

	(void)fault_point(client_before_change);
	kernel_cache_write_around(&lock, mount, core_file_ino(to), piece);
	return core_write(to, piece);
}

static MAY_WAIT int await_room(struct core_file *file, struct range range)
{
	int err = core_await_quota(file, range);

	return err ? err : core_await_space(file, range);
}

static void op_fallocate(fuse_req_t req, fuse_ino_t ino, int mode, off_t offset, off_t length,
			 struct fuse_file_info *info)
{
	struct writer writer = writer_of(req);
	int action = mode & ~FALLOC_FL_KEEP_SIZE;
	struct allocation allocation = { .range = { offset, (uint64_t)offset + length },
					 .punch = action != 0,
					 .keep_size = mode & FALLOC_FL_KEEP_SIZE,
					 .writer = &writer };
	struct core_file *file = handle_of(info)->file;
	int err = 0;

	if (action && action != FALLOC_FL_PUNCH_HOLE && action != FALLOC_FL_ZERO_RANGE)
		err = -EOPNOTSUPP;
	else if (action != FALLOC_FL_PUNCH_HOLE)
		err = await_room(file, allocation.range);
	if (!err)
		err = allocation.punch ? punch(mount_of(req), ino, file, &allocation)
				       : core_allocate(file, &allocation);
	fuse_reply_err(req, -err);
}

static void op_lseek(fuse_req_t req, fuse_ino_t ino, off_t offset, int whence,
		     struct fuse_file_info *info)
{
	struct core_file *file = handle_of(info)->file;
	uint64_t found = offset;

	if (whence != SEEK_DATA && whence != SEEK_HOLE) {
		fuse_reply_err(req, EINVAL);
		return;
	}
	if (offset >= 0 && core_may_be_stored_to(file))
		kernel_cache_collect_stores(mount_of(req), ino,
					    (struct range){ offset, RANGE_END });

	int err = core_seek(file, &found, whence == SEEK_HOLE);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_lseek(req, (off_t)found);
}

static void op_copy_file_range(fuse_req_t req, fuse_ino_t from_ino, off_t from_offset,
			       struct fuse_file_info *from, fuse_ino_t to_ino, off_t to_offset,
			       struct fuse_file_info *to, size_t size, int flags)
{
	const struct handle *target = handle_of(to);
	struct writer writer = writer_of(req);
	struct copy_request request = { .from = handle_of(from)->file,
					.to = target->file,
					.from_offset = from_offset,
					.to_offset = to_offset,
					.size = size,
					.writer = &writer,
					.write = write_piece,
					.arg = mount_of(req) };
	ssize_t done = flags ? -EINVAL : core_copy(&request);
	int err = done > 0 && target->sync ? core_fsync(target->file) : 0;

	/* The kernel shortens a copy to the size that it knows, and would end the next one there.
	 */
	if (done > 0 && (size_t)done == size)
		kernel_cache_refresh_size(from);
	/*
	 * The kernel is about to discard these pages, with what was stored to them meanwhile. Pages
	 * left to other requests are not waited for: those may be waiting for a deserted copy.
	 */
	if (done > 0 && core_may_be_stored_to(target->file))
		kernel_cache_drop_data(mount_of(req), to_ino,
				       (struct range){ to_offset, to_offset + done });
	if (done < 0 || err)
		fuse_reply_err(req, err ? -err : (int)-done);
	else
		fuse_reply_write(req, done);
}

void ops_add_extents(struct fuse_lowlevel_ops *ops)
{
	ops->fallocate = op_fallocate;
	ops->lseek = op_lseek;
	ops->copy_file_range = op_copy_file_range;
}
