/* Names and attributes. */
#include <stdio.h>

#include "client-fuse/core/access.h"
#include "client-fuse/core/direct.h"
#include "client-fuse/core/file.h"
#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/local.h"
#include "client-fuse/core/log.h"
#include "client-fuse/core/places.h"
#include "client-fuse/core/promise.h"
#include "client-fuse/core/session.h"
#include "client-fuse/core/survey.h"
#include "proto/change.h"

static ProtobufCBinaryData bytes_of(const char *text)
{
	return (ProtobufCBinaryData){ text ? strlen(text) : 0, (uint8_t *)text };
}

/* Sets *found, with a reference, or to NULL if the name is absent. */
static MAY_WAIT int ask_for_name(struct node *dir, const struct caller *caller,
				 Sheen__Lookup *request, struct attributes *out,
				 struct node **found)
{
	struct node_call call = { OP_LOOKUP, request, CALL_UNORDERED, out, .dir = dir };
	log_await(dir->core, dir->owned ? directory_last_logged(dir, request->name) : dir->logged);

	struct directory_moment asked = directory_now(dir);

	request->own = local_wants_children(dir);

	int err = node_call(dir->core, caller, &call);

	if (!err && call.named) {
		directory_learn(dir, request->name, call.found ? NAME_FOUND : NAME_ABSENT,
				call.found, asked);
		if (!call.found || call.found->cover || call.found->owned)
			survey_note_miss(dir);
	}
	*found = call.found;
	return err;
}

/* Sets *found, with a reference. */
static MAY_WAIT int look_up(struct node *dir, const struct caller *caller, ProtobufCBinaryData name,
			    struct attributes *out, struct node **found)
{
	Sheen__Lookup request = SHEEN__LOOKUP__INIT;
	struct node *known;
	int err = change_check_name(name);

	if (!err)
		err = session_await_lease(dir->core);
	if (err)
		return err;
	if (directory_find(dir, name, &known) == NAME_ABSENT)
		return -ENOENT;
	if (known && known->attributes) {
		*found = node_ref(known);
		node_describe(known, out);
		return 0;
	}

	request.parent = dir->node.key;
	request.name = name;
	err = ask_for_name(dir, caller, &request, out, found);
	/* A recall overtook the cover, so nothing keeps the file from being destroyed. */
	if (*found && !node_is_held(*found)) {
		node_put(*found);
		request.hold = true;
		err = ask_for_name(dir, caller, &request, out, found);
	}
	return err || *found ? err : -ENOENT;
}

static void introduce(struct node *dir, ProtobufCBinaryData name, struct node *node,
		      struct attributes *out)
{
	node_count_lookup(node);
	node->introduced_until =
		max_u64(node->introduced_until, node->looked_up_at + out->valid_for);
	out->name_valid_for = promise_name(dir, name, node);
}

bool core_lookup_known(struct core *core, uint64_t parent, const char *name, uint64_t ino,
		       struct attributes *out)
{
	CORE_ENTER(core);
	struct node *dir = node_find(core, parent), *known;

	if (!dir || core->state != SESSION_LIVE ||
	    directory_find(dir, bytes_of(name), &known) != NAME_FOUND || known->node.key != ino ||
	    S_ISDIR(known->record->mode) || !promise_name(dir, bytes_of(name), known))
		return false;

	SCOPED(node) struct node *node = node_ref(known);

	node_describe(node, out);
	introduce(dir, bytes_of(name), node, out);
	return true;
}

MAY_WAIT int core_lookup(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, struct attributes *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, parent);
	SCOPED(node) struct node *found = NULL;
	int err = look_up(dir, caller, bytes_of(name), out, &found);

	if (!err)
		introduce(dir, bytes_of(name), found, out);
	if (!err || err == -ENOENT)
		places_note(dir, bytes_of(name), found);
	return err;
}

MAY_WAIT int core_open_child(struct core *core, const struct caller *caller, uint64_t parent,
			     const char *name, struct attributes *out, struct core_file **file)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, parent);
	SCOPED(node) struct node *found = NULL;
	struct node *child;
	bool known = change_check_name(bytes_of(name)) ||
		     directory_find(dir, bytes_of(name), &child) != NAME_UNKNOWN;

	survey_join(dir, known);
	int err = look_up(dir, caller, bytes_of(name), out, &found);
	survey_leave(dir, known);
	*file = NULL;
	return err || !S_ISREG(out->stat.st_mode) ? err : file_open(found, caller, false, file);
}

