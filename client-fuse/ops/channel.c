#include "client-fuse/ops/channel.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client-fuse/core/caps.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/timings.h"
#include "client-fuse/ops/caller.h"
#include "client-fuse/ops/deserters.h"
#include "client-fuse/ops/locks.h"
#include "client-fuse/ops/rights.h"
#include "common/counters.h"
#include "common/daemon.h"
#include "common/log.h"
#include "common/loop.h"

/* A write's data starts after these, so reading them apart puts the data on a page of the pool. */
#define HEAD_SIZE (sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))
/* A smaller write is copied, for keeping its whole buffer would waste the cache. */
#define KEEP_WRITES_FROM (CORE_MAX_IO / 4)
#define BACKGROUND_REQUESTS 256
/* More than the kernel has queued at once, short of a crowd of that many threads. */
#define MAX_QUEUED 65536
#define WANTED_FLAGS (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2)

/* FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, in the second word of flags. */
#define ALLOW_DIRECT_MMAP (1U << 4)

struct channel_reader {
	struct mount *mount;
	int fd;
	bool stopping;
	unsigned fibers;
	struct waitq fiber_ended;
	struct deserters deserters;
	struct buf *payload;
	uint8_t *spare; /* in its place while the pool is short */
};

struct request {
	struct channel_reader *reader;
	struct buf *payload;
	size_t size;
	/* One that is of a channel_sort is listed until it ends. The mount's monitor guards these.
	 */
	unsigned sort;
	struct list in_mount;
	uint64_t serial;
	struct fiber *fiber; /* NULL until it starts */
	atomic_bool interrupted;
	_Alignas(8) uint8_t bytes[];
};

/* A reply must go to the descriptor that its request came from. Notifications may use any. */
static _Thread_local int reply_fd = -1;
static _Thread_local const struct request *dispatching;
static _Thread_local struct channel_reader *own_reader;

/* Bytes of the pool that requests have. */
static _Atomic uint64_t payloads_kept;

static const struct fuse_in_header *header_of(const struct request *request)
{
	return (const struct fuse_in_header *)request->bytes;
}

static const void *arguments_of(const struct request *request)
{
	return header_of(request) + 1;
}

struct request_extras channel_extras(void)
{
	const struct fuse_write_in *write = arguments_of(dispatching);
	const struct fuse_setattr_in *setattr = arguments_of(dispatching);
	uint32_t opcode = header_of(dispatching)->opcode;
	bool drop = (opcode == FUSE_WRITE && (write->write_flags & FUSE_WRITE_KILL_SUIDGID)) ||
		    (opcode == FUSE_SETATTR && (setattr->valid & FATTR_KILL_SUIDGID));

	return (struct request_extras){ drop, dispatching->payload };
}

struct lock_extras channel_lock_extras(void)
{
	const struct fuse_lk_in *lock = arguments_of(dispatching);

	return (struct lock_extras){ lock->lk.pid, &dispatching->interrupted };
}

static void amend_greeting(struct mount *mount, const struct fuse_init_in *offer,
			   struct fuse_init_out *answer)
{
	answer->flags |= offer->flags & WANTED_FLAGS;
	if ((offer->flags & FUSE_INIT_EXT) && (offer->flags2 & ALLOW_DIRECT_MMAP)) {
		answer->flags |= FUSE_INIT_EXT;
		answer->flags2 |= ALLOW_DIRECT_MMAP;
		mount->maps_direct_files = true;
	}
}

static ssize_t write_to_kernel(int fd, struct iovec *parts, int count, void *userdata)
{
	if (dispatching && header_of(dispatching)->opcode == FUSE_INIT && count == 2 &&
	    parts[1].iov_len == sizeof(struct fuse_init_out))
		amend_greeting(userdata, arguments_of(dispatching), parts[1].iov_base);
	return writev(reply_fd >= 0 ? reply_fd : fd, parts, count);
}

static ssize_t read_from_kernel(int fd, void *data, size_t size, void *userdata)
{
	return read(fd, data, size);
}

int channel_attach(struct mount *mount)
{
	static const struct fuse_custom_io io = { .writev = write_to_kernel,
						  .read = read_from_kernel };
	int fd = fuse_session_fd(mount->session);

	mount->reading = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
	list_init(&mount->requests);
	waitq_init(&mount->request_ended);
	list_init(&mount->deserted);
	waitq_init(&mount->deserted_ended);
	core_set_catch_up(mount->core, locks_catch_up);
	if (fcntl(fd, F_SETFL, O_NONBLOCK))
		return -errno;
	return fuse_session_custom_io(mount->session, &io, fd);
}

