#include "tools/sheen/part.h"

#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "lnet/nid.h"
#include "tools/device.h"
#include "tools/files.h"
#include "tools/keeper.h"
#include "tools/mounts.h"
#include "tools/process.h"
#include "tools/program.h"

static bool find_mount(struct mount_info *mount, const char *point)
{
	return mounts_find(mount, point, NULL) == 0 && mount->is_point;
}

bool part_is_client_of(const struct mount_info *mount, const char *fsname)
{
	const char *path = strstr(mount->source, ":/");
	size_t length = strlen(fsname);

	return mount->is_client && path && strcspn(path + 2, "/") == length &&
	       strncmp(path + 2, fsname, length) == 0;
}

static void survey_client(struct part *part)
{
	struct mount_info mount;

	if (!find_mount(&mount, part->mount))
		part->state = PART_STOPPED;
	else if (!part_is_client_of(&mount, part->fsname))
		part_refuse(part, "%s has %s mounted; unmount that, or give another 'mount:'",
			    part->mount, mount.source);
	else
		part->state = mounts_is_dead(part->mount) ? PART_DEAD : PART_RUNNING;
}

static struct target_name label_name(const Sheen__TargetLabel *label)
{
	return target_name(label->fsname, label->is_mdt, label->index);
}

static bool shows_source(const struct part *part)
{
	struct stat point, source;

	if (stat(part->mount, &point) || stat(part->device ?: part->directory, &source))
		return false;
	if (part->device)
		return point.st_dev == source.st_rdev;
	return point.st_dev == source.st_dev && point.st_ino == source.st_ino;
}

static void survey_mounted(struct part *part)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	const char *point = part->mount;
	struct error error;
	int err = files_read_label(&label, point, &error);

	if (err == -ENOENT)
		part_refuse(part,
			    "%s has something else mounted; unmount that, or give another "
			    "'mount:'",
			    point);
	else if (err == -EIO)
		part_refuse(part,
			    "the drive at %s has failed; run 'umount -f %s', and mend or "
			    "replace it (dmesg has the cause)",
			    point, point);
	else if (err)
		part_refuse(part, "%s; run as root, and see dmesg", error.text);
	else if (strcmp(label_name(label).text, part_name(part).text) != 0)
		part_refuse(part, "%s has %s mounted; unmount that, or give another 'mount:'",
			    point, label_name(label).text);
	else if (!shows_source(part))
		part_refuse(part,
			    "it is mounted on %s, but not from %s; correct the file, or run "
			    "'umount %s' if its drive has changed",
			    point, part->device ?: part->directory, point);
	else
		part->state = target_holder(point) ? PART_RUNNING : PART_DEAD;
}

static void refuse_content(struct part *part, const char *content)
{
	part_refuse(part,
		    "%s holds %s; correct the file%s, or erase it yourself if it is not needed",
		    part->device ?: part->directory, content,
		    part->device ? " (names in /dev/disk/by-id do not change at boot)" : "");
}

static void survey_device(struct part *part)
{
	SCOPED(heap) char *mkfs = program_find("mkfs.xfs");
	const char *path = part->device;
	struct device device;
	struct error error;
	struct stat st;

	if (stat(path, &st) || !S_ISBLK(st.st_mode))
		part_refuse(part,
			    "there is no block device %s; lsblk lists them, and dmesg says if "
			    "one has died",
			    path);
	else if (device_probe(&device, path, &error))
		part_refuse(part, "%s", error.text);
	/* After a power cut the label may be readable only once XFS has replayed its log. */
	else if (device.is_target &&
		 (!device.is_named || strcmp(device.holds, part_name(part).text) == 0))
		part->state = PART_STOPPED;
	else if (device.holds[0])
		refuse_content(part, device.holds);
	else if (device.size < DEVICE_MIN_SIZE)
		part_refuse(part, "%s has %s; use a device of at least %s", path,
			    text_size(device.size).text, text_exact_size(DEVICE_MIN_SIZE).text);
	else if (!mkfs)
		part_refuse(part, "formatting %s needs mkfs.xfs; install xfsprogs", path);
	else
		part->state = PART_BLANK;
}

/* The mount point in fstab, at or above @dir, that has nothing on it. The caller frees it. */
static char *find_absent_disk(const char *dir)
{
	SCOPED(mounts) struct libmnt_table *fstab = mnt_new_table();
	SCOPED(heap) char *real_dir = realpath(dir, NULL);
	struct mount_info mount;
	struct libmnt_fs *fs;

	if (!fstab || mnt_table_parse_fstab(fstab, NULL))
		return NULL;
	for (size_t i = 0; (fs = mounts_at(fstab, i)); i++) {
		SCOPED(heap) char *point = xstrdup(mnt_fs_get_target(fs) ?: "");

		for (size_t end = strlen(point); end > 0 && point[end - 1] == '/'; end--)
			point[end - 1] = '\0';
		if (point[0] == '/' &&
		    (files_is_within(dir, point) ||
		     (real_dir && files_is_within(real_dir, point))) &&
		    !find_mount(&mount, point))
			return xstrdup(point);
	}
	return NULL;
}

static void survey_unlabelled(struct part *part)
{
	SCOPED(heap) char *absent = find_absent_disk(part->directory);
	struct error error;
	int err = files_check_empty(part->directory, NULL, &error);

	if (absent)
		part_refuse(part, "%s, which /etc/fstab lists, is not mounted; run 'mount %s'",
			    absent, absent);
	else if (err == -ENOTEMPTY)
		refuse_content(part, "other files");
	else if (err)
		part_refuse(part, "%s; mount its disk, or for a new target make the directory",
			    error.text);
	else
		part->state = PART_BLANK;
}

