/*
 * A RocksDB log is a series of 32 KiB blocks, each of records with a header: a masked CRC32C of
 * type and body, the body's length, and the type. Its recovery refuses a record whose checksum is
 * wrong. But in three cases it drops committed batches without a word (db/log_reader.cc):
 *
 *  - a header of zeros is taken for preallocated space, and the rest of its block is skipped;
 *  - a record whose type is that of a recycled log is taken for the end, with no look at its sum;
 *  - in the last block, a length that passes the end of the file is taken for a torn write.
 *
 * Those are looked for here, before RocksDB opens the store and discards the log.
 *
 * It also refuses one log that has lost nothing. When a sync fails, or the power does, the file may
 * have grown while some sectors of its last batch were never written, and read as zeros. Nobody was
 * told of that batch, so it is cut off here. kv_close ends the log with an empty batch, so after a
 * clean stop only damage that zeroes the log's very last sector can be mistaken for this.
 */
#include "common/kv_log.h"

#include <dirent.h>
#include <endian.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/file.h"
#include "common/log.h"

#define BLOCK_SIZE (32 * KIB)
#define MAX_LOG_SIZE (4 * GIB)
#define SECTOR_SIZE 512
/* A manifest has no empty last batch, so there a few zeros prove nothing. */
#define LEAST_ZEROS_IN_MANIFEST 32

/* Which part of a batch a record holds. */
enum record_type {
	WHOLE = 1,
	FIRST,
	MIDDLE,
	LAST
};

struct __attribute__((packed)) header {
	uint32_t masked_sum;
	uint16_t length;
	uint8_t type;
};

static size_t stated_size(const struct header *header)
{
	return sizeof(*header) + le16toh(header->length);
}

/* Whether the record's checksum is right if it is @size bytes long, with its header. */
static bool is_intact(const struct header *header, size_t size)
{
	const uint32_t mask_delta = 0xa282ead8;
	uint32_t sum = checksum(&header->type, size - offsetof(struct header, type));

	return le32toh(header->masked_sum) == (sum >> 15 | sum << 17) + mask_delta;
}

/* Whether the last @size bytes of a log, too few for the record that they start, were cut short. */
static bool is_torn_write(const char *tail, size_t size)
{
	for (size_t length = sizeof(struct header); length <= size; length++) {
		const struct header *last = (const void *)(tail + size - length);

		bool only_length_is_wrong = is_intact((const void *)tail, length);
		bool whole_record_follows = stated_size(last) == length && is_intact(last, length);
		if (only_length_is_wrong || whole_record_follows)
			return false;
	}
	return true;
}

static bool is_all_zeros(const char *bytes, size_t size)
{
	return !bytes[0] && memcmp(bytes, bytes + 1, size - 1) == 0;
}

/* The offset of the damage, or @size. */
static size_t find_damage(const char *log, size_t size)
{
	for (size_t at = 0; at + sizeof(struct header) <= size;) {
		const struct header *header = (const void *)(log + at);
		size_t room = BLOCK_SIZE - at % BLOCK_SIZE;

		if (room < sizeof(*header))
			at += room;
		else if (!header->type && !header->length)
			return is_all_zeros(log + at, size - at) ? size : at;
		else if (stated_size(header) > room)
			return at;
		else if (stated_size(header) > size - at)
			return is_torn_write(log + at, size - at) ? size : at;
		else if (header->type > LAST)
			return at;
		else
			at += stated_size(header);
	}
	return size;
}

static bool has_record_at(const char *log, size_t size, size_t at)
{
	const struct header *header = (const void *)(log + at);
	size_t room = min_u64(size - at, BLOCK_SIZE - at % BLOCK_SIZE);

	return room >= sizeof(*header) && stated_size(header) <= room &&
	       is_intact(header, stated_size(header));
}

static bool has_batch_after(const char *log, size_t size, size_t at)
{
	while (++at + sizeof(struct header) <= size) {
		const struct header *header = (const void *)(log + at);

		if ((header->type == WHOLE || header->type == FIRST) &&
		    has_record_at(log, size, at))
			return true;
	}
	return false;
}

