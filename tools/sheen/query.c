#include "tools/sheen/query.h"

#include <sys/xattr.h>

#include "common/fiber.h"
#include "tools/mounts.h"
#include "tools/remote.h"

#define WATCH_INTERVAL (20 * MSEC)
#define MDS_PATIENCE (5 * SEC)
#define AWAIT_TRIES 12

int query_check_mount(const char *path, struct error *error)
{
	struct mount_info mount;
	int err = mounts_find(&mount, path, error);

	if (err || mount.is_client)
		return err;
	return error_set(error, -ENOTTY, "%s is not on a Sheen mount; 'findmnt -t %s' lists them",
			 path, MOUNT_TYPE);
}

int query_explain(int err, const char *what, const char *path, struct error *error)
{
	const char *why = strerror(-err);

	if (err == -ENOTCONN || err == -ECONNABORTED)
		why = "the mount's daemon is gone; unmount, and mount again";
	else if (err == -EHOSTDOWN)
		why = "the MDS does not answer; check that it runs, and can be reached";
	return error_set(error, err, "cannot %s %s: %s", what, path, why);
}

/* @size is what getxattr has just returned. */
static int unpack_attribute(void *out, const ProtobufCMessageDescriptor *type, const uint8_t *value,
			    ssize_t size, const char *path, const char *what, struct error *error)
{
	if (size < 0)
		return query_explain(-errno, what, path, error);
	ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, (size_t)size, value);
	if (!message)
		return error_set(
			error, -EPROTO,
			"cannot %s %s: the answer makes no sense; use the mount's version of sheen",
			what, path);
	memcpy(out, &message, sizeof(void *));
	return 0;
}

static int read_attribute(void *out, const ProtobufCMessageDescriptor *type, const char *path,
			  const char *name, const char *what, struct error *error)
{
	SCOPED(heap) uint8_t *value = xmalloc(MOUNT_XATTR_MAX);

	return unpack_attribute(out, type, value, getxattr(path, name, value, MOUNT_XATTR_MAX),
				path, what, error);
}

int query_limited_space(Sheen__GetSpaceReply **reply, const char *path, struct error *error)
{
	return read_attribute(reply, &sheen__get_space_reply__descriptor, path, MOUNT_XATTR_SPACE,
			      "read the space of", error);
}

static int explain_accounts(int err, const char *path, struct error *error)
{
	if (err == -EROFS)
		return error_set(error, err, "%s is in a snapshot, which is not counted; use du(1)",
				 path);
	if (err == -EAGAIN)
		return error_set(error, err, "the MDS is still counting %s; try again later", path);
	if (err == -EBUSY)
		return error_set(error, err, "the volume of %s is being restored; try again later",
				 path);
	if (err == -EUCLEAN)
		return error_set(error, err,
				 "the totals of %s are damaged; run 'sheen fsck --repair'", path);
	return err;
}

int query_quota(Sheen__GetQuotaReply **reply, const char *path, enum account_kind kind, uint32_t id,
		bool list, struct error *error)
{
	SCOPED(heap)
	char *name = xasprintf("%s%" PRIu64, list ? MOUNT_XATTR_QUOTAS : MOUNT_XATTR_QUOTA,
			       (uint64_t)kind << 32 | id);
	int err = read_attribute(reply, &sheen__get_quota_reply__descriptor, path, name,
				 "read the quotas of", error);

	if (err == -EPERM && list)
		return error_set(error, err, "only root may list the quotas of %s", path);
	if (err == -EPERM)
		return error_set(error, err, "only root may see the quota of %s %" PRIu32 "%s",
				 account_kind_name(kind), id,
				 kind == ACCOUNT_PROJECT ? "; or name a path in that project" : "");
	for (size_t i = 0; !err && i < (*reply)->n_quotas; i++)
		if (!(*reply)->quotas[i]->bytes || !(*reply)->quotas[i]->files)
			err = query_explain(-EPROTO, "read the quotas of", path, error);
	if (!err && !list && (*reply)->n_quotas != 1)
		err = query_explain(-EPROTO, "read the quotas of", path, error);
	return explain_accounts(err, path, error);
}

