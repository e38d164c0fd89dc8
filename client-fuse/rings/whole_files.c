/*
 * Reading many files by name, with no request from the kernel for any of them. So the daemon walks
 * the paths and checks the rights, for the caller as it is now. It does so only where that is
 * plain: downwards, through no symlink, on a mount that has no other below it. All else, and any
 * failure, is left to ordinary calls.
 */
#include <stdio.h>

#include "client-fuse/core/caps.h"
#include "client-fuse/core/direct.h"
#include "client-fuse/ops/credentials.h"
#include "client-fuse/rings/state.h"
#include "common/counters.h"
#include "common/offload.h"

#define MAX_HELPERS 255

struct wanted {
	char *path;
	struct core_file *file;
	uint64_t size;
	struct ring_file answer;
};

struct reading {
	struct user_ring *ring;
	struct mount *mount;
	struct caller caller;
	struct credentials credentials;
	struct stat top;
	struct item *buffer;
	struct wanted *files;
	size_t count, next;
};

struct mounts_inquiry {
	pid_t thread;
	const char *device;
};

/* A line of mountinfo starts with a mount's id, its parent's, and its device. */
static int check_mounts(void *arg)
{
	const struct mounts_inquiry *inquiry = arg;
	SCOPED(heap) char *path = xasprintf("/proc/%d/mountinfo", inquiry->thread);
	SCOPED(heap) char *line = NULL;
	SCOPED(ranges) struct ranges ours = { 0 };
	SCOPED(ranges) struct ranges parents = { 0 };
	FILE *table = fopen(path, "re");
	size_t capacity = 0;

	if (!table)
		return -EREMOTE;
	while (getline(&line, &capacity, table) > 0) {
		char *rest;
		uint64_t id = strtoull(line, &rest, 10), parent = strtoull(rest, &rest, 10);

		if (!strncmp(rest, inquiry->device, strlen(inquiry->device)))
			ranges_add(&ours, (struct range){ id, id + 1 });
		ranges_add(&parents, (struct range){ parent, parent + 1 });
	}
	bool whole = !ferror(table);
	fclose(table);
	for (size_t i = 0; i < ours.count; i++)
		if (ranges_overlap(&parents, ours.at[i]))
			return -EREMOTE;
	return whole && ours.count ? 0 : -EREMOTE;
}

static MAY_WAIT bool may(struct reading *reading, const struct stat *stat, int access)
{
	return credentials_may_read(reading->mount, &reading->caller, &reading->credentials, stat,
				    access);
}

static MAY_WAIT void open_path(struct reading *reading, struct wanted *wanted)
{
	struct attributes at = { .stat = reading->top };

	for (char *rest = wanted->path, *name; (name = strsep(&rest, "/"));) {
		if (!S_ISDIR(at.stat.st_mode) || !*name || !strcmp(name, ".") ||
		    !strcmp(name, "..") || !may(reading, &at.stat, X_OK) ||
		    core_open_child(reading->mount->core, &reading->caller, at.stat.st_ino, name,
				    &at, &wanted->file))
			return;
		if (wanted->file && !rest && may(reading, &at.stat, R_OK)) {
			wanted->size = at.stat.st_size;
			return;
		}
		if (wanted->file)
			core_close(wanted->file);
		wanted->file = NULL;
	}
}

static MAY_WAIT void open_all(void *arg)
{
	struct reading *reading = arg;

	while (reading->next < reading->count && !reading->ring->closing) {
		struct wanted *wanted = &reading->files[reading->next++];
		struct cap_hold hold = { 0 };

		core_begin_operation(reading->mount->core, &reading->caller, reading->top.st_ino,
				     &hold);
		open_path(reading, wanted);
		core_end_operation(&hold);
	}
}

