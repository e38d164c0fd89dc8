#include "client-fuse/ops/accounts.h"

#include <linux/capability.h>
#include <unistd.h>

#include "client-fuse/core/accounts.h"
#include "client-fuse/ops/credentials.h"
#include "common/record.h"
#include "common/text.h"
#include "proto/mount.h"

/* Root, or whoever has mounted with an admin key. */
static bool is_privileged(const struct mount *mount, const struct credentials *credentials,
			  const struct caller *caller)
{
	return (!caller->uid && credentials_have(credentials, CAP_FOWNER)) ||
	       (mount->config->key.role == KEY_ADMIN && caller->uid && caller->uid == geteuid());
}

static MAY_WAIT int report_quota(fuse_req_t req, uint64_t ino, const char *text, bool list,
				 void **report)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, false);
	/* No user namespace maps this owner, so only capabilities over every inode count. */
	SCOPED(credentials) struct credentials credentials = credentials_of(req, UINT32_MAX);
	Sheen__GetQuota request = SHEEN__GET_QUOTA__INIT;
	uint64_t account;

	if (text_parse_number(text, &account) || account >> 32 > UINT8_MAX)
		return -EINVAL;
	request.ino = ino;
	request.kind = (Sheen__AccountKind)(account >> 32);
	request.id = (uint32_t)account;
	request.list = list;
	request.privileged = is_privileged(mount, &credentials, &caller);
	request.groups = (uint32_t *)credentials.user.groups;
	request.n_groups = credentials.user.group_count;
	return core_get_quota(mount->core, &caller, &request, (Sheen__GetQuotaReply **)report);
}

/* The kernel checks nothing for these attributes. */
static MAY_WAIT int report_totals(fuse_req_t req, uint64_t ino, void **report)
{
	struct core *core = mount_of(req)->core;
	struct caller caller = caller_of(req, false);
	struct attributes attributes;
	int err = core_getattr(core, &caller, ino, &attributes);

	if (!err && S_ISDIR(attributes.stat.st_mode) && !caller_may(req, &attributes.stat, R_OK))
		err = -EACCES;
	return err ? err : core_get_totals(core, &caller, ino, (Sheen__GetTotalsReply **)report);
}

MAY_WAIT int accounts_report(fuse_req_t req, uint64_t ino, const char *name, void **report)
{
	struct core *core = mount_of(req)->core;
	struct caller caller = caller_of(req, false);

	if (!strncmp(name, MOUNT_XATTR_QUOTA, strlen(MOUNT_XATTR_QUOTA)))
		return report_quota(req, ino, name + strlen(MOUNT_XATTR_QUOTA), false, report);
	if (!strncmp(name, MOUNT_XATTR_QUOTAS, strlen(MOUNT_XATTR_QUOTAS)))
		return report_quota(req, ino, name + strlen(MOUNT_XATTR_QUOTAS), true, report);
	if (!strcmp(name, MOUNT_XATTR_TOTALS))
		return report_totals(req, ino, report);
	if (!strcmp(name, MOUNT_XATTR_SPACE))
		return core_get_space(core, ino, (Sheen__GetSpaceReply **)report);
	if (!strcmp(name, MOUNT_XATTR_PROJECT))
		return core_get_project(core, &caller, ino, (Sheen__Project **)report);
	return -EOPNOTSUPP;
}

MAY_WAIT int accounts_set_project(fuse_req_t req, uint64_t ino, const ProtobufCBinaryData *value)
{
	struct mount *mount = mount_of(req);
	struct caller caller = caller_of(req, true);
	SCOPED(credentials) struct credentials credentials = credentials_of(req, UINT32_MAX);
	SCOPED(message)
	Sheen__Project *project =
		value ? message_unpack(&sheen__project__descriptor, value->data, value->len) : NULL;

	if (!is_privileged(mount, &credentials, &caller))
		return -EPERM;
	return project ? core_set_project(mount->core, &caller, ino, project) : -EINVAL;
}