void channel_init(void *userdata, struct fuse_conn_info *connection)
{
	/* The write-back cache would make the kernel trust its own size and times. */
	connection->want &= ~(FUSE_CAP_WRITEBACK_CACHE | FUSE_CAP_ATOMIC_O_TRUNC |
			      FUSE_CAP_HANDLE_KILLPRIV | FUSE_CAP_SPLICE_READ);
	connection->want |=
		connection->capable & (FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_CACHE_SYMLINKS);
	ops_want_acls(connection);
	connection->max_write = CORE_MAX_IO;
	connection->max_background = BACKGROUND_REQUESTS;
	/* From here on the kernel reads no further ahead, so one job's streams leave others room.
	 */
	connection->congestion_threshold = BACKGROUND_REQUESTS / 4;
	connection->time_gran = 1;
}

static void end_fiber(struct channel_reader *reader)
{
	reader->fibers--;
	waitq_wake_all(&reader->fiber_ended);
}

static unsigned sort_of(const struct request *request)
{
	const struct fuse_write_in *write = arguments_of(request);

	switch (header_of(request)->opcode) {
	case FUSE_READ:
		return CHANNEL_READS;
	case FUSE_WRITE:
		return write->write_flags & FUSE_WRITE_CACHE ? CHANNEL_WRITE_BACKS : CHANNEL_OTHERS;
	case FUSE_RELEASEDIR:
		return CHANNEL_OTHERS;
	case FUSE_RELEASE:
		return CHANNEL_RELEASES;
	case FUSE_SETLKW:
		return CHANNEL_LOCK_WAITS;
	default:
		return 0;
	}
}

static void list_request(struct mount *mount, struct request *request)
{
	request->sort = sort_of(request);
	if (!request->sort)
		return;
	monitor_enter(&mount->monitor);
	request->serial = ++mount->requests_listed;
	list_append(&mount->requests, &request->in_mount);
	monitor_leave(&mount->monitor);
}

static void unlist_request(struct mount *mount, struct request *request)
{
	if (!request->sort)
		return;
	monitor_enter(&mount->monitor);
	list_remove(&request->in_mount);
	waitq_wake_all(&mount->request_ended);
	monitor_leave(&mount->monitor);
}

/* Afterwards every request that any loop has read is listed. */
static void await_other_readers(struct mount *mount)
{
	pthread_rwlock_wrlock(&mount->reading);
	pthread_rwlock_unlock(&mount->reading);
}

void channel_interrupt_wait(struct mount *mount, uint64_t unique)
{
	monitor_enter(&mount->monitor);
	list_for_each(request, &mount->requests, struct request, in_mount) {
		if (request->sort != CHANNEL_LOCK_WAITS || header_of(request)->unique != unique)
			continue;
		request->interrupted = true;
		if (request->fiber)
			fiber_unpark(request->fiber);
	}
	monitor_leave(&mount->monitor);
}

/*
 * libfuse loses an interrupt that one loop dispatches before another has dispatched its request,
 * and the kernel sends no second one. And it leaks one whose request it never sees.
 */
static void interrupt_wait(struct mount *mount, const struct fuse_interrupt_in *interrupt)
{
	await_other_readers(mount);
	channel_interrupt_wait(mount, interrupt->unique);
}

/* False if the mount ends before it has reached its MDS. */
static MAY_WAIT bool await_joining(struct mount *mount, uint32_t opcode)
{
	if (mount->joined || opcode == FUSE_INIT || opcode == FUSE_INTERRUPT)
		return true;
	monitor_enter(&mount->monitor);
	while (!mount->joined && !mount->detached)
		waitq_wait(&mount->changed, NEVER);
	monitor_leave(&mount->monitor);
	return mount->joined;
}

/* Closing, syncing and unlocking are not among these, since others may be waiting for them. */
static bool is_operation(uint32_t opcode)
{
	static const bool operations[] = {
		[FUSE_LOOKUP] = true,  [FUSE_GETATTR] = true,	  [FUSE_SETATTR] = true,
		[FUSE_SYMLINK] = true, [FUSE_MKNOD] = true,	  [FUSE_MKDIR] = true,
		[FUSE_UNLINK] = true,  [FUSE_RMDIR] = true,	  [FUSE_RENAME] = true,
		[FUSE_RENAME2] = true, [FUSE_LINK] = true,	  [FUSE_OPEN] = true,
		[FUSE_CREATE] = true,  [FUSE_SETXATTR] = true,	  [FUSE_REMOVEXATTR] = true,
		[FUSE_READDIR] = true, [FUSE_READDIRPLUS] = true, [FUSE_FALLOCATE] = true,
	};

	return opcode < ARRAY_SIZE(operations) && operations[opcode];
}

/* Before its handler, which may take what a recall needs. */
static MAY_WAIT void keep_to_caps(struct mount *mount, const struct fuse_in_header *header,
				  struct cap_hold *hold)
{
	if (!caps_exist(mount->core) || !is_operation(header->opcode))
		return;
	/* The kernel writes none of the file's pages back meanwhile, which a recall may need. */
	if (header->opcode == FUSE_SETATTR &&
	    (((const struct fuse_setattr_in *)(header + 1))->valid & FATTR_SIZE))
		return;

