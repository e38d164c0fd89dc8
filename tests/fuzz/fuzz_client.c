/*
 * The calls that a client serves, such as recalls, and the answers that it gets, while a user keeps
 * it busy. The user keeps to what the kernel would ask: it names only inodes that it was given.
 */
#include "client-fuse/core/extents.h"
#include "client-fuse/core/locks.h"
#include "client-fuse/core/xattrs.h"
#include "common/stripe.h"
#include "lnet/conn.h"
#include "proto/change.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/stand_in.h"
#include "tests/fuzz/tickets.h"

#define MAX_KNOWN 64
#define MAX_IO (192 * KIB)

/* The user's inodes go by their rank: the root is 0. The server's go by number: 'b' is 98. */
#define BUSY                                                                                       \
	"0 lookup name=b\n"                                                                        \
	"0 lookup name=d\n"                                                                        \
	"0 read ino=2 end=0x30000\n"                                                               \
	"0 write ino=1 start=0xf000 end=0x12001\n"                                                 \
	"0 write ino=1 start=0x1f000 end=0x21000\n"

static const char *const seeds[] = {
	BUSY "0 GLIMPSE ino=98\n"
	     "0 RECALL ino=98 start=0x1000 end=0x20000 keep_reading=1\n",
	BUSY "0? lookup name=x\n"
	     "0 list\n"
	     "0 UNCOVER ino=100\n"
	     "0 RECALL ino=1 attributes=1 names=d names=x\n"
	     "0&! =WRITE\n"
	     "1& write ino=1 start=5 end=9\n"
	     "0& RECALL ino=98 attributes=1 end=-1\n"
	     "0 wait/5\n"
	     "0 RECALL ino=1 all_names=1\n"
	     "0 RECALL ino=100 unlinked=1\n"
	     "0 close ino=2\n"
	     "0 forget ino=2\n",
	/* Every grant that follows is void. */
	BUSY "0 HALT ino=2 sequence=0x100000000\n"
	     "0&? write ino=1 start=0 end=9\n"
	     "0 wait/1\n",
	"0 make name=a mode=040755\n"
	"0 make parent=1 name=f mode=0100644 write=1\n"
	"0 make parent=1 name=s mode=0120777 symlink=f\n"
	"0 stat ino=3\n"
	"0 write ino=2 end=100\n"
	"0 rename parent=1 name=f new_parent=1 new_name=s\n"
	"0 change ino=2 set_mode=1 mode=0600\n"
	"0 DISOWN ino=97\n"
	"0 GLIMPSE ino=1000\n"
	"0 remove parent=1 name=s\n"
	"0 close ino=2\n",

	"0 =READDIR end=1 grant.names=1 grant.sequence=900 entries.name=c entries.ino=99 "
	"entries.cookie=9 entries.state.inode.ino=99 entries.state.inode.mode=010644 "
	"entries.state.inode.atime.seconds=1 entries.state.inode.mtime.seconds=1 "
	"entries.state.inode.ctime.seconds=1 entries.state.grant.covered=1 "
	"entries.state.grant.sequence=900\n"
	"0 stat\n"
	"0 lookup name=d\n"
	"0 lookup name=f\n"
	"0 lookup name=h\n"
	"0 lookup name=j\n"
	"0 wait/1\n"
	"0 YIELD ino=1 sequence=1000\n",
	BUSY "0 lock ino=1 kind=1 end=9 mode=2\n"
	     "1 =LOCK granted=0\n"
	     "1& lock ino=2 end=-1 mode=1 pid=1\n"
	     "0 wait/1\n"
	     "0 LOCK_NOTICE tickets=1 tickets=2 closed_ino=98\n"
	     "0 restart\n"
	     "0 wait/10\n"
	     "0 lock ino=1 kind=1 start=3 end=5\n"
	     "0 =RENEW/108\n"
	     "0 wait/10\n"
	     "0? close ino=1\n",
	BUSY "0 seek ino=2 start=0x1000 write=1\n"
	     "0 truncate ino=1 size=0x10000\n"
	     "0 punch ino=1 start=1 end=0x2000\n"
	     "0 stat ino=1\n"
	     "0 =WRITE/28\n"
	     "0? write ino=1 start=0x100000 end=0x100001\n"
	     "0 FLUSH\n"
	     "0 GIVE_BACK client=1 target=1 limit=0x2000000 orphans=98 orphans=5\n"
	     "0 GIVE_BACK client=1\n"
	     "0 END_ALLOWANCE client=1 all=1\n"
	     "0 report ino=1\n"
	     "0 disconnect\n"
	     "0 read ino=1 start=0x100 end=0x200\n"
	     "0 close ino=1\n",
	NULL,
};