int query_totals(Sheen__GetTotalsReply **reply, const char *path, struct error *error)
{
	uint8_t value[256];
	int err = unpack_attribute(reply, &sheen__get_totals_reply__descriptor, value,
				   lgetxattr(path, MOUNT_XATTR_TOTALS, value, sizeof(value)), path,
				   "measure", error);

	return explain_accounts(err, path, error);
}

int query_project(Sheen__Project **project, const char *path, const char *name, struct error *error)
{
	uint8_t value[256];

	return unpack_attribute(project, &sheen__project__descriptor, value,
				lgetxattr(path, MOUNT_XATTR_PROJECT, value, sizeof(value)), name,
				"read the project of", error);
}

int query_layout(Sheen__LayoutReport **report, const char *path, struct error *error)
{
	return read_attribute(report, &sheen__layout_report__descriptor, path, MOUNT_XATTR_LAYOUT,
			      "read the layout of", error);
}

int query_counters(Sheen__CounterReport **report, const char *path, struct error *error)
{
	return read_attribute(report, &sheen__counter_report__descriptor, path,
			      MOUNT_XATTR_COUNTERS, "read the counters of", error);
}

int query_rails(Sheen__RailReport **report, const char *path, uint32_t first_target,
		struct error *error)
{
	SCOPED(heap) char *name = xasprintf(MOUNT_XATTR_RAILS "%" PRIu32, first_target);

	return read_attribute(report, &sheen__rail_report__descriptor, path, name,
			      "check the rails of", error);
}

int query_admin(Sheen__AdminReport **report, const char *path, struct error *error)
{
	int err = read_attribute(report, &sheen__admin_report__descriptor, path, MOUNT_XATTR_ADMIN,
				 "administer", error);

	if (err == -EPERM)
		return error_set(error, err, "only root or its owner may administer %s", path);
	if (err == -EKEYREJECTED)
		return error_set(error, err,
				 "%s was not mounted with an admin key; pass --mgsnode and --key",
				 path);
	return err;
}

static int read_locks(Sheen__ListLocksReply **page, const char *path, size_t skip,
		      struct error *error)
{
	SCOPED(heap) char *name = xasprintf(MOUNT_XATTR_LOCKS "%zu", skip);

	return read_attribute(page, &sheen__list_locks_reply__descriptor, path, name,
			      "list the locks of", error);
}

static int append_locks(Sheen__ListLocksReply *list, const char *path, struct error *error)
{
	SCOPED(message) Sheen__ListLocksReply *page = NULL;
	int err = read_locks(&page, path, list->n_locks, error);

	if (err)
		return err;
	assert(page);
	list->locks = xrealloc(list->locks, (list->n_locks + page->n_locks + 1) * sizeof(void *));
	for (size_t i = 0; i < page->n_locks; i++)
		list->locks[list->n_locks++] = message_copy(&page->locks[i]->base);
	list->more = page->more && page->n_locks;
	return 0;
}

int query_locks(Sheen__ListLocksReply **list, const char *path, struct error *error)
{
	int err = read_locks(list, path, 0, error);

	while (!err && (*list)->more)
		err = append_locks(*list, path, error);
	return err;
}

static void ensure_map(Sheen__StatusReply *status)
{
	if (status->map)
		return;
	status->map = xmalloc(sizeof(*status->map));
	sheen__cluster_map__init(status->map);
}

static int compare_targets(const void *left, const void *right)
{
	const Sheen__Target *a = *(Sheen__Target *const *)left, *b = *(Sheen__Target *const *)right;

	if (a->index != b->index)
		return a->index < b->index ? -1 : 1;
	return (a->id > b->id) - (a->id < b->id);
}

static void sort_targets(Sheen__ClusterMap *map)
{
	if (map->n_targets)
		qsort(map->targets, map->n_targets, sizeof(Sheen__Target *), compare_targets);
}