static void survey_directory(struct part *part)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	const char *dir = part->directory;
	struct error error;

	if (!files_has_label(dir))
		survey_unlabelled(part);
	else if (files_read_label(&label, dir, &error))
		part_refuse(part, "%s; check that it is the right directory", error.text);
	else if (strcmp(label_name(label).text, part_name(part).text) != 0)
		refuse_content(part, label_name(label).text);
	else if (target_holder(dir))
		part_refuse(part,
			    "%s is served, but not on %s; stop that server, or correct 'mount:'",
			    dir, part->mount);
	else
		part->state = PART_STOPPED;
}

void part_survey(struct part *part)
{
	struct mount_info mount;

	if (part->kind == PART_CLIENT)
		survey_client(part);
	else if (find_mount(&mount, part->mount))
		survey_mounted(part);
	else if (part->device)
		survey_device(part);
	else
		survey_directory(part);
}

bool part_is_mounted(const struct part *part)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	struct mount_info mount;

	if (!find_mount(&mount, part->mount))
		return false;
	if (part->kind == PART_CLIENT || mount.is_client)
		return part->kind == PART_CLIENT && part_is_client_of(&mount, part->fsname);
	int err = files_read_label(&label, part->mount, NULL);

	return err ? err != -ENOENT : strcmp(label->fsname, part->fsname) == 0;
}

char *part_listen(const struct part *part)
{
	struct nid_list nids, wanted = { 0 };
	bool is_usual = true;

	if (!part->nids || nid_list_parse(&nids, part->nids, NULL))
		return NULL;
	for (struct nid *nid = nids.at; nid < nids.at + nids.count; nid++) {
		is_usual &= nid->port == (nid->kind == NID_TCP ? NID_TCP_PORT : NID_VERBS_PORT);
		/* To itself, a host's name often means loopback. */
		snprintf(nid->host, sizeof(nid->host), "%s",
			 strchr(nid->host, ':') ? "::" : "0.0.0.0");
		nid->network = 0;
		nid_list_add(&wanted, nid);
	}
	return is_usual ? NULL : nid_list_format(&wanted);
}

int part_format(const struct part *part, const struct site *site, bool replace, struct error *error)
{
	SCOPED(program) struct program mkfs = { 0 };

	program_add(&mkfs, "mkfs.sheen");
	program_add(&mkfs, "--fsname=%s", part->fsname);
	program_add(&mkfs, "--key=%s", part->key);
	if (part->kind == PART_OST) {
		program_add(&mkfs, "--ost");
		program_add(&mkfs, "--index=%" PRIu32, part->index);
		program_add(&mkfs, "--mgsnode=%s", part->mgsnode);
		program_add(&mkfs, "--domain=%s", part->domain);
	} else {
		program_add(&mkfs, "--mgs");
		program_add(&mkfs, "--mdt");
	}
	if (part->kind != PART_OST && site->database)
		program_add(&mkfs, "--database=%s", site->database);
	if (part->kind == PART_STANDBY)
		program_add(&mkfs, "--standby");
	if (part->size)
		program_add(&mkfs, "--size=%s", part->size);
	if (replace)
		program_add(&mkfs, "--replace");
	program_add(&mkfs, "%s", part->device ?: part->directory);
	return program_run(&mkfs, error);
}

static int make_directories(const char *path, struct error *error)
{
	SCOPED(heap) char *copy = xasprintf("%s/", path);

	for (char *slash = strchr(copy + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(copy, 0755) && errno != EEXIST)
			return error_set(error, -errno, "cannot make %s: %s; give another 'mount:'",
					 copy, strerror(errno));
		*slash = '/';
	}
	return 0;
}

int part_start(const struct part *part, struct error *error)
{
	SCOPED(program) struct program mount = { 0 };
	SCOPED(heap) char *source = part_source(part);
	SCOPED(heap) char *listen = part_listen(part);
	int err = part->state == PART_DEAD
			  ? part_stop(part, part->kind == PART_CLIENT ? "-l" : NULL, error)
			  : make_directories(part->mount, error);

	if (err)
		return err;
	program_add(&mount, "mount.sheen");
	program_add(&mount, "%s", source);
	program_add(&mount, "%s", part->mount);
	program_add(&mount, "-orestart");
	if (listen)
		program_add(&mount, "-onet.listen=\"%s\"", listen);
	/* The file counts, not the label: the MDS may have moved, or have got a standby. */
	if (part->kind == PART_OST)
		program_add(&mount, "-okey=\"%s\",mgsnode=\"%s\"", part->key, part->mgsnode);
	if (part->kind == PART_CLIENT)
		program_add(&mount, "-okey=\"%s\",bg", part->key);
	program_add(&mount, "-o%s", part->options);
	return program_run(&mount, error);
}

int part_stop_keeper(const struct part *part, struct error *error)
{
	SCOPED(heap) char *point = realpath(part->mount, NULL);
	int result = point ? keeper_dismiss(point, error) : 0;

	return result < 0 ? result : 0;
}

int part_stop(const struct part *part, const char *flag, struct error *error)
{
	SCOPED(program) struct program umount = { 0 };

	program_add(&umount, "umount.sheen");
	if (flag)
		program_add(&umount, "%s", flag);
	program_add(&umount, "%s", part->mount);
	return program_run(&umount, error);
}

int part_check_delivered(const struct part *part, struct error *error)
{
	SCOPED(heap) char *point = realpath(part->mount, NULL);
	SCOPED(process) struct process daemon = process_find_client(point ?: part->mount);

	if (process_wait(&daemon, clock_now() + SEC))
		return 0;
	return error_set(error, -EBUSY,
			 "%s is unmounted, but process %d still has writes for a server that "
			 "is away; keep this node up until it ends",
			 part->mount, daemon.pid);
}
