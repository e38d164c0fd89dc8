#include "tools/format.h"

#include <stdio.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/file.h"
#include "common/text.h"
#include "tools/device.h"
#include "tools/files.h"
#include "tools/mounts.h"
#include "tools/program.h"

static int make_target(const struct format *format, const char *dir, struct error *error)
{
	Sheen__TargetLabel *label = format->label;
	SCOPED(heap) char *label_path = xasprintf("%s/" TARGET_LABEL_FILE, dir);

	/* An MDT holds every key's secret. */
	if (label->is_mdt && chmod(dir, 0700))
		return error_set(error, -errno, "cannot make %s private: %s; run as its owner",
				 format->path, strerror(errno));

	int err = format->fill(format->arg, dir, error);

	if (!err)
		err = record_write_file(label_path, &label->base, error);
	if (err)
		files_erase(dir, NULL);
	return err;
}

static int refuse_content(const char *path, const char *content, struct error *error)
{
	return error_set(error, -EEXIST, "%s holds %s; pass --reformat to erase it", path, content);
}

static int check_device(const struct format *format, struct error *error)
{
	SCOPED(heap) char *mkfs = program_find("mkfs.xfs");
	const char *path = format->path;
	struct device device;
	int err = device_probe(&device, path, error);

	if (err)
		return err;
	if (device.holds[0] && !format->reformat)
		return refuse_content(path, device.holds, error);
	if (device.size < DEVICE_MIN_SIZE)
		return error_set(error, -ENOSPC, "%s has %s; use a device of at least %s", path,
				 text_size(device.size).text,
				 text_exact_size(DEVICE_MIN_SIZE).text);
	if (format->label->size >= device.size)
		return error_set(error, -ENOSPC, "%s has only %s; pass a smaller --size, or none",
				 path, text_size(device.size).text);
	if (geteuid() != 0)
		return error_set(error, -EPERM, "formatting %s mounts it, which needs root", path);
	if (!mkfs)
		return error_set(error, -ENOENT, "a device needs mkfs.xfs; install xfsprogs");
	return 0;
}

static int format_device(const struct format *format, struct error *error)
{
	SCOPED(program) struct program mkfs = { 0 };
	SCOPED(device_mount) struct device_mount mount = { 0 };
	SCOPED(heap) char *path = file_absolute_path(format->path);
	int err = check_device(format, error);

	if (!err)
		err = format->prepare(format->arg, error);
	if (err)
		return err;

	program_add(&mkfs, "mkfs.xfs");
	program_add(&mkfs, "-qfL" DEVICE_LABEL);
	program_add(&mkfs, "%s", path);
	err = program_run(&mkfs, error);
	if (err)
		return error_set(error, err, "mkfs.xfs failed on %s: %s", path, error->text);
	err = device_mount(&mount, path, false, error);
	if (err)
		return err;
	/* What a target holds is for its server alone. */
	chmod(mount.dir, 0700);
	return make_target(format, mount.dir, error);
}

/* Erasing must not take another file system with it. */
static int check_erasable(const struct format *format, struct error *error)
{
	SCOPED(heap) char *dir = realpath(format->path, NULL);
	SCOPED(mounts) struct libmnt_table *table = NULL;
	struct libmnt_fs *fs;

	if (!dir)
		return error_set(error, -errno, "%s: %s", format->path, strerror(errno));
	int err = mounts_load(&table, error);
	for (size_t i = 0; !err && (fs = mounts_at(table, i)); i++) {
		const char *point = mnt_fs_get_target(fs);

		if (files_is_within(point, dir) && strcmp(point, dir) != 0)
			err = error_set(error, -EBUSY, "%s is mounted inside %s; unmount it first",
					point, dir);
	}
	return err;
}

