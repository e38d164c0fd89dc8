#include "tools/sheen/place.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/sheen/query.h"

char **place_arguments(struct admin *admin, int argc, char **argv, int count, const char *what)
{
	if (!admin->mds.count != !admin->key_file)
		cli_usage_error("--mgsnode and --key go together");
	cli_expect_arguments(argc, argv, 1 + count, what);
	return argv + optind;
}

int place_find(Sheen__Place *place, struct admin *admin, const char *path, struct error *error)
{
	struct stat status;

	sheen__place__init(place);
	if (admin->key_file) {
		place->path = (ProtobufCBinaryData){ strlen(path), (uint8_t *)path };
		return 0;
	}

	int err = query_check_mount(path, error);

	if (err)
		return err;

	SCOPED(fd) int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	/* The MDS may not have heard of a new directory yet. */
	if (fd < 0 || fsync(fd) || fstat(fd, &status))
		return query_explain(-errno, "open", path, error);
	admin->mount = path;
	place->ino = status.st_ino;
	return 0;
}

int place_explain(int err, const char *what, const char *path, struct error *error)
{
	return err ? error_set(error, err, "cannot %s %s: %s", what, path, error->text) : 0;
}
