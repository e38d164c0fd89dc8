#include "client-fuse/core/direct.h"

#include "client-fuse/core/access.h"
#include "client-fuse/core/caps.h"
#include "client-fuse/core/disk.h"
#include "client-fuse/core/fetch.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/lease.h"
#include "common/counters.h"
#include "common/stripe.h"

static MAY_WAIT ssize_t read_straight(struct core_file *file, struct range range, uint8_t *data,
				      struct lnet_memory *lent)
{
	struct node *node = file->node;
	CORE_ENTER(node->core);
	SCOPED(cap_hold) struct cap_hold hold = { 0 };
	SCOPED(pin) struct pin pin = { 0 };
	uint64_t size = 0;

	caps_await_bytes(file, range.end - range.start, &hold);
	int err = lease_pin(&pin, node, &file->caller, range, false);

	if (!err)
		err = file->lost_locks ? -EIO : file_size_up_to(file, range.end, &size);
	if (err)
		return err;
	range.end = max_u64(min_u64(range.end, size), range.start);

	const struct view *view = cache_seek(node, range.start);
	if ((view && view->node.key < range.end) || lent->refused || disk_serves(node) ||
	    fetch_range(node, &file->caller, range, data, lent) || !lease_pin_holds(&pin))
		return -EREMOTE;
	access_note(node);
	counter_add(client_direct_bytes, range.end - range.start);
	if (lent->opaque)
		counter_add(client_gpu_bytes, range.end - range.start);
	return (ssize_t)(range.end - range.start);
}

static void copy_out(void *arg, const struct iovec *parts, size_t count)
{
	uint8_t **next = arg;

	for (size_t i = 0; i < count; i++)
		*next = mempcpy(*next, parts[i].iov_base, parts[i].iov_len);
}

MAY_WAIT ssize_t core_read_into(struct core_file *file, struct range range, uint8_t *data,
				struct lnet_memory *lent)
{
	uint8_t *next = data;
	struct read_request request = { .offset = range.start,
					.size = range.end - range.start,
					.deliver = copy_out,
					.arg = &next,
					.no_more = true };

	if (request.size > CORE_MAX_IO || range.start > STRIPE_MAX_FILE_SIZE)
		return -EINVAL;
	ssize_t done = request.size ? read_straight(file, range, data, lent) : 0;
	if (done != -EREMOTE || lent->opaque)
		return done;
	int err = core_read(file, &request);
	return err ? err : next - data;
}
