/* Layouts, status, space and accounts: what tools ask a mount. */
#include "client-fuse/core/accounts.h"
#include "client-fuse/core/find.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/trouble.h"
#include "proto/mount.h"

/* So that a page of them fits an extended attribute, whatever their NIDs. */
#define TARGETS_PER_PAGE 10
/* A report says that a server is down, where other calls would wait for it. */
#define REPORT_PATIENCE (3 * SEC)
#define STATFS_BLOCK 4096

static MAY_WAIT int fill_indexes(struct core *core, Sheen__Component *component)
{
	/* For protected shards, it matters whether their targets are lost by now. */
	uint64_t known_since = component_is_protected(component) ? clock_now() : 0;

	if (!component_has_objects(component))
		return 0;

	free(component->indexes);
	component->indexes = xcalloc(component->n_targets, sizeof(*component->indexes));
	component->n_indexes = component->n_targets;
	for (size_t i = 0; i < component->n_targets; i++) {
		component->indexes[i] = UINT32_MAX;
		if (!component->targets[i])
			continue;

		struct target *target = target_get(core, component->targets[i]);
		int err = target->known && target->looked_up_at >= known_since
				  ? 0
				  : target_look_up(target);

		if (err)
			return err;
		component->indexes[i] = target->index;
		if (target->replaced && component_is_protected(component))
			shard_set_state(component, i, MOUNT_SHARD_LOST);
	}
	return 0;
}

MAY_WAIT int core_get_layout(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__LayoutReport **out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	SCOPED(message) Sheen__Layout *layout = NULL;
	Sheen__GetDefaultLayout request = SHEEN__GET_DEFAULT_LAYOUT__INIT;
	Sheen__LayoutReport report = SHEEN__LAYOUT_REPORT__INIT;
	struct attributes attributes;

	request.ino = ino;
	log_await_node(node);

	int err = node_getattr(node, caller, &attributes);

	/* The states of shards change with no recall. */
	if (!err && S_ISREG(node->record->mode) && layout_is_protected(node->record->layout))
		err = trouble_refresh(node);
	if (err)
		return err;
	report.inherited = !node->record->layout;
	if (!report.inherited)
		layout = message_copy(&node->record->layout->base);
	else if (S_ISDIR(node->record->mode))
		err = session_call(core, caller, OP_DEFAULT_LAYOUT, &request, 0, &layout);
	else
		err = -ENODATA;

	for (size_t i = 0; !err && i < layout->n_components; i++)
		err = fill_indexes(core, layout->components[i]);
	if (err)
		return err;
	report.layout = layout;
	*out = message_copy(&report.base);
	return 0;
}

static MAY_WAIT int call_as_owner(struct core *core, const struct caller *caller, uint64_t ino,
				  struct node_call *call)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	struct attributes attributes;
	int err = node_getattr(node, caller, &attributes);

	if (err)
		return err;
	return caller->uid && caller->uid != attributes.stat.st_uid ? -EPERM
								    : node_call(core, caller, call);
}

MAY_WAIT int core_set_layout(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__Layout *layout)
{
	Sheen__SetLayout request = SHEEN__SET_LAYOUT__INIT;

	request.ino = ino;
	request.layout = layout;
	return call_as_owner(core, caller, ino,
			     &(struct node_call){ OP_SET_LAYOUT, &request, .flags = CALL_ONCE });
}

MAY_WAIT int core_migrate(struct core *core, const struct caller *caller, uint64_t ino,
			  Sheen__Layout *layout)
{
	Sheen__Migrate request = SHEEN__MIGRATE__INIT;

	request.ino = ino;
	request.layout = layout;
	return call_as_owner(core, caller, ino,
			     &(struct node_call){ .opcode = OP_MIGRATE, .request = &request });
}

MAY_WAIT int core_find(struct core *core, const struct caller *caller, Sheen__Find *request,
		       Sheen__FindReply **out)
{
	CORE_ENTER(core);

	return session_call(core, caller, OP_FIND, request, 0, out);
}

struct probe {
	struct core *core;
	Sheen__Target *entry;
};

static MAY_WAIT int probe_target(void *arg)
{
	const struct probe *probe = arg;
	Sheen__Target *entry = probe->entry;

	CORE_ENTER(probe->core);
	struct target *target = target_learn(probe->core, entry);
	Sheen__Context context = core_context(probe->core, NULL);
	Sheen__Address address = target_address(target);
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	struct lnet_call call = { .opcode = OP_STATFS,
				  .request = &request.base,
				  .deadline = clock_now() + REPORT_PATIENCE };

	if (entry->state == SHEEN__TARGET_STATE__TARGET_STATE_FAILED || !target->known)
		return 0;
	request.context = &context;
	request.address = &address;

	int err = target_try_call(target, &call);

	/* That may have been a connection to the target's last life. */
	if (err && !call.answered)
		err = target_try_call(target, &call);
	if (err) {
		entry->state = err == -EIO && call.answered
				       ? SHEEN__TARGET_STATE__TARGET_STATE_FAILED
				       : SHEEN__TARGET_STATE__TARGET_STATE_DOWN;
		return 0;
	}

	SCOPED(message) Sheen__StatfsReply *reply = call.reply;

	message_free(entry->space);
	entry->space = reply->space;
	reply->space = NULL;
	if (!entry->n_counters) {
		entry->counters = reply->counters;
		entry->n_counters = reply->n_counters;
		reply->counters = NULL;
		reply->n_counters = 0;
	}
	return 0;
}

