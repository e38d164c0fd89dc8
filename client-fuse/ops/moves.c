#include "client-fuse/ops/moves.h"

#include "common/offload.h"

/* The old parent may be locked by the very call that waits for this answer. */
#define PATIENCE (50 * MSEC)
#define MAX_INVALIDATIONS 64

/* Shared by the fiber that waits for it and the one that runs it, either of which may end first. */
struct removal {
	struct mount *mount;
	unsigned references;
	uint64_t parent;
	char name[];
};

static void put(struct removal *removal)
{
	if (!--removal->references)
		free(removal);
}

static int notify_kernel(void *arg)
{
	const struct removal *removal = arg;

	return fuse_lowlevel_notify_inval_entry(removal->mount->session,
						ino_for_kernel(removal->mount, removal->parent),
						removal->name, strlen(removal->name));
}

static void run_removal(void *arg)
{
	struct removal *removal = arg;
	struct mount *mount = removal->mount;

	offload(notify_kernel, removal);
	monitor_enter(&mount->monitor);
	put(removal);
	mount->invalidations--;
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
}

/* Inside the monitor. */
static MAY_WAIT void remove_entry(struct mount *mount, uint64_t parent, const char *name)
{
	struct removal *removal = xmalloc(sizeof(*removal) + strlen(name) + 1);
	uint64_t deadline = clock_now() + PATIENCE;

	*removal = (struct removal){ mount, 2, parent };
	memcpy(removal->name, name, strlen(name) + 1);
	mount->invalidations++;
	fiber_spawn(run_removal, removal);
	while (removal->references > 1 && !waitq_wait(&mount->changed, deadline))
		continue;
	put(removal);
}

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
	monitor_enter(&mount->monitor);
	if (err == -ENOENT && !mount->detached && mount->invalidations < MAX_INVALIDATIONS)
		remove_entry(mount, old_parent, old_name);
	monitor_leave(&mount->monitor);
}
