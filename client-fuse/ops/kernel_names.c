#include "client-fuse/ops/kernel_names.h"

#include "client-fuse/ops/kernel_cache.h"
#include "common/offload.h"

#define MAX_INVALIDATIONS 64

/* An entry that is on its way out; or, with no name, all that a directory has. */
struct removal {
	struct list in_mount;
	struct mount *mount;
	uint64_t serial, dir;
	uint64_t until; /* when it times out */
	bool running;
	char name[];
};

static void free_removal(struct removal *removal)
{
	list_remove(&removal->in_mount);
	free(removal);
}

static int notify_kernel(void *arg)
{
	const struct removal *removal = arg;

	return fuse_lowlevel_notify_inval_entry(removal->mount->session,
						ino_for_kernel(removal->mount, removal->dir),
						removal->name, strlen(removal->name));
}

static void run_removal(void *arg)
{
	struct removal *removal = arg;
	struct mount *mount = removal->mount;
	int err = offload(notify_kernel, removal);

	monitor_enter(&mount->monitor);
	removal->running = false;
	if (!err || err == -ENOENT)
		free_removal(removal);
	mount->invalidations--;
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
}

/* Inside the monitor. One that cannot be started just times out. */
static void start_removal(struct mount *mount, uint64_t dir, ProtobufCBinaryData name,
			  uint64_t until)
{
	struct removal *removal = xcalloc(1, sizeof(*removal) + name.len + 1);

	*removal =
		(struct removal){ .mount = mount,
				  .serial = ++mount->removals_started,
				  .dir = dir,
				  .until = until,
				  .running = name.len && mount->invalidations < MAX_INVALIDATIONS };
	list_append(&mount->removals, &removal->in_mount);
	if (!removal->running)
		return;
	memcpy(removal->name, name.data, name.len);
	mount->invalidations++;
	fiber_spawn(run_removal, removal);
}

/* Inside the monitor: until when a removal holds @dir back, or 0. */
static uint64_t held_until(struct mount *mount, uint64_t dir)
{
	uint64_t now = list_empty(&mount->removals) ? 0 : clock_now(), until = 0;

	list_for_each(removal, &mount->removals, struct removal, in_mount) {
		if (now >= removal->until && !removal->running)
			free_removal(removal);
		else if (now < removal->until && removal->dir == dir)
			until = max_u64(until, removal->until);
	}
	return until;
}

void kernel_names_drop(void *owner, uint64_t dir, ProtobufCBinaryData name, uint64_t until)
{
	struct mount *mount = owner;

	monitor_enter(&mount->monitor);
	if (!mount->detached)
		start_removal(mount, dir, name, until);
	monitor_leave(&mount->monitor);
}

bool kernel_names_are_stale(struct mount *mount, uint64_t dir)
{
	monitor_enter(&mount->monitor);

	bool stale = held_until(mount, dir);

	monitor_leave(&mount->monitor);
	return stale;
}

MAY_WAIT void kernel_names_await_fresh(struct mount *mount, uint64_t dir)
{
	monitor_enter(&mount->monitor);
	for (uint64_t until; (until = held_until(mount, dir));)
		waitq_wait(&mount->changed, until);
	monitor_leave(&mount->monitor);
}

void kernel_names_follow_rename(struct mount *mount, uint64_t from, uint64_t to)
{
	monitor_enter(&mount->monitor);

	uint64_t until = held_until(mount, from);

	if (until)
		start_removal(mount, to, (ProtobufCBinaryData){ 0 }, until);
	monitor_leave(&mount->monitor);
	if (until)
		kernel_cache_drop_attributes(mount, to);
}

static bool is_running(const struct mount *mount, uint64_t serial)
{
	list_for_each(removal, &mount->removals, struct removal, in_mount)
		if (removal->serial == serial)
			return removal->running;
	return false;
}

MAY_WAIT void kernel_names_remove(struct mount *mount, uint64_t dir, const char *name,
				  uint64_t deadline)
{
	monitor_enter(&mount->monitor);
	if (!mount->detached) {
		start_removal(mount, dir, (ProtobufCBinaryData){ strlen(name), (uint8_t *)name },
			      0);
		for (uint64_t serial = mount->removals_started;
		     is_running(mount, serial) && !waitq_wait(&mount->changed, deadline);)
			continue;
	}
	monitor_leave(&mount->monitor);
}

void kernel_names_free(struct mount *mount)
{
	list_for_each(removal, &mount->removals, struct removal, in_mount)
		free_removal(removal);
}
