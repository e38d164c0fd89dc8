/* The life of rings, and of their buffers and files. */
#include <fcntl.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include "client-fuse/rings/state.h"
#include "common/counters.h"
#include "common/log.h"

/* With the fibers' stacks, these keep the daemon well below vm.max_map_count. */
#define MAX_RINGS 4096
#define MAX_BUFFERS 16384
#define MAX_USER_BUFFERS 4096
/* GPU memory costs only addresses here. */
#define OPAQUE_DISCOUNT 64

#define OOM_SCORE "-900"

struct rings *rings_create(struct mount *mount)
{
	struct rings *rings = xcalloc(1, sizeof(*rings));
	struct sysinfo machine = { 0 };

	sysinfo(&machine);
	rings->mount = mount;
	rings->most_bytes = (uint64_t)machine.totalram * machine.mem_unit / 2;
	monitor_init(&rings->monitor);
	flows_init(&rings->jobs, sizeof(struct ring_job));
	waitq_init(&rings->ended);

	/* Processes' buffers count as this daemon's memory too, and must not get it killed. */
	SCOPED(fd) int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);
	if (score < 0 || write(score, OOM_SCORE, strlen(OOM_SCORE)) < 0)
		log_debug("cannot lower oom_score_adj: %m");
	return rings;
}

void rings_add_loop(struct rings *rings)
{
	monitor_enter(&rings->monitor);
	rings->loops = xrealloc(rings->loops, (rings->loop_count + 1) * sizeof(void *));
	rings->loops[rings->loop_count++] = loop_current();
	monitor_leave(&rings->monitor);
}

static void begin_closing(struct user_ring *ring)
{
	ring->closing = true;
	waitq_wake_all(&ring->bell);
}

void rings_stop(struct rings *rings)
{
	monitor_enter(&rings->monitor);
	rings->stopping = true;
	for (struct tree_node *at = tree_first(&rings->open); at; at = tree_next(at))
		begin_closing(tree_item(at, struct user_ring, node));
	monitor_leave(&rings->monitor);
}

MAY_WAIT void rings_await(struct rings *rings)
{
	monitor_enter(&rings->monitor);
	while (rings->used.rings)
		waitq_wait(&rings->ended, NEVER);
	monitor_leave(&rings->monitor);
}

void rings_destroy(struct rings *rings)
{
	flows_cleanup(&rings->jobs);
	free(rings->loops);
	free(rings);
}

static void put_ring(struct user_ring *ring)
{
	if (!--ring->references)
		free(ring);
}

void rings_abandon(struct user_ring *ring)
{
	if (!ring)
		return;
	struct monitor *monitor = &ring->rings->monitor;

	monitor_enter(monitor);
	begin_closing(ring);
	put_ring(ring);
	monitor_leave(monitor);
}

/* NULL past a bound. */
static struct ring_user *admit_ring(struct rings *rings, uint32_t uid)
{
	struct ring_user *user =
		tree_item(tree_find(&rings->users, uid, 0), struct ring_user, node);

	if (rings->stopping || rings->used.rings == MAX_RINGS ||
	    (user && user->used.rings >= rings->mount->settings->client_rings))
		return NULL;
	if (!user) {
		user = xcalloc(1, sizeof(*user));
		user->node.key = uid;
		tree_insert(&rings->users, &user->node);
	}
	user->used.rings++;
	rings->used.rings++;
	return user;
}

static void dismiss_ring(struct rings *rings, struct ring_user *user)
{
	if (!--user->used.rings) {
		tree_remove(&rings->users, &user->node);
		free(user);
	}
	rings->used.rings--;
	waitq_wake_all(&rings->ended);
}

static bool charge_buffer(struct user_ring *ring, uint64_t bytes)
{
	struct rings *rings = ring->rings;
	struct allowance *user = &ring->user->used;

	monitor_enter(&rings->monitor);
	bool fits = user->buffers < MAX_USER_BUFFERS && rings->used.buffers < MAX_BUFFERS &&
		    bytes <= rings->most_bytes - user->bytes;
	if (fits) {
		user->buffers++;
		user->bytes += bytes;
		rings->used.buffers++;
	}
	monitor_leave(&rings->monitor);
	return fits;
}

static void refund_buffer(struct user_ring *ring, uint64_t bytes)
{
	monitor_enter(&ring->rings->monitor);
	ring->user->used.buffers--;
	ring->user->used.bytes -= bytes;
	ring->rings->used.buffers--;
	monitor_leave(&ring->rings->monitor);
}

static MAY_WAIT int make_buffer(struct user_ring *ring, fuse_req_t req,
				const struct ring_call *call, struct item **out)
{
	bool opaque = call->flags & RING_OPAQUE;
	struct item item = { .charge = opaque ? call->size / OPAQUE_DISCOUNT : call->size };

	if (!call->size)
		return -EINVAL;
	if (opaque && !counter_values[COUNTER_net_verbs_connections])
		return -EREMOTE;
	if (!charge_buffer(ring, item.charge))
		return -ENOMEM;
	int err = memory_map(&item, req, call->fd, call->size, opaque);
	if (err)
		refund_buffer(ring, item.charge);
	else
		*out = xmemdup(&item, sizeof(item));
	return err;
}