/* Returns the mean size of those that fit. */
static uint64_t lay_out(struct reading *reading, struct range room)
{
	uint64_t total = 0;
	bool full = false;

	for (struct wanted *at = reading->files; at < reading->files + reading->count; at++) {
		uint64_t start = round_up(room.start, RING_FILE_ALIGN);

		if (!at->file) {
			at->answer.result = -EREMOTE;
			continue;
		}
		full |= start > room.end || at->size > room.end - start;
		at->answer = (struct ring_file){ full ? -ENOBUFS : 0, full ? at->size : start };
		if (full)
			continue;
		room.start = start + at->size;
		total += at->size;
	}
	return total / reading->count;
}

static MAY_WAIT void read_file(struct reading *reading, struct wanted *wanted)
{
	struct lnet_memory *memory = &reading->buffer->memory;
	int64_t done = move_bytes(&(struct move){ .ring = reading->ring,
						  .file = wanted->file,
						  .range = { 0, wanted->size },
						  .data = memory->base + wanted->answer.offset,
						  .memory = memory });

	wanted->answer.result = done < 0 ? -EREMOTE : done;
	counter_add(client_files_by_name, done >= 0);
}

static MAY_WAIT void read_all(void *arg)
{
	struct reading *reading = arg;

	while (reading->next < reading->count) {
		struct wanted *wanted = &reading->files[reading->next++];

		if (!wanted->answer.result)
			read_file(reading, wanted);
		if (wanted->file)
			core_close(wanted->file);
	}
}

static MAY_WAIT void run_step(struct reading *reading, void (*step)(void *), uint64_t size)
{
	reading->next = 0;
	shares_spread(reading->ring, min_u64(reading->count - 1, MAX_HELPERS), shares_for(size),
		      step, reading);
}

static bool list_paths(struct reading *reading, char *names, size_t size)
{
	for (size_t i = 0, at = 0; i < reading->count; i++) {
		if (!memchr(names + at, '\0', size - at))
			return false;
		reading->files[i].path = names + at;
		at += strlen(names + at) + 1;
	}
	return true;
}

static MAY_WAIT int read_listed(struct reading *reading, fuse_req_t req, uint64_t dir,
				struct range room)
{
	struct mounts_inquiry inquiry = { fuse_req_ctx(req)->pid, reading->mount->device };
	struct attributes top;

	if (!inquiry.device || offload(check_mounts, &inquiry) ||
	    core_getattr(reading->mount->core, &reading->caller, dir, &top))
		return -EREMOTE;
	reading->top = top.stat;
	/* No user namespace maps this owner, so only capabilities over every inode count. */
	reading->credentials = credentials_of(req, UINT32_MAX);
	run_step(reading, open_all, 0);
	run_step(reading, read_all, lay_out(reading, room));
	credentials_cleanup(&reading->credentials);
	for (size_t i = 0; i < reading->count; i++)
		reading->ring->memory->files[i] = reading->files[i].answer;
	return 0;
}

MAY_WAIT int whole_files_read(struct user_ring *ring, fuse_req_t req, uint64_t dir,
			      const struct ring_call *call)
{
	if (!call->count || call->count > RING_MAX_NAMES)
		return -EINVAL;
	SCOPED(heap) char *names = xmemdup(ring->memory->names, RING_NAME_BYTES);
	SCOPED(heap) struct wanted *files = xcalloc(call->count, sizeof(*files));
	struct reading reading = { .ring = ring,
				   .mount = mount_of(req),
				   .caller = caller_of(req, true),
				   .files = files,
				   .count = call->count };

	if (!list_paths(&reading, names, RING_NAME_BYTES))
		return -EINVAL;
	reading.buffer = rings_use_item(ring, call->item, false);
	const struct lnet_memory *memory = reading.buffer ? &reading.buffer->memory : NULL;
	int err = -EFAULT;
	if (memory && !memory->opaque && call->offset <= memory->size &&
	    call->size <= memory->size - call->offset)
		err = read_listed(&reading, req, dir,
				  (struct range){ call->offset, call->offset + call->size });
	rings_drop_item(ring, reading.buffer);
	return err;
}
