/* Warnings of where a cluster file and what is mounted differ. */
#include "tools/files.h"
#include "tools/sheen/checkup.h"
#include "tools/sheen/part.h"

/* The NIDs may differ: those of a mount that works need no change. */
static void compare_client(struct checkup *checkup, const struct part *part)
{
	SCOPED(heap) char *source = part_source(part);
	struct mount_info mount;

	if (mounts_find(&mount, part->mount, NULL))
		return;
	if (strcmp(strstr(mount.source, ":/") ?: "", strstr(source, ":/") ?: "") != 0)
		checkup_add(checkup, CHECK_WARNING, "mounts",
			    "%s has %s mounted, not %s; unmount it, and run 'sheen up'",
			    part->mount, mount.source, source);
	else if (!mount.is_read_only && mnt_match_options(part->options, "ro"))
		checkup_add(
			checkup, CHECK_WARNING, "mounts",
			"%s is not read-only, as the file has it; unmount it, and run 'sheen up'",
			part->mount);
}

void checkup_mounts(struct checkup *checkup, const struct site *site)
{
	if (!site->fsname)
		return;
	site_for_each(part, site) {
		if (part->kind == PART_CLIENT && part->state == PART_RUNNING)
			compare_client(checkup, part);
		if ((part->state == PART_STOPPED || part->state == PART_BLANK) &&
		    files_check_empty(part->mount, NULL, &(struct error){ 0 }) == -ENOTEMPTY)
			checkup_add(checkup, CHECK_WARNING, "mounts",
				    "%s has files on the local disk, which a mount hides; move "
				    "them away while it is not mounted",
				    part->mount);
	}
	checkup_strays(checkup, site);
}

static bool is_listed(const struct site *site, const char *point)
{
	struct mount_info mount;

	site_for_each(part, site)
		if (mounts_find(&mount, part->mount, NULL) == 0 && mount.is_point &&
		    strcmp(mount.point, point) == 0)
			return true;
	return false;
}

static bool belongs_to(struct libmnt_fs *fs, const char *fsname)
{
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	const char *point = mnt_fs_get_target(fs);
	struct mount_info mount;

	if (mounts_is_client(fs))
		return mounts_find(&mount, point, NULL) == 0 && part_is_client_of(&mount, fsname);
	return mounts_is_target(fs) && files_read_label(&label, point, NULL) == 0 &&
	       strcmp(label->fsname, fsname) == 0;
}

void checkup_strays(struct checkup *checkup, const struct site *site)
{
	SCOPED(mounts) struct libmnt_table *table = NULL;
	struct libmnt_fs *fs;

	if (mounts_load(&table, NULL))
		return;
	for (size_t i = 0; (fs = mounts_at(table, i)); i++)
		if (belongs_to(fs, site->fsname) && !is_listed(site, mnt_fs_get_target(fs)))
			checkup_add(checkup, CHECK_WARNING, "mounts",
				    "%s is mounted, and the file does not give it to this host; "
				    "add it there, or unmount it",
				    mnt_fs_get_target(fs));
}
