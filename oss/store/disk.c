#include "oss/store/disk.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/counters.h"
#include "common/fault.h"
#include "common/file.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/offload.h"

#define TRANSFERS_AT_ONCE 16

struct file_name {
	char text[32];
};

static struct file_name file_name(size_t number)
{
	struct file_name name;

	(void)snprintf(name.text, sizeof(name.text), "data.%04zu", number);
	return name;
}

/* O_DIRECT is set afterwards, because an open that refuses it may have created the file. */
static int open_file(int dir, size_t number, int flags, bool *buffered)
{
	int fd = openat(dir, file_name(number).text, O_RDWR | O_CLOEXEC | flags, 0600);

	if (fd < 0)
		return -errno;
	*buffered = fcntl(fd, F_SETFL, O_DIRECT | O_NOATIME) && fcntl(fd, F_SETFL, O_DIRECT);
	return fd;
}

static void add_file(struct disk *disk, int fd)
{
	disk->files = xrealloc(disk->files, (disk->file_count + 1) * sizeof(*disk->files));
	disk->files[disk->file_count++] = (struct disk_file){ .fd = fd };
}

int disk_open(struct disk *disk, const char *dir, struct error *error)
{
	*disk = (struct disk){ .dir = open(dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC) };
	waitq_init(&disk->flushed);
	if (disk->dir < 0)
		return error_set(error, -errno, "cannot open %s: %s", dir, strerror(errno));

	/* Only the last file may be short. */
	while (disk->blocks == disk->file_count * DISK_FILE_BLOCKS) {
		struct file_name name = file_name(disk->file_count);
		struct stat status;
		int fd = open_file(disk->dir, disk->file_count, 0, &disk->buffered);

		if (fd == -ENOENT)
			break;
		if (fd < 0)
			return error_set(error, fd, "cannot open %s/%s: %s", dir, name.text,
					 strerror(-fd));
		add_file(disk, fd);
		if (fstat(fd, &status))
			return error_set(error, -errno, "cannot examine %s/%s: %s", dir, name.text,
					 strerror(errno));
		disk->blocks += min_u64(status.st_size / STORE_BLOCK, DISK_FILE_BLOCKS);
	}

	/* The last server may have died between naming a data file, or the label, and flushing. */
	int err = file_flush(disk->dir);
	if (err)
		return error_set(error, err, "cannot flush %s: %s; check its disk", dir,
				 strerror(-err));
	return 0;
}

void disk_close(struct disk *disk)
{
	for (size_t i = 0; i < disk->file_count; i++)
		close(disk->files[i].fd);
	free(disk->files);
	fd_cleanup(&disk->dir);
}

struct growth {
	struct disk *disk;
	int fd; /* negative until the file is made */
	bool buffered;
	int flush_err;
	uint64_t first, blocks; /* within the file */
};

static int make_file(void *arg)
{
	struct growth *growth = arg;
	const struct disk *disk = growth->disk;

	/* A file must be whole, for good, before the next one exists. */
	if (disk->file_count)
		growth->flush_err = file_flush(disk->files[disk->file_count - 1].fd);
	if (growth->flush_err)
		return -EIO;
	int fd = open_file(disk->dir, disk->file_count, O_CREAT, &growth->buffered);
	if (fd < 0)
		return fd;
	growth->flush_err = file_flush(disk->dir);
	if (growth->flush_err) {
		close(fd);
		return -EIO;
	}
	growth->fd = fd;
	return 0;
}

static int extend_file(const struct growth *growth)
{
	off_t start = (off_t)(growth->first * STORE_BLOCK);
	off_t length = (off_t)(growth->blocks * STORE_BLOCK);

	if (!fallocate(growth->fd, 0, start, length))
		return 0;
	if (errno == EOPNOTSUPP && !ftruncate(growth->fd, start + length))
		return 0;
	return errno == EDQUOT || errno == EFBIG ? -ENOSPC : -errno;
}

static int preallocate(void *growth)
{
	int err = fault_point(oss_before_grow);

	if (!err)
		err = extend_file(growth);
	return err ? err : fault_point(oss_after_grow);
}

static void note_flush(struct disk *disk, int err)
{
	if (!disk->flush_err)
		disk->flush_err = err;
}

MAY_WAIT int disk_grow(struct disk *disk, uint64_t blocks)
{
	while (blocks || !disk->file_count) {
		size_t number = disk->blocks / DISK_FILE_BLOCKS;
		struct growth growth = { .disk = disk, .first = disk->blocks % DISK_FILE_BLOCKS };
		int err;

		if (number == disk->file_count) {
			err = offload(make_file, &growth);
			note_flush(disk, growth.flush_err);
			if (err)
				return err;
			add_file(disk, growth.fd);
			disk->buffered = growth.buffered;
		}
		growth.fd = disk->files[number].fd;
		growth.blocks = min_u64(blocks, DISK_FILE_BLOCKS - growth.first);
		err = growth.blocks ? offload(preallocate, &growth) : 0;
		if (err)
			return err;
		disk->blocks += growth.blocks;
		blocks -= growth.blocks;
	}
	return 0;
}

