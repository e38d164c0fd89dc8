/*
 * bench_stream OP FILE MIB [PASSES]: moves one large file, and prints the seconds that took.
 *
 *	write	from end to end, with fsync
 *	age	overwrites PASSES times its size, 4 KiB to 1 MiB at a time, at random places
 *	read	from end to end, and checks the stamp of each block
 *	map	the same through a mapping
 *	check	like read, and compares every byte
 *
 * A block is noise that starts with a stamp: its number and the overwrite that made it. Stamps cost
 * next to nothing, so they do not hide a difference between two rates. Readers of an aged file are
 * given the same PASSES, and work the stamps out by drawing the same numbers.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/base.h"

#define BLOCK (4 * KIB)
#define CALL_BLOCKS 1024
#define WRITE_SIZES 9

struct block {
	uint64_t stamp, noise[BLOCK / sizeof(uint64_t) - 1];
};

static struct block pattern[CALL_BLOCKS], buffer[CALL_BLOCKS];
static uint32_t *versions;
static uint64_t blocks, passes;
static const char *path;

static uint64_t stamp_of(uint64_t block)
{
	return (block + 1) << 32 | versions[block];
}

static void put(int fd, uint64_t first, uint64_t count)
{
	struct block *data = &pattern[first % CALL_BLOCKS];

	for (uint64_t i = 0; i < count; i++)
		data[i].stamp = stamp_of(first + i);
	for (size_t done = 0; done < count * BLOCK;) {
		ssize_t sent = pwrite(fd, (char *)data + done, count * BLOCK - done,
				      (off_t)(first * BLOCK + done));

		if (sent <= 0)
			err(1, "writing %s", path);
		done += sent;
	}
}

static void write_all(int fd)
{
	for (uint64_t at = 0; at < blocks; at += CALL_BLOCKS)
		put(fd, at, min_u64(CALL_BLOCKS, blocks - at));
}

/* With no descriptor, it only notes what would be written. */
static void overwrite(int fd)
{
	unsigned short dice[3] = { 1, 2, 3 };
	uint32_t version = 0;

	for (uint64_t done = 0; done < passes * blocks;) {
		uint64_t first = nrand48(dice) % blocks;
		uint64_t count = (uint64_t)1 << nrand48(dice) % WRITE_SIZES;

		count = min_u64(count, min_u64(blocks - first, CALL_BLOCKS - first % CALL_BLOCKS));
		version++;
		for (uint64_t i = 0; i < count; i++)
			versions[first + i] = version;
		if (fd >= 0)
			put(fd, first, count);
		done += count;
	}
}

static void expect(const struct block *got, uint64_t block, bool every_byte)
{
	if (got->stamp != stamp_of(block) ||
	    (every_byte &&
	     memcmp(got->noise, pattern[block % CALL_BLOCKS].noise, sizeof(got->noise))))
		errx(1, "%s: block %" PRIu64 " is not what was written", path, block);
}

static void read_all(int fd, bool every_byte)
{
	for (uint64_t at = 0; at < blocks; at += CALL_BLOCKS) {
		uint64_t count = min_u64(CALL_BLOCKS, blocks - at);
		ssize_t got = read(fd, buffer, count * BLOCK);

		if (got < 0)
			err(1, "reading %s", path);
		if ((size_t)got != count * BLOCK)
			errx(1, "%s ends too soon", path);
		for (uint64_t i = 0; i < count; i++)
			expect(&buffer[i], at + i, every_byte);
	}
}

static void read_stamps(int fd)
{
	read_all(fd, false);
}

static void read_bytes(int fd)
{
	read_all(fd, true);
}

static void touch_all(int fd)
{
	struct block *map = mmap(NULL, blocks * BLOCK, PROT_READ, MAP_SHARED, fd, 0);

	if (map == MAP_FAILED)
		err(1, "mapping %s", path);
	for (uint64_t at = 0; at < blocks; at++)
		expect(&map[at], at, false);
	munmap(map, blocks * BLOCK);
}

static const struct op {
	const char *name;
	void (*run)(int fd);
	int flags;
} ops[] = {
	{ "write", write_all, O_WRONLY | O_CREAT }, { "age", overwrite, O_WRONLY },
	{ "read", read_stamps, O_RDONLY },	    { "map", touch_all, O_RDONLY },
	{ "check", read_bytes, O_RDONLY },
};

static void make_noise(void)
{
	unsigned short dice[3] = { 4, 5, 6 };

	for (size_t i = 0; i < CALL_BLOCKS; i++)
		for (size_t word = 0; word < ARRAY_SIZE(pattern[i].noise); word++) {
			uint64_t high = (uint32_t)jrand48(dice);

			pattern[i].noise[word] = high << 32 | (uint32_t)jrand48(dice);
		}
}

int main(int argc, char **argv)
{
	const struct op *op = NULL;

	for (size_t i = 0; (argc == 4 || argc == 5) && i < ARRAY_SIZE(ops); i++)
		if (strcmp(argv[1], ops[i].name) == 0)
			op = &ops[i];
	if (!op)
		errx(2, "usage: bench_stream write|age|read|map|check FILE MIB [PASSES]");
	path = argv[2];
	blocks = strtoull(argv[3], NULL, 10) * (MIB / BLOCK);
	passes = argc == 5 ? strtoull(argv[4], NULL, 10) : 0;
	versions = xcalloc(blocks + 1, sizeof(*versions));
	make_noise();
	if (op->flags == O_RDONLY)
		overwrite(-1);

	uint64_t start = clock_now();
	int fd = open(path, op->flags, 0644);

	if (fd < 0)
		err(1, "opening %s", path);
	op->run(fd);
	if ((op->flags != O_RDONLY && fsync(fd)) || close(fd))
		err(1, "closing %s", path);
	printf("%.6f\n", (double)(clock_now() - start) / SEC);
	return 0;
}
