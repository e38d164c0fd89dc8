/* statfs, and the extended attributes through which tools talk to the mount (proto/mount.h). */
#include <unistd.h>

#include "client-fuse/ops/locks.h"
#include "common/counters.h"
#include "common/record.h"
#include "common/text.h"
#include "proto/mount.h"

static void op_statfs(fuse_req_t req, fuse_ino_t ino)
{
	struct statvfs space;
	int err = core_statfs(mount_of(req)->core, &space);

	if (err)
		fuse_reply_err(req, -err);
	else
		fuse_reply_statfs(req, &space);
}

static void *report_counters(void)
{
	Sheen__CounterReport report = SHEEN__COUNTER_REPORT__INIT;
	Sheen__Counter counters[COUNTER_COUNT], *pointers[COUNTER_COUNT];

	for (size_t i = 0; i < COUNTER_COUNT; i++) {
		sheen__counter__init(pointers[i] = &counters[i]);
		counters[i].name = (char *)counter_names[i];
		counters[i].value = counter_values[i];
	}
	report.counters = pointers;
	report.n_counters = COUNTER_COUNT;
	return message_copy(&report.base);
}

static int report_admin(const struct mount_config *config, const struct caller *caller, void **out)
{
	Sheen__AdminReport report = SHEEN__ADMIN_REPORT__INIT;
	SCOPED(heap) char *mds = nid_list_format(&config->mds);

	if (caller->uid && caller->uid != geteuid())
		return -EPERM;
	if (config->key.role != KEY_ADMIN)
		return -EKEYREJECTED;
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
	if (!strncmp(name, MOUNT_XATTR_LOCKS, strlen(MOUNT_XATTR_LOCKS)))
		return locks_report(req, ino, name + strlen(MOUNT_XATTR_LOCKS), report);
	if (!strcmp(name, MOUNT_XATTR_ADMIN))
		return report_admin(mount->config, &caller, report);
	if (strcmp(name, MOUNT_XATTR_COUNTERS) != 0)
		return -EOPNOTSUPP;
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
	struct caller caller = caller_of(req, false);
	SCOPED(message) Sheen__Layout *layout = NULL;

	if (strcmp(name, MOUNT_XATTR_LAYOUT) != 0)
		return -EOPNOTSUPP;
	if (value && !(layout = sheen__layout__unpack(NULL, value->len, value->data)))
		return -EINVAL;
	return core_set_layout(mount->core, &caller, ino_from_kernel(mount, ino), layout);
}

void ops_add_reports(struct fuse_lowlevel_ops *ops)
{
	ops->statfs = op_statfs;
}
