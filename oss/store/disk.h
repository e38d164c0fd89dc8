/* The data files, seen as one array of blocks that can grow. */
#pragma once

#include "common/fiber.h"
#include "oss/store/store.h"

#define DISK_FILE_BLOCKS (64 * GIB / STORE_BLOCK)
#define DISK_BAD_PLACES 64

struct disk_file {
	int fd;
	bool dirty; /* written since its last flush began */
};

struct disk {
	int dir;
	bool buffered; /* the file system refuses O_DIRECT */
	struct disk_file *files;
	size_t file_count;
	uint64_t blocks;

	uint64_t flushes_begun, flushes_ended;
	int flush_err; /* the first, which every later flush gives too */
	struct waitq flushed;

	struct drive_counts counts;
	uint64_t bad_places[DISK_BAD_PLACES]; /* the latest */
	size_t bad_place_count;
};

/* Opens the data files that @dir has. Blocks the thread. Needs disk_close, even if it fails. */
int disk_open(struct disk *disk, const char *dir, struct error *error);
void disk_close(struct disk *disk);

/*
 * Preallocates more blocks, one caller at a time. They last once anything in them is flushed.
 * The first file is made even for none. Works outside a fiber too. -ENOSPC may be tried again;
 * a flush that fails here gives -EIO, whatever its cause.
 */
MAY_WAIT int disk_grow(struct disk *disk, uint64_t blocks);

/* @data is aligned to STORE_BLOCK. */
struct disk_io {
	struct disk *disk;
	uint8_t *data;
	uint64_t address, blocks;
};

/* Transfers to be made together. Neighbours in memory and on the disk become one. */
struct disk_ios {
	struct disk_io *at;
	size_t count, capacity;
};

void disk_ios_add(struct disk_ios *ios, struct disk_io io);
void disk_ios_cleanup(struct disk_ios *ios);

MAY_WAIT int disk_read(struct disk_io *ios, size_t count);
MAY_WAIT int disk_write(struct disk_io *ios, size_t count);
/* Makes every finished write durable. Callers that come during a flush share the next. */
MAY_WAIT int disk_flush(struct disk *disk);

/*
 * Tells whether an error at @place, any number that stands for it, is news. One bad spot that is
 * read again and again must not look like a drive that is falling apart.
 */
bool disk_note_bad_place(struct disk *disk, uint64_t place);

/* Memory for transfers, which the caller frees. */
uint8_t *disk_buffer(uint64_t blocks);