static MAY_WAIT void free_item(struct user_ring *ring, struct item *item)
{
	if (item->handle) {
		handle_close(item->handle);
	} else {
		memory_unmap(item);
		refund_buffer(ring, item->charge);
	}
	free(item);
}

static MAY_WAIT int flush_item(const struct item *item)
{
	return item->handle && item->written ? core_flush(item->handle->file) : 0;
}

static uint32_t add_item(struct user_ring *ring, struct item *item)
{
	monitor_enter(&ring->rings->monitor);
	do
		item->node.key = ++ring->last_item;
	while (tree_find(&ring->items, item->node.key, 0));
	uint32_t number = ring->last_item;
	tree_insert(&ring->items, &item->node);
	monitor_leave(&ring->rings->monitor);
	return number;
}

struct item *rings_use_item(struct user_ring *ring, uint32_t number, bool file)
{
	monitor_enter(&ring->rings->monitor);
	struct item *item = tree_item(tree_find(&ring->items, number, 0), struct item, node);
	if (item && (item->handle != NULL) != file)
		item = NULL;
	if (item)
		item->uses++;
	monitor_leave(&ring->rings->monitor);
	return item;
}

void rings_drop_item(struct user_ring *ring, struct item *item)
{
	if (!item)
		return;
	monitor_enter(&ring->rings->monitor);
	if (!--item->uses)
		waitq_wake_all(&ring->changed);
	monitor_leave(&ring->rings->monitor);
}

MAY_WAIT void rings_end(struct user_ring *ring)
{
	struct rings *rings = ring->rings;
	struct item *item;

	monitor_enter(&rings->monitor);
	begin_closing(ring);
	tree_remove(&rings->open, &ring->node);
	while (ring->calls || ring->shares)
		waitq_wait(&ring->changed, NEVER);
	bool awaited = ring->awaited;
	monitor_leave(&rings->monitor);

	while ((item = tree_item(tree_first(&ring->items), struct item, node))) {
		int err = awaited ? flush_item(item) : 0;

		ring->err = ring->err ? ring->err : err;
		tree_remove(&ring->items, &item->node);
		free_item(ring, item);
	}
	free_item(ring, ring->shared);

	monitor_enter(&rings->monitor);
	dismiss_ring(rings, ring->user);
	ring->job->flow.pins--;
	ring->ended = true;
	waitq_wake_all(&ring->changed);
	put_ring(ring);
	monitor_leave(&rings->monitor);
}

static void start_serving(struct loop_task *task)
{
	fiber_spawn(serve_ring, container_of(task, struct user_ring, start));
}

static int publish_ring(struct user_ring *ring, struct handle *directory)
{
	struct rings *rings = ring->rings;

	if (rings->stopping || directory->ring)
		return -EBUSY;
	directory->ring = ring;
	tree_insert(&rings->open, &ring->node);
	loop_post(rings->loops[rings->next_loop++ % rings->loop_count], &ring->start);
	return 0;
}

static struct user_ring *new_ring(struct rings *rings, struct ring_call *call)
{
	struct user_ring *ring = xcalloc(1, sizeof(*ring));

	random_bytes(call->token, sizeof(call->token));
	ring->node.key = call->token[0];
	ring->node.subkey = call->token[1];
	ring->rings = rings;
	ring->references = 2; /* its fiber's, and its directory's */
	ring->entries = call->count;
	ring->start.run = start_serving;
	waitq_init(&ring->bell);

	waitq_init(&ring->changed);
	return ring;
}

static MAY_WAIT int open_ring(fuse_req_t req, struct handle *directory, struct ring_call *call)
{
	struct rings *rings = mount_of(req)->rings;

	if (!rings->mount->settings->client_rings)
		return -ENOTTY;
	if (directory->file || !call->count || call->count > RING_MAX_ENTRIES ||
	    (call->count & (call->count - 1)) || call->flags)
		return -EINVAL;
	SCOPED(heap) struct user_ring *ring = new_ring(rings, call);
	struct caller caller = caller_of(req, true);
	struct flow_name job = flow_name(caller.uid, caller.job, 0, false);

	monitor_enter(&rings->monitor);
	ring->user = admit_ring(rings, fuse_req_ctx(req)->uid);
	monitor_leave(&rings->monitor);
	if (!ring->user)
		return -EMFILE;

	call->size = ring_size(ring->entries);
	int err = make_buffer(ring, req, call, &ring->shared);
	if (!err) {
		ring->memory = (struct ring_memory *)ring->shared->memory.base;
		monitor_enter(&rings->monitor);
		ring->job = flows_get(&rings->jobs, &job);
		err = publish_ring(ring, directory);
		ring->job->flow.pins += !err;
		monitor_leave(&rings->monitor);
		if (!err) {
			ring = NULL;
			return 0;
		}
		free_item(ring, ring->shared);
	}
	monitor_enter(&rings->monitor);
	dismiss_ring(rings, ring->user);
	monitor_leave(&rings->monitor);
	return err;
}

