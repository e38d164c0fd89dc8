/* Names and attributes. */
#include <stdio.h>

#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/session.h"

static ProtobufCBinaryData bytes_of(const char *text)
{
	return (ProtobufCBinaryData){ text ? strlen(text) : 0, (uint8_t *)text };
}

static MAY_WAIT int look_up(struct core *core, const struct caller *caller, uint64_t parent,
			    const char *name, struct attributes *out, bool counts)
{
	Sheen__Lookup request = SHEEN__LOOKUP__INIT;

	request.parent = parent;
	request.name = bytes_of(name);
	return node_call(core, caller,
			 &(struct node_call){ OP_LOOKUP, &request, .attributes = out,
					      .counts_lookup = counts });
}

MAY_WAIT int core_lookup(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, struct attributes *out)
{
	CORE_ENTER(core);

	return look_up(core, caller, parent, name, out, true);
}

MAY_WAIT int core_getattr(struct core *core, const struct caller *caller, uint64_t ino,
			  struct attributes *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);

	return node_getattr(node, caller, out);
}

static Sheen__Time *time_of(const struct timespec *given, Sheen__Time *time)
{
	if (!given)
		return NULL;
	sheen__time__init(time);
	time->seconds = given->tv_sec;
	time->nanoseconds = given->tv_nsec;
	return time;
}

MAY_WAIT int core_setattr(struct core *core, const struct caller *caller, uint64_t ino,
			  const struct attribute_changes *changes, struct attributes *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	Sheen__Setattr request = SHEEN__SETATTR__INIT;
	Sheen__Time atime, mtime;

	request.ino = ino;
	request.set_mode = changes->set_mode;
	request.mode = changes->mode;
	request.set_uid = changes->set_uid;
	request.uid = changes->uid;
	request.set_gid = changes->set_gid;
	request.gid = changes->gid;
	request.atime = time_of(changes->atime, &atime);
	request.mtime = time_of(changes->mtime, &mtime);
	request.drop_privileges = changes->drop_privileges;
	request.drop_setgid = changes->drop_setgid;
	request.as_owner = changes->as_owner;
	request.owner = caller->uid;

	if (changes->set_size) {
		int err = file_truncate(node, caller, changes->size);

		if (err)
			return err;
		if (!request.set_mode && !request.set_uid && !request.set_gid && !request.atime &&
		    !request.mtime &&
		    !(request.drop_privileges && (node->record->mode & (S_ISUID | S_ISGID))))
			return node_getattr(node, caller, out);
	}
	/* Or the commit of an earlier write would set the time again. */
	if (request.mtime)
		flush_node(node);
	return node_call(core, caller,
			 &(struct node_call){ OP_SETATTR, &request, CALL_ONCE, .attributes = out });
}

int core_readlink(struct core *core, uint64_t ino, char target[INODE_MAX_SYMLINK + 1])
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = NULL;
	int err = node_get_known(core, ino, &node);

	if (err)
		return err;

	ProtobufCBinaryData text = node->record->symlink;

	if (!text.len)
		return -EINVAL;
	memcpy(target, text.data, text.len);
	target[text.len] = 0;
	return 0;
}

MAY_WAIT int core_make(struct core *core, const struct caller *caller, uint64_t parent,
		       const char *name, struct new_inode *what, struct attributes *out)
{
	CORE_ENTER(core);
	Sheen__Create request = SHEEN__CREATE__INIT;
	struct node_call call = { OP_CREATE, &request, CALL_ONCE, out, .counts_lookup = true };

	request.parent = parent;
	request.name = bytes_of(name);
	request.mode = what->mode;
	request.umask = what->umask;
	request.rdev = what->rdev;
	request.symlink = bytes_of(what->symlink);
	request.exclusive = what->exclusive;
	request.write = what->write;

	int err = node_call(core, caller, &call);

	what->existed = call.existed;
	return err;
}

/* A new name must not become durable before the bytes that it publishes. */
static MAY_WAIT int flush_for_publishing(struct core *core, uint64_t ino)
{
	SCOPED(node) struct node *node = NULL;

	if (node_get_known(core, ino, &node))
		return 0;
	flush_node(node);
	return flush_report_loss(node);
}

static MAY_WAIT int flush_name(struct core *core, const struct caller *caller, uint64_t parent,
			       const char *name)
{
	struct attributes found;

	if (!core->uncommitted_count && list_empty(&core->losses))
		return 0;

	int err = look_up(core, caller, parent, name, &found, false);

	if (err)
		return err;
	return S_ISDIR(found.stat.st_mode) ? flush_closed_files(core)
					   : flush_for_publishing(core, found.stat.st_ino);
}

MAY_WAIT int core_link(struct core *core, const struct caller *caller, uint64_t ino,
		       uint64_t parent, const char *name, struct attributes *out)
{
	CORE_ENTER(core);
	Sheen__AddLink request = SHEEN__ADD_LINK__INIT;
	int err = flush_for_publishing(core, ino);

	if (err)
		return err;
	request.ino = ino;
	request.parent = parent;
	request.name = bytes_of(name);
	return node_call(
		core, caller,
		&(struct node_call){ OP_LINK, &request, CALL_ONCE, out, .counts_lookup = true });
}

MAY_WAIT int core_remove(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, bool directory)
{
	CORE_ENTER(core);
	Sheen__Remove request = SHEEN__REMOVE__INIT;

	request.parent = parent;
	request.name = bytes_of(name);
	request.directory = directory;
	return node_call(core, caller,
			 &(struct node_call){ OP_REMOVE, &request, .flags = CALL_ONCE });
}

MAY_WAIT int core_rename(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, uint64_t new_parent, const char *new_name,
			 unsigned flags)
{
	CORE_ENTER(core);
	Sheen__Rename request = SHEEN__RENAME__INIT;

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	request.parent = parent;
	request.name = bytes_of(name);
	request.new_parent = new_parent;
	request.new_name = bytes_of(new_name);
	request.no_replace = (flags & RENAME_NOREPLACE) != 0;
	request.exchange = (flags & RENAME_EXCHANGE) != 0;

	int err = flush_name(core, caller, parent, name);

	if (!err && request.exchange)
		err = flush_name(core, caller, new_parent, new_name);
	if (err)
		return err;
	return node_call(core, caller,
			 &(struct node_call){ OP_RENAME, &request, .flags = CALL_ONCE });
}

MAY_WAIT int core_readdir(struct core *core, const struct caller *caller, uint64_t ino,
			  uint64_t cookie, Sheen__ReaddirReply **page)
{
	CORE_ENTER(core);
	Sheen__Readdir request = SHEEN__READDIR__INIT;

	request.ino = ino;
	request.cookie = cookie;
	return session_call(core, caller, OP_READDIR, &request, 0, page);
}
