#include <sys/stat.h>

#include "mds/check/check.h"
#include "mds/dir.h"
#include "mds/usage.h"

static ProtobufCBinaryData name_from(const char *text)
{
	return (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
}

static void add_name(struct mds *mds, struct inode *dir, ProtobufCBinaryData name,
		     struct inode *child)
{
	dir_add(mds, dir, name, child);
	change_touch(dir->record, clock_wall(), true);
	inode_save(mds, dir);
	inode_save(mds, child);
}

/* Private to the owner of @dir, since nobody knows whose the bytes are. */
static struct inode *make_inode(struct mds *mds, const struct inode *dir, uint32_t mode)
{
	struct inode *inode = inode_create_in(mds, 0, mode, clock_wall());

	inode->record->uid = dir->record->uid;
	inode->record->gid = dir->record->gid;
	return inode;
}

/* Pins /lost+found, made if need be. One that any user could have made is refused. */
static MAY_WAIT int open_directory(struct mds *mds, struct inode **dir)
{
	ProtobufCBinaryData name = name_from("lost+found");
	SCOPED(hold) struct hold hold = { 0 };
	SCOPED(pin) struct pin root = { 0 };
	uint64_t ino;
	int err = hold_name(&hold, mds, INODE_ROOT, name, 0);

	if (!err)
		err = pin_inode(&root, mds, INODE_ROOT);
	if (!err)
		err = dir_find(mds, INODE_ROOT, name, &ino);
	if (err)
		return err;
	if (!ino) {
		*dir = make_inode(mds, root.inode, S_IFDIR | 0700);
		add_name(mds, root.inode, name, *dir);
		return 0;
	}
	err = inode_get(mds, ino, dir);
	if (err)
		return err;

	const Sheen__Inode *record = (*dir)->record;

	if (S_ISDIR(record->mode) && (!record->uid || record->uid == root.inode->record->uid))
		return 0;
	inode_put(mds, *dir);
	return -EEXIST;
}

/* Holds a free name there, and @child. */
static MAY_WAIT int hold_free_name(struct hold *hold, struct pin *dir, ProtobufCBinaryData name,
				   uint64_t child)
{
	uint64_t taken;
	int err = open_directory(dir->mds, &dir->inode);

	if (err) {
		dir->inode = NULL;
		return err;
	}
	err = hold_name(hold, dir->mds, dir->inode->node.key, name, child);
	if (!err)
		err = dir_find(dir->mds, dir->inode->node.key, name, &taken);
	if (err)
		return err;
	return taken || !dir->inode->record->n_links ? -EEXIST : 0;
}

MAY_WAIT int lost_found_adopt(struct mds *mds, struct inode *inode)
{
	SCOPED(heap) char *name = xasprintf("inode-%" PRIu64, inode->node.key);
	SCOPED(pin) struct pin dir = { .mds = mds };
	SCOPED(hold) struct hold hold = { 0 };
	int err = hold_free_name(&hold, &dir, name_from(name), inode->node.key);

	if (err)
		return err;
	if (inode->deleted || inode->record->n_links)
		return -EAGAIN;

	/* A directory's count also has its subdirectories, and is put right later. */
	Sheen__Inode *record = inode->record;

	record->nlink = S_ISDIR(record->mode) && record->nlink > 2 ? record->nlink - 2 : 0;
	add_name(mds, dir.inode, name_from(name), inode);
	return 0;
}

MAY_WAIT int lost_found_make_file(struct mds *mds, Sheen__Component *component, uint64_t size,
				  Sheen__ObjectUsage *counts, size_t count, uint64_t *ino)
{
	SCOPED(heap) char *name = xasprintf("object-%" PRIu64, component->object);
	SCOPED(pin) struct pin dir = { .mds = mds };
	SCOPED(hold) struct hold hold = { 0 };
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;
	int err = hold_free_name(&hold, &dir, name_from(name), 0);

	if (err)
		return err;

	struct inode *file = make_inode(mds, dir.inode, S_IFREG | 0600);

	layout.components = &component;
	layout.n_components = 1;
	file->record->layout = message_copy(&layout.base);
	file->record->size = size;
	inode_raise_data_version(file->record);
	for (size_t i = 0; i < count; i++)
		usage_correct(file->record, &counts[i]);
	add_name(mds, dir.inode, name_from(name), file);
	*ino = file->node.key;
	inode_put(mds, file);
	return 0;
}

const char *lost_found_excuse(int err)
{
	if (!err)
		return "";
	if (err == -EEXIST)
		return "; rename /lost+found, which cannot take it";
	if (err == -EHOSTDOWN)
		return "; it can be saved only while every target answers";
	return "; it could not be saved";
}
