/* statfs, and the attributes and the ioctls through which tools talk to the mount (proto/mount.h).
 */
#include <linux/capability.h>
#include <unistd.h>

#include "client-fuse/core/accounts.h"
#include "client-fuse/core/disk.h"
#include "client-fuse/core/find.h"
#include "client-fuse/core/rails.h"
#include "client-fuse/ops/accounts.h"
#include "client-fuse/ops/credentials.h"
#include "client-fuse/ops/handle.h"
#include "client-fuse/ops/locks.h"
#include "client-fuse/rings/rings.h"
#include "common/record.h"
#include "common/text.h"
#include "proto/figures.h"
#include "proto/mount.h"
#include "proto/ring.h"

static void op_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct mount *mount = mount_of(req);
	struct statvfs space;
	int err = core_statfs_at(mount->core, ino_from_kernel(mount, ino), &space);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_statfs(req, &space);
}

static void *report_counters(void)
{
	Sheen__CounterReport report = SHEEN__COUNTER_REPORT__INIT;
	struct counter_list counters;

	report.counters = figures_list_counters(&counters);
	report.n_counters = COUNTER_COUNT;
	return message_copy(&report.base);
}

static int report_admin(const struct mount_config *config, const struct caller *caller, void **out)
{
	Sheen__AdminReport report = SHEEN__ADMIN_REPORT__INIT;
	SCOPED(heap) char *mds = nid_list_format(&config->mds);

	/* First, since root is not root where it is squashed. */
	if (config->key.role != KEY_ADMIN)
		return -EKEYREJECTED;
	if (caller->uid && caller->uid != geteuid())
		return -EPERM;
	report.mds = mds;
	report.key_file = (char *)config->key_file;
	*out = message_copy(&report.base);
	return 0;
}

static MAY_WAIT int make_report(fuse_req_t req, fuse_ino_t ino, const char *name, void **report)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, false);
	size_t prefix = strlen(MOUNT_XATTR_STATUS);
	uint64_t first;

	if (!strcmp(name, MOUNT_XATTR_LAYOUT))
		return core_get_layout(mount->core, &caller, ino_from_kernel(mount, ino),
				       (Sheen__LayoutReport **)report);
	if (!strncmp(name, MOUNT_XATTR_STATUS, prefix) &&
	    !text_parse_number(name + prefix, &first) && first <= UINT32_MAX)
		return core_status(mount->core, first, (Sheen__StatusReply **)report);
	prefix = strlen(MOUNT_XATTR_RAILS);
	if (!strncmp(name, MOUNT_XATTR_RAILS, prefix) &&
	    !text_parse_number(name + prefix, &first) && first <= UINT32_MAX) {
		*report = core_check_rails(mount->core, first);
		return 0;
	}
	if (!strncmp(name, MOUNT_XATTR_LOCKS, strlen(MOUNT_XATTR_LOCKS)))
		return locks_report(req, ino, name + strlen(MOUNT_XATTR_LOCKS), report);
	if (!strcmp(name, MOUNT_XATTR_ADMIN))
		return report_admin(mount->config, &caller, report);
	if (strcmp(name, MOUNT_XATTR_COUNTERS) != 0)
		return accounts_report(req, ino_from_kernel(mount, ino), name, report);
	*report = report_counters();
	return 0;
}

MAY_WAIT int reports_get(fuse_req_t req, fuse_ino_t ino, const char *name,
			 ProtobufCBinaryData *value)
{
	SCOPED(message) void *report = NULL;
	int err = make_report(req, ino, name, &report);

	if (!err)
		value->data = message_pack(report, &value->len);
	return err;
}

MAY_WAIT int reports_set(fuse_req_t req, fuse_ino_t ino, const char *name,
			 const ProtobufCBinaryData *value)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	SCOPED(message) Sheen__Layout *layout = NULL;

	if (!strcmp(name, MOUNT_XATTR_PROJECT))
		return accounts_set_project(req, ino_from_kernel(mount, ino), value);
	if (strcmp(name, MOUNT_XATTR_LAYOUT) != 0)
		return -EOPNOTSUPP;
	if (value &&
	    !(layout = message_unpack(&sheen__layout__descriptor, value->data, value->len)))
		return -EINVAL;
	return core_set_layout(mount->core, &caller, ino_from_kernel(mount, ino), layout);
}