static MAY_WAIT int close_ring(struct rings *rings, struct handle *directory)
{
	monitor_enter(&rings->monitor);
	struct user_ring *ring = directory->ring;
	if (ring) {
		ring->awaited = true;
		begin_closing(ring);
	}
	while (ring && !ring->ended)
		waitq_wait(&ring->changed, NEVER);
	monitor_leave(&rings->monitor);
	return ring ? ring->err : -EINVAL;
}

static int enter(struct user_ring *ring)
{
	monitor_enter(&ring->rings->monitor);
	ring->rung = true;
	waitq_wake_all(&ring->bell);

	monitor_leave(&ring->rings->monitor);
	return 0;
}

static MAY_WAIT int add_buffer(struct user_ring *ring, fuse_req_t req, struct ring_call *call)
{
	struct item *item = NULL;
	int err = make_buffer(ring, req, call, &item);

	if (!err)
		call->item = add_item(ring, item);
	return err;
}

static int add_file(struct user_ring *ring, fuse_req_t req, struct handle *handle,
		    struct ring_call *call)
{
	if (!handle->file)
		return -EISDIR;
	monitor_enter(&ring->rings->monitor);
	bool fits = ring->file_count < RING_MAX_FILES;
	ring->file_count += fits;
	monitor_leave(&ring->rings->monitor);
	if (!fits)
		return -EMFILE;

	struct item item = { .handle = handle_get(handle),
			     .opener = *fuse_req_ctx(req),
			     .append = call->flags & RING_APPEND };
	call->item = add_item(ring, xmemdup(&item, sizeof(item)));
	return 0;
}

static MAY_WAIT int remove_item(struct user_ring *ring, uint32_t number)
{
	monitor_enter(&ring->rings->monitor);
	struct item *item = tree_item(tree_find(&ring->items, number, 0), struct item, node);
	if (item) {
		tree_remove(&ring->items, &item->node);
		while (item->uses)
			waitq_wait(&ring->changed, NEVER);
		ring->file_count -= item->handle != NULL;
	}
	monitor_leave(&ring->rings->monitor);
	if (!item)
		return -EBADF;

	int err = flush_item(item);
	free_item(ring, item);
	return err;
}

static MAY_WAIT int use_ring(struct user_ring *ring, fuse_req_t req, uint64_t ino,
			     struct handle *handle, struct ring_call *call)
{
	switch (call->verb) {
	case RING_ENTER:
		return enter(ring);
	case RING_ADD_BUFFER:
		return add_buffer(ring, req, call);
	case RING_ADD_FILE:
		return add_file(ring, req, handle, call);
	case RING_REMOVE:
		return remove_item(ring, call->item);
	case RING_READ_FILES:
		return handle->file ? -ENOTDIR : whole_files_read(ring, req, ino, call);
	default:
		return -EINVAL;
	}
}

static MAY_WAIT int find_and_use(fuse_req_t req, uint64_t ino, struct handle *handle,
				 struct ring_call *call)
{
	struct rings *rings = mount_of(req)->rings;
	bool slow = call->verb == RING_ADD_BUFFER || call->verb == RING_READ_FILES;

	monitor_enter(&rings->monitor);
	struct user_ring *ring = tree_item(tree_find(&rings->open, call->token[0], call->token[1]),
					   struct user_ring, node);
	int err = !ring || ring->closing ? -EPIPE : slow && ring->slow_call ? -EBUSY : 0;
	if (!err) {
		ring->calls++;
		ring->slow_call |= slow;
		monitor_leave(&rings->monitor);
		err = use_ring(ring, req, ino, handle, call);
		monitor_enter(&rings->monitor);
		ring->slow_call &= !slow;
		if (!--ring->calls && ring->closing)
			waitq_wake_all(&ring->changed);
	}
	monitor_leave(&rings->monitor);
	return err;
}

MAY_WAIT void rings_serve_call(fuse_req_t req, fuse_ino_t ino, struct fuse_file_info *info,
			       const void *in)
{
	struct mount *mount = mount_of(req);
	struct ring_call call;
	int err;

	memcpy(&call, in, sizeof(call));
	if (call.version != RING_VERSION)
		err = -EPROTONOSUPPORT;
	else if (call.verb == RING_OPEN)
		err = open_ring(req, handle_of(info), &call);
	else if (call.verb == RING_CLOSE)
		err = close_ring(mount->rings, handle_of(info));
	else
		err = find_and_use(req, ino_from_kernel(mount, ino), handle_of(info), &call);
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_ioctl(req, 0, &call, sizeof(call));
}
