/* The life of a mount: its loops, its FUSE session and its core. */
#include "client-fuse/mount.h"

#include <fcntl.h>
#include <limits.h>
#include <mntent.h>
#include <sched.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "client-fuse/core/disk.h"
#include "client-fuse/core/ticket.h"
#include "client-fuse/guard.h"
#include "client-fuse/ops/channel.h"
#include "client-fuse/ops/deserters.h"
#include "client-fuse/ops/handle.h"
#include "client-fuse/ops/kernel_cache.h"
#include "client-fuse/ops/kernel_names.h"
#include "client-fuse/rings/rings.h"
#include "common/checksum.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/offload.h"
#include "common/text.h"

#define CPUS_PER_LOOP 4
#define DEFAULT_MAX_LOOPS 8
/* How long an unmounted client keeps trying to deliver what it has buffered. */
#define LINGER (600 * SEC)
#define KERNEL_READ_AHEAD_KB "2048"

struct server {
	const struct mount_config *config;
	struct mount mount;
	struct follower follower;
	struct guard guard;
	struct statx root; /* for the numbers of its device */
	struct error *error;
	int err;
	struct loop_thread **threads;
	size_t thread_count;
	/* Guarded by the mount's monitor. */
	bool left;
	struct waitq leaving;
};

/* libfuse reports through one function for the whole process. */
static struct error libfuse_error;
static atomic_bool libfuse_logs;

static void take_libfuse_message(enum fuse_log_level level, const char *format, va_list arguments)
{
	struct error message;

	vsnprintf(message.text, sizeof(message.text), format, arguments);
	message.text[strcspn(message.text, "\n")] = 0;
	if (libfuse_logs)
		log_warning("%s", message.text);
	else
		libfuse_error = message;
}

static int check_device(struct error *error)
{
	SCOPED(fd) int fd = open("/dev/fuse", O_RDWR | O_CLOEXEC);

	if (fd >= 0)
		return 0;
	return error_set(error, -errno, "cannot open /dev/fuse: %m; %s",
			 errno == EACCES
				 ? "run as root, or open it to users with chmod 666 /dev/fuse"
				 : "load the fuse module, or give the container the device");
}

static int mount_session(struct server *server)
{
	const struct mount_config *config = server->config;
	struct mount *mount = &server->mount;
	struct fuse_lowlevel_ops ops = { .init = channel_init };
	struct fuse_args args = FUSE_ARGS_INIT(0, NULL);
	SCOPED(heap) char *source = xasprintf("fsname=%s", config->source);
	SCOPED(heap)
	char *options =
		xasprintf("subtype=sheen,default_permissions%s%s%s%s",
			  geteuid() ? "" : ",allow_other", config->kernel_options[0] ? "," : "",
			  config->kernel_options, core_rights(mount->core).read_only ? ",ro" : "");

	ops_add_names(&ops);
	ops_add_attributes(&ops);
	ops_add_listings(&ops);
	ops_add_files(&ops);
	ops_add_reports(&ops);
	ops_add_locks(&ops);
	ops_add_extents(&ops);
	ops_add_xattrs(&ops);
	fuse_set_log_func(take_libfuse_message);
	if (!fuse_opt_add_opt_escaped(&options, source) &&
	    !fuse_opt_add_arg(&args, "mount.sheen") && !fuse_opt_add_arg(&args, "-o") &&
	    !fuse_opt_add_arg(&args, options))
		mount->session = fuse_session_new(&args, &ops, sizeof(ops), mount);
	fuse_opt_free_args(&args);

	if (!mount->session || fuse_session_mount(mount->session, config->mountpoint))
		return error_set(server->error, -EIO, "cannot mount on %s: %s", config->mountpoint,
				 libfuse_error.text[0] ? libfuse_error.text
						       : "fusermount3 failed; is fuse3 installed?");
	libfuse_logs = true;

	int err = channel_attach(mount);

	return err ? error_set(server->error, err, "cannot set up /dev/fuse: %s", strerror(-err))
		   : 0;
}

/*
 * On a helper thread. With an MDS it then waits for this daemon's own answer, which comes after the
 * greeting's. The guard is armed first, since a daemon that is killed in that wait cannot end.
 * Without an MDS it asks nothing, for later the path may lead to another mount.
 */
