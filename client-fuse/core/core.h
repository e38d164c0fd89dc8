/*
 * The client: names, leases, cache and striping, with no FUSE in it. A core is one client of one
 * file system, and a process may have many. Fibers of any loop that has a lane may call it.
 *
 * Calls return 0 or a negative errno, and wait for as long as a server is away. Permissions are the
 * caller's to check, but for layouts.
 */
#pragma once

#include <sys/stat.h>
#include <sys/statvfs.h>

#include "common/ranges.h"
#include "lnet/follower.h"
#include "lnet/lnet.h"
#include "proto/inode.h"
#include "proto/mount.pb-c.h"
#include "proto/volume.h"

/* The most that one read or write moves. */
#define CORE_MAX_IO MIB
#define CORE_MAX_JOB 64

struct core;
struct core_file;
struct writer;

struct caller {
	uint32_t uid, gid;
	char job[CORE_MAX_JOB];
};

/* How the core takes back what its user has cached. All are called with no lock held. */
struct core_hooks {
	void *owner;
	/* False if the user does not have the inode, and so none of its data. */
	bool (*drop_attributes)(void *owner, uint64_t ino);
	MAY_WAIT void (*drop_data)(void *owner, uint64_t ino, struct range range);
	/*
	 * A name of @dir, or all if it is empty, that the user may have until @until. It must not
	 * be used once the directory's attributes have been dropped, which comes next.
	 */
	void (*drop_name)(void *owner, uint64_t dir, ProtobufCBinaryData name, uint64_t until);
	/* Whether the caller that this fiber serves has stopped waiting. May be NULL. */
	bool (*is_deserted)(void *owner);
};

/* What it points to must outlive the core. */
struct core_config {
	const struct settings *settings;
	struct follower *follower; /* optional: it changes those as the MDS says */
	struct buf_pool *pool;	   /* cores may share one */
	struct key key;
	struct nid_list mds;
	const char *fsname, *subdir;
	const char *name;    /* a new client with the name of a dead one replaces it at once */
	bool namesake_lives; /* and so must not be replaced */
	bool no_access_times;
	struct core_hooks hooks;
};

/* ---- Life: create, open lanes, join; leave, close lanes, end the loops, destroy. */

struct core *core_create(const struct core_config *config);
void core_destroy(struct core *core);
/* A lane is the current loop's own connections. */
void core_open_lane(struct core *core);
MAY_WAIT void core_close_lane(struct core *core);

/* Gives up after client.connect_timeout with -EHOSTDOWN, and may then be called again. */
MAY_WAIT int core_join(struct core *core, struct error *error);
/* Refuses further writes, and tells whether all earlier ones are durable by @deadline. */
MAY_WAIT bool core_drain(struct core *core, uint64_t deadline);
/* Ends the session. Calls that are running, and later ones, fail. */
MAY_WAIT void core_leave(struct core *core);
uint64_t core_root(const struct core *core);

/* ---- Inodes. Each call that finds or makes one counts a lookup, which core_forget takes back. */

struct attributes {
	struct stat stat;
	uint64_t valid_for; /* how long they may be cached, unless drop_attributes comes first */
	uint64_t name_valid_for; /* from a lookup: the same for its name, and drop_name */
	uint64_t life;	/* of a directory: differs once it was removed, and a snapshot brought it
			   back */
	bool estimated; /* st_blocks may change at the next commit, with no drop_attributes */
	uint64_t smaller_until; /* the user may yet apply a smaller size from an earlier answer */
};

struct attribute_changes {
	bool set_mode, set_uid, set_gid, set_size, drop_privileges;
	bool drop_setgid, as_owner; /* as in Setattr, with the caller for the owner */
	uint32_t mode, uid, gid;
	uint64_t size;
	const struct timespec *atime, *mtime;
};

struct new_inode {
	uint32_t mode, umask;
	uint64_t rdev;
	const char *symlink;
	bool exclusive;
	bool write;   /* it is about to be written */
	bool existed; /* set by the call */
};

MAY_WAIT int core_lookup(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, struct attributes *out);
/* As core_lookup, if the name is known to lead to the file @ino and may be cached. */
bool core_lookup_known(struct core *core, uint64_t parent, const char *name, uint64_t ino,
		       struct attributes *out);
/*
 * Notes where the user has just found a directory. If that was last in another parent, it gives
 * that parent, and at @old_name a name to free; otherwise 0.
 */
