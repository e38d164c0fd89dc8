#include "tools/mounts.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "proto/mount.h"
#include "tools/program.h"

#define HELPER_OPTION "helper=sheen"
#define DAEMON_ATTRIBUTE "sheen_daemon="

/* Files that were just closed can keep a mount busy for a moment. */
#define BUSY_PATIENCE (500 * MSEC)
#define BUSY_RETRY_USEC 20000

int mounts_load(struct libmnt_table **table, struct error *error)
{
	*table = mnt_new_table();
	int err = *table ? mnt_table_parse_mtab(*table, NULL) : -ENOMEM;

	if (err)
		return error_set(error, -EIO, "cannot read the mount table; is /proc mounted?");
	return 0;
}

void mounts_cleanup(struct libmnt_table **table)
{
	mnt_unref_table(*table);
}

struct libmnt_fs *mounts_at(struct libmnt_table *table, size_t index)
{
	struct libmnt_iter *iter = mnt_new_iter(MNT_ITER_FORWARD);
	struct libmnt_fs *fs = NULL;

	while (mnt_table_next_fs(table, iter, &fs) == 0 && index > 0)
		index--;
	mnt_free_iter(iter);
	return fs;
}

bool mounts_is_client(struct libmnt_fs *fs)
{
	return mnt_fs_match_fstype(fs, MOUNT_TYPE);
}

bool mounts_is_target(struct libmnt_fs *fs)
{
	return !mounts_is_client(fs) && mnt_fs_match_options(fs, HELPER_OPTION);
}

static void describe(struct mount_info *info, struct libmnt_fs *fs)
{
	const char *attributes = mnt_fs_get_attributes(fs);
	const char *daemon = attributes ? strstr(attributes, DAEMON_ATTRIBUTE) : NULL;

	info->is_read_only = mnt_fs_match_options(fs, "ro");
	snprintf(info->point, sizeof(info->point), "%s", mnt_fs_get_target(fs));
	snprintf(info->source, sizeof(info->source), "%s", mnt_fs_get_source(fs) ?: "");
	info->is_client = mounts_is_client(fs);
	if (daemon)
		info->daemon = (pid_t)strtol(daemon + strlen(DAEMON_ATTRIBUTE), NULL, 10);
}

/* A file system that has shut down refuses even statx, so its mount is looked for by name. */
static int find_failed(struct mount_info *info, const char *path, struct error *error)
{
	SCOPED(mounts) struct libmnt_table *table = NULL;
	SCOPED(heap) char *point = realpath(path, NULL);
	int err = mounts_load(&table, error);

	if (err)
		return err;
	struct libmnt_fs *fs =
		point ? mnt_table_find_target(table, point, MNT_ITER_BACKWARD) : NULL;

	if (!fs)
		return error_set(error, -EIO, "%s: %s", path, strerror(EIO));
	describe(info, fs);
	info->is_point = info->has_failed = true;
	return 0;
}

int mounts_find(struct mount_info *info, const char *path, struct error *error)
{
	SCOPED(mounts) struct libmnt_table *table = NULL;
	struct libmnt_fs *fs;
	struct statx stx;

	*info = (struct mount_info){ 0 };
	/* With an empty mask FUSE asks its daemon nothing, and the mount id still comes. */
	if (statx(AT_FDCWD, path, AT_STATX_DONT_SYNC | AT_NO_AUTOMOUNT, 0, &stx))
		return errno == EIO ? find_failed(info, path, error)
				    : error_set(error, -errno, "%s: %s", path, strerror(errno));
	int err = mounts_load(&table, error);
	if (err)
		return err;

	info->is_point = stx.stx_attributes & STATX_ATTR_MOUNT_ROOT;
	for (size_t i = 0; (fs = mounts_at(table, i)); i++)
		if ((uint64_t)mnt_fs_get_id(fs) == stx.stx_mnt_id)
			describe(info, fs);
	return 0;
}

bool mounts_has_client(const char *path)
{
	struct mount_info info;

	return mounts_find(&info, path, NULL) == 0 && info.is_point && info.is_client;
}

bool mounts_is_dead(const char *point)
{
	/* The daemon answers this one by itself, even while its servers are away. */
	return getxattr(point, MOUNT_XATTR_COUNTERS, NULL, 0) < 0 &&
	       (errno == ENOTCONN || errno == ECONNABORTED);
}

/* Adds @fs to utab, or else removes @point from it. */
static int update_utab(struct libmnt_fs *fs, unsigned long flags, const char *point)
{
	struct libmnt_update *update = mnt_new_update();
	int err = update ? mnt_update_set_fs(update, flags, point, fs) : -ENOMEM;

	if (!err)
		err = mnt_update_table(update, NULL);
	mnt_free_update(update);
	return err;
}

int mounts_record(const char *source, const char *point, bool bind, pid_t daemon,
		  struct error *error)
{
	SCOPED(heap) char *attribute = daemon ? xasprintf(DAEMON_ATTRIBUTE "%d", daemon) : NULL;
	struct libmnt_fs *fs = mnt_new_fs();
	int err = mnt_fs_set_source(fs, source) || mnt_fs_set_target(fs, point) ||
		  mnt_fs_set_options(fs, HELPER_OPTION) || mnt_fs_set_attributes(fs, attribute) ||
		  update_utab(fs, bind ? MS_BIND : 0, NULL);

	mnt_unref_fs(fs);
	if (err)
		return error_set(
			error, -EIO,
			"cannot record %s in /run/mount/utab; make that writable, or pass -n "
			"and unmount with umount.sheen",
			point);
	return 0;
}

void mounts_forget(const char *point)
{
	update_utab(NULL, 0, point);
}

static int unmount_as_user(const char *point, int flags, struct error *error)
{
	SCOPED(program) struct program fusermount = { 0 };

	program_add(&fusermount, "fusermount3");
	program_add(&fusermount, flags & MNT_DETACH ? "-uz" : "-u");
	program_add(&fusermount, "%s", point);
	int err = program_run(&fusermount, error);

	/* It sets no locale, so its words for an errno are ours. */
	return err && strstr(error->text, strerror(EBUSY)) ? -EBUSY : err;
}

static int unmount_once(const char *point, int flags, struct error *error)
{
	if (umount2(point, flags) == 0)
		return 0;
	int err = -errno;

	if (err == -EPERM && mounts_has_client(point))
		return unmount_as_user(point, flags, error);
	return error_set(error, err, "cannot unmount %s: %s", point, strerror(-err));
}

int mounts_unmount(const char *point, int flags, struct error *error)
{
	uint64_t deadline = clock_now() + BUSY_PATIENCE;
	int err;

	while ((err = unmount_once(point, flags, error)) == -EBUSY && clock_now() < deadline)
		usleep(BUSY_RETRY_USEC);
	if (err == -EBUSY)
		return error_set(
			error, err,
			"%s is busy; leave it and close its files (fuser -vm shows who has "
			"them), then try again",
			point);
	return err;
}
