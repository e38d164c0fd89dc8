#include "client-fuse/ops/locks_process.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "common/fiber.h"
#include "common/offload.h"

/* A thread's call shows only once it sleeps, which it will as soon as it gets a CPU. */
#define FIRST_PAUSE (20 * USEC)
#define LAST_PAUSE (4 * SEC)

/* F_SETLK64 and F_SETLKW64 of a 32-bit program. */
#define NARROW_SETLK64 13
#define NARROW_SETLKW64 14

/* The field of @line that has @index spaces before it, or "". */
static const char *field_of(const char *line, unsigned index)
{
	for (; index && *line; line++)
		index -= *line == ' ';
	return line;
}

static int read_lock_kind(void *arg)
{
	SCOPED(heap) char *path = xasprintf("/proc/%d/syscall", *(pid_t *)arg);
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char line[256] = "";

	if (fd < 0 || read(fd, line, sizeof(line) - 1) <= 0)
		return LOCK_KIND_FCNTL;
	if (!strncmp(line, "running", strlen("running")))
		return -EAGAIN;

	/* The number of the call, the descriptor, and then the command. */
	switch ((uint32_t)strtoull(field_of(line, 2), NULL, 16)) {
	case F_SETLK:
	case F_SETLKW:
	case NARROW_SETLK64:
	case NARROW_SETLKW64:
		return LOCK_KIND_POSIX;
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return LOCK_KIND_OFD;
	default:
		return LOCK_KIND_FCNTL;
	}
}

MAY_WAIT enum lock_kind process_lock_kind(pid_t thread)
{
	for (uint64_t pause = FIRST_PAUSE; thread && pause <= LAST_PAUSE; pause *= 2) {
		int kind = offload(read_lock_kind, &thread);

		if (kind >= 0)
			return kind;
		fiber_sleep(pause);
	}
	return LOCK_KIND_FCNTL;
}

struct mapping_search {
	pid_t thread;
	const struct ranges *among;
	struct ranges found;
};

/* A line has the addresses, the permissions, the offset, the device and the inode. */
static int read_mappings(void *arg)
{
	struct mapping_search *search = arg;
	SCOPED(heap) char *path = xasprintf("/proc/%d/maps", search->thread);
	SCOPED(heap) char *line = NULL;
	size_t capacity = 0;
	FILE *file = fopen(path, "re");

	if (!file)
		return -errno;
	while (getline(&line, &capacity, file) > 0) {
		const char *permissions = field_of(line, 1);
		uint64_t ino = strtoull(field_of(line, 4), NULL, 10);

		if (strlen(permissions) > 3 && permissions[3] == 's')
			ranges_add_from(&search->found, search->among,
					(struct range){ ino, ino + 1 });
	}

	int err = ferror(file) || !line ? -EIO : 0;

	fclose(file);
	return err;
}

MAY_WAIT void process_keep_mapped(pid_t thread, struct ranges *inos)
{
	struct mapping_search search = { .thread = thread, .among = inos };

	if (!thread || offload(read_mappings, &search)) {
		ranges_cleanup(&search.found);
		return;
	}
	ranges_cleanup(inos);
	*inos = search.found;
}
