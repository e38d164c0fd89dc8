/* Requests on open files. */
#include <limits.h>
#include <unistd.h>

#include "client-fuse/core/extents.h"
#include "client-fuse/ops/channel.h"
#include "client-fuse/ops/deserters.h"
#include "client-fuse/ops/handle.h"
#include "client-fuse/ops/kernel_cache.h"
#include "client-fuse/ops/locks.h"
#include "common/fault.h"

static bool opens_for_writing(const struct fuse_file_info *info)
{
	return (info->flags & O_ACCMODE) != O_RDONLY;
}

/*
 * The kernel's pages are for what may be read again, mapped or run. A file that starts empty is
 * being written, and they would only cost it a copy, as they would a stream. An append's offset is
 * not the kernel's to pick.
 */
static bool goes_around_pages(const struct mount *mount, const struct core_file *file, int flags)
{
	if ((flags & O_ACCMODE) == O_WRONLY || (flags & (O_APPEND | O_DIRECT)))
		return true;
	return mount->maps_direct_files &&
	       ((flags & O_ACCMODE) == O_RDWR ? core_seems_empty(file) : core_seems_a_stream(file));
}

static MAY_WAIT int open_handle(struct mount *mount, const struct caller *caller, uint64_t ino,
				struct fuse_file_info *info)
{
	struct core_file *file;
	int err = core_open(mount->core, caller, ino, opens_for_writing(info), &file);

	if (err)
		return err;

	struct handle *handle = handle_open(mount, info);

	handle->file = file;
	handle->direct = goes_around_pages(mount, file, info->flags);
	info->direct_io = handle->direct;
	handle->sync = info->flags & O_DSYNC;
	info->keep_cache = (info->flags & O_ACCMODE) == O_WRONLY || !core_wants_a_read(file);
	return 0;
}

static void op_open(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	int err = open_handle(mount, &caller, ino, info);

	if (err)
		fuse_reply_err(req, -err);
	else if (fuse_reply_open(req, info))
		handle_close(handle_of(info));
}

/* Another node made the name after the kernel looked, so the kernel's checks are made here. */
static MAY_WAIT int prepare_existing(fuse_req_t req, const struct caller *caller,
				     const struct fuse_file_info *info, struct attributes *file)
{
	struct attribute_changes empty = { .set_size = true, .drop_privileges = caller->uid != 0 };
	int access = ((info->flags & O_ACCMODE) != O_WRONLY ? R_OK : 0) |
		     (opens_for_writing(info) || (info->flags & O_TRUNC) ? W_OK : 0);

	/* This makes the kernel look the name up again. */
	if (!S_ISREG(file->stat.st_mode))
		return -ESTALE;
	if (!caller_may(req, &file->stat, access))
		return -EACCES;
	if (!(info->flags & O_TRUNC))
		return 0;

	struct mount *mount = mount_of(req);
	uint64_t ino = file->stat.st_ino;

	empty.drop_setgid = caller_loses_setgid(req, &file->stat);

	int err = core_setattr(mount->core, caller, ino, &empty, file);

	kernel_cache_drop_data(mount, ino, RANGE_ALL);
	return err;
}

static void op_create(fuse_req_t req, fuse_ino_t parent, const char *name, mode_t mode,
		      struct fuse_file_info *info)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	struct new_inode what = { .mode = S_IFREG | (mode & 07777),
				  .umask = fuse_req_ctx(req)->umask,
				  .exclusive = info->flags & O_EXCL,
				  .write = opens_for_writing(info) };
	struct attributes file;
	int err =
		core_make(mount->core, &caller, ino_from_kernel(mount, parent), name, &what, &file);

	if (err) {
		fuse_reply_err(req, -err);
		return;
	}

	uint64_t ino = file.stat.st_ino;

	if (what.existed)
		err = prepare_existing(req, &caller, info, &file);
	if (!err)
		err = open_handle(mount, &caller, ino, info);

	struct fuse_entry_param entry = entry_for(mount, &file);

	if (!what.existed)
		entry.attr_timeout = (double)file.valid_for / SEC;

	if (err)
		fuse_reply_err(req, -err);
	else if ((err = fuse_reply_create(req, &entry, info)))
		handle_close(handle_of(info));
	if (err)
		core_forget(mount->core, ino, 1);
}

struct reading {
	fuse_req_t req;
	struct page_lock *lock;
	struct handle *handle;
	struct range ahead; /* of a read that fills several pages; otherwise empty */
};

/*
 * The file may have shrunk since the kernel was told its size. A short read says so, but the kernel
 * ignores that if any other news of the inode came first, and shows zeros. So read-ahead fails
 * instead, and the kernel asks for the page again.
 */
static bool must_be_read_again(const struct reading *reading, const struct iovec *parts,
			       size_t count)
{
	uint64_t end = reading->ahead.start;

	for (size_t i = 0; i < count; i++)
		end += parts[i].iov_len;
	if (end >= min_u64(reading->ahead.end, reading->handle->size_told))
		return false;
	reading->handle->size_told = end;
	return true;
}

static void deliver(void *arg, const struct iovec *parts, size_t count)
{
	const struct reading *reading = arg;
	fuse_req_t req = reading->req;

	/* The pages are about to hold data, which the next recall must not go around. */
	kernel_cache_unlock_pages(reading->lock, false);
	if (must_be_read_again(reading, parts, count)) {
		fuse_reply_err(req, EIO);
		return;
	}
	if (count < IOV_MAX) {
		fuse_reply_iov(req, parts, (int)count);
		return;
	}

	SCOPED(heap) char *joined = xmalloc(CORE_MAX_IO);
	size_t size = 0;

	for (size_t i = 0; i < count; i++) {
		memcpy(joined + size, parts[i].iov_base, parts[i].iov_len);
		size += parts[i].iov_len;
	}
	fuse_reply_buf(req, joined, size);
}