	struct fuse_ctx context = { header->uid, header->gid, (pid_t)header->pid, 0 };
	struct caller caller = caller_of_process(
		mount, &context, header->opcode == FUSE_OPEN || header->opcode == FUSE_CREATE);

	core_begin_operation(mount->core, &caller, ino_from_kernel(mount, header->nodeid), hold);
}

static void note_timing(uint32_t opcode, uint64_t began)
{
	static const uint8_t kinds[] = {
		[FUSE_LOOKUP] = TIMING_lookup,	     [FUSE_GETATTR] = TIMING_getattr,
		[FUSE_SETATTR] = TIMING_setattr,     [FUSE_OPEN] = TIMING_open,
		[FUSE_CREATE] = TIMING_create,	     [FUSE_MKNOD] = TIMING_create,
		[FUSE_MKDIR] = TIMING_create,	     [FUSE_SYMLINK] = TIMING_create,
		[FUSE_LINK] = TIMING_create,	     [FUSE_UNLINK] = TIMING_remove,
		[FUSE_RMDIR] = TIMING_remove,	     [FUSE_RENAME] = TIMING_rename,
		[FUSE_RENAME2] = TIMING_rename,	     [FUSE_READDIR] = TIMING_readdir,
		[FUSE_READDIRPLUS] = TIMING_readdir, [FUSE_READ] = TIMING_read,
		[FUSE_WRITE] = TIMING_write,	     [FUSE_FLUSH] = TIMING_close,
		[FUSE_FSYNC] = TIMING_fsync,	     [FUSE_FSYNCDIR] = TIMING_fsync,
	};

	/* A lock is waited for as long as its holder likes. */
	if (opcode != FUSE_SETLKW)
		timings_add(opcode < ARRAY_SIZE(kinds) ? kinds[opcode] : TIMING_other,
			    clock_now() - began);
}

static void dispatch(void *arg)
{
	SCOPED(heap) struct request *request = arg;
	struct mount *mount = request->reader->mount;
	struct fuse_buf buf = { .mem = request->bytes, .size = request->size };
	struct attendance attendance;
	struct cap_hold hold = { 0 };
	uint64_t began = clock_now();

	if (request->sort == CHANNEL_LOCK_WAITS) {
		monitor_enter(&mount->monitor);
		request->fiber = fiber_current();
		monitor_leave(&mount->monitor);
	}
	deserters_begin(&request->reader->deserters, &attendance, header_of(request));
	bool serving =
		await_joining(mount, header_of(request)->opcode) &&
		rights_admit(mount, (struct fuse_in_header *)request->bytes, request->reader->fd);

	if (serving)
		keep_to_caps(mount, header_of(request), &hold);
	dispatching = request;
	if (header_of(request)->opcode == FUSE_INTERRUPT)
		interrupt_wait(mount, arguments_of(request));
	else if (serving)
		fuse_session_process_buf(mount->session, &buf);
	dispatching = NULL;
	note_timing(header_of(request)->opcode, began);
	core_end_operation(&hold);
	deserters_end(&attendance);
	unlist_request(mount, request);
	if (request->payload)
		payloads_kept -= CORE_MAX_IO;
	buf_put(request->payload);
	end_fiber(request->reader);
}

/* Writes that wait hold their buffers, so they must leave most of the pool to the core. */
static uint8_t *payload_memory(struct channel_reader *reader)
{
	struct buf_pool *pool = reader->mount->pool;

	if (!reader->payload && buf_pool_free_bytes(pool) > buf_pool_size(pool) / 4)
		reader->payload = buf_try_alloc(pool, CORE_MAX_IO);
	return reader->payload ? reader->payload->data : reader->spare;
}

static int take_in(struct channel_reader *reader)
{
	union {
		struct fuse_in_header header;
		uint8_t bytes[HEAD_SIZE];
	} head;
	uint8_t *rest = payload_memory(reader);
	struct iovec parts[] = { { &head, HEAD_SIZE }, { rest, CORE_MAX_IO } };
	ssize_t got = readv(reader->fd, parts, ARRAY_SIZE(parts));

	if (got < (ssize_t)sizeof(head.header))
		return got < 0 ? -errno : -EPROTO;

	size_t size = got;
	bool keep = reader->payload && head.header.opcode == FUSE_WRITE &&
		    size >= HEAD_SIZE + KEEP_WRITES_FROM &&
		    payloads_kept < buf_pool_size(reader->mount->pool) / 4;
	size_t copied = keep ? HEAD_SIZE : size;
	struct request *request = xmalloc(sizeof(*request) + copied);

	*request = (struct request){ .reader = reader,
				     .payload = keep ? reader->payload : NULL,
				     .size = size };
	memcpy(request->bytes, &head, min_u64(copied, HEAD_SIZE));
	if (copied > HEAD_SIZE)
		memcpy(request->bytes + HEAD_SIZE, rest, copied - HEAD_SIZE);
	if (keep) {
		reader->payload = NULL;
		payloads_kept += CORE_MAX_IO;
	}
	counter_add(client_kernel_requests, 1);
	list_request(reader->mount, request);
	reader->fibers++;
	fiber_spawn(dispatch, request);
	return 0;
}

