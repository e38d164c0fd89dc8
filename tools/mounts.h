/*
 * The mount table, and utab, where libmount keeps what the kernel does not. Nothing here asks a
 * mount's daemon about the mount point itself, so dead and stuck mounts can be found and removed.
 */
#pragma once

#include <libmount.h>
#include <limits.h>
#include <sys/types.h>

#include "common/base.h"

struct mount_info {
	char point[PATH_MAX], source[PATH_MAX];
	bool is_point;	/* the path asked about is the mount point itself */
	bool is_client; /* a Sheen client */
	bool is_read_only;
	bool has_failed; /* its file system has shut down, as XFS does when its drive dies */
	pid_t daemon;	 /* as given to mounts_record, or 0 */
};

/* The mount on which @path lies. */
int mounts_find(struct mount_info *info, const char *path, struct error *error);
/* Whether a Sheen client is mounted right on @path. */
bool mounts_has_client(const char *path);
/* Whether the daemon of the client on @point is gone. Waits for one that is stopped. */
bool mounts_is_dead(const char *point);

/* Every mount that this process sees. Declare the result SCOPED(mounts). */
int mounts_load(struct libmnt_table **table, struct error *error);
void mounts_cleanup(struct libmnt_table **table);
/* The mount at @index of the table, or NULL past the end. */
struct libmnt_fs *mounts_at(struct libmnt_table *table, size_t index);
bool mounts_is_client(struct libmnt_fs *fs);
/* Whether mount.sheen made it, and it is no client. */
bool mounts_is_target(struct libmnt_fs *fs);

/*
 * Tells umount(8) to run umount.sheen for @point. @bind says that @source is a directory. @daemon
 * is a client's process, or 0.
 */
int mounts_record(const char *source, const char *point, bool bind, pid_t daemon,
		  struct error *error);
void mounts_forget(const char *point);

/* With umount2's @flags. Without root, it removes a client through fusermount3. */
int mounts_unmount(const char *point, int flags, struct error *error);
