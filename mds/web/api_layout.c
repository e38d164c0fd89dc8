/* A file's layout, by its path. */
#include <limits.h>
#include <sys/stat.h>

#include "mds/dir.h"
#include "mds/inode.h"
#include "mds/map.h"
#include "mds/volume/volumes.h"
#include "mds/web/api.h"
#include "proto/layout_report.h"
#include "proto/mount.h"
#include "proto/protection.h"

/*
 * Follows no link, and no "..". Sets *ino to 0 if a name is absent. It recalls nothing, since that
 * would evict a client that is silent.
 */
static MAY_WAIT int walk(struct mds *mds, const char *path, uint64_t *ino)
{
	int err = 0;

	for (*ino = INODE_ROOT; !err && *ino && *(path += strspn(path, "/"));) {
		SCOPED(visit) struct visit visit = { 0 };
		ProtobufCBinaryData name = { strcspn(path, "/"), (uint8_t *)path };

		if (name.len > NAME_MAX)
			return -ENOENT;
		path += name.len;
		err = visit_begin(&visit, mds, *ino);
		if (!err)
			err = dir_find(mds, *ino, name, ino);
	}
	return err;
}

/* The caller frees the copy. */
static MAY_WAIT int find(struct mds *mds, const char *path, Sheen__Inode **copy)
{
	SCOPED(visit) struct visit visit = { 0 };
	SCOPED(pin) struct pin pin = { 0 };
	uint64_t ino;
	int err = walk(mds, path, &ino);

	if (!err)
		err = ino ? visit_begin(&visit, mds, ino) : -ENOENT;
	if (!err)
		err = pin_inode(&pin, mds, ino);
	if (!err)
		*copy = message_copy(&pin.inode->record->base);
	return err;
}

static void fill_indexes(struct mds *mds, Sheen__Component *component)
{
	if (!component->object)
		return;
	free(component->indexes);
	component->n_indexes = component->n_targets;
	component->indexes = xcalloc(component->n_targets, sizeof(*component->indexes));
	for (uint32_t i = 0; i < component->n_targets; i++) {
		const struct ost *ost = map_find(mds, component->targets[i]);

		component->indexes[i] = ost ? ost->record->target->index : UINT32_MAX;
		if (ost && ost_is_lost(ost) && component_is_protected(component))
			shard_set_state(component, i, MOUNT_SHARD_LOST);
	}
}

MAY_WAIT int api_layout(struct inquiry *inquiry)
{
	struct mds *mds = inquiry->mds;
	struct error *error = &inquiry->error;
	SCOPED(message) Sheen__Inode *inode = NULL;
	Sheen__LayoutReport report = SHEEN__LAYOUT_REPORT__INIT;
	const char *path;
	int err = inquiry_text(inquiry, "path", &path);

	if (err)
		return err;
	if (!path || strlen(path) >= PATH_MAX)
		return error_set(error, -EINVAL,
				 "give 'path', from the root of the file system, in under %d bytes",
				 PATH_MAX);
	if (mds->recovering)
		return error_set(error, -EAGAIN, "the MDS is waiting for its clients; try again");
	err = find(mds, path, &inode);
	if (err == -ENOENT || err == -ESTALE || err == -EINVAL)
		return error_set(error, -ENOENT,
				 "there is no such file; a path starts at the root of the file "
				 "system, without the mount point, and follows no link");
	if (err == -EINPROGRESS)
		return error_set(error, -EAGAIN, "a snapshot is being restored; try again");
	if (err)
		return err;
	if (!S_ISREG(inode->mode) || !inode->layout)
		return error_set(error, -EINVAL, "that is not a regular file");
	for (size_t i = 0; i < inode->layout->n_components; i++)
		fill_indexes(mds, inode->layout->components[i]);
	report.layout = inode->layout;
	inquiry->json = layout_report(path, false, &report);
	json_object_set_new(inquiry->json, "size", report_number(inode->size));
	return 0;
}
