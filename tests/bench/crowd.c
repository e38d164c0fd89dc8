/*
 * bench_crowd NID KEY FIRST COUNT TOTAL FILES: is COUNT clients of a crowd of TOTAL, without FUSE.
 *
 * Each line on stdin names a step. All its clients take that step at once, and it then prints the
 * line back; so several of these processes can be kept in step. The folder "in" holds FILES files,
 * and the folder "out" gets one from each client. Word i of file n is (n + 1) << 32 | i.
 */
#include <err.h>
#include <poll.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client-fuse/core/core.h"
#include "common/fiber.h"
#include "common/log.h"
#include "common/loop.h"

#define INPUT_SIZE (4 * KIB)
#define OUTPUT_SIZE (8 * MIB)
#define WRITE_SIZE (128 * KIB)
/* A pool of its own for each client would take more memory than one machine has. */
#define POOL_PER_CLIENT (2 * MIB)

struct client {
	struct core *core;
	uint64_t number;
	char name[32];
};

struct reading {
	uint64_t number, offset;
	bool wrong;
};

static const struct caller root;
static struct core_config config;
static struct client *clients;
static uint64_t count, total, files;

static void must(const struct client *client, long result, const char *what)
{
	if (result < 0)
		errx(1, "%s cannot %s: %s", client->name, what, strerror((int)-result));
}

static uint64_t word_at(uint64_t number, uint64_t offset)
{
	return (number + 1) << 32 | offset / sizeof(uint64_t);
}

static MAY_WAIT uint64_t look_up(const struct client *client, uint64_t parent, const char *name)
{
	struct attributes found;

	must(client, core_lookup(client->core, &root, parent, name, &found), "find a name");
	return found.stat.st_ino;
}

/* Every write and read here is of whole words, and so is every part. */
static void compare(void *arg, const struct iovec *parts, size_t part_count)
{
	struct reading *reading = arg;

	for (size_t i = 0; i < part_count; i++) {
		const uint64_t *words = parts[i].iov_base;

		for (size_t at = 0; at < parts[i].iov_len / sizeof(*words); at++) {
			reading->wrong |= words[at] != word_at(reading->number, reading->offset);
			reading->offset += sizeof(*words);
		}
	}
}

static MAY_WAIT void read_file(const struct client *client, uint64_t folder, uint64_t number,
			       uint64_t size)
{
	SCOPED(heap) char *name = xasprintf("%" PRIu64, number);
	uint64_t ino = look_up(client, folder, name);
	struct reading reading = { .number = number };
	struct core_file *file;

	must(client, core_open(client->core, &root, ino, false, &file), "open a file");
	while (reading.offset < size) {
		struct read_request request = { .offset = reading.offset,
						.size = min_u64(size - reading.offset, CORE_MAX_IO),
						.deliver = compare,
						.arg = &reading };

		must(client, core_read(file, &request), "read");
		if (reading.wrong || reading.offset != request.offset + request.size)
			errx(1, "%s read from file %s what was not written", client->name, name);
	}
	core_close(file);
	core_forget(client->core, ino, 1);
}

static MAY_WAIT int join(void *arg)
{
	struct client *client = arg;
	struct core_config own = config;
	struct error error;

	own.name = client->name;
	client->core = core_create(&own);
	core_open_lane(client->core);
	if (core_join(client->core, &error))
		errx(1, "%s cannot join: %s", client->name, error.text);
	return 0;
}

static MAY_WAIT int read_inputs(void *arg)
{
	const struct client *client = arg;
	uint64_t folder = look_up(client, core_root(client->core), "in");

	for (uint64_t number = 0; number < files; number++) {
		read_file(client, folder, number, INPUT_SIZE);
		/* A client that finds all in its cache must not keep the others from renewing. */
		fiber_yield();
	}
	return 0;
}

