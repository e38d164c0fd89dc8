#include "common/headroom.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* At this size RocksDB flushes a memtable, and drops its log. */
#define MEMTABLE (8 * MIB)
/* Free at every write, for the manifest and the file system's own records. */
#define SLACK MIB
/* No compaction writes more. */
#define LARGEST_COMPACTION GIB
#define STEP (2 * MIB)
/* Adding up the tables takes time in proportion to their number. */
#define TABLES_FRESH_FOR (100 * MSEC)
/* What opening may write: the logs of every memtable, as tables, and a new manifest. */
#define OPENING (8 * MEMTABLE)

struct headroom {
	pthread_mutex_t mutex;
	char *path; /* of the file */
	int store;  /* the store's directory */
	bool keeps;
	unsigned compactions;
	uint64_t lent; /* given up, and not yet taken back */
	uint64_t tables, tables_seen_at;
	_Atomic uint64_t held, contents;
};

/* Deleting all that a store holds writes about as much again, and compacting it does too. */
static uint64_t wanted_for(uint64_t contents, uint64_t total)
{
	return min_u64(MEMTABLE + STEP + min_u64(2 * contents, LARGEST_COMPACTION), total / 2);
}

int headroom_measure(const struct headroom *headroom, struct kv_room *room)
{
	struct statvfs host;

	if (fstatvfs(headroom->store, &host))
		return -errno;
	room->total = (uint64_t)host.f_blocks * host.f_frsize;
	room->free = (uint64_t)host.f_bavail * host.f_frsize;
	room->held = headroom->held;
	room->contents = headroom->contents;
	room->needed = wanted_for(room->contents, room->total);
	return 0;
}

static void shrink(struct headroom *headroom, uint64_t size)
{
	if (size < headroom->held && !truncate(headroom->path, (off_t)size))
		headroom->held = size;
}

static void lend(struct headroom *headroom, uint64_t bytes)
{
	uint64_t before = headroom->held;

	shrink(headroom, before - min_u64(round_up(bytes, SLACK), before));
	headroom->lent += before - headroom->held;
}

static void grow(struct headroom *headroom, uint64_t bytes)
{
	SCOPED(fd) int fd = open(headroom->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd < 0)
		return;
	if (!fallocate(fd, 0, 0, (off_t)(headroom->held + bytes))) {
		headroom->held += bytes;
		headroom->lent -= min_u64(headroom->lent, bytes);
	} else if (errno == EOPNOTSUPP || ftruncate(fd, (off_t)headroom->held)) {
		headroom->keeps = false;
	}
}

struct headroom *headroom_open(const char *store, bool keeps)
{
	struct headroom *headroom = xmalloc(sizeof(*headroom));
	struct kv_room room = { 0 };
	struct stat status;

	*headroom = (struct headroom){ .path = xasprintf("%s.reserve", store), .keeps = keeps };
	pthread_mutex_init(&headroom->mutex, NULL);
	/* RocksDB would make the directory; a failure to do so is left for it to report. */
	if (!keeps)
		mkdir(store, 0755);
	headroom->store = open(store, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	/* A copy of the target may have made the file sparse. */
	if (!stat(headroom->path, &status))
		headroom->held = min_u64(status.st_size, (uint64_t)status.st_blocks * 512);
	if (!headroom_measure(headroom, &room) && room.free < OPENING)
		lend(headroom, OPENING - room.free);
	return headroom;
}

void headroom_close(struct headroom *headroom)
{
	pthread_mutex_destroy(&headroom->mutex);
	fd_cleanup(&headroom->store);
	free(headroom->path);
	free(headroom);
}

static uint64_t property(rocksdb_t *db, const char *name)
{
	uint64_t value = 0;

	rocksdb_property_int(db, name, &value);
	return value;
}

/* What must be free now. A neighbour that is still writing would take whatever else was. */
static uint64_t needed_now(struct headroom *headroom, rocksdb_t *db, uint64_t bytes)
{
	uint64_t memtables = property(db, "rocksdb.cur-size-all-mem-tables");

	if (!headroom->tables_seen_at ||
	    clock_now() > headroom->tables_seen_at + TABLES_FRESH_FOR) {
		headroom->tables = property(db, "rocksdb.live-sst-files-size");
		headroom->tables_seen_at = clock_now();
	}
	headroom->contents = headroom->tables + memtables;

	/* A flush may start a compaction, before the next write comes by here. */
	if (headroom->compactions || memtables + 2 * bytes + SLACK >= MEMTABLE ||
	    property(db, "rocksdb.compaction-pending") ||
	    property(db, "rocksdb.num-running-compactions"))
		return SLACK + 3 * bytes + memtables +
		       min_u64(headroom->contents + bytes, LARGEST_COMPACTION);
	return SLACK + bytes;
}

static void adjust(struct headroom *headroom, rocksdb_t *db, uint64_t bytes)
{
	uint64_t needed = needed_now(headroom, db, bytes);
	struct kv_room room = { 0 };

	if (!headroom->keeps || headroom_measure(headroom, &room))
		return;
	if (room.free < needed) {
		lend(headroom, needed - room.free);
		return;
	}
	if (room.held > room.needed + 2 * STEP)
		shrink(headroom, round_up(room.needed, STEP));
	if (room.held >= room.needed)
		return;

	/* The last of a file system may be what another target on it has just given up. */
	uint64_t spare = room.free - needed;

	spare = max_u64(spare - min_u64(spare, MEMTABLE), min_u64(spare, headroom->lent));
	spare = round_down(min_u64(spare, round_up(room.needed - room.held, STEP)), SLACK);
	if (spare)
		grow(headroom, spare);
}

void headroom_adjust(struct headroom *headroom, rocksdb_t *db, uint64_t bytes)
{
	pthread_mutex_lock(&headroom->mutex);
	adjust(headroom, db, bytes);
	pthread_mutex_unlock(&headroom->mutex);
}

static void count_compaction(struct headroom *headroom, rocksdb_t *db, int change)
{
	pthread_mutex_lock(&headroom->mutex);
	headroom->compactions += change;
	headroom->tables_seen_at = 0;
	adjust(headroom, db, 0);
	pthread_mutex_unlock(&headroom->mutex);
}

void headroom_compact(struct headroom *headroom, rocksdb_t *db)
{
	rocksdb_compactoptions_t *options = rocksdb_compactoptions_create();

	/* Or writes would stall behind it, for want of the usual compactions. */
	rocksdb_compactoptions_set_exclusive_manual_compaction(options, false);
	count_compaction(headroom, db, 1);
	rocksdb_compact_range_opt(db, options, NULL, 0, NULL, 0);
	count_compaction(headroom, db, -1);
	rocksdb_compactoptions_destroy(options);
}