uint64_t core_note_place(struct core *core, uint64_t ino, uint64_t parent, const char *name,
			 char **old_name)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *node = node_get(core, ino);
	uint64_t old_parent = node->found_in;

	if (old_parent == parent && !strcmp(node->found_as, name))
		return 0;
	*old_name = node->found_as;
	node->found_in = parent;
	node->found_as = xstrdup(name);
	return old_parent == parent ? 0 : old_parent;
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
		node->user_size = changes->size;
		if (!request.set_mode && !request.set_uid && !request.set_gid && !request.atime &&
		    !request.mtime &&
		    !(request.drop_privileges && (node->record->mode & (S_ISUID | S_ISGID))))
			return node_getattr(node, caller, out);
	}
	/* Or the commit of an earlier write would set the time again. */
	if (request.mtime)
		flush_node(node);

	int err = local_setattr(node, caller, &request, out);

	if (err != LOCAL_DECLINED)
		return err;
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
	access_note(node);
	return 0;
}

/* Gets what it takes to change a name through the log, if that is to be had. */
static MAY_WAIT void prepare_change(struct node *dir, const struct caller *caller,
				    ProtobufCBinaryData name, bool removing)
{
	SCOPED(node) struct node *found = NULL;
	Sheen__Lookup request = SHEEN__LOOKUP__INIT;
	struct attributes attributes;

	local_seek_ownership(dir, caller);
	request.parent = dir->node.key;
	request.name = name;
	if (!local_lacks_name(dir, name, removing))
		return;
	/* The MDS gives no inode away while a survey is reading it. */
	survey_await(dir);
	if (local_lacks_name(dir, name, removing))
		ask_for_name(dir, caller, &request, &attributes, &found);
}

/* Has the MDS change a name. */
static MAY_WAIT int change_name(struct node *dir, ProtobufCBinaryData name,
				const struct caller *caller, struct node_call *call)
{
	directory_begin_change(dir, name);
	int err = node_call(dir->core, caller, call);

	directory_end_change(dir);
	return err;
}

MAY_WAIT int core_make(struct core *core, const struct caller *caller, uint64_t parent,
		       const char *name, struct new_inode *what, struct attributes *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, parent);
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

	prepare_change(dir, caller, request.name, false);

	int err = local_create(dir, caller, &request, out);

	if (err == LOCAL_DECLINED) {
		err = change_name(dir, request.name, caller, &call);
		out->valid_for = 0;
	}
	if (!err && S_ISDIR(what->mode))
		places_note(dir, request.name, node_find(core, out->stat.st_ino));
	what->existed = call.existed;
	return err;
}

/* A new name must not become durable before the bytes that it publishes. */
static MAY_WAIT int flush_for_publishing(struct node *node)
{
	if (node->record && S_ISDIR(node->record->mode))
		return flush_closed_files(node);
	flush_node(node);
	return flush_report_loss(node);
}

static MAY_WAIT int flush_name(struct node *dir, const struct caller *caller,
			       ProtobufCBinaryData name)
{
	SCOPED(node) struct node *found = NULL;
	struct attributes attributes;

	if (!dir->core->uncommitted_count && list_empty(&dir->core->losses))
		return 0;

	int err = look_up(dir, caller, name, &attributes, &found);

	return err ? err : flush_for_publishing(found);
}

MAY_WAIT int core_link(struct core *core, const struct caller *caller, uint64_t ino,
		       uint64_t parent, const char *name, struct attributes *out)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, parent);
	SCOPED(node) struct node *node = node_get(core, ino);
	Sheen__AddLink request = SHEEN__ADD_LINK__INIT;
	int err = flush_for_publishing(node);

	if (err)
		return err;
	request.ino = ino;
	request.parent = parent;
	request.name = bytes_of(name);
	return change_name(
		dir, request.name, caller,
		&(struct node_call){ OP_LINK, &request, CALL_ONCE, out, .counts_lookup = true });
}

MAY_WAIT int core_remove(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, bool directory)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, parent);
	Sheen__Remove request = SHEEN__REMOVE__INIT;

	request.parent = parent;
	request.name = bytes_of(name);
	request.directory = directory;
	request.victim = directory ? places_find(dir, request.name) : 0;

	prepare_change(dir, caller, request.name, !directory);

	int err = local_remove(dir, caller, &request);

	if (err == LOCAL_DECLINED)
		err = change_name(dir, request.name, caller,
				  &(struct node_call){ OP_REMOVE, &request, .flags = CALL_ONCE });
	if (!err && directory)
		places_note(dir, request.name, NULL);
	return err;
}

/* The user's entry for a name moves with it, and keeps its time. */
struct moving {
	struct node *from, *dir;
	ProtobufCBinaryData name;
	uint64_t until, from_until;
	bool watched; /* a change to it will be recalled */
	bool is_file;
};

