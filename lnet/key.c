#include "lnet/key.h"

#include <endian.h>
#include <fcntl.h>
#include <libgen.h>
#include <openssl/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/record.h"
#include "common/text.h"
#include "proto/lnet.pb-c.h"

uint64_t key_number(const uint8_t *id)
{
	uint64_t number;

	memcpy(&number, id, sizeof(number));
	return be64toh(number);
}

void key_generate(struct key *key, enum key_role role)
{
	do
		random_bytes(key->id, sizeof(key->id));
	while (!key_number(key->id));
	random_bytes(key->secret, sizeof(key->secret));
	key->role = role;
}

const char *key_role_name(unsigned role)
{
	static const char *const names[] = {
		[KEY_ADMIN] = "admin", [KEY_SERVER] = "server", [KEY_CLIENT] = "client"
	};

	return role < ARRAY_SIZE(names) ? names[role] : "unknown";
}

static int cannot_create(const char *path, int err, struct error *error)
{
	if (err == -EEXIST)
		return error_set(error, err, "the key file %s exists; use it, or name another",
				 path);
	return error_set(error, err,
			 "cannot make the key file %s: %s; name a place that you can write", path,
			 strerror(-err));
}

int key_check_absent(const char *path, struct error *error)
{
	return access(path, F_OK) ? 0 : cannot_create(path, -EEXIST, error);
}

static int sync_directory(const char *path)
{
	SCOPED(fd) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	return fd < 0 ? -errno : file_flush(fd);
}

static int make_directory(const char *path)
{
	SCOPED(heap) char *copy = xstrdup(path);

	if (mkdir(path, 0755))
		return errno == EEXIST ? 0 : -errno;
	return sync_directory(dirname(copy));
}

/* Linking, unlike renaming, never replaces a key that is there. */
static int write_and_link(const struct key *key, const char *draft, const char *path)
{
	Sheen__KeyFile file = SHEEN__KEY_FILE__INIT;

	file.id = (ProtobufCBinaryData){ sizeof(key->id), (uint8_t *)key->id };
	file.secret = (ProtobufCBinaryData){ sizeof(key->secret), (uint8_t *)key->secret };
	file.role = key->role;

	int err = record_write_file(draft, &file.base, NULL);

	if (err)
		return err;

	SCOPED(fd) int fd = open(draft, O_RDONLY | O_CLOEXEC);

	err = fd < 0 || fchmod(fd, 0600) ? -errno : file_flush(fd);
	return !err && link(draft, path) ? -errno : err;
}

int key_save(const struct key *key, const char *path, struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(path);
	const char *parent = dirname(copy);
	/* The key is written in a directory that nobody else can enter, and appears whole. */
	SCOPED(heap) char *shelter = xasprintf("%s/.sheen-key-XXXXXX", parent);
	int err = access(path, F_OK) ? make_directory(parent) : -EEXIST;

	if (!err && !mkdtemp(shelter))
		err = -errno;
	if (err)
		return cannot_create(path, err, error);

	SCOPED(heap) char *draft = xasprintf("%s/key", shelter);

	err = write_and_link(key, draft, path);
	unlink(draft);
	rmdir(shelter);
	if (!err)
		err = sync_directory(parent);
	return err ? cannot_create(path, err, error) : 0;
}

int key_create(struct key *key, const char *path, struct error *error)
{
	key_generate(key, KEY_ADMIN);
	return key_save(key, path, error);
}

static int not_a_key(const char *path, struct error *error)
{
	return error_set(error, -EUCLEAN,
			 "%s is not a Sheen key file, or is damaged; copy the key again from the "
			 "metadata server",
			 path);
}

int key_load(struct key *key, const char *path, struct error *error)
{
	SCOPED(message) Sheen__KeyFile *file = NULL;
	struct stat status;
	int err = stat(path, &status) ? -errno : 0;

	if (!err && !S_ISREG(status.st_mode))
		return not_a_key(path, error);
	if (!err)
		err = record_read_file(path, &sheen__key_file__descriptor, &file, error);
	if (err == -EPROTONOSUPPORT)
		return err;
	if (err == -EUCLEAN)
		return not_a_key(path, error);
	if (err)
		return error_set(
			error, err, "cannot read the key file %s: %s; %s", path, strerror(-err),
			err == -EACCES ? "run as its owner"
				       : "copy it from the metadata server, or name another");
	if (file->id.len != KEY_ID_SIZE || file->secret.len != KEY_SECRET_SIZE ||
	    file->role > KEY_CLIENT)
		return not_a_key(path, error);
	if (error && status.st_mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH))
		text_complain("the key file %s is open to other users; run chmod 600 on it", path);
	memcpy(key->id, file->id.data, KEY_ID_SIZE);
	memcpy(key->secret, file->secret.data, KEY_SECRET_SIZE);
	key->role = (enum key_role)file->role;
	OPENSSL_cleanse(file->secret.data, KEY_SECRET_SIZE);
	return 0;
}

char *key_default_path(const char *fsname)
{
	return xasprintf("/etc/sheen/%s.key", fsname);
}