static int find_device(void *arg)
{
	struct server *server = arg;
	const char *point = server->config->mountpoint;
	struct statx answer;

	if (statx(AT_FDCWD, point, AT_STATX_DONT_SYNC, 0, &server->root))
		return -errno;
	guard_arm(&server->guard, server->root.stx_dev_minor);
	if (server->mount.joined &&
	    statx(AT_FDCWD, point, AT_STATX_FORCE_SYNC, STATX_TYPE, &answer))
		return -errno;
	server->mount.device =
		xasprintf(" %u:%u ", server->root.stx_dev_major, server->root.stx_dev_minor);
	return 0;
}

/* On a helper thread, after the greeting, which would narrow it again. */
static int widen_kernel_read_ahead(void *arg)
{
	const struct statx *root = arg;

	/* Only root may; without it reads come in smaller requests. */
	SCOPED(heap)
	char *path = xasprintf("/sys/class/bdi/%u:%u/read_ahead_kb", root->stx_dev_major,
			       root->stx_dev_minor);
	SCOPED(fd) int fd = open(path, O_WRONLY | O_CLOEXEC);

	if (fd < 0 || write(fd, KERNEL_READ_AHEAD_KB, strlen(KERNEL_READ_AHEAD_KB)) < 0)
		log_debug("cannot write %s: %m", path);
	return 0;
}

/* Requests are served until the kernel's pages need no more answers. */
static MAY_WAIT void close_loop(struct server *server, struct channel_reader *reader)
{
	core_close_lane(server->mount.core);
	kernel_cache_detach(&server->mount);
	if (reader)
		channel_stop(reader);
}

static void run_other_loop(void *arg)
{
	struct server *server = arg;
	struct mount *mount = &server->mount;

	loop_set_polling(loop_current(), mount->settings->net_polling);
	core_open_lane(mount->core);
	rings_add_loop(mount->rings);
	struct channel_reader *reader = channel_start(mount);

	monitor_enter(&mount->monitor);
	while (!server->left)
		waitq_wait(&server->leaving, NEVER);
	monitor_leave(&mount->monitor);
	close_loop(server, reader);
}

static size_t loop_count(const struct settings *settings)
{
	cpu_set_t cpus;

	if (settings->client_loops)
		return settings->client_loops;
	if (sched_getaffinity(0, sizeof(cpus), &cpus))
		return DEFAULT_MAX_LOOPS;
	return min_u64(max_u64(CPU_COUNT(&cpus) / CPUS_PER_LOOP, 1), DEFAULT_MAX_LOOPS);
}

static MAY_WAIT int start_serving(struct server *server)
{
	const char *mountpoint = server->config->mountpoint;
	size_t count = loop_count(server->mount.settings);
	int err = offload(find_device, server);

	if (err)
		return error_set(server->error, err, "%s was mounted but does not answer: %s",
				 mountpoint, strerror(-err));
	if (server->mount.joined)
		offload(widen_kernel_read_ahead, &server->root);

	server->threads = xcalloc(count, sizeof(void *));
	while (!err && server->thread_count + 1 < count) {
		err = loop_thread_start(&server->threads[server->thread_count], "sheen-client",
					run_other_loop, server, server->error);
		server->thread_count += !err;
	}
	const char *trouble = core_disk_trouble(server->mount.core);
	if (!err && trouble && server->config->daemon->background)
		text_complain("warning: there is no disk cache: %s", trouble);
	if (!err)
		err = daemon_ready(server->config->daemon, server->error);
	if (!err && trouble)
		log_warning("there is no disk cache: %s", trouble);
	return err;
}

static MAY_WAIT void deliver_buffered(struct server *server)
{
	struct core *core = server->mount.core;

	if (core_drain(core, clock_now() + server->mount.settings->client_connect_timeout))
		return;
	log_warning("written data is waiting for its servers; trying for ten more minutes");
	core_drain(core, clock_now() + LINGER);
}

static int join_other_loops(void *arg)
{
	struct server *server = arg;

	for (size_t i = 0; i < server->thread_count; i++)
		loop_thread_join(server->threads[i]);
	free(server->threads);
	return 0;
}

/* For a mount that was made while its MDS was away. */
static void join_late(void *arg)
{
	struct server *server = arg;
	struct mount *mount = &server->mount;
	struct error error;
	int err;

	log_warning("calls wait for the MDS: %s", server->error->text);
	do
		err = core_join(mount->core, &error);
	while (err == -EHOSTDOWN);
	if (err == -ECANCELED)
		return;
	if (err) {
		server->err = error_set(server->error, err, "%s", error.text);
		log_error("%s", error.text);
		daemon_request_stop();
		return;
	}
	log_info("the MDS has come");
	monitor_enter(&mount->monitor);
	mount->joined = true;
	waitq_wake_all(&mount->changed);
	monitor_leave(&mount->monitor);
	offload(widen_kernel_read_ahead, &server->root);
}

