#include "client-fuse/ops/deserters.h"

#include <fcntl.h>
#include <unistd.h>

#include "client-fuse/ops/channel.h"
#include "client-fuse/ops/fate.h"
#include "client-fuse/ops/kernel_cache.h"
#include "common/offload.h"

#define LOOK_INTERVAL (100 * MSEC)
/* Each keeps a fiber. Past this many, a killed caller waits as the kernel has it. */
#define MAX_DESERTED 8192

enum effect {
	READS = 1 << 0,
	CHANGES = 1 << 1,
	LOCKS = 1 << 2,
	/* Only to follow: whatever uses the same handle. */
	HANDLE = 1 << 3,
};

/* One with no effect is never deserted. */
static const struct rule {
	uint8_t effect, follows;
	bool has_pages; /* its file's bytes may change */
} rules[] = {
	[FUSE_LOOKUP] = { .effect = READS, .follows = CHANGES },
	[FUSE_GETATTR] = { .effect = READS },
	[FUSE_READLINK] = { .effect = READS },
	[FUSE_STATFS] = { .effect = READS },
	[FUSE_GETXATTR] = { .effect = READS },
	[FUSE_LISTXATTR] = { .effect = READS },
	[FUSE_OPEN] = { .effect = READS },
	[FUSE_OPENDIR] = { .effect = READS },
	[FUSE_READ] = { .effect = READS },
	[FUSE_LSEEK] = { .effect = READS },
	[FUSE_GETLK] = { .effect = READS },
	[FUSE_IOCTL] = { .effect = READS },
	[FUSE_FSYNC] = { .effect = READS, .follows = CHANGES },
	[FUSE_FSYNCDIR] = { .effect = READS, .follows = CHANGES },
	/* These two wait in their handlers. */
	[FUSE_WRITE] = { .effect = CHANGES, .has_pages = true },
	[FUSE_SETATTR] = { .effect = CHANGES, .has_pages = true },
	[FUSE_FALLOCATE] = { .effect = CHANGES, .follows = CHANGES, .has_pages = true },
	[FUSE_COPY_FILE_RANGE] = { .effect = CHANGES, .follows = CHANGES, .has_pages = true },
	[FUSE_SETXATTR] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_REMOVEXATTR] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_CREATE] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_MKNOD] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_MKDIR] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_SYMLINK] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_LINK] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_UNLINK] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_RMDIR] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_RENAME] = { .effect = CHANGES, .follows = CHANGES },
	[FUSE_RENAME2] = { .effect = CHANGES, .follows = CHANGES },
	/* The number of a dead owner of locks soon passes to another. */
	[FUSE_SETLK] = { .effect = LOCKS, .follows = LOCKS },
	[FUSE_SETLKW] = { .effect = LOCKS, .follows = LOCKS },
	[FUSE_FLUSH] = { .effect = LOCKS, .follows = LOCKS },
	[FUSE_READDIR] = { .effect = READS, .follows = HANDLE },
	[FUSE_READDIRPLUS] = { .effect = READS, .follows = HANDLE },
	[FUSE_RELEASE] = { .follows = HANDLE },
	[FUSE_RELEASEDIR] = { .follows = HANDLE },
};

static struct rule rule_of(const struct fuse_in_header *header)
{
	const struct fuse_write_in *write = (const void *)(header + 1);

	/* A write-back has no caller. */
	if (header->opcode >= ARRAY_SIZE(rules) ||
	    (header->opcode == FUSE_WRITE && (write->write_flags & FUSE_WRITE_CACHE)))
		return (struct rule){ 0 };
	return rules[header->opcode];
}

/* The inode that it changes besides its own, or else its own. */
static uint64_t other_inode(const struct fuse_in_header *header)
{
	const void *arguments = header + 1;

	if (header->opcode == FUSE_RENAME || header->opcode == FUSE_RENAME2)
		return ((const struct fuse_rename_in *)arguments)->newdir;
	if (header->opcode == FUSE_COPY_FILE_RANGE)
		return ((const struct fuse_copy_file_range_in *)arguments)->nodeid_out;
	return header->nodeid;
}

/* Nearly every request on a handle starts with it. Another's first bytes are at worst a false
 * match. */