static int read_request(struct channel_reader *reader)
{
	pthread_rwlock_rdlock(&reader->mount->reading);
	int err = take_in(reader);

	pthread_rwlock_unlock(&reader->mount->reading);
	return err;
}

static bool has_request(const struct mount *mount, uint64_t ino, unsigned sorts, uint64_t serial)
{
	list_for_each(request, &mount->requests, struct request, in_mount)
		if ((request->sort & sorts) && request->serial <= serial &&
		    header_of(request)->nodeid == ino)
			return true;
	return false;
}

static void take_in_queued(struct mount *mount)
{
	for (unsigned i = 0; i < MAX_QUEUED && own_reader && !own_reader->stopping; i++) {
		int err = read_request(own_reader);

		if (err && err != -ENOENT && err != -EINTR)
			break;
	}
	await_other_readers(mount);
}

/* How many requests may have been in the background when the kernel's queue was next empty. */
static uint64_t count_background(struct mount *mount)
{
	uint64_t count = 0;

	monitor_enter(&mount->monitor);
	uint64_t listed = mount->requests_listed;

	list_for_each(request, &mount->requests, struct request, in_mount)
		count += request->sort != CHANNEL_LOCK_WAITS;
	monitor_leave(&mount->monitor);

	take_in_queued(mount);
	monitor_enter(&mount->monitor);
	count += mount->requests_listed - listed;
	monitor_leave(&mount->monitor);
	return count;
}

MAY_WAIT void channel_await_backlog(struct mount *mount, uint64_t deadline)
{
	while (count_background(mount) >= BACKGROUND_REQUESTS && clock_now() < deadline)
		fiber_sleep(MSEC);
}

MAY_WAIT bool channel_catch_up(struct mount *mount, uint64_t ino, unsigned sorts, uint64_t deadline)
{
	take_in_queued(mount);
	monitor_enter(&mount->monitor);
	uint64_t serial = mount->requests_listed;
	bool unanswered;

	while ((unanswered = has_request(mount, ino, sorts, serial)) &&
	       !waitq_wait(&mount->request_ended, deadline))
		continue;
	monitor_leave(&mount->monitor);
	return !unanswered;
}

static void read_requests(void *arg)
{
	struct channel_reader *reader = arg;

	while (!reader->stopping) {
		int err = read_request(reader);

		/* ENOENT: the request was interrupted before it was read. */
		if (err && err != -EAGAIN && err != -ENOENT && err != -EINTR) {
			if (err != -ENODEV && err != -ECONNABORTED)
				log_error("cannot read from /dev/fuse: %s", strerror(-err));
			daemon_request_stop();
			break;
		}
		loop_poll(reader->fd, POLLIN, NEVER);
	}
	end_fiber(reader);
}

/* A clone has its own lock in the kernel; where there can be none, a duplicate serves. */
static int own_descriptor(int session_fd)
{
	uint32_t original = session_fd;
	int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC | O_NONBLOCK);

	if (fd >= 0 && !ioctl(fd, FUSE_DEV_IOC_CLONE, &original))
		return fd;
	fd_cleanup(&fd);
	return fcntl(session_fd, F_DUPFD_CLOEXEC, 0);
}

struct channel_reader *channel_start(struct mount *mount)
{
	struct channel_reader *reader = xcalloc(1, sizeof(*reader));

	own_reader = reader;
	reader->mount = mount;
	reader->fd = reply_fd = own_descriptor(fuse_session_fd(mount->session));
	reader->spare = xmalloc(CORE_MAX_IO);
	reader->fibers = 1;
	waitq_init(&reader->fiber_ended);
	deserters_init(&reader->deserters, mount, reader->fd);
	fiber_spawn(read_requests, reader);
	return reader;
}

MAY_WAIT void channel_stop(struct channel_reader *reader)
{
	reader->stopping = true;
	loop_cancel_fd(reader->fd);
	while (reader->fibers)
		waitq_wait(&reader->fiber_ended, NEVER);
	deserters_stop(&reader->deserters);
	reply_fd = -1;
	own_reader = NULL;
	fd_cleanup(&reader->fd);
	buf_put(reader->payload);
	free(reader->spare);
	free(reader);
}
