#include "common/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <sys/random.h>
#include <time.h>
#include <unistd.h>

#include "common/log.h"

static void *allocated(void *memory)
{
	static const char complaint[] = "sheen: out of memory\n";

	/* Not through the log, which allocates. */
	if (!memory) {
		(void)!write(STDERR_FILENO, complaint, sizeof(complaint) - 1);
		abort();
	}
	return memory;
}

void *xmalloc(size_t size)
{
	return allocated(malloc(size ? size : 1));
}

void *xcalloc(size_t count, size_t size)
{
	return allocated(count && size ? calloc(count, size) : calloc(1, 1));
}

void *xrealloc(void *old, size_t size)
{
	return allocated(realloc(old, size ? size : 1));
}

void *xmemdup(const void *data, size_t size)
{
	void *copy = xmalloc(size);

	return size ? memcpy(copy, data, size) : copy;
}

char *xstrdup(const char *text)
{
	return allocated(strdup(text));
}

FILE *xopen_memstream(char **text, size_t *size)
{
	return allocated(open_memstream(text, size));
}

char *xasprintf(const char *format, ...)
{
	va_list args;
	char *text;

	va_start(args, format);
	int length = vasprintf(&text, format, args);
	va_end(args);
	return allocated(length < 0 ? NULL : text);
}

void heap_cleanup(void *pointer_to_pointer)
{
	free(*(void **)pointer_to_pointer);
}

void fd_cleanup(const int *fd)
{
	if (*fd >= 0)
		close(*fd);
}

void error_format(struct error *error, const char *format, ...)
{
	const int half = (sizeof(error->text) - sizeof("...")) / 2;
	char *line;
	va_list args;

	if (!error)
		return;
	va_start(args, format);
	int length = vasprintf(&line, format, args);
	va_end(args);
	allocated(length < 0 ? NULL : line);

	/* The cause comes last, so a long path loses its middle. */
	if ((size_t)length < sizeof(error->text))
		memcpy(error->text, line, length + 1);
	else
		snprintf(error->text, sizeof(error->text), "%.*s...%.*s", half, line, half,
			 line + length - half);
	free(line);
}

static uint64_t clock_read(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return now.tv_sec * SEC + now.tv_nsec;
}

uint64_t clock_now(void)
{
	return clock_read(CLOCK_BOOTTIME);
}

uint64_t clock_wall(void)
{
	return clock_read(CLOCK_REALTIME);
}

void random_bytes(void *out, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = getrandom((char *)out + done, size - done, 0);

		if (got >= 0)
			done += got;
		else if (errno != EINTR)
			log_fatal("the kernel gives no random bytes: %s", strerror(errno));
	}
}
