#include "client-fuse/ops/moves.h"

#include "client-fuse/ops/kernel_names.h"

/* The old parent may be locked by the very call that waits for this answer. */
#define PATIENCE (50 * MSEC)
MAY_WAIT void moves_note_entry(fuse_req_t req, uint64_t parent, const char *name,
			       const struct stat *found)
{
	struct mount *mount = mount_of(req);
	SCOPED(heap) char *old_name = NULL;
	uint64_t old_parent = S_ISDIR(found->st_mode) ? core_note_place(mount->core, found->st_ino,
									parent, name, &old_name)
						      : 0;

	if (!old_parent)
		return;

	struct caller caller = caller_of(req, false);
	struct attributes successor;
	int err = core_lookup(mount->core, &caller, old_parent, old_name, &successor);

	/* The entry may be another directory's by now, and somebody's working directory. */
	if (!err)
		core_forget(mount->core, successor.stat.st_ino, 1);
	if (err == -ENOENT)
		kernel_names_remove(mount, old_parent, old_name, clock_now() + PATIENCE);
}