static MAY_WAIT int write_output(void *arg)
{
	const struct client *client = arg;
	SCOPED(heap) char *name = xasprintf("%" PRIu64, client->number);
	SCOPED(heap) uint64_t *words = xmalloc(WRITE_SIZE);
	uint64_t folder = look_up(client, core_root(client->core), "out");
	struct new_inode what = { .mode = S_IFREG | 0644, .exclusive = true, .write = true };
	struct attributes made;
	struct core_file *file;

	must(client, core_make(client->core, &root, folder, name, &what, &made), "make its file");
	must(client, core_open(client->core, &root, made.stat.st_ino, true, &file), "open it");
	for (uint64_t offset = 0; offset < OUTPUT_SIZE;) {
		struct write_request request = { .offset = offset,
						 .data = words,
						 .size = min_u64(WRITE_SIZE,
								 OUTPUT_SIZE - offset) };

		for (size_t i = 0; i < WRITE_SIZE / sizeof(*words); i++)
			words[i] = word_at(client->number, offset + i * sizeof(*words));

		ssize_t accepted = core_write(file, &request);

		must(client, accepted, "write");
		offset += accepted;
		fiber_yield();
	}
	must(client, core_fsync(file), "flush its file");
	core_close(file);
	core_forget(client->core, made.stat.st_ino, 1);
	return 0;
}

static MAY_WAIT int check_neighbour(void *arg)
{
	const struct client *client = arg;

	read_file(client, look_up(client, core_root(client->core), "out"),
		  (client->number + 1) % total, OUTPUT_SIZE);
	return 0;
}

static MAY_WAIT int leave(void *arg)
{
	const struct client *client = arg;

	if (!core_drain(client->core, NEVER))
		errx(1, "%s lost writes", client->name);
	core_leave(client->core);
	core_close_lane(client->core);
	return 0;
}

static const struct step {
	const char *line;
	int (*run)(void *client);
} steps[] = {
	{ "join\n", join },	     { "read\n", read_inputs },
	{ "write\n", write_output }, { "check\n", check_neighbour },
	{ "leave\n", leave },
};

static MAY_WAIT void take_steps(void *unused)
{
	for (const struct step *step = steps; step < steps + ARRAY_SIZE(steps); step++) {
		struct group group;
		char line[16];

		/* The loop must run meanwhile, or the clients would stop renewing. */
		loop_poll(STDIN_FILENO, POLLIN, NEVER);
		if (!fgets(line, sizeof(line), stdin) || strcmp(line, step->line))
			errx(1, "the steps are join, read, write, check and leave, in that order");
		group_init(&group, 0);
		for (uint64_t i = 0; i < count; i++)
			group_spawn(&group, step->run, &clients[i]);
		group_join(&group);
		fputs(line, stdout);
		fflush(stdout);
	}
}

static void allow_descriptors(void)
{
	struct rlimit limit;

	if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(RLIMIT_NOFILE, &limit);
	}
}

int main(int argc, char **argv)
{
	static struct settings settings;
	struct error error;
	struct loop *loop;

	if (argc != 7)
		errx(2, "usage: bench_crowd NID KEY FIRST COUNT TOTAL FILES");

	uint64_t first = strtoull(argv[3], NULL, 10);

	count = strtoull(argv[4], NULL, 10);
	total = strtoull(argv[5], NULL, 10);
	files = strtoull(argv[6], NULL, 10);
	if (!count || first + count > total)
		errx(2, "FIRST and COUNT must name some of the TOTAL clients");
	allow_descriptors();
	log_set_level(LOG_LEVEL_WARNING);
	settings_defaults(&settings);
	config = (struct core_config){ .settings = &settings, .fsname = "sheen", .subdir = "" };
	if (nid_list_parse(&config.mds, argv[1], &error) ||
	    key_load(&config.key, argv[2], &error) ||
	    buf_pool_create(&config.pool,
			    max_u64(count * POOL_PER_CLIENT, settings.client_cache_size), &error) ||
	    loop_create(&loop, &error))
		errx(1, "%s", error.text);

	clients = xcalloc(count, sizeof(*clients));
	for (uint64_t i = 0; i < count; i++) {
		clients[i].number = first + i;
		snprintf(clients[i].name, sizeof(clients[i].name), "crowd%" PRIu64, first + i);
	}
	loop_run(loop, take_steps, NULL);

	for (uint64_t i = 0; i < count; i++)
		core_destroy(clients[i].core);
	free(clients);
	loop_destroy(loop);
	buf_pool_destroy(config.pool);
	return 0;
}