static uint64_t handle_named(const struct fuse_in_header *header)
{
	return header->len >= sizeof(*header) + sizeof(uint64_t) ? *(const uint64_t *)(header + 1)
								 : 0;
}

static bool uses_handle(const struct fuse_in_header *header, uint64_t handle)
{
	const void *arguments = header + 1;

	switch (header->opcode) {
	case FUSE_GETATTR:
		return ((const struct fuse_getattr_in *)arguments)->fh == handle;
	case FUSE_SETATTR:
		return ((const struct fuse_setattr_in *)arguments)->fh == handle;
	case FUSE_COPY_FILE_RANGE:
		return ((const struct fuse_copy_file_range_in *)arguments)->fh_out == handle ||
		       handle_named(header) == handle;
	default:
		return handle_named(header) == handle;
	}
}

/* What a request waits for. */
struct precedence {
	unsigned effects;
	uint64_t ino, other, handle;
};

static bool precedes(const struct fuse_in_header *header, const struct precedence *wanted)
{
	uint64_t ino = header->nodeid, other = other_inode(header);

	if (ino != wanted->ino && ino != wanted->other && other != wanted->ino &&
	    other != wanted->other)
		return false;
	return wanted->effects == HANDLE ? uses_handle(header, wanted->handle)
					 : (rule_of(header).effect & wanted->effects) != 0;
}

static bool has_deserted(const struct mount *mount, const struct precedence *wanted, uint64_t upto)
{
	list_for_each(request, &mount->deserted, struct attendance, link)
		if (request->deserted <= upto && precedes(request->header, wanted))
			return true;
	return false;
}

/* Those deserted before now, or before this fiber's request was: never itself, or a later one. */
static uint64_t last_to_follow(const struct mount *mount)
{
	list_for_each(request, &mount->deserted, struct attendance, link)
		if (request->fiber == fiber_current())
			return request->deserted - 1;
	return mount->desertions;
}

static MAY_WAIT void follow(struct mount *mount, const struct precedence *wanted)
{
	monitor_enter(&mount->monitor);
	for (uint64_t upto = last_to_follow(mount); has_deserted(mount, wanted, upto);)
		waitq_wait(&mount->deserted_ended, NEVER);
	monitor_leave(&mount->monitor);
}

MAY_WAIT void deserters_follow_changes(struct mount *mount, uint64_t ino)
{
	if (mount->deserted_count)
		follow(mount, &(struct precedence){ .effects = CHANGES, .ino = ino, .other = ino });
}

/* Tells whether the kernel was still waiting. */
static bool answer_early(const struct attendance *request, int err)
{
	const struct fuse_in_header *header = request->header;
	const struct fuse_write_in *in = (const void *)(header + 1);
	struct {
		struct fuse_out_header header;
		struct fuse_write_out write;
	} answer = { .header = { sizeof(answer.header), err, header->unique } };

	/* After a failed asynchronous write the kernel would truncate to the size that it knows. */
	if (header->opcode == FUSE_WRITE && (in->flags & O_DIRECT))
		answer.header = (struct fuse_out_header){ sizeof(answer), 0, header->unique };
	return write(request->loop->fd, &answer, answer.header.len) > 0;
}

static void desert(struct attendance *request, int err)
{
	struct mount *mount = request->loop->mount;

	monitor_enter(&mount->monitor);
	if (mount->deserted_count < MAX_DESERTED) {
		/* Counted first: the kernel's next request may reach another loop at once. */
		mount->deserted_count++;
		if (answer_early(request, err)) {
			request->deserted = ++mount->desertions;
			list_remove(&request->link);
			list_append(&mount->deserted, &request->link);
			kernel_cache_forget_locked(mount, request->fiber);
		} else {
			mount->deserted_count--;
		}
	}
	monitor_leave(&mount->monitor);
	/* The kernel interrupts no answered request, and the holder's unlock would follow this. */
	if (request->deserted && request->header->opcode == FUSE_SETLKW)
		channel_interrupt_wait(mount, request->header->unique);
}

struct inquiry {
	struct suspect {
		uint64_t serial;
		pid_t thread;
		enum fate fate;
	} * at;
	size_t count;
};

static int inquire(void *arg)
{
	const struct inquiry *inquiry = arg;

	for (size_t i = 0; i < inquiry->count; i++)
		inquiry->at[i].fate = fate_of(inquiry->at[i].thread);
	return 0;
}

