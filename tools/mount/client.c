#include <unistd.h>

#include "client-fuse/mount.h"
#include "tools/cli.h"
#include "tools/mount/kinds.h"
#include "tools/mounts.h"

/* Cuts up @text, into which the names in @config then point. */
static void parse_source(struct mount_config *config, char *text)
{
	struct client_source source;
	struct error error;

	if (request_parse_source(&source, text, &error))
		cli_usage_error("%s", error.text);
	config->mds = source.mds;
	config->fsname = source.fsname;
	config->subdir = source.subdir;
}

static int serve(const struct request *request, const struct mount_config *config,
		 struct error *error)
{
	int err = daemon_start(config->daemon, error);
	if (err)
		return err;

	/* With this, umount waits until buffered data is sent. The mount works without it. */
	bool recorded = !request->no_utab && geteuid() == 0 &&
			mounts_record(request->source, request->point, false, getpid(), NULL) == 0;

	err = mount_serve(config, error);
	if (recorded && !mounts_has_client(request->point))
		mounts_forget(request->point);
	return err;
}

int mount_client(const struct request *request, struct error *error)
{
	SCOPED(heap) char *source = xstrdup(request->source);
	SCOPED(heap) char *kernel_options = request_kernel_options(request);
	struct daemon_options daemon = {
		.key_file = request->key_file,
		.log_file = request->log_file,
		.pid_file = request->pid_file,
		.background = !request->foreground,
	};
	struct mount_config config = {
		.source = request->source,
		.mountpoint = request->point,
		.kernel_options = kernel_options,
		.patient = request->patient,
		.daemon = &daemon,
	};

	parse_source(&config, source);
	if (request->mgsnode)
		cli_usage_error(
			"the option mgsnode is for an OST; a client's source names its MDS");

	SCOPED(heap) char *default_key = key_default_path(config.fsname);
	const char *key_file = request->key_file ? request->key_file : default_key;
	SCOPED(heap) char *key_path = realpath(key_file, NULL);
	int err = request_settings(request, &daemon.settings, error);
	if (!err)
		err = key_load(&config.key, key_file, error);
	config.key_file = key_path ? key_path : key_file;
	return err || request->fake ? err : serve(request, &config, error);
}
