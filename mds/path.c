#include "mds/path.h"

#include "mds/volume/view.h"

#define ELLIPSIS "..."
#define SHORT_PATH 4096

/* A path, written from its end. */
struct backwards {
	char *bytes; /* reversed */
	size_t size;
	bool cut;
};

static void backwards_cleanup(struct backwards *text)
{
	free(text->bytes);
}

static void prepend(struct backwards *text, ProtobufCBinaryData name)
{
	text->cut |= text->size + name.len + 1 > PATH_MAX_TEXT;
	if (text->cut)
		return;
	text->bytes = xrealloc(text->bytes, text->size + name.len + 1);
	for (size_t i = name.len; i > 0; i--)
		text->bytes[text->size++] = (char)name.data[i - 1];
	text->bytes[text->size++] = '/';
}

static char *forwards(const struct backwards *text)
{
	char *path = xcalloc(1, sizeof(ELLIPSIS) + text->size);
	char *end = text->cut ? stpcpy(path, ELLIPSIS) : path;

	for (size_t i = text->size; i > 0; i--)
		*end++ = text->bytes[i - 1];
	return path;
}

MAY_WAIT int path_below(struct mds *mds, uint64_t top, const Sheen__Link *link, char **path)
{
	SCOPED(backwards) struct backwards text = { 0 };
	uint64_t ino = link->parent, mark = 0;

	prepend(&text, link->name);
	for (uint64_t steps = 1;; steps++) {
		struct inode *dir;
		bool arrived = ino == top;
		int err = inode_get(mds, ino, &dir);

		if (err)
			return err == -ESTALE ? -ENOENT : err;
		if (!arrived && !dir->record->n_links)
			err = -ENOENT;
		if (!err && !arrived)
			prepend(&text, dir->record->links[0]->name);

		/* Brent's way to find a ring: the mark moves up after 1, 2, 4, ... steps. */
		if (!(steps & (steps - 1)))
			mark = ino;
		ino = inode_parent(dir->record);
		inode_put(mds, dir);
		if (err)
			return err;
		if (arrived)
			break;
		if (ino == mark)
			return -ELOOP;
	}
	*path = forwards(&text);
	return 0;
}

char *path_in_memory(struct mds *mds, uint64_t *ino, const ProtobufCBinaryData *name)
{
	SCOPED(backwards) struct backwards text = { 0 };
	const Sheen__Inode *record;

	if (name)
		prepend(&text, *name);
	while (*ino != INODE_ROOT && text.size < SHORT_PATH && (record = inode_peek(mds, *ino)) &&
	       record->n_links) {
		prepend(&text, record->links[0]->name);
		*ino = record->links[0]->parent;
	}
	return forwards(&text);
}

MAY_WAIT int path_of(struct mds *mds, uint64_t ino, char **path)
{
	struct inode *inode;
	int err = inode_get(mds, ino, &inode);

	if (err)
		return err;
	if (inode->record->kept) {
		ino = view_of_kept(mds, inode->record);
		inode_put(mds, inode);
		err = ino ? inode_get(mds, ino, &inode) : -ENOENT;
		if (err)
			return err == -ESTALE ? -ENOENT : err;
	}
	if (ino == INODE_ROOT)
		*path = xstrdup("/");
	else if (inode->record->n_links)
		err = path_below(mds, INODE_ROOT, inode->record->links[0], path);
	else
		err = -ENOENT;
	inode_put(mds, inode);
	return err;
}
