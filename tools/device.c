#include "tools/device.h"

#include <blkid.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

#include "tools/files.h"

/* Data that libblkid does not know counts too, if it is this close to the start. */
#define BLANK_PREFIX MIB

int device_mount(struct device_mount *mount, const char *path, bool read_only, struct error *error)
{
	/* Replaying the log would write, and a copy of a mounted device is worth a look too. */
	static const char *const untouched[] = { "ro", "norecovery", "nouuid" };
	SCOPED(fd) int context = fsopen("xfs", FSOPEN_CLOEXEC);
	bool failed = context < 0 || fsconfig(context, FSCONFIG_SET_STRING, "source", path, 0);

	for (size_t i = 0; read_only && !failed && i < ARRAY_SIZE(untouched); i++)
		failed = fsconfig(context, FSCONFIG_SET_FLAG, untouched[i], NULL, 0);
	failed = failed || fsconfig(context, FSCONFIG_CMD_CREATE, NULL, NULL, 0);
	mount->fd = failed ? -1 : fsmount(context, FSMOUNT_CLOEXEC, 0);
	if (mount->fd < 0)
		return error_set(error, -errno, "cannot mount the XFS on %s: %s; see dmesg", path,
				 strerror(errno));
	snprintf(mount->dir, sizeof(mount->dir), "/proc/self/fd/%d", mount->fd);
	return 0;
}

void device_mount_cleanup(struct device_mount *mount)
{
	if (mount->dir[0])
		close(mount->fd);
	mount->dir[0] = '\0';
}

static bool starts_blank(int fd)
{
	SCOPED(heap) uint8_t *data = xmalloc(BLANK_PREFIX);
	ssize_t got = pread(fd, data, BLANK_PREFIX, 0);

	return got > 0 && data[0] == 0 && memcmp(data, data + 1, (size_t)got - 1) == 0;
}

static const char *probed(blkid_probe probe, const char *name)
{
	const char *value;

	return blkid_probe_lookup_value(probe, name, &value, NULL) == 0 ? value : "";
}

static int read_signatures(struct device *device, const char *path, struct error *error)
{
	SCOPED(fd) int fd = open(path, O_RDONLY | O_EXCL | O_CLOEXEC);

	if (fd < 0 && errno == EBUSY)
		return error_set(error, -EBUSY,
				 "%s is in use; unmount it first (lsblk shows where)", path);
	if (fd < 0)
		return error_set(error, -errno, "cannot open %s: %s%s", path, strerror(errno),
				 errno == EACCES ? "; a device needs root" : "");
	blkid_probe probe = blkid_new_probe();
	if (!probe || blkid_probe_set_device(probe, fd, 0, 0)) {
		blkid_free_probe(probe);
		return error_set(error, -EIO, "cannot read %s; see dmesg", path);
	}
	blkid_probe_enable_partitions(probe, true);
	int found = blkid_do_safeprobe(probe);
	const char *type = probed(probe, "TYPE"), *table = probed(probe, "PTTYPE");

	device->size = (uint64_t)blkid_probe_get_size(probe);
	device->is_xfs = strcmp(type, "xfs") == 0;
	device->is_target = device->is_xfs && strcmp(probed(probe, "LABEL"), DEVICE_LABEL) == 0;
	if (device->is_target)
		snprintf(device->holds, sizeof(device->holds), "a Sheen target");
	else if (*type)
		snprintf(device->holds, sizeof(device->holds), "data of type %s", type);
	else if (*table)
		snprintf(device->holds, sizeof(device->holds), "a %s partition table", table);
	else if (found < 0 || !starts_blank(fd))
		snprintf(device->holds, sizeof(device->holds), "data of an unknown kind");
	blkid_free_probe(probe);
	return 0;
}

int device_probe(struct device *device, const char *path, struct error *error)
{
	SCOPED(device_mount) struct device_mount mount = { 0 };
	SCOPED(message) Sheen__TargetLabel *label = NULL;

	*device = (struct device){ 0 };
	int err = read_signatures(device, path, error);
	if (err || !device->is_xfs)
		return err;

	if (device_mount(&mount, path, true, NULL) == 0 &&
	    files_read_label(&label, mount.dir, NULL) == 0) {
		device->is_target = device->is_named = true;
		snprintf(device->holds, sizeof(device->holds), "%s",
			 target_name(label->fsname, label->is_mdt, label->index).text);
	}
	return 0;
}