static int check_content(const struct format *format, struct error *error)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	const char *dir = format->path;
	int err = files_check_empty(dir, NULL, error);

	if (err != -ENOTEMPTY)
		return err;
	int holder = target_holder(dir);
	if (holder > 0)
		return error_set(error, -EBUSY, "%s is in use by process %d; stop that first", dir,
				 holder);
	if (holder == -EBUSY)
		return error_set(error, -EBUSY, "%s is in use; stop its server first", dir);
	if (format->reformat)
		return check_erasable(format, error);

	err = files_read_label(&label, dir, NULL);
	if (err == -EPROTONOSUPPORT)
		return refuse_content(dir, "a target of a newer format", error);
	if (err)
		return refuse_content(dir, "other files", error);
	return refuse_content(dir, target_name(label->fsname, label->is_mdt, label->index).text,
			      error);
}

/* What is free is known only after erasing, but a size that can never fit need not cost that. */
static int check_room(const Sheen__TargetLabel *label, const char *dir, struct error *error)
{
	struct statvfs disk;

	if (label->thin || statvfs(dir, &disk) || label->size / disk.f_frsize <= disk.f_blocks)
		return 0;
	return error_set(error, -ENOSPC,
			 "the disk of %s has only %s; pass a smaller --size, or --thin", dir,
			 text_size((uint64_t)disk.f_blocks * disk.f_frsize).text);
}

static int check_directory(const struct format *format, bool exists, struct error *error)
{
	const char *dir = format->path;
	SCOPED(heap) char *home = exists ? xstrdup(dir) : files_parent(dir);
	SCOPED(heap) char *real_home = realpath(home, NULL);
	SCOPED(heap) char *key_home = files_parent(format->label->key_file);
	SCOPED(heap) char *real_key_home = realpath(key_home, NULL);

	if (!real_home || access(home, W_OK | X_OK))
		return error_set(error, -errno, "cannot make a target in %s: %s", home,
				 strerror(errno));
	/* A mistyped device must not become a directory. */
	if (!exists && files_is_within(real_home, "/dev") &&
	    !files_is_within(real_home, "/dev/shm"))
		return error_set(error, -ENOENT, "there is no device %s; lsblk lists them", dir);
	if (exists && real_key_home && files_is_within(real_key_home, real_home))
		return error_set(error, -EINVAL,
				 "the key %s is inside the target; keep it elsewhere",
				 format->label->key_file);
	int err = check_room(format->label, home, error);

	return err || !exists ? err : check_content(format, error);
}

static int erase_directory(const char *dir, struct error *error)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	SCOPED(heap) char *label_path = xasprintf("%s/" TARGET_LABEL_FILE, dir);
	SCOPED(fd) int lock = -1;

	/* The lock keeps a server from starting until the label is gone. */
	if (target_open(dir, &sheen__target_label__descriptor, &label, &lock, error) == -EBUSY)
		return -EBUSY;
	unlink(label_path);
	return files_erase(dir, error);
}

static int format_directory(const struct format *format, bool exists, struct error *error)
{
	const char *dir = format->path;

	if (!format->label->is_mdt && !format->thin_given)
		format->label->thin = true;
	int err = check_directory(format, exists, error);
	if (!err)
		err = format->prepare(format->arg, error);
	if (err)
		return err;

	if (!exists && mkdir(dir, 0700))
		return error_set(error, -errno, "cannot make %s: %s", dir, strerror(errno));
	if (exists && format->reformat)
		err = erase_directory(dir, error);
	if (!err)
		err = make_target(format, dir, error);
	if (err && !exists)
		rmdir(dir);
	return err;
}

int format_target(const struct format *format, struct error *error)
{
	struct stat st;

	if (stat(format->path, &st) != 0) {
		if (errno == ENOENT)
			return format_directory(format, false, error);
		return error_set(error, -errno, "%s: %s", format->path, strerror(errno));
	}
	if (S_ISDIR(st.st_mode))
		return format_directory(format, true, error);
	if (S_ISBLK(st.st_mode))
		return format_device(format, error);
	return error_set(error, -ENOTBLK,
			 "%s is neither a block device nor a directory; for an image, use losetup",
			 format->path);
}
