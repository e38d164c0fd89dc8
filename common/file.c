#include "common/file.h"

#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <unistd.h>

#include "common/fault.h"

int file_read(const char *path, size_t limit, char **data, size_t *size)
{
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
	if (fd < 0)
		return -errno;

	/* The size is not asked for first, since a pipe has none. */
	size_t capacity = 4 * KIB, filled = 0;
	SCOPED(heap) char *bytes = xmalloc(capacity);
	for (;;) {
		ssize_t got = read(fd, bytes + filled, capacity - filled);
		if (got < 0 && errno == EINTR)
			continue;
		if (got < 0)
			return -errno;
		if (got == 0)
			break;
		filled += got;
		if (filled > limit)
			return -EFBIG;
		if (filled == capacity) {
			capacity *= 2;
			bytes = xrealloc(bytes, capacity);
		}
	}
	bytes[filled] = '\0';
	*size = filled;
	*data = bytes;
	bytes = NULL;
	return 0;
}

int file_write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t written = write(fd, (const char *)data + done, size - done);

		if (written >= 0)
			done += written;
		else if (errno != EINTR)
			return -errno;
	}
	return 0;
}

int file_flush(int fd)
{
	int err = fault_point(file_before_flush);

	if (!err && fsync(fd))
		err = -errno;
	return err ? err : fault_point(file_after_flush);
}

static int write_and_flush(const char *path, const void *data, size_t size)
{
	SCOPED(fd) int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0644);
	if (fd < 0)
		return -errno;

	int err = fault_point(file_before_write);
	if (!err)
		err = file_write_all(fd, data, size);
	if (!err)
		err = fault_point(file_after_write);
	return err ? err : file_flush(fd);
}

static int flush_parent(const char *path)
{
	SCOPED(heap) char *copy = xstrdup(path);
	SCOPED(fd) int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : file_flush(fd);
}

int file_replace(const char *path, const void *data, size_t size)
{
	SCOPED(heap) char *draft = xasprintf("%s.new", path);

	int err = write_and_flush(draft, data, size);
	if (!err)
		err = fault_point(file_before_rename);
	if (!err && rename(draft, path))
		err = -errno;
	if (err) {
		unlink(draft);
		return err;
	}
	err = fault_point(file_after_rename);
	return err ? err : flush_parent(path);
}

char *file_absolute_path(const char *path)
{
	if (path[0] == '/' || !path[0])
		return xstrdup(path);

	SCOPED(heap) char *here = getcwd(NULL, 0);
	if (!here)
		return xstrdup(path);
	return xasprintf("%s/%s", strcmp(here, "/") == 0 ? "" : here, path);
}