static struct moving plan_move(struct node *from, ProtobufCBinaryData name, struct node *to,
			       ProtobufCBinaryData new_name)
{
	struct moving moving = { .from = from,
				 .from_until = from->directory.promised_until,
				 .dir = to,
				 .name = new_name,
				 .until = promise_end(from, name),
				 .watched = to->directory.leased };
	struct node *child;

	moving.is_file =
		directory_find(from, name, &child) == NAME_FOUND && !S_ISDIR(child->record->mode);
	to->directory.promised_until = max_u64(to->directory.promised_until, moving.until);
	return moving;
}

/* A directory's entry is left to time out, for it may be somebody's working directory. */
static MAY_WAIT void end_move(struct moving *moving)
{
	struct directory *directory = &moving->dir->directory;

	/* The old name may have been promised again while the log had no room. */
	if (moving->from->directory.promised_until != moving->from_until)
		moving->until = moving->from->directory.promised_until;
	directory->promised_until = max_u64(directory->promised_until, moving->until);
	if (moving->watched || clock_now() >= moving->until)
		return;
	promise_take_back(moving->dir, moving->is_file ? moving->name : (ProtobufCBinaryData){ 0 },
			  moving->until);
	lease_drop_user_cache(moving->dir, true, (struct range){ 0 });
}

static MAY_WAIT int rename_somewhere(struct node *from, struct node *to,
				     const struct caller *caller, Sheen__Rename *request)
{
	int err = local_rename(from, to, caller, request);

	if (err != LOCAL_DECLINED)
		return err;
	directory_begin_change(to, request->new_name);
	err = change_name(from, request->name, caller,
			  &(struct node_call){ OP_RENAME, request, .flags = CALL_ONCE });
	directory_end_change(to);
	return err;
}

MAY_WAIT int core_rename(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, uint64_t new_parent, const char *new_name,
			 unsigned flags)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *from = node_get(core, parent);
	SCOPED(node) struct node *to = node_get(core, new_parent);
	Sheen__Rename request = SHEEN__RENAME__INIT;

	if (flags & ~(RENAME_NOREPLACE | RENAME_EXCHANGE))
		return -EINVAL;
	request.parent = parent;
	request.name = bytes_of(name);
	request.new_parent = new_parent;
	request.new_name = bytes_of(new_name);
	request.no_replace = (flags & RENAME_NOREPLACE) != 0;
	request.exchange = (flags & RENAME_EXCHANGE) != 0;
	if (!flags && places_find(from, request.name))
		request.victim = places_find(to, request.new_name);

	int err = flush_name(from, caller, request.name);

	if (!err && request.exchange)
		err = flush_name(to, caller, request.new_name);
	if (err)
		return err;
	if (from == to || to->owned)
		prepare_change(from, caller, request.name, true);
	if (from->owned)
		prepare_change(to, caller, request.new_name, true);

	struct moving there = plan_move(from, request.name, to, request.new_name), back = { 0 };

	if (request.exchange)
		back = plan_move(to, request.new_name, from, request.name);
	err = rename_somewhere(from, to, caller, &request);
	if (err)
		return err;
	places_follow(from, to, &request);
	end_move(&there);
	if (back.dir)
		end_move(&back);
	return 0;
}

static MAY_WAIT int ask_for_page(struct node *dir, const struct caller *caller, uint64_t cookie,
				 Sheen__ReaddirReply **page)
{
	Sheen__Readdir request = SHEEN__READDIR__INIT;
	request.ino = dir->node.key;
	request.cookie = cookie;
	log_await_node(dir);

	struct directory_moment asked = directory_now(dir);
	int err = session_call(dir->core, caller, OP_READDIR, &request, CALL_UNORDERED, page);

	if (!err && (*page)->grant && lease_accept(dir, (*page)->grant))
		directory_keep_page(dir, cookie, *page, asked);
	return err;
}

MAY_WAIT int core_readdir(struct core *core, const struct caller *caller, uint64_t ino,
			  uint64_t cookie, Sheen__ReaddirReply **page)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, ino);
	int err = session_await_lease(core);

	if (err)
		return err;

	const Sheen__ReaddirReply *known = directory_find_page(dir, cookie);

	if (known)
		*page = message_copy(&known->base);
	else
		err = ask_for_page(dir, caller, cookie, page);
	if (!err)
		access_note(dir);
	return err;
}

MAY_WAIT int core_sync_directory(struct core *core, uint64_t ino)
{
	CORE_ENTER(core);
	SCOPED(node) struct node *dir = node_get(core, ino);

	log_flush(core);
	return flush_report_loss(dir);
}