struct known {
	uint64_t ino;
	mode_t mode;
	struct core_file *file;
	unsigned users;
};

static const struct caller root;
static struct settings settings;
static struct buf_pool *pool, *server_pool;
static struct lnet *net;
static struct core *core;
static struct known known[MAX_KNOWN];
static size_t known_count;

/* @type is of S_IFMT, or 0 for any. The caller is among its users until the end of its scope. */
static struct known *use(uint64_t rank, mode_t type)
{
	struct known *inode = &known[rank % known_count];

	if (!inode->ino || (type && (inode->mode & S_IFMT) != type))
		return NULL;
	inode->users++;
	return inode;
}

static void use_cleanup(struct known **inode)
{
	if (*inode)
		(*inode)->users--;
}

static MAY_WAIT struct known *use_open(uint64_t rank)
{
	struct known *inode = use(rank, S_IFREG);
	struct core_file *file = NULL;

	if (!inode || inode->file)
		return inode;
	if (core_open(core, &root, inode->ino, true, &file)) {
		inode->users--;
		return NULL;
	}
	if (inode->file)
		core_close(file);
	else
		inode->file = file;
	return inode;
}

static int learn(int err, const struct attributes *found)
{
	if (!err && known_count < MAX_KNOWN)
		known[known_count++] =
			(struct known){ found->stat.st_ino, .mode = found->stat.st_mode };
	return err;
}

/* NULL for what the kernel would not pass on. The caller frees it. */
static char *name_of(ProtobufCBinaryData name)
{
	return change_check_name(name) ? NULL : fuzz_text(name.data, name.len);
}

static MAY_WAIT int look_up(const struct step *step)
{
	const Sheen__Lookup *in = (void *)step->message;
	SCOPED(use) struct known *dir = use(in->parent, S_IFDIR);
	SCOPED(heap) char *name = name_of(in->name);
	struct attributes found;

	if (!dir || !name)
		return -EINVAL;
	return learn(core_lookup(core, &root, dir->ino, name, &found), &found);
}

static MAY_WAIT int make(const struct step *step)
{
	const Sheen__Create *in = (void *)step->message;
	SCOPED(use) struct known *dir = use(in->parent, S_IFDIR);
	SCOPED(heap) char *name = name_of(in->name), *target = name_of(in->symlink);
	struct new_inode what = { in->mode, in->umask, .symlink = target, .write = in->write };
	struct attributes made;

	if (!dir || !name)
		return -EINVAL;
	return learn(core_make(core, &root, dir->ino, name, &what, &made), &made);
}

static MAY_WAIT int remove_name(const struct step *step)
{
	const Sheen__Remove *in = (void *)step->message;
	SCOPED(use) struct known *dir = use(in->parent, S_IFDIR);
	SCOPED(heap) char *name = name_of(in->name);

	return dir && name ? core_remove(core, &root, dir->ino, name, in->directory) : -EINVAL;
}

static MAY_WAIT int rename_name(const struct step *step)
{
	const Sheen__Rename *in = (void *)step->message;
	SCOPED(use) struct known *from = use(in->parent, S_IFDIR);
	SCOPED(use) struct known *to = use(in->new_parent, S_IFDIR);
	SCOPED(heap) char *name = name_of(in->name), *new_name = name_of(in->new_name);

	if (!from || !to || !name || !new_name)
		return -EINVAL;
	return core_rename(core, &root, from->ino, name, to->ino, new_name, 0);
}