static int read_page(Sheen__StatusReply **page, const char *path, uint32_t first,
		     struct error *error)
{
	SCOPED(heap) char *name = xasprintf(MOUNT_XATTR_STATUS "%u", first);
	int err = read_attribute(page, &sheen__status_reply__descriptor, path, name,
				 "read the status of", error);

	if (err)
		return err;
	assert(*page);
	ensure_map(*page);
	return 0;
}

static int append_page(Sheen__StatusReply *status, const char *path, struct error *error)
{
	SCOPED(message) Sheen__StatusReply *page = NULL;
	Sheen__ClusterMap *map = status->map;
	int err = read_page(&page, path, map->targets[map->n_targets - 1]->id + 1, error);

	if (err)
		return err;
	map->targets = xrealloc(map->targets,
				(map->n_targets + page->map->n_targets) * sizeof(Sheen__Target *));
	for (size_t i = 0; i < page->map->n_targets; i++)
		map->targets[map->n_targets++] = message_copy(&page->map->targets[i]->base);
	status->drives =
		xrealloc(status->drives, (status->n_drives + page->n_drives + 1) * sizeof(void *));
	for (size_t i = 0; i < page->n_drives; i++)
		if (page->drives[i]->id)
			status->drives[status->n_drives++] = message_copy(&page->drives[i]->base);
	status->more_targets = page->more_targets && page->map->n_targets;
	return 0;
}

int query_status(Sheen__StatusReply **status, const char *path, struct error *error)
{
	int err = read_page(status, path, 0, error);

	while (!err && (*status)->more_targets && (*status)->map->n_targets)
		err = append_page(*status, path, error);
	if (!err)
		sort_targets((*status)->map);
	return err;
}

struct watch {
	const struct nid_list *mds;
	query_condition *is_done;
	const void *arg;
	Sheen__StatusReply *status;
};

static MAY_WAIT int ask_mds(struct watch *watch, struct lnet_peer *peer, struct error *error)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Status in = SHEEN__STATUS__INIT;
	struct lnet_call call = { .opcode = OP_STATUS,
				  .request = &in.base,
				  .deadline = clock_now() + MDS_PATIENCE };

	in.context = &context;
	message_free(watch->status);
	watch->status = NULL;
	int err = lnet_peer_call(peer, &call);
	if (err)
		return error_set(error, err, "cannot read the status of the MDS: %s",
				 call.error.text);
	watch->status = call.reply;
	ensure_map(watch->status);
	sort_targets(watch->status->map);
	return 0;
}

/* On one connection: hundreds of short ones would leave iWARP's ports in TIME_WAIT. */
static MAY_WAIT int watch_mds(struct lnet *net, void *arg, struct error *error)
{
	struct watch *watch = arg;
	struct lnet_peer *peer = lnet_peer_new(net, watch->mds);
	int err;

	while (!(err = ask_mds(watch, peer, error)) && watch->is_done &&
	       !watch->is_done(watch->status, watch->arg))
		fiber_sleep(WATCH_INTERVAL);
	lnet_peer_free(peer);
	return err;
}

int query_mds_status(Sheen__StatusReply **status, const struct nid_list *mds, const struct key *key,
		     struct error *error)
{
	struct watch watch = { .mds = mds };
	int err = remote_run(key, watch_mds, &watch, error);

	*status = watch.status;
	return err;
}

int query_await_mds(const struct nid_list *mds, const struct key *key, query_condition *is_done,
		    const void *arg, struct error *error)
{
	struct watch watch = { mds, is_done, arg, NULL };
	int err = -ETIMEDOUT;

	/* A busy machine is slow, and a connection can stall as it is made; each try dials anew. */
	for (int tries = 0; err == -ETIMEDOUT && tries < AWAIT_TRIES; tries++)
		err = remote_run(key, watch_mds, &watch, error);
	message_free(watch.status);
	return err;
}
