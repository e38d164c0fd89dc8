#include "proto/change.h"

#include <sys/stat.h>

#include "common/record.h"
#include "proto/attributes.h"
#include "proto/volume.h"

int change_check_name(ProtobufCBinaryData name)
{
	if (name.len > INODE_MAX_NAME)
		return -ENAMETOOLONG;
	if (!name.len || memchr(name.data, '/', name.len) || memchr(name.data, 0, name.len))
		return -EINVAL;
	return name.len <= 2 && !memcmp(name.data, "..", name.len) ? -EINVAL : 0;
}

int change_check_create(const Sheen__Create *in)
{
	if (in->mode & ~(S_IFMT | 07777))
		return -EINVAL;
	if (S_ISLNK(in->mode)) {
		if (in->symlink.len > INODE_MAX_SYMLINK)
			return -ENAMETOOLONG;
		return in->symlink.len && !memchr(in->symlink.data, 0, in->symlink.len) ? 0
											: -EINVAL;
	}
	if (in->write && !S_ISREG(in->mode))
		return -EINVAL;
	return S_ISREG(in->mode) || S_ISDIR(in->mode) || S_ISFIFO(in->mode) || S_ISSOCK(in->mode) ||
			       S_ISCHR(in->mode) || S_ISBLK(in->mode)
		       ? 0
		       : -EINVAL;
}

int change_check_removal(const Sheen__Inode *victim, bool as_directory)
{
	if (S_ISDIR(victim->mode) != as_directory)
		return as_directory ? -ENOTDIR : -EISDIR;
	if (ino_is_read_only(victim->ino))
		return -EROFS;
	if (ino_is_volume_root(victim->ino))
		return -EBUSY;
	return as_directory && victim->size ? -ENOTEMPTY : 0;
}

int change_check_victim(const Sheen__Inode *victim, uint64_t meant)
{
	return !meant || (victim && victim->ino == meant) ? 0 : -ESTALE;
}

/* A directory that passes nothing on would be a way out of the project. */
bool change_project_admits(const Sheen__Inode *dir, const Sheen__Inode *child)
{
	return !dir->inherits_project || (child->project == dir->project &&
					  (!S_ISDIR(child->mode) || child->inherits_project));
}

Sheen__Inode *change_new_record(uint64_t ino, uint32_t mode, uint64_t now)
{
	Sheen__Inode *record = xmalloc(sizeof(*record));
	Sheen__Time time = time_from_nanoseconds(now);

	sheen__inode__init(record);
	record->ino = ino;
	record->mode = mode;
	record->atime = xmemdup(&time, sizeof(time));
	record->mtime = xmemdup(&time, sizeof(time));
	record->ctime = xmemdup(&time, sizeof(time));
	return record;
}

/* A volume's default is not copied, so that changing it reaches all its directories. */
void change_inherit_default(Sheen__Inode *child, const Sheen__Inode *parent)
{
	if (S_ISDIR(child->mode) && !ino_is_volume_root(parent->ino) && parent->layout)
		child->layout = message_copy(&parent->layout->base);
}

void change_add_name(Sheen__Inode *dir, ProtobufCBinaryData name, Sheen__Inode *child)
{
	Sheen__Link *link = xmalloc(sizeof(*link));

	sheen__link__init(link);
	link->parent = dir->ino;
	link->name = (ProtobufCBinaryData){ name.len, xmemdup(name.data, name.len) };
	child->links = xrealloc(child->links, (child->n_links + 1) * sizeof(void *));
	child->links[child->n_links++] = link;

	dir->size++;
	dir->nlink += S_ISDIR(child->mode);
	/* A directory's own "." comes and goes with its name. */
	child->nlink += 1 + S_ISDIR(child->mode);
}

void change_remove_name(Sheen__Inode *dir, ProtobufCBinaryData name, Sheen__Inode *child)
{
	for (size_t i = 0; i < child->n_links; i++) {
		Sheen__Link *link = child->links[i];

		if (link->parent == dir->ino && link->name.len == name.len &&
		    !memcmp(link->name.data, name.data, name.len)) {
			child->links[i] = child->links[--child->n_links];
			message_free(link);
			break;
		}
	}
	dir->size--;
	dir->nlink -= S_ISDIR(child->mode);
	child->nlink -= 1 + S_ISDIR(child->mode);
}

void change_attributes(Sheen__Inode *record, const Sheen__Setattr *in, uint64_t now)
{
	attributes_apply(record, in);
	if (in->atime)
		record->atime_since = now;
}

/* Reads are reported late, and must not undo a time that was set meanwhile. */
bool change_access_time(Sheen__Inode *record, uint64_t read_at)
{
	Sheen__Time time = time_from_nanoseconds(read_at);

	if (read_at <= record->atime_since)
		return false;
	time_assign(record->atime, &time);
	record->atime_since = read_at;
	return true;
}

void change_touch(Sheen__Inode *record, uint64_t now, bool modified)
{
	Sheen__Time time = time_from_nanoseconds(now);

	time_assign(record->ctime, &time);
	if (modified)
		time_assign(record->mtime, &time);
}