static MAY_WAIT int list(const struct step *step)
{
	const Sheen__Readdir *in = (void *)step->message;
	SCOPED(use) struct known *dir = use(in->ino, S_IFDIR);
	SCOPED(message) Sheen__ReaddirReply *page = NULL;

	return dir ? core_readdir(core, &root, dir->ino, in->cookie, &page) : -EINVAL;
}

static MAY_WAIT int stat_inode(const struct step *step)
{
	SCOPED(use) struct known *inode = use(((Sheen__Getattr *)step->message)->ino, 0);
	SCOPED(xattr_value) struct xattr_value names = { 0 }, value = { 0 };
	char target[INODE_MAX_SYMLINK + 1];
	struct attributes attributes;

	if (!inode)
		return -EINVAL;
	core_readlink(core, inode->ino, target);
	core_list_xattrs(core, &root, inode->ino, &names);
	core_get_xattr(core, &root, inode->ino, "user.x", &value);
	return core_getattr(core, &root, inode->ino, &attributes);
}

static MAY_WAIT int change(const struct step *step)
{
	const Sheen__Setattr *in = (void *)step->message;
	SCOPED(use) struct known *inode = use(in->ino, 0);
	struct attribute_changes changes = { in->set_mode, .mode = in->mode,
					     .mtime = in->mtime ? &(struct timespec){ 0 } : NULL };
	struct attributes after;

	return inode ? core_setattr(core, &root, inode->ino, &changes, &after) : -EINVAL;
}

static MAY_WAIT int report(const struct step *step)
{
	SCOPED(use) struct known *inode = use(((Sheen__Getattr *)step->message)->ino, 0);
	SCOPED(message) Sheen__LayoutReport *layout = NULL;
	SCOPED(message) Sheen__StatusReply *status = NULL;
	struct statvfs space;

	core_status(core, 1, &status);
	core_statfs(core, &space);
	return inode ? core_get_layout(core, &root, inode->ino, &layout) : -EINVAL;
}

/* Of an action whose message is an Acquire. */
static struct range range_of(const struct step *step)
{
	const Sheen__Acquire *in = (void *)step->message;
	uint64_t start = min_u64(in->start, STRIPE_MAX_FILE_SIZE - MAX_IO);

	return (struct range){ start, start + 1 + min_u64(in->end - in->start - 1, MAX_IO - 1) };
}

static void touch_parts(void *arg, const struct iovec *parts, size_t count)
{
	static uint8_t copy[MAX_IO];

	fuzz_check(iov_size(parts, count) <= *(size_t *)arg);
	for (size_t i = 0; i < count; i++)
		memcpy(copy, parts[i].iov_base, parts[i].iov_len);
}

static MAY_WAIT int read_file(const struct step *step)
{
	SCOPED(use) struct known *inode = use_open(((Sheen__Acquire *)step->message)->ino);
	struct range range = range_of(step);
	struct read_request request = { .offset = range.start,
					.size = range.end - range.start,
					.cached = true,
					.deliver = touch_parts,
					.arg = &request.size };

	return inode ? core_read(inode->file, &request) : -EINVAL;
}

static MAY_WAIT int write_file(const struct step *step)
{
	static const uint8_t data[MAX_IO];
	const Sheen__Acquire *in = (void *)step->message;
	SCOPED(use) struct known *inode = use_open(in->ino);
	struct range range = range_of(step);
	struct write_request request = { range.start, data, range.end - range.start,
					 .append = in->write };
	ssize_t result = inode ? core_write(inode->file, &request) : -EINVAL;

	return result < 0 ? (int)result : 0;
}

