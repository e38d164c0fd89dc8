/* Truncating, punching and allocating. */
#include "client-fuse/core/extents.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/privileges.h"
#include "client-fuse/core/quota.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/session.h"
#include "common/stripe.h"

struct cut {
	enum opcode opcode;
	void *request;
	Sheen__Version version; /* the request points to it */
	struct range range;
	/* Of a punch. */
	struct core_file *file;
	const struct writer *writer;
};

static MAY_WAIT int pin_for_file(struct pin *pin, struct core_file *file,
				 const struct writer *writer, struct range range)
{
	int err = privileges_pin_for_write(pin, file, writer, range);

	return !err && file->lost_locks ? -EIO : err;
}

static MAY_WAIT int cut_pinned(struct pin *pin, const struct caller *caller, struct cut *cut)
{
	struct node *node = pin->node;
	struct core *core = node->core;

	while (node->pins.next != node->pins.prev)
		waitq_wait(&node->changed, NEVER);
	log_await_node(node);
	flush_node(node);
	if (!lease_pin_holds(pin))
		return -EIO;
	cache_drop(node, cut->range, true);

	sheen__version__init(&cut->version);
	cut->version.epoch = node->write_epoch;
	cut->version.grant = node->write_grant;
	cut->version.counter = ++core->write_counter;

	bool had_data = usage_stored(node) > 0;
	int err = node_call(
		core, caller,
		&(struct node_call){ cut->opcode, cut->request, .flags = CALL_ONCE | CALL_LEASED });

	if (err || !had_data)
		return err;

	/* The answer dates from before the OSTs said what is left. */
	Sheen__Getattr recount = SHEEN__GETATTR__INIT;

	recount.ino = node->node.key;
	return node_call(core, caller,
			 &(struct node_call){ .opcode = OP_GETATTR, .request = &recount });
}

/* A cut takes the whole file, so that no write is both older than it and still to be made. */
static MAY_WAIT int make_cut(struct node *node, const struct caller *caller, struct cut *cut)
{
	struct core *core = node->core;
	SCOPED(pin) struct pin pin = { 0 };

	/* Each waits for its OSTs with an urgent credit, which commits of other files need too. */
	while (core->truncations >= core->settings->net_credits / 4)
		waitq_wait(&core->truncation_ended, NEVER);
	core->truncations++;
	mutex_lock(&node->resizing);
	int err = cut->file ? pin_for_file(&pin, cut->file, cut->writer, RANGE_ALL)
			    : lease_pin(&pin, node, caller, RANGE_ALL, true);

	if (!err) {
		node->truncating = true;
		err = cut_pinned(&pin, caller, cut);
		node->truncating = false;
	}
	mutex_unlock(&node->resizing);
	core->truncations--;
	waitq_wake_one(&core->truncation_ended);
	return err;
}

MAY_WAIT int file_truncate(struct node *node, const struct caller *caller, uint64_t size)
{
	Sheen__Truncate request = SHEEN__TRUNCATE__INIT;
	struct cut cut = { OP_TRUNCATE, &request, .range = { size, RANGE_END } };

	request.ino = node->node.key;
	request.size = size;
	request.version = &cut.version;

	int err = quota_await_size(node, caller, size);

	return err ? err : make_cut(node, caller, &cut);
}

static MAY_WAIT int write_zeros(struct core_file *file, const struct allocation *allocation)
{
	SCOPED(heap) void *zeros = xcalloc(CORE_MAX_IO, 1);
	SCOPED(pin) struct pin pin = { 0 };
	struct node *node = file->node;
	struct write_request request = { .offset = allocation->range.start, .data = zeros };
	uint64_t errors = node->errors;
	ssize_t done = pin_for_file(&pin, file, allocation->writer, allocation->range);

	for (; done >= 0 && request.offset < allocation->range.end; request.offset += done) {
		request.size = min_u64(allocation->range.end - request.offset, CORE_MAX_IO);
		done = flush_throttle(file, request.size);
		if (!done)
			done = file_write(file, &pin, &request);
	}
	flush_node(node);
	if (done < 0)
		return (int)done;
	return node->errors == errors ? 0 : node->error;
}

static MAY_WAIT int punch(struct core_file *file, const struct allocation *allocation)
{
	Sheen__Punch request = SHEEN__PUNCH__INIT;
	struct cut cut = { OP_PUNCH, &request, .range = allocation->range, .file = file,
			   .writer = allocation->writer };

	request.ino = file->node->node.key;
	request.start = cut.range.start;
	request.end = cut.range.end;
	request.extend = !allocation->keep_size;
	request.version = &cut.version;
	int err = make_cut(file->node, &file->caller, &cut);

	return err == -E2BIG ? write_zeros(file, allocation) : err;
}

/* It is a write of no bytes, so it takes no more of the file from other writers than one would. */
static MAY_WAIT int extend(struct core_file *file, const struct allocation *allocation)
{
	struct node *node = file->node;
	SCOPED(pin) struct pin pin = { 0 };
	uint64_t end = allocation->range.end, errors = node->errors;
	int err = flush_throttle(file, 0);

	if (!err)
		err = pin_for_file(&pin, file, allocation->writer, (struct range){ end - 1, end });
	if (err)
		return err;
	flush_note_write(node, allocation->keep_size ? 0 : end);
	flush_node(node);
	return node->errors == errors ? 0 : node->error;
}

/* All that the file has may lie in the range already. */
static MAY_WAIT int check_space(struct core_file *file, struct range range)
{
	struct core *core = file->node->core;
	struct attributes attributes;
	struct statvfs space;
	int err = core_file_getattr(file, &attributes);

	if (!err)
		err = core_statfs(core, &space);
	if (err)
		return err;

	uint64_t length = range.end - range.start;

	length -= min_u64(length, (uint64_t)attributes.stat.st_blocks * 512);
	return length / space.f_frsize > space.f_bavail ? -ENOSPC : 0;
}

static int check_range(struct range range)
{
	if (range.start >= range.end)
		return -EINVAL;
	return range.end > STRIPE_MAX_FILE_SIZE ? -EFBIG : 0;
}

MAY_WAIT int core_await_space(struct core_file *file, struct range range)
{
	struct core *core = file->node->core;
	struct room_search search = { 0 };
	int err = check_range(range);

	if (err)
		return err;
	for (;;) {
		err = check_space(file, range);

		CORE_ENTER(core);
		if (err != -ENOSPC || !room_seek(&search, core, 0))
			return err;
	}
}

MAY_WAIT int core_allocate(struct core_file *file, const struct allocation *allocation)
{
	int err = check_range(allocation->range);

	CORE_ENTER(file->node->core);
	if (!err && !allocation->keep_size)
		err = quota_await_size(file->node, &file->caller, allocation->range.end);
	if (err)
		return err;
	return allocation->punch ? punch(file, allocation) : extend(file, allocation);
}
