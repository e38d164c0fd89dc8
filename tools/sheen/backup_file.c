#include "tools/sheen/backup_file.h"

#include <endian.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/checksum.h"
#include "common/target.h"
#include "common/text.h"
#include "lnet/lnet.h"
#include "tools/files.h"

#define MAGIC "SHEENBAK"
#define MAGIC_SIZE (sizeof(MAGIC) - 1)
#define UUID_SIZE 16

struct frame {
	uint32_t length, sum;
};

static int cannot(const struct backup_file *file, const char *what, struct error *error)
{
	return error_set(error, -errno, "cannot %s %s: %s", what, file->path, strerror(errno));
}

static int adopt(struct backup_file *file, int fd, const char *mode)
{
	file->stream = fd < 0 ? NULL : fdopen(fd, mode);
	if (fd >= 0 && !file->stream)
		close(fd);
	return file->stream ? 0 : -1;
}

static void name_draft(struct backup_file *file)
{
	SCOPED(heap) char *parent = files_parent(file->path);
	uint64_t random;

	random_bytes(&random, sizeof(random));
	file->draft = xasprintf("%s/.sheen-backup-%016" PRIx64, parent, random);
}

static int put(struct backup_file *file, const void *data, size_t size, struct error *error)
{
	file->bytes += size;
	return fwrite(data, 1, size, file->stream) == size ? 0 : cannot(file, "write", error);
}

static bool starts_as_a_backup(const char *path)
{
	SCOPED(fd) int fd = open(path, O_RDONLY | O_CLOEXEC);
	char start[MAGIC_SIZE];

	return fd >= 0 && read(fd, start, MAGIC_SIZE) == MAGIC_SIZE &&
	       !memcmp(start, MAGIC, MAGIC_SIZE);
}

int backup_file_create(struct backup_file *file, const char *path, struct error *error)
{
	SCOPED(heap) char *parent = files_parent(path);
	struct stat status;

	file->path = path;
	bool exists = !lstat(path, &status);

	if (exists && !S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "%s is not a regular file; name one, or a new one",
				 path);
	if (exists && status.st_size && !starts_as_a_backup(path))
		return error_set(error, -EEXIST,
				 "%s is not a backup; remove it, or name a new file", path);

	/* With no name, it leaves nothing behind if this process is killed. */
	int fd = open(parent, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);

	if (fd < 0 && errno == EOPNOTSUPP) {
		name_draft(file);
		fd = open(file->draft, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
	}
	return adopt(file, fd, "w") ? cannot(file, "make", error)
				    : put(file, MAGIC, MAGIC_SIZE, error);
}

int backup_file_write(struct backup_file *file, ProtobufCMessage *record, struct error *error)
{
	size_t size;
	SCOPED(heap) void *bytes = record_pack(record, &size);

	file->sum = checksum_extend(file->sum, bytes, size);

	struct frame frame = { htole32(size), htole32(file->sum) };
	int err = put(file, &frame, sizeof(frame), error);

	return err ? err : put(file, bytes, size, error);
}

int backup_file_publish(struct backup_file *file, struct error *error)
{
	SCOPED(heap) char *self = xasprintf("/proc/self/fd/%d", fileno(file->stream));
	SCOPED(heap) char *parent = files_parent(file->path);

	if (fflush(file->stream) || fsync(fileno(file->stream)))
		return cannot(file, "write", error);
	if (!file->draft) {
		name_draft(file);
		if (linkat(AT_FDCWD, self, AT_FDCWD, file->draft, AT_SYMLINK_FOLLOW))
			return cannot(file, "make", error);
	}
	if (rename(file->draft, file->path))
		return cannot(file, "make", error);

	SCOPED(fd) int dir = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return dir < 0 || fsync(dir) ? cannot(file, "flush the directory of", error) : 0;
}

int backup_file_open(struct backup_file *file, const char *path, struct error *error)
{
	struct stat status;

	file->path = path;
	if (adopt(file, open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC), "r") ||
	    fstat(fileno(file->stream), &status))
		return cannot(file, "open", error);
	if (!S_ISREG(status.st_mode))
		return error_set(error, -EINVAL, "%s is not a regular file; name the backup first",
				 path);
	return 0;
}

int backup_file_refuse(const struct backup_file *file, int err, struct error *error)
{
	if (err == -EPROTONOSUPPORT)
		return error_set(error, err, "%s has a format newer than %d; upgrade Sheen",
				 file->path, RECORD_FORMAT);
	return error_set(error, err, "%s is damaged before byte %" PRIu64 "; use another backup",
			 file->path, file->bytes);
}

static int get(struct backup_file *file, void *data, size_t size, struct error *error)
{
	file->bytes += size;
	if (fread(data, 1, size, file->stream) == size)
		return 0;
	if (ferror(file->stream))
		return cannot(file, "read", error);
	return error_set(error, -EUCLEAN, "%s is cut short or damaged; use another backup",
			 file->path);
}

static int read_record(struct backup_file *file, const ProtobufCMessageDescriptor *type, void *out,
		       struct error *error)
{
	struct frame frame;
	int err = get(file, &frame, sizeof(frame), error);

	if (err)
		return err;

	size_t size = le32toh(frame.length);

	if (!size || size > LNET_MAX_BODY)
		return backup_file_refuse(file, -EUCLEAN, error);

	SCOPED(heap) void *bytes = xmalloc(size);

	err = get(file, bytes, size, error);
	if (err)
		return err;
	file->sum = checksum_extend(file->sum, bytes, size);
	err = file->sum == le32toh(frame.sum) ? record_unpack(type, bytes, size, out) : -EUCLEAN;
	return err ? backup_file_refuse(file, err, error) : 0;
}

int backup_file_read_header(struct backup_file *file, Sheen__BackupHeader **header,
			    struct error *error)
{
	char magic[MAGIC_SIZE];

	file->bytes = file->sum = 0;
	if (fseek(file->stream, 0, SEEK_SET))
		return cannot(file, "read", error);

	int err = get(file, magic, sizeof(magic), error);

	if (err == -EUCLEAN || (!err && memcmp(magic, MAGIC, sizeof(magic)) != 0))
		return error_set(error, -EINVAL, "%s is not a backup; 'sheen backup' makes one",
				 file->path);
	if (!err)
		err = read_record(file, &sheen__backup_header__descriptor, header, error);
	if (err)
		return err;

	const Sheen__TargetLabel *label = (*header)->label;

	if (!label || !label->is_mdt || label->uuid.len != UUID_SIZE ||
	    target_check_fsname(label->fsname, NULL))
		return backup_file_refuse(file, -EUCLEAN, error);
	return label->format > RECORD_FORMAT ? backup_file_refuse(file, -EPROTONOSUPPORT, error)
					     : 0;
}

int backup_file_read_page(struct backup_file *file, Sheen__BackupPage **page, struct error *error)
{
	int err = read_record(file, &sheen__backup_page__descriptor, page, error);

	if (!err && (*page)->last && fgetc(file->stream) != EOF)
		return error_set(error, -EUCLEAN, "%s goes on past its end; use another backup",
				 file->path);
	return err;
}

void backup_file_show_progress(const struct backup_file *file, const char *done, bool finished)
{
	if (!isatty(STDERR_FILENO))
		return;
	/* The cursor goes back to the start, so that an error is written over it. */
	fputs("\033[K", stderr);
	if (!finished)
		fprintf(stderr, "%s %s\r", text_size(file->bytes).text, done);
}

void backup_file_cleanup(struct backup_file *file)
{
	if (file->stream)
		fclose(file->stream);
	if (file->draft)
		unlink(file->draft);
	free(file->draft);
}
