/* Whole small files. Every call blocks the thread. */
#pragma once

#include "common/base.h"

/* -EFBIG if it holds more than @limit bytes. The caller frees *data, which a NUL follows. */
int file_read(const char *path, size_t limit, char **data, size_t *size);
/* Goes on after short and interrupted writes. */
int file_write_all(int fd, const void *data, size_t size);
/* fsync, between its fault points. After a failure a second one may succeed, and mean nothing. */
int file_flush(int fd);
/* Creates or replaces @path, atomically and durably, by way of PATH.new. */
int file_replace(const char *path, const void *data, size_t size);
/* @path as it will still be found after a change of directory. The caller frees it. */
char *file_absolute_path(const char *path);