static MAY_WAIT int seek(const struct step *step)
{
	const Sheen__Acquire *in = (void *)step->message;
	SCOPED(use) struct known *inode = use_open(in->ino);
	uint64_t offset = in->start;

	return inode ? core_seek(inode->file, &offset, in->write) : -EINVAL;
}

static MAY_WAIT int punch(const struct step *step)
{
	SCOPED(use) struct known *inode = use_open(((Sheen__Acquire *)step->message)->ino);
	struct allocation hole = { range_of(step), .punch = true, .keep_size = true };

	return inode ? core_allocate(inode->file, &hole) : -EINVAL;
}

static MAY_WAIT int truncate_file(const struct step *step)
{
	const Sheen__Truncate *in = (void *)step->message;
	SCOPED(use) struct known *inode = use(in->ino, S_IFREG);
	struct attribute_changes changes = { .set_size = true,
					     .size = min_u64(in->size, STRIPE_MAX_FILE_SIZE) };
	struct attributes after;

	return inode ? core_setattr(core, &root, inode->ino, &changes, &after) : -EINVAL;
}

/* With a pid it waits, and with an owner it only tests. */
static MAY_WAIT int lock(const struct step *step)
{
	static const atomic_bool never;
	const Sheen__FileLock *in = (void *)step->message;
	SCOPED(use) struct known *inode = lock_is_sound(in) ? use_open(in->ino) : NULL;
	struct lock_span obstacle;
	uint32_t pid;

	if (!inode)
		return -EINVAL;

	struct lock_request request = { inode->file, in->kind,	       step->actor + 1,
					in->pid,     lock_span_of(in), in->pid ? &never : NULL };

	return in->owner ? core_test_lock(&root, &request, &obstacle, &pid)
			 : core_lock(&root, &request);
}

static MAY_WAIT int close_known(struct known *inode)
{
	struct lock_closing closing = { inode->file, .last = true };

	inode->file = NULL;

	int err = core_fsync(closing.file);

	core_flush(closing.file);
	core_note_closing(&closing);
	core_drop_locks(&closing);
	core_close(closing.file);
	return err;
}

static MAY_WAIT int close_file(const struct step *step)
{
	SCOPED(use) struct known *inode = use(((Sheen__Getattr *)step->message)->ino, S_IFREG);

	return inode && inode->file && inode->users == 1 ? close_known(inode) : -EINVAL;
}

static int forget(const struct step *step)
{
	SCOPED(use) struct known *inode = use(((Sheen__Getattr *)step->message)->ino, 0);

	if (!inode || inode == known || inode->file || inode->users > 1)
		return -EINVAL;
	core_forget(core, inode->ino, 1);
	inode->ino = 0;
	return 0;
}

static int restart_mds(const struct step *step)
{
	stand_in_restart();
	pipes_break_all();
	return 0;
}

static MAY_WAIT int serve(struct lnet_request *request)
{
	Sheen__Context **context = op_context(request->in);

	if (request->opcode == OP_RENEW && (*context)->epoch != stand_in_epoch())
		return -ERESTART;
	return script_serve(request);
}

static MAY_WAIT bool drop_attributes(void *owner, uint64_t ino)
{
	fiber_yield();
	return ino % 4;
}

static MAY_WAIT void drop_name(void *owner, uint64_t dir, ProtobufCBinaryData name, uint64_t until)
{
	fiber_yield();
}

static MAY_WAIT void drop_data(void *owner, uint64_t ino, struct range range)
{
	fiber_yield();
}

static MAY_WAIT void start(void)
{
	struct error error;

	stand_in_reset();
	net = lnet_create(&(struct lnet_config){ .settings = &settings,
						 .key = *world_key(),
						 .pool = server_pool,
						 .serve = serve,
						 .identify = tickets_identify });
	pipes_listen(net, STAND_IN_PORT, NID_TCP);
	core = core_create(&(struct core_config){ .settings = &settings,
						  .pool = pool,
						  .key = *world_key(),
						  .mds = pipes_nids(STAND_IN_PORT, NID_TCP),
						  .fsname = "fs",
						  .subdir = "",
						  .name = "client",
						  .hooks = { .drop_attributes = drop_attributes,
							     .drop_data = drop_data,
							     .drop_name = drop_name } });
	core_open_lane(core);
	if (core_join(core, &error))
		fuzz_fail("%s", error.text);
	known[0] = (struct known){ core_root(core), .mode = S_IFDIR };
	known_count = 1;
}