static bool examines_mount_point(const struct fuse_in_header *header)
{
	return header->nodeid == FUSE_ROOT_ID &&
	       (header->opcode == FUSE_GETATTR || header->opcode == FUSE_STATFS ||
		header->opcode == FUSE_GETXATTR);
}

static MAY_WAIT void look_for_deserters(struct deserters *loop)
{
	uint64_t now = clock_now();
	size_t count = 0, next = 0;

	list_for_each(request, &loop->running, struct attendance, link)
		count += now - request->began >= LOOK_INTERVAL;
	if (!count)
		return;

	SCOPED(heap) struct suspect *suspects = xcalloc(count, sizeof(*suspects));

	/* The list is in the order of serial numbers, and so of age. */
	list_for_each(request, &loop->running, struct attendance, link)
		if (next < count)
			suspects[next++] =
				(struct suspect){ .serial = request->serial,
						  .thread = (pid_t)request->header->pid };
	offload(inquire, &(struct inquiry){ suspects, count });

	next = 0;
	list_for_each(request, &loop->running, struct attendance, link) {
		while (next < count && suspects[next].serial < request->serial)
			next++;
		if (next == count)
			break;
		if (suspects[next].fate == FATE_DYING)
			desert(request, -EINTR);
		else if (suspects[next].fate == FATE_UNMOUNTING &&
			 examines_mount_point(request->header))
			desert(request, -ENOTCONN);
	}
}

static void watch(void *arg)
{
	struct deserters *loop = arg;

	while (waitq_wait(&loop->changed, clock_now() + LOOK_INTERVAL) &&
	       !list_empty(&loop->running))
		look_for_deserters(loop);
	loop->watching = false;
	waitq_wake_all(&loop->changed);
}

void deserters_init(struct deserters *loop, struct mount *mount, int fd)
{
	*loop = (struct deserters){ .mount = mount, .fd = fd };
	list_init(&loop->running);
	waitq_init(&loop->changed);
}

MAY_WAIT void deserters_stop(struct deserters *loop)
{
	waitq_wake_all(&loop->changed);
	while (loop->watching)
		waitq_wait(&loop->changed, NEVER);
}

MAY_WAIT void deserters_begin(struct deserters *loop, struct attendance *request,
			      const struct fuse_in_header *header)
{
	struct rule rule = rule_of(header);

	*request = (struct attendance){ .loop = loop,
					.header = header,
					.fiber = fiber_current(),
					.serial = ++loop->serial,
					.began = clock_now() };
	list_init(&request->link);
	/* The kernel gives no id for a thread in a PID namespace that this one cannot see. */
	if (rule.effect && header->pid) {
		list_append(&loop->running, &request->link);
		if (!loop->watching)
			fiber_spawn(watch, loop);
		loop->watching = true;
	}
	if (rule.follows && loop->mount->deserted_count)
		follow(loop->mount,
		       &(struct precedence){ rule.follows, header->nodeid, other_inode(header),
					     handle_named(header) });
}

MAY_WAIT void deserters_end(struct attendance *request)
{
	const struct fuse_in_header *header = request->header;
	struct mount *mount = request->loop->mount;

	if (!request->deserted) {
		list_remove(&request->link);
		return;
	}

	/* The kernel believes that nothing happened. */
	if (rule_of(header).has_pages)
		kernel_cache_drop_data(mount, other_inode(header), RANGE_ALL);
	if (rule_of(header).effect == CHANGES) {
		kernel_cache_drop_attributes(mount, ino_from_kernel(mount, header->nodeid));
		kernel_cache_drop_attributes(mount, ino_from_kernel(mount, other_inode(header)));
	}
	monitor_enter(&mount->monitor);
	list_remove(&request->link);
	mount->deserted_count--;
	waitq_wake_all(&mount->deserted_ended);
	monitor_leave(&mount->monitor);
}

bool deserters_include_caller(void *arg)
{
	struct mount *mount = arg;
	bool found = false;

	if (!mount->deserted_count)
		return false;
	monitor_enter(&mount->monitor);
	list_for_each(request, &mount->deserted, struct attendance, link)
		found |= request->fiber == fiber_current();
	monitor_leave(&mount->monitor);
	return found;
}
