#include "client-fuse/ops/credentials.h"

#include <stdio.h>

#include "client-fuse/core/ticket.h"
#include "common/offload.h"
#include "proto/squash.h"

#define GROUPS_FIELD "Groups:"
#define CAPABILITIES_FIELD "CapEff:"

struct inquiry {
	const struct fuse_ctx *context;
	uint32_t owner;
	uint32_t *groups;
	size_t group_count;
	uint64_t capabilities;
};

static FILE *open_entry(pid_t pid, const char *name)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/%s", pid, name);

	return fopen(path, "re");
}

static void add_groups(struct inquiry *inquiry, const char *list)
{
	size_t most = inquiry->group_count + strlen(list) / 2 + 1;

	inquiry->groups = xrealloc(inquiry->groups, most * sizeof(*inquiry->groups));
	for (char *end;; list = end) {
		uint32_t gid = strtoul(list, &end, 10);

		if (end == list)
			return;
		inquiry->groups[inquiry->group_count++] = gid;
	}
}

static bool shares_namespace(pid_t pid)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/ns/user", pid);
	struct stat own, other;

	return !stat("/proc/self/ns/user", &own) && !stat(path, &other) &&
	       own.st_ino == other.st_ino;
}

/* A line gives a range's start inside the namespace, its start outside, and its length. */
static bool namespace_maps(pid_t pid, uint32_t uid)
{
	FILE *map = open_entry(pid, "uid_map");
	bool found = false;
	char line[64];

	/* A kernel without user namespaces has no such file. */
	if (!map)
		return errno == ENOENT;
	while (!found && fgets(line, sizeof(line), map)) {
		uint64_t numbers[3];
		char *next = line;

		for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
			numbers[i] = strtoull(next, &next, 10);
		found = uid >= numbers[1] && uid - numbers[1] < numbers[2];
	}
	fclose(map);
	return found;
}

static int inquire(void *arg)
{
	struct inquiry *inquiry = arg;
	pid_t pid = inquiry->context->pid;
	FILE *status = open_entry(pid, "status");
	SCOPED(heap) char *line = NULL;
	size_t capacity = 0;

	if (!status)
		return -errno;
	while (getline(&line, &capacity, status) > 0) {
		if (!strncmp(line, GROUPS_FIELD, strlen(GROUPS_FIELD)))
			add_groups(inquiry, line + strlen(GROUPS_FIELD));
		if (!strncmp(line, CAPABILITIES_FIELD, strlen(CAPABILITIES_FIELD)))
			inquiry->capabilities =
				strtoull(line + strlen(CAPABILITIES_FIELD), NULL, 16);
	}
	fclose(status);
	if (inquiry->capabilities && !shares_namespace(pid) && !namespace_maps(pid, inquiry->owner))
		inquiry->capabilities = 0;
	return 0;
}

MAY_WAIT struct credentials credentials_read(const struct mount *mount,
					     const struct fuse_ctx *context, uint32_t owner)
{
	struct inquiry inquiry = { .context = context,
				   .owner = owner,
				   .groups = xmemdup(&context->gid, sizeof(context->gid)),
				   .group_count = 1,
				   .capabilities = context->uid ? 0 : UINT64_MAX };

	offload(inquire, &inquiry);
	if (core_rights(mount->core).root_squash) {
		inquiry.capabilities = 0;
		for (size_t i = 0; i < inquiry.group_count; i++)
			inquiry.groups[i] = squash_id(inquiry.groups[i]);
	}
	return (struct credentials){ { context->uid, inquiry.groups, inquiry.group_count },
				     inquiry.capabilities };
}

MAY_WAIT struct credentials credentials_of(fuse_req_t req, uint32_t owner)
{
	return credentials_read(mount_of(req), fuse_req_ctx(req), owner);
}

void credentials_cleanup(struct credentials *credentials)
{
	free((void *)credentials->user.groups);
}