static MAY_WAIT void interrupt(void)
{
	core_drain(core, clock_now() + SEC);
	core_leave(core);
	lnet_shutdown(net);
}

static MAY_WAIT void stop(void)
{
	for (size_t i = 0; i < known_count; i++)
		if (known[i].file)
			close_known(&known[i]);
	core_close_lane(core);
	lnet_destroy(net);
}

static void destroy(void)
{
	core_destroy(core);
	fuzz_check(buf_pool_free_bytes(pool) == settings.client_cache_size);
}

static void fill_number(ProtobufCMessage *message, const char *name, uint64_t number)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);
	void *place = field && field->type == PROTOBUF_C_TYPE_UINT64 && field_count(message, field)
			      ? field_at(message, field, 0)
			      : NULL;

	if (place && !field_number(field, place))
		field_set_number(field, place, number);
}

static MAY_WAIT int call_client(const struct step *step)
{
	struct lnet_call call = { 0 };

	if (!(step->flags & STEP_RAW)) {
		fill_number(step->message, "epoch", stand_in_epoch());
		fill_number(step->message, "sequence", stand_in_next_sequence());
	}
	list_for_each(conn, &net->conns, struct lnet_conn, link) {
		if (!lnet_conn_is_open(conn))
			continue;

		int err = script_call(step, NULL, conn, &call);

		message_free(call.reply);
		return err;
	}
	return -ENOTCONN;
}

static const struct action actions[] = {
	SCRIPT_ACTIONS,
	{ "restart", &sheen__empty__descriptor, restart_mds, false },
	{ "lookup", &sheen__lookup__descriptor, look_up, false },
	{ "make", &sheen__create__descriptor, make, false },
	{ "remove", &sheen__remove__descriptor, remove_name, false },
	{ "rename", &sheen__rename__descriptor, rename_name, false },
	{ "list", &sheen__readdir__descriptor, list, false },
	{ "stat", &sheen__getattr__descriptor, stat_inode, false },
	{ "change", &sheen__setattr__descriptor, change, false },
	{ "report", &sheen__getattr__descriptor, report, false },
	{ "read", &sheen__acquire__descriptor, read_file, false },
	{ "write", &sheen__acquire__descriptor, write_file, false },
	{ "seek", &sheen__acquire__descriptor, seek, false },
	{ "punch", &sheen__acquire__descriptor, punch, false },
	{ "truncate", &sheen__truncate__descriptor, truncate_file, false },
	{ "lock", &sheen__file_lock__descriptor, lock, false },
	{ "close", &sheen__getattr__descriptor, close_file, false },
	{ "forget", &sheen__getattr__descriptor, forget, false },
};

const struct service service = { .seeds = seeds,
				 .actions = actions,
				 .action_count = ARRAY_SIZE(actions),
				 .start = start,
				 .interrupt = interrupt,
				 .stop = stop,
				 .destroy = destroy,
				 .call = call_client,
				 .answer = stand_in_answer };

static void prepare(void)
{
	settings_defaults(&settings);
	settings.client_cache_size = BUF_MAX_SIZE;
	settings.client_read_ahead = settings.client_rpc_size = 256 * KIB;
	settings.client_cached_names = 8;
	settings.client_cached_inodes = 4;
	fuzz_check(!buf_pool_create(&pool, settings.client_cache_size, NULL));
	fuzz_check(!buf_pool_create(&server_pool, BUF_MAX_SIZE, NULL));
	script_prepare();
}

const struct fuzz_target fuzz_target = { prepare, script_run, script_mutate };
