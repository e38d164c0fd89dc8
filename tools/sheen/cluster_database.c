/* The PostgreSQL server of a local cluster. It listens only on a socket in its own directory. */
#include <glob.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "common/fiber.h"
#include "common/file.h"
#include "tools/program.h"
#include "tools/sheen/cluster.h"

#define USER "sheen"
#define SOCKET "/.s.PGSQL.5432"
#define PATIENCE (120 * SEC)

int cluster_check_database(const struct cluster *cluster, struct error *error)
{
	const char *dir = cluster_find(cluster, ROLE_DATABASE)->path;

	if (strlen(dir) + sizeof(SOCKET) <= sizeof((struct sockaddr_un){ 0 }.sun_path) &&
	    !strchr(dir, ','))
		return 0;
	return error_set(error, -ENAMETOOLONG,
			 "PostgreSQL's socket cannot be in %s; use a shorter path, with no comma",
			 dir);
}

char *cluster_conninfo(const struct cluster *cluster)
{
	const char *dir = cluster_find(cluster, ROLE_DATABASE)->path;
	SCOPED(heap) char *quoted = xcalloc(2 * strlen(dir) + 1, 1);

	for (char *out = quoted; *dir; *out++ = *dir++)
		if (*dir == '\'' || *dir == '\\')
			*out++ = '\\';
	return xasprintf("host='%s' port=5432 dbname=postgres user=" USER, quoted);
}

/* Debian keeps them off PATH. A cluster that exists needs the version that made it. */
static int add_program(struct program *program, const struct member *member, const char *name,
		       struct error *error)
{
	SCOPED(heap) char *marker = xasprintf("%s/PG_VERSION", member->path);
	SCOPED(heap) char *version = NULL;
	size_t size;
	glob_t found;

	if (file_read(marker, KIB, &version, &size))
		version = xstrdup("[1-9][0-9]");

	SCOPED(heap)
	char *pattern = xasprintf("/usr/lib/postgresql/%.*s/bin/%s", (int)strcspn(version, "\n"),
				  version, name);
	SCOPED(heap)
	char *path = glob(pattern, 0, NULL, &found) ? program_find(name)
						    : xstrdup(found.gl_pathv[found.gl_pathc - 1]);

	globfree(&found);
	if (!path)
		return error_set(error, -ENOENT, "cannot find PostgreSQL's %s; install postgresql",
				 name);
	program->title = member->name;
	program->hides_root = true;
	program_add(program, "%s", path);
	program_add(program, "-D");
	program_add(program, "%s", member->path);
	return 0;
}

int cluster_make_database(const struct cluster *cluster, struct error *error)
{
	SCOPED(program) struct program initdb = { 0 };
	int err = add_program(&initdb, cluster_find(cluster, ROLE_DATABASE), "initdb", error);

	program_add(&initdb, "--username=" USER);
	program_add(&initdb, "--auth=trust");
	program_add(&initdb, "--no-locale");
	program_add(&initdb, "--encoding=UTF8");
	program_add(&initdb, "--no-sync");
	if (!err)
		err = program_run(&initdb, error);
	/* One call does what initdb would with a thousand. */
	if (!err && syncfs(cluster->lock))
		return error_set(error, -errno, "cannot sync %s: %s", cluster->dir,
				 strerror(errno));
	return err;
}

/* The first line of its lock file is its process id, and the last its state. */
static bool is_ready(const struct member *member)
{
	SCOPED(heap) char *path = xasprintf("%s/postmaster.pid", member->path);
	SCOPED(heap) char *text = NULL;
	size_t size;

	return !file_read(path, 64 * KIB, &text, &size) &&
	       strtol(text, NULL, 10) == member->process.pid && strstr(text, "\nready ");
}

int cluster_start_database(struct cluster *cluster, struct error *error)
{
	struct member *member = cluster_find(cluster, ROLE_DATABASE);
	SCOPED(heap) char *log_file = member_log_file(member);
	SCOPED(heap) char *pid_file = member_pid_file(member);
	SCOPED(program) struct program server = { .directory = cluster->dir };
	int err = cluster_check_database(cluster, error);

	if (!err)
		err = add_program(&server, member, "postgres", error);
	program_add(&server, "--listen_addresses=");
	program_add(&server, "--port=5432");
	program_add(&server, "--unix_socket_directories=.");
	program_add(&server, "--dynamic_shared_memory_type=mmap");
	program_add(&server, "--external_pid_file=../%s", pid_file);
	mkdirat(cluster->lock, "run", 0755);
	mkdirat(cluster->lock, "log", 0755);
	if (!err)
		err = program_detach(&server, log_file, error);
	if (err)
		return err;
	process_cleanup(&member->process);
	member->process = process_pin(server.pid);
	for (uint64_t deadline = clock_now() + PATIENCE; !is_ready(member);)
		if (process_wait(&member->process, clock_now() + 10 * MSEC) ||
		    clock_now() > deadline)
			return error_set(error, -ECHILD, "PostgreSQL did not start; see %s/%s",
					 cluster->dir, log_file);
	return 0;
}