MAY_WAIT int core_status(struct core *core, uint32_t first_target, Sheen__StatusReply **out)
{
	CORE_ENTER(core);
	struct lane *lane = core_lane(core);
	Sheen__Status request = SHEEN__STATUS__INIT;
	struct lnet_call call = { .opcode = OP_STATUS,
				  .request = &request.base,
				  .deadline = clock_now() + REPORT_PATIENCE };

	request.first_target = first_target;
	request.max_targets = TARGETS_PER_PAGE;

	int err = core_call(core, lane, lane->mds, &call);

	if (err && !call.answered)
		err = core_call(core, lane, lane->mds, &call);
	if (err)
		return -EHOSTDOWN;

	Sheen__StatusReply *reply = call.reply;
	struct probe probes[TARGETS_PER_PAGE];
	struct group group;

	group_init(&group, 0);
	for (size_t i = 0; reply->map && i < min_u64(reply->map->n_targets, TARGETS_PER_PAGE);
	     i++) {
		probes[i] = (struct probe){ core, reply->map->targets[i] };
		group_spawn(&group, probe_target, &probes[i]);
	}
	group_join(&group);
	*out = reply;
	return 0;
}

static MAY_WAIT int get_space(struct core *core, uint64_t ino, bool ignore_project,
			      Sheen__GetSpaceReply **out)
{
	CORE_ENTER(core);
	Sheen__GetSpace request = SHEEN__GET_SPACE__INIT;

	request.ino = ino;
	request.ignore_project = ignore_project;
	return session_call(core, NULL, OP_GET_SPACE, &request, 0, out);
}

MAY_WAIT int core_get_space(struct core *core, uint64_t ino, Sheen__GetSpaceReply **out)
{
	return get_space(core, ino, false, out);
}

static MAY_WAIT int statfs_of(struct core *core, uint64_t ino, bool ignore_project,
			      struct statvfs *out)
{
	SCOPED(message) Sheen__GetSpaceReply *reply = NULL;
	int err = get_space(core, ino, ignore_project, &reply);

	if (err || !reply->space)
		return err ? err : -EIO;

	const Sheen__Space *space = reply->space;
	uint64_t used = min_u64(space->used_bytes, space->total_bytes);

	*out = (struct statvfs){
		.f_bsize = STATFS_BLOCK,
		.f_frsize = STATFS_BLOCK,
		.f_blocks = space->total_bytes / STATFS_BLOCK,
		.f_bfree = (space->total_bytes - used) / STATFS_BLOCK,
		.f_bavail = space->available_bytes / STATFS_BLOCK,
		.f_files = space->used_files + space->available_files,
		.f_ffree = space->available_files,
		.f_favail = space->available_files,
		.f_namemax = INODE_MAX_NAME,
	};
	return 0;
}

MAY_WAIT int core_statfs(struct core *core, struct statvfs *out)
{
	return statfs_of(core, core_root(core), true, out);
}

MAY_WAIT int core_statfs_at(struct core *core, uint64_t ino, struct statvfs *out)
{
	return statfs_of(core, ino, false, out);
}

MAY_WAIT int core_get_quota(struct core *core, const struct caller *caller,
			    Sheen__GetQuota *request, Sheen__GetQuotaReply **out)
{
	CORE_ENTER(core);

	return session_call(core, caller, OP_GET_QUOTA, request, 0, out);
}

MAY_WAIT int core_get_totals(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__GetTotalsReply **out)
{
	CORE_ENTER(core);
	Sheen__GetTotals request = SHEEN__GET_TOTALS__INIT;

	request.ino = ino;
	return session_call(core, caller, OP_GET_TOTALS, &request, 0, out);
}

MAY_WAIT int core_get_project(struct core *core, const struct caller *caller, uint64_t ino,
			      Sheen__Project **out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	Sheen__Project project = SHEEN__PROJECT__INIT;
	struct attributes attributes;
	int err = node_getattr(node, caller, &attributes);

	if (err)
		return err;
	project.id = node->record->project;
	project.inherit = node->record->inherits_project;
	*out = message_copy(&project.base);
	return 0;
}

MAY_WAIT int core_set_project(struct core *core, const struct caller *caller, uint64_t ino,
			      Sheen__Project *project)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	Sheen__SetProject request = SHEEN__SET_PROJECT__INIT;

	request.ino = ino;
	request.project = project;
	/* The MDS must know all that the project gets. */
	flush_node(node);
	return node_call(core, caller,
			 &(struct node_call){ OP_SET_PROJECT, &request, .flags = CALL_ONCE });
}
