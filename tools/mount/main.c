/* mount.sheen, the helper that mount(8) runs for the type sheen. */
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/text.h"
#include "tools/cli.h"
#include "tools/files.h"
#include "tools/mount/kinds.h"
#include "tools/mounts.h"

/* A path may hold '@' and ":/" too, so one that exists is taken for what it is. */
static bool is_client_source(const char *source)
{
	return source[0] != '/' && (strchr(source, '@') || strstr(source, ":/")) &&
	       access(source, F_OK) != 0;
}

/* Sheen is never stacked on Sheen, which would leave the first daemon running out of sight. */
static int take_point(struct request *request, const char *point, struct error *error)
{
	struct mount_info mount;
	struct stat st;
	int err = mounts_find(&mount, point, error);

	if (err == -ENOENT)
		return error_set(error, err, "the mount point %s does not exist; make it first",
				 point);
	if (err)
		return err;
	if (mount.is_point && mount.is_client)
		return error_set(error, -EBUSY, "Sheen is already mounted on %s; unmount it first",
				 point);

	request->point = realpath(point, NULL);
	if (!request->point || stat(request->point, &st))
		return error_set(error, -errno, "%s: %s", point, strerror(errno));
	if (!S_ISDIR(st.st_mode))
		return error_set(error, -ENOTDIR, "the mount point %s is not a directory", point);

	SCOPED(heap) char *source = realpath(request->source, NULL);
	if (files_has_label(point) && !(source && strcmp(source, request->point) == 0))
		return error_set(error, -EBUSY, "%s already holds a target; %s", point,
				 mount.is_point ? "unmount it first"
						: "choose another mount point");
	return 0;
}

static int mount_as_asked(const struct request *request, struct error *error)
{
	bool is_client = is_client_source(request->source);
	bool is_kept = request->restart && !request->fake;
	struct request first = *request;

	/* A keeper mounts in another process, so here the request is only checked. */
	first.fake |= is_kept;
	int err = is_client ? mount_client(&first, error) : mount_target(&first, error);

	return err || !is_kept ? err : mount_and_keep(request, is_client, error);
}

int main(int argc, char **argv)
{
	SCOPED(request) struct request request;
	const char *point = request_parse(&request, argc, argv);
	struct error error;
	int err = take_point(&request, point, &error);

	if (err)
		return cli_finish(err, &error);
	if (request.verbose) {
		SCOPED(heap) char *source = text_escape(request.source);
		SCOPED(heap) char *where = text_escape(request.point);

		printf("mount.sheen: mounting %s on %s\n", source, where);
		fflush(stdout);
	}
	return cli_finish(mount_as_asked(&request, &error), &error);
}