static void run_first_loop(void *arg)
{
	struct server *server = arg;
	struct mount *mount = &server->mount;
	struct channel_reader *reader = NULL;

	core_open_lane(mount->core);
	rings_add_loop(mount->rings);
	int err = core_join(mount->core, server->error);

	mount->joined = !err;
	if (!err || (err == -EHOSTDOWN && server->config->patient))
		err = mount_session(server);
	if (!err) {
		reader = channel_start(mount);
		err = start_serving(server);
	}
	if (!err) {
		log_info("%s is mounted on %s", server->config->source, server->config->mountpoint);
		if (!mount->joined)
			fiber_spawn(join_late, server);
		daemon_wait_for_stop();
		rings_stop(mount->rings);
		deliver_buffered(server);
		log_info("leaving");
	}
	rings_stop(mount->rings);
	core_leave(mount->core);

	monitor_enter(&mount->monitor);
	server->left = true;
	waitq_wake_all(&server->leaving);
	monitor_leave(&mount->monitor);
	close_loop(server, reader);
	offload(join_other_loops, server);
	rings_await(mount->rings);
	handle_close_all(mount);
	if (err)
		server->err = err;
}

/*
 * Tells whether another daemon on this host holds @name, as one does that was unmounted with writes
 * still to deliver. Otherwise @fd holds it until it is closed.
 */
static bool name_is_taken(int fd, const char *name)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };

	snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "sheen-mount-%08" PRIx32,
		 checksum(name, strlen(name)));
	return bind(fd, (const struct sockaddr *)&address, sizeof(address)) && errno == EADDRINUSE;
}

static int run(struct server *server, struct loop *loop)
{
	const struct mount_config *config = server->config;
	struct mount *mount = &server->mount;
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, HOST_NAME_MAX);

	SCOPED(heap) char *name = xasprintf("%s:%s", host, config->mountpoint);
	SCOPED(fd) int claim = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct mntent options = { .mnt_opts = (char *)config->kernel_options };

	mount->core = core_create(&(struct core_config){
		.settings = mount->settings,
		.follower = &server->follower,
		.pool = mount->pool,
		.key = config->key,
		.mds = config->mds,
		.fsname = config->fsname,
		.subdir = config->subdir,
		.name = name,
		.namesake_lives = name_is_taken(claim, name),
		.no_access_times = hasmntopt(&options, "noatime") || hasmntopt(&options, "ro"),
		.hooks = { mount, kernel_cache_drop_attributes, kernel_cache_drop_data,
			   kernel_names_drop, deserters_include_caller },
	});
	mount->rings = rings_create(mount);
	loop_set_polling(loop, mount->settings->net_polling);
	loop_run(loop, run_first_loop, server);

	if (mount->session) {
		fuse_session_unmount(mount->session);
		fuse_session_destroy(mount->session);
	}
	kernel_names_free(mount);
	rings_destroy(mount->rings);
	free(mount->device);
	core_destroy(mount->core);
	return server->err;
}

static int prepare_and_run(struct server *server)
{
	struct mount *mount = &server->mount;
	struct loop *loop;
	int err = loop_create(&loop, server->error);

	if (err)
		return err;
	follower_init(&server->follower, &server->config->daemon->settings, "client");
	follower_fetch(&server->follower, &server->config->mds, &server->config->key);
	err = buf_pool_create(&mount->pool, mount->settings->client_cache_size, server->error);
	if (!err) {
		err = run(server, loop);
		buf_pool_destroy(mount->pool);
	}
	loop_destroy(loop);
	return err;
}

int mount_serve(const struct mount_config *config, struct error *error)
{
	struct server server = { .config = config, .error = error };
	struct mount *mount = &server.mount;

	mount->config = config;
	mount->settings = &config->daemon->settings;
	monitor_init(&mount->monitor);
	list_init(&mount->page_locks);
	list_init(&mount->images.list);
	list_init(&mount->handles);
	list_init(&mount->removals);
	waitq_init(&mount->changed);
	waitq_init(&server.leaving);

	int err = check_device(error);

	if (!err)
		err = guard_start(&server.guard, error);
	if (err)
		return err;
	err = prepare_and_run(&server);
	guard_stop(&server.guard);
	return err;
}