static void op_read(fuse_req_t req, fuse_ino_t ino, size_t size, off_t offset,
		    struct fuse_file_info *info)
{
	struct handle *handle = handle_of(info);
	SCOPED(page_lock) struct page_lock lock = { 0 };
	struct range range = { offset, offset + size };
	struct reading reading = { .req = req, .lock = &lock, .handle = handle };
	/* Even a direct descriptor fills pages, for a private mapping; those reads have no owner.
	 */
	struct read_request request = { .offset = offset,
					.size = size,
					.cached = !handle->direct || !info->lock_owner,
					.deliver = deliver,
					.arg = &reading };

	if (handle->size_unleased && !info->lock_owner && !(info->flags & O_DIRECT) &&
	    size > (size_t)getpagesize())
		reading.ahead = range;
	request.streamed = !request.cached && !(info->flags & O_DIRECT);

	if (request.cached) {
		kernel_cache_lock_pages(&lock, mount_of(req), ino, range, (struct range){ 0 });
		kernel_cache_await_writes(&lock);
	} else if (!mount_of(req)->maps_direct_files && core_may_be_stored_to(handle->file)) {
		/* Newer kernels write mapped pages back before a read around them. */
		kernel_cache_collect_stores(mount_of(req), ino, range);
	}

	int err = core_read(handle->file, &request);

	if (err)
		fuse_reply_err(req, -err);
}

struct write_back {
	struct stores stores;
	fuse_req_t req;
	fuse_ino_t ino;
	struct page_lock lock;
};

static void announce_stores(struct stores *stores)
{
	struct write_back *back = container_of(stores, struct write_back, stores);

	kernel_cache_lock_stores(&back->lock, mount_of(back->req), back->ino, stores);
	(void)fault_point(client_before_stores);
}

static MAY_WAIT void write_back(fuse_req_t req, fuse_ino_t ino, struct core_file *file,
				const struct write_request *request)
{
	struct write_back back = { .stores = { .range = { request->offset,
							  request->offset + request->size },
					       .pages = request->data,
					       .buf = request->buf,
					       .announce = announce_stores },
				   .req = req,
				   .ino = ino };

	(void)fault_point(client_before_write_back);

	int err = core_write_back(file, &back.stores);

	kernel_cache_unlock_pages(&back.lock, back.stores.stale);
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_write(req, request->size);
	page_lock_cleanup(&back.lock);
	stores_cleanup(&back.stores);
}

static MAY_WAIT void write_bytes(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info,
				 struct write_request *request)
{
	struct handle *handle = handle_of(info);
	SCOPED(page_lock) struct page_lock lock = { 0 };
	uint64_t offset = request->offset;

	(void)fault_point(client_before_change);
	if (request->cached)
		kernel_cache_lock_written(&lock, mount_of(req), ino, request);
	else
		kernel_cache_write_around(&lock, mount_of(req), ino, request);
	deserters_follow_changes(mount_of(req), ino);

	ssize_t done = core_write(handle->file, request);

	/* For other descriptors the kernel asks for the sync. */
	if (done > 0 && !request->cached && (info->flags & O_DSYNC)) {
		int err = core_fsync(handle->file);

		done = err ? err : done;
	}
	/* After a short write the kernel's pages have bytes that the file did not get. */
	kernel_cache_unlock_pages(
		&lock, request->cached && (request->overtaken || done != (ssize_t)request->size));

	if (done > 0 && offset == handle->size_told && request->offset == offset)
		handle->size_told += done;
	/* If it was asynchronous, the kernel now truncates the file to the size that it knows. */
	if (done < 0 && (info->flags & O_DIRECT) && !request->cached)
		kernel_cache_refresh_size(info);
	if (done < 0)
		fuse_reply_err(req, (int)-done);
	else
		fuse_reply_write(req, done);
}

static void op_write(fuse_req_t req, fuse_ino_t ino, const char *data, size_t size, off_t offset,
		     struct fuse_file_info *info)
{
	struct request_extras extras = channel_extras();
	struct writer writer = caller_as_writer(req, extras.drop_privileges);
	struct write_request request = {
		.offset = offset,
		.data = extras.payload ? (const char *)extras.payload->data : data,
		.size = size,
		.buf = extras.payload,
		.append = info->flags & O_APPEND,
		.cached = !handle_of(info)->direct,
		.writer = &writer,
	};

	if (!size)
		fuse_reply_write(req, 0);
	else if (info->writepage)
		write_back(req, ino, handle_of(info)->file, &request);
	else
		write_bytes(req, ino, info, &request);
}

static void op_flush(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	int err = core_flush(handle_of(info)->file);

	locks_flush(req, ino, info);
	fuse_reply_err(req, -err);
}

static void op_fsync(fuse_req_t req, fuse_ino_t ino, int data_only, struct fuse_file_info *info)
{
	fuse_reply_err(req, -core_fsync(handle_of(info)->file));
}

static void op_release(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info)
{
	locks_release(req, ino, info);
	handle_close(handle_of(info));
	fuse_reply_err(req, 0);
}

void ops_add_files(struct fuse_lowlevel_ops *ops)
{
	ops->open = op_open;
	ops->create = op_create;
	ops->read = op_read;
	ops->write = op_write;
	ops->flush = op_flush;
	ops->fsync = op_fsync;
	ops->release = op_release;
}
