#include "client-fuse/ops/channel.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/daemon.h"
#include "common/log.h"
#include "common/loop.h"

/* A write's data starts after these, so reading them apart puts the data on a page of the pool. */
#define HEAD_SIZE (sizeof(struct fuse_in_header) + sizeof(struct fuse_write_in))
/* A smaller write is copied, for keeping its whole buffer would waste the cache. */
#define KEEP_WRITES_FROM (CORE_MAX_IO / 4)
#define BACKGROUND_REQUESTS 256
#define WANTED_FLAGS (FUSE_PARALLEL_DIROPS | FUSE_HANDLE_KILLPRIV_V2)

/* FUSE_DIRECT_IO_ALLOW_MMAP of Linux 6.6, in the second word of flags. */
#define ALLOW_DIRECT_MMAP (1U << 4)

struct channel_reader {
	struct mount *mount;
	int fd;
	bool stopping;
	unsigned fibers;
	struct waitq fiber_ended;
	struct buf *payload;
	uint8_t *spare; /* in its place while the pool is short */
};

struct request {
	struct channel_reader *reader;
	struct buf *payload;
	size_t size;
	_Alignas(8) uint8_t bytes[];
};

/* A reply must go to the descriptor that its request came from. Notifications may use any. */
static _Thread_local int reply_fd = -1;
static _Thread_local const struct request *dispatching;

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
	connection->congestion_threshold = BACKGROUND_REQUESTS;
	connection->time_gran = 1;
}

static void end_fiber(struct channel_reader *reader)
{
	reader->fibers--;
	waitq_wake_all(&reader->fiber_ended);
}

static void dispatch(void *arg)
{
	SCOPED(heap) struct request *request = arg;
	struct fuse_buf buf = { .mem = request->bytes, .size = request->size };

	dispatching = request;
	fuse_session_process_buf(request->reader->mount->session, &buf);
	dispatching = NULL;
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

static int read_request(struct channel_reader *reader)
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
		    size >= HEAD_SIZE + KEEP_WRITES_FROM;
	size_t copied = keep ? HEAD_SIZE : size;
	struct request *request = xmalloc(sizeof(*request) + copied);

	*request = (struct request){ reader, keep ? reader->payload : NULL, size };
	memcpy(request->bytes, &head, min_u64(copied, HEAD_SIZE));
	if (copied > HEAD_SIZE)
		memcpy(request->bytes + HEAD_SIZE, rest, copied - HEAD_SIZE);
	if (keep)
		reader->payload = NULL;
	reader->fibers++;
	fiber_spawn(dispatch, request);
	return 0;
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

	reader->mount = mount;
	reader->fd = reply_fd = own_descriptor(fuse_session_fd(mount->session));
	reader->spare = xmalloc(CORE_MAX_IO);
	reader->fibers = 1;
	waitq_init(&reader->fiber_ended);
	fiber_spawn(read_requests, reader);
	return reader;
}

MAY_WAIT void channel_stop(struct channel_reader *reader)
{
	reader->stopping = true;
	loop_cancel_fd(reader->fd);
	while (reader->fibers)
		waitq_wait(&reader->fiber_ended, NEVER);
	reply_fd = -1;
	fd_cleanup(&reader->fd);
	buf_put(reader->payload);
	free(reader->spare);
	free(reader);
}