/* Puts the answer in the place of the query. */
static MAY_WAIT int find(fuse_req_t req, fuse_ino_t ino, struct mount_message *message)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, false);
	/* No user namespace maps this owner, so only capabilities over every inode count. */
	SCOPED(credentials) struct credentials credentials = credentials_of(req, UINT32_MAX);
	SCOPED(message) Sheen__FindQuery *query = NULL;
	SCOPED(message) Sheen__FindReply *reply = NULL;
	Sheen__Find request = SHEEN__FIND__INIT;

	if (message->size <= MOUNT_MESSAGE_MAX)
		query = message_unpack(&sheen__find_query__descriptor, message->bytes,
				       message->size);
	if (!query)
		return -EINVAL;
	request.ino = ino_from_kernel(mount, ino);
	request.query = query;
	request.groups = (uint32_t *)credentials.user.groups;
	request.n_groups = credentials.user.group_count;
	request.privileged = credentials_have(&credentials, CAP_DAC_READ_SEARCH) ||
			     credentials_have(&credentials, CAP_DAC_OVERRIDE);

	int err = core_find(mount->core, &caller, &request, &reply);

	if (err)
		return err;
	if (sheen__find_reply__get_packed_size(reply) > MOUNT_MESSAGE_MAX)
		return -EIO;
	message->size = sheen__find_reply__pack(reply, message->bytes);
	return 0;
}

static MAY_WAIT int migrate(fuse_req_t req, fuse_ino_t ino, const struct mount_message *message)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	SCOPED(message) Sheen__Layout *layout = NULL;

	if (message->size <= MOUNT_MESSAGE_MAX)
		layout = message_unpack(&sheen__layout__descriptor, message->bytes, message->size);
	return layout ? core_migrate(mount->core, &caller, ino_from_kernel(mount, ino), layout)
		      : -EINVAL;
}

static MAY_WAIT void prefetch(fuse_req_t req, const struct handle *handle, const void *in)
{
	struct mount_prefetch call;
	int err = handle->file && handle->readable ? 0 : -EBADF;

	memcpy(&call, in, sizeof(call));
	call.held = 0;
	if (!err && call.end - call.start > MOUNT_MAX_PREFETCH)
		err = -EINVAL;
	if (!err)
		err = core_prefetch(handle->file, (struct range){ call.start, call.end },
				    min_u64(call.wanted_since, clock_wall()), &call.held);
	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_ioctl(req, 0, &call, sizeof(call));
}

static void op_ioctl(fuse_req_t req, fuse_ino_t ino, unsigned command, void *address,
		     struct fuse_file_info *info, unsigned flags, const void *in, size_t in_size,
		     size_t room)
{
	if (command == RING_IOCTL && in_size == sizeof(struct ring_call)) {
		rings_serve_call(req, ino, info, in);
		return;
	}
	if (command == MOUNT_IOCTL_PREFETCH && in_size == sizeof(struct mount_prefetch)) {
		prefetch(req, handle_of(info), in);
		return;
	}

	bool finds = command == MOUNT_IOCTL_FIND && (flags & FUSE_IOCTL_DIR) && room == in_size;

	if ((!finds && command != MOUNT_IOCTL_MIGRATE) || in_size != sizeof(struct mount_message)) {
		fuse_reply_err(req, ENOTTY);
		return;
	}

	SCOPED(heap) struct mount_message *message = xmemdup(in, in_size);
	int err = finds ? find(req, ino, message) : migrate(req, ino, message);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_ioctl(req, 0, message,
				 finds ? sizeof(message->size) + message->size : 0);
}

void ops_add_reports(struct fuse_lowlevel_ops *ops)
{
	ops->ioctl = op_ioctl;
	ops->statfs = op_statfs;
}