/* Whether the record at @at reaches a sector that holds only zeros from there on. */
static bool has_unwritten_sector(const char *log, size_t size, size_t at, size_t least_zeros)
{
	size_t end = min_u64(size, at + stated_size((const void *)(log + at)));

	for (size_t next; at < end; at = next) {
		next = min_u64(size, round_down(at, SECTOR_SIZE) + SECTOR_SIZE);
		if (next - at >= least_zeros && is_all_zeros(log + at, next - at))
			return true;
	}
	return false;
}

/* Where the last batch begins if it was written only in part; otherwise @size. */
static size_t find_unwritten_batch(const char *log, size_t size, size_t least_zeros)
{
	size_t batch = 0;

	for (size_t at = 0; at + sizeof(struct header) <= size;) {
		const struct header *header = (const void *)(log + at);
		size_t room = BLOCK_SIZE - at % BLOCK_SIZE;

		if (room < sizeof(*header)) {
			at += room;
		} else if (has_record_at(log, size, at)) {
			at += stated_size(header);
			if (header->type != FIRST && header->type != MIDDLE)
				batch = at;
		} else {
			bool unwritten = has_unwritten_sector(log, size, at, least_zeros);

			return unwritten && !has_batch_after(log, size, at) ? batch : size;
		}
	}
	return size;
}

static int cut_off(const char *path, size_t kept, size_t size, struct error *error)
{
	SCOPED(fd) int fd = open(path, O_WRONLY | O_CLOEXEC);
	int err = fd < 0 || ftruncate(fd, (off_t)kept) ? -errno : file_flush(fd);

	if (err)
		return error_set(error, err, "cannot shorten %s: %s; check its disk", path,
				 strerror(-err));
	log_error("dropped the last %zu bytes of %s, a commit that never reached the disk whole",
		  size - kept, path);
	return 0;
}

static bool is_write_ahead_log(const char *name)
{
	return fnmatch("[0-9]*.log", name, 0) == 0;
}

/* Only a file that was still being written may have an unwritten end. */
static int check_file(const char *dir, const char *name, bool is_open, struct error *error)
{
	SCOPED(heap) char *path = xasprintf("%s/%s", dir, name);
	SCOPED(heap) char *log = NULL;
	size_t size;

	int err = file_read(path, MAX_LOG_SIZE, &log, &size);
	if (err)
		return error_set(error, err, "cannot read %s: %s", path, strerror(-err));

	size_t least_zeros = is_write_ahead_log(name) ? 1 : LEAST_ZEROS_IN_MANIFEST;
	size_t kept = is_open ? find_unwritten_batch(log, size, least_zeros) : size;
	if (kept < size)
		return cut_off(path, kept, size, error);

	size_t damage = find_damage(log, size);
	if (damage < size)
		return error_set(error, -EUCLEAN,
				 "%s is damaged at or before byte %zu, and opening it would lose "
				 "committed changes; restore or replace the target",
				 path, damage);
	return 0;
}

/* The number of the last write-ahead log that holds anything. */
static uint64_t newest_log(DIR *listing)
{
	uint64_t newest = 0;
	struct stat status;

	for (struct dirent *entry; (entry = readdir(listing));)
		if (is_write_ahead_log(entry->d_name) &&
		    (fstatat(dirfd(listing), entry->d_name, &status, 0) || status.st_size))
			newest = max_u64(newest, strtoull(entry->d_name, NULL, 10));
	rewinddir(listing);
	return newest;
}

int kv_log_check(const char *dir, struct error *error)
{
	DIR *listing = opendir(dir);
	int err = 0;

	if (!listing)
		return error_set(error, -errno, "cannot open the store %s: %s", dir,
				 strerror(errno));

	uint64_t newest = newest_log(listing);
	for (struct dirent *entry; !err && (entry = readdir(listing));) {
		const char *name = entry->d_name;

		if (is_write_ahead_log(name))
			err = check_file(dir, name, strtoull(name, NULL, 10) == newest, error);
		else if (fnmatch("MANIFEST-[0-9]*", name, 0) == 0)
			err = check_file(dir, name, true, error);
	}
	closedir(listing);
	return err;
}