uint64_t core_note_place(struct core *core, uint64_t ino, uint64_t parent, const char *name,
			 char **old_name);
void core_forget(struct core *core, uint64_t ino, uint64_t lookups);
MAY_WAIT int core_getattr(struct core *core, const struct caller *caller, uint64_t ino,
			  struct attributes *out);
MAY_WAIT int core_setattr(struct core *core, const struct caller *caller, uint64_t ino,
			  const struct attribute_changes *changes, struct attributes *out);
int core_readlink(struct core *core, uint64_t ino, char target[INODE_MAX_SYMLINK + 1]);

MAY_WAIT int core_make(struct core *core, const struct caller *caller, uint64_t parent,
		       const char *name, struct new_inode *what, struct attributes *out);
MAY_WAIT int core_link(struct core *core, const struct caller *caller, uint64_t ino,
		       uint64_t parent, const char *name, struct attributes *out);
/* These two give -ESTALE if the directory that they would remove is not the one last looked up. */
MAY_WAIT int core_remove(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, bool directory);
/* @flags as for renameat2. */
MAY_WAIT int core_rename(struct core *core, const struct caller *caller, uint64_t parent,
			 const char *name, uint64_t new_parent, const char *new_name,
			 unsigned flags);
/* Some of the entries after @cookie. The caller frees the page with message_free. */
MAY_WAIT int core_readdir(struct core *core, const struct caller *caller, uint64_t ino,
			  uint64_t cookie, Sheen__ReaddirReply **page);

/* Makes this client's changes so far durable, and reports once if the directory lost one. */
MAY_WAIT int core_sync_directory(struct core *core, uint64_t ino);

/* ---- Files */

MAY_WAIT int core_open(struct core *core, const struct caller *caller, uint64_t ino, bool write,
		       struct core_file **out);
/* Whether it was empty when last heard of: a hint, with no lease behind it. */
bool core_seems_empty(const struct core_file *file);
/* Reports a lost write once, and first waits as core_fsync does if much was written. */
MAY_WAIT int core_flush(struct core_file *file);
MAY_WAIT int core_fsync(struct core_file *file);
void core_close(struct core_file *file);

struct read_request {
	uint64_t offset;
	size_t size;
	bool cached; /* the caller keeps the bytes until drop_data */
	/* Called once on success, while the lease is sure to last. Less than @size is end of file.
	 */
	void (*deliver)(void *arg, const struct iovec *parts, size_t count);
	void *arg;
	bool streamed; /* it would have kept them, but for core_seems_a_stream */
	bool no_more;  /* nothing is to be read ahead */
};
MAY_WAIT int core_read(struct core_file *file, const struct read_request *request);

struct write_request {
	uint64_t offset; /* with @append, set by the call */
	const void *data;
	size_t size;
	struct buf *buf; /* if @data lies in this pool buffer, the core may keep it and not copy */
	/*
	 * If @data lies in a process's memory, large writes leave from there and are waited for.
	 * The core's user is told of them as of another client's. -EREMOTE: opaque memory will not
	 * do.
	 */
	struct lnet_memory *lent;
	/* If this is set once the lease is there, it gives -ECANCELED. May be NULL. */
	const _Atomic bool *abandoned;
	bool append, cached;
	bool paid; /* its job's cap has been waited for */
	/* Told where an append goes, with no lock held, before the file grows. May be NULL. */
	void (*placed)(void *arg, struct range range);
	void *arg;
	bool mapped; /* these are stores through a mapping, which were made long ago */
	const struct writer *writer; /* NULL if the file keeps its privileges */
	/* Set by the call: a read may have put the older bytes back in the caller's cache. */
	bool overtaken;
};
/* Returns how many bytes it accepted, or the error that stopped the first. */
MAY_WAIT ssize_t core_write(struct core_file *file, struct write_request *request);

/* ---- Layouts and reports, as proto/mount.h describes them. The caller frees each report. */

MAY_WAIT int core_get_layout(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__LayoutReport **out);
MAY_WAIT int core_set_layout(struct core *core, const struct caller *caller, uint64_t ino,
			     Sheen__Layout *layout);
MAY_WAIT int core_migrate(struct core *core, const struct caller *caller, uint64_t ino,
			  Sheen__Layout *layout);
MAY_WAIT int core_status(struct core *core, uint32_t first_target, Sheen__StatusReply **out);
MAY_WAIT int core_statfs(struct core *core, struct statvfs *out);