static bool continues(const struct disk_io *io, const struct disk_io *last)
{
	return last->address + last->blocks == io->address &&
	       last->data + last->blocks * STORE_BLOCK == io->data;
}

void disk_ios_add(struct disk_ios *ios, struct disk_io io)
{
	if (ios->count && continues(&io, &ios->at[ios->count - 1])) {
		ios->at[ios->count - 1].blocks += io.blocks;
		return;
	}
	if (ios->count == ios->capacity) {
		ios->capacity = max_u64(4, 2 * ios->capacity);
		ios->at = xrealloc(ios->at, ios->capacity * sizeof(*ios->at));
	}
	ios->at[ios->count++] = io;
}

void disk_ios_cleanup(struct disk_ios *ios)
{
	free(ios->at);
}

bool disk_note_bad_place(struct disk *disk, uint64_t place)
{
	for (size_t i = 0; i < min_u64(disk->bad_place_count, DISK_BAD_PLACES); i++)
		if (disk->bad_places[i] == place)
			return false;
	disk->bad_places[disk->bad_place_count++ % DISK_BAD_PLACES] = place;
	return true;
}

static MAY_WAIT int transfer(const struct disk_io *io, bool write)
{
	const uint64_t file_size = DISK_FILE_BLOCKS * STORE_BLOCK;
	const uint64_t size = io->blocks * STORE_BLOCK;
	struct disk *disk = io->disk;

	if (io->address > disk->blocks || io->blocks > disk->blocks - io->address)
		return -EUCLEAN;
	for (uint64_t done = 0; done < size;) {
		uint64_t position = io->address * STORE_BLOCK + done;
		uint64_t offset = position % file_size;
		unsigned length = min_u64(size - done, file_size - offset);
		size_t number = position / file_size;
		struct io_uring_sqe *sqe = loop_sqe();
		int fd = disk->files[number].fd;

		if (write)
			io_uring_prep_write(sqe, fd, io->data + done, length, offset);
		else
			io_uring_prep_read(sqe, fd, io->data + done, length, offset);
		uint64_t began = clock_now();
		int moved = loop_await(sqe, NEVER);
		if (moved == -EINTR)
			continue;
		drive_work_add(write ? &disk->counts.writes : &disk->counts.reads, began);
		if (moved <= 0)
			return moved ? moved : -EIO;
		disk->files[number].dirty |= write;
		done += moved;
	}
	return 0;
}

static MAY_WAIT int read_one(void *io)
{
	return transfer(io, false);
}

static MAY_WAIT int write_one(void *io)
{
	int err = fault_point(oss_before_write);

	if (!err)
		err = transfer(io, true);
	return err ? err : fault_point(oss_after_write);
}

static MAY_WAIT int transfer_all(int (*step)(void *), struct disk_io *ios, size_t count)
{
	struct group group;

	if (count == 1)
		return step(ios);
	group_init(&group, TRANSFERS_AT_ONCE);
	for (size_t i = 0; i < count; i++)
		group_spawn(&group, step, &ios[i]);
	return group_join(&group);
}

MAY_WAIT int disk_read(struct disk_io *ios, size_t count)
{
	return transfer_all(read_one, ios, count);
}

MAY_WAIT int disk_write(struct disk_io *ios, size_t count)
{
	return transfer_all(write_one, ios, count);
}

static MAY_WAIT int flush_dirty_files(struct disk *disk)
{
	int err = fault_point(oss_before_flush);

	if (fault_point(oss_skip_flush))
		return err;
	for (size_t i = 0; i < disk->file_count && !err; i++) {
		if (!disk->files[i].dirty)
			continue;
		struct io_uring_sqe *sqe = loop_sqe();
		uint64_t began = clock_now();

		disk->files[i].dirty = false;
		io_uring_prep_fsync(sqe, disk->files[i].fd, IORING_FSYNC_DATASYNC);
		err = loop_await(sqe, NEVER);
		drive_work_add(&disk->counts.flushes, began);
		counter_add(oss_flushes, 1);
	}
	return err ? err : fault_point(oss_after_flush);
}

MAY_WAIT int disk_flush(struct disk *disk)
{
	/* One that is under way may have begun before the caller's writes ended. */
	uint64_t needed = disk->flushes_begun + 1;

	while (disk->flushes_ended < needed && !disk->flush_err) {
		if (disk->flushes_begun > disk->flushes_ended) {
			waitq_wait(&disk->flushed, NEVER);
			continue;
		}
		disk->flushes_begun++;
		note_flush(disk, flush_dirty_files(disk));
		disk->flushes_ended++;
		waitq_wake_all(&disk->flushed);
	}
	return disk->flush_err;
}

uint8_t *disk_buffer(uint64_t blocks)
{
	uint8_t *data = aligned_alloc(STORE_BLOCK, blocks * STORE_BLOCK);

	if (!data)
		log_fatal("out of memory");
	return data;
}
