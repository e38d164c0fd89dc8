#include "common/kv.h"

#include <dirent.h>
#include <fcntl.h>
#include <rocksdb/c.h>
#include <stdatomic.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/fault.h"
#include "common/file.h"
#include "common/headroom.h"
#include "common/kv_log.h"
#include "common/log.h"
#include "common/offload.h"

#define BLOOM_BITS_PER_KEY 10
/* ReadTier::kBlockCacheTier, for which the C API has no name. */
#define READ_FROM_MEMORY_ONLY 1

/*
 * A compaction that meets a damaged block ends all writing. So once damage is seen, a file of this
 * name turns compactions off.
 */
#define DAMAGE_MARK "DAMAGED"

/* As text, because the C API has no setter for some of them. */
static const char tuning[] =
	/* The default recovery stops at the first damage, and drops what follows. */
	"wal_recovery_mode=kTolerateCorruptedTailRecords;"
	"paranoid_checks=true;"
	"max_bgerror_resume_count=0;"
	"track_and_verify_wals_in_manifest=true;"
	/* After a failed sync the page cache may call clean what the disk lacks. With this, opening
	 * copies what it finds in the log to a new table, and never appends to an old file. */
	"avoid_flush_during_recovery=false;"
	/* Small, for memory and for a short replay; four, so that a burst does not stall. */
	"write_buffer_size=8M;"
	"max_write_buffer_number=4;"
	/* The search for a key's place starts from the last that began with the same byte. */
	"memtable_insert_with_hint_prefix_extractor=rocksdb.CappedPrefix.1;"
	"memtable_whole_key_filtering=true;"
	"memtable_prefix_bloom_size_ratio=0.02;"
	"level_compaction_dynamic_level_bytes=true;"
	"max_bytes_for_level_base=64M;"
	"target_file_size_base=32M;"
	"compression=kNoCompression;"
	/* A target may be thin, so files take only the space that they fill. */
	"allow_fallocate=false;"
	"max_manifest_file_size=16M;"
	/* Debian's RocksDB aborts if it adds to its text log after a write to that has failed. */
	"info_log_level=HEADER_LEVEL;"
	"max_log_file_size=1M;"
	"keep_log_file_num=3;"
	"max_background_jobs=2;"
	"max_file_opening_threads=1;"
	"stats_dump_period_sec=0;"
	"stats_persist_period_sec=0;"
	/* A get runs on a loop, and must not be the one to delete an obsolete file. */
	"avoid_unnecessary_blocking_io=true;"
	/* Writers that share a flush sleep through it instead of spinning. */
	"enable_write_thread_adaptive_yield=false;"
	"allow_concurrent_memtable_write=false";

struct kv {
	rocksdb_t *db;
	rocksdb_readoptions_t *from_memory, *from_disk;
	rocksdb_writeoptions_t *synced, *unsynced;
	/* The first error of a commit. RocksDB itself goes on after ENOSPC, once there is room. */
	_Atomic int commit_err;
	atomic_bool damaged;
	struct headroom *headroom;
	char *path;
};

static bool starts_with(const char *text, const char *prefix)
{
	return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* The C API gives a status only as text. */
static int errno_of(const char *status)
{
	bool full = strstr(status, "No space left") || strstr(status, "quota exceeded");

	return full ? -ENOSPC : -EIO;
}

static void note_damage(struct kv *kv)
{
	if (atomic_exchange(&kv->damaged, true))
		return;

	SCOPED(heap) char *mark = xasprintf("%s/" DAMAGE_MARK, kv->path);
	SCOPED(heap) char *status = NULL;

	rocksdb_set_options(kv->db, 1, (const char *[]){ "disable_auto_compactions" },
			    (const char *[]){ "true" }, &status);
	if (!file_replace(mark, "", 0))
		log_error("%s is damaged, and is not compacted while it holds the file " DAMAGE_MARK
			  "; run sheen scrub",
			  kv->path);
}

/* Logs and frees @status, which is NULL for success. */
static int check(struct kv *kv, const char *action, char *status)
{
	if (!status)
		return 0;

	int err = starts_with(status, "Corruption") ? -EUCLEAN : errno_of(status);
	log_error("cannot %s the store %s: %s", action, kv->path, status);
	if (err == -EUCLEAN)
		note_damage(kv);
	rocksdb_free(status);
	return err;
}

static void set_table_format(rocksdb_options_t *options, size_t cache_size)
{
	rocksdb_block_based_table_options_t *table = rocksdb_block_based_options_create();
	rocksdb_cache_t *cache = rocksdb_cache_create_lru(cache_size);

	rocksdb_block_based_options_set_block_cache(table, cache);
	rocksdb_block_based_options_set_filter_policy(
		table, rocksdb_filterpolicy_create_bloom_full(BLOOM_BITS_PER_KEY));
	/* Indexes and filters grow with the store, so they live in the cache, in small parts. */
	rocksdb_block_based_options_set_cache_index_and_filter_blocks(table, true);
	rocksdb_block_based_options_set_index_type(
		table, rocksdb_block_based_table_index_type_two_level_index_search);
	rocksdb_block_based_options_set_partition_filters(table, true);
	rocksdb_block_based_options_set_pin_l0_filter_and_index_blocks_in_cache(table, true);
	rocksdb_options_set_block_based_table_factory(options, table);
	rocksdb_block_based_options_destroy(table);
	rocksdb_cache_destroy(cache);
}

static rocksdb_t *open_db(const char *path, bool create, size_t cache_size, char **status)
{
	rocksdb_options_t *base = rocksdb_options_create(), *options = rocksdb_options_create();
	SCOPED(heap) char *mark = xasprintf("%s/" DAMAGE_MARK, path);
	rocksdb_t *db = NULL;

	rocksdb_get_options_from_string(base, tuning, options, status);
	if (!*status) {
		rocksdb_options_set_create_if_missing(options, create);
		rocksdb_options_set_error_if_exists(options, create);
		rocksdb_options_set_disable_auto_compactions(options, !access(mark, F_OK));
		set_table_format(options, cache_size);
		db = rocksdb_open(options, path, status);
	}
	rocksdb_options_destroy(options);
	rocksdb_options_destroy(base);
	return db;
}

/* RocksDB makes files even in a directory that it then refuses, so it is asked last. */
static int check_before_open(const char *path, bool create, struct error *error)
{
	SCOPED(heap) char *marker = xasprintf("%s/CURRENT", path);
	int err = access(marker, F_OK) ? -errno : 0;

	if (create)
		return err ? 0 : error_set(error, -EEXIST, "%s already holds a store", path);
	if (err)
		return error_set(error, err, "cannot open the store %s: %s", path, strerror(-err));
	return kv_log_check(path, error);
}

int kv_open(struct kv **out, const char *path, bool create, size_t cache_size, struct error *error)
{
	int err = check_before_open(path, create, error);
	if (err)
		return err;

	/* RocksDB opens files by name for as long as it runs, and a daemon changes directory. */
	SCOPED(heap) char *absolute = file_absolute_path(path);
	SCOPED(heap) char *status = NULL;
	struct headroom *headroom = headroom_open(absolute, !create);
	rocksdb_t *db = open_db(absolute, create, cache_size, &status);
	if (status)
		headroom_close(headroom);
	if (status && starts_with(status, "Corruption"))
		return error_set(error, -EUCLEAN,
				 "the store %s is damaged (%s); restore or replace the target",
				 path, status);
	if (status)
		return error_set(error, errno_of(status), "cannot open the store %s: %s", path,
				 status);

	struct kv *kv = xmalloc(sizeof(*kv));
	*kv = (struct kv){
		.db = db,
		.from_memory = rocksdb_readoptions_create(),
		.from_disk = rocksdb_readoptions_create(),
		.synced = rocksdb_writeoptions_create(),
		.unsynced = rocksdb_writeoptions_create(),
		.headroom = headroom,
		.path = xstrdup(absolute),
	};
	rocksdb_readoptions_set_read_tier(kv->from_memory, READ_FROM_MEMORY_ONLY);
	rocksdb_writeoptions_set_sync(kv->synced, true);
	headroom_adjust(headroom, db, 0);
	*out = kv;
	return 0;
}

/* For kv_log.c. Nothing is lost if this fails, or never reaches the disk. */
static void end_log(struct kv *kv)
{
	rocksdb_writebatch_t *empty = rocksdb_writebatch_create();
	char *status = NULL;

	rocksdb_write(kv->db, kv->unsynced, empty, &status);
	rocksdb_free(status);
	rocksdb_writebatch_destroy(empty);
}

void kv_close(struct kv *kv)
{
	if (!kv->commit_err)
		end_log(kv);
	rocksdb_close(kv->db);
	headroom_close(kv->headroom);
	rocksdb_readoptions_destroy(kv->from_memory);
	rocksdb_readoptions_destroy(kv->from_disk);
	rocksdb_writeoptions_destroy(kv->synced);
	rocksdb_writeoptions_destroy(kv->unsynced);
	free(kv->path);
	free(kv);
}

struct get {
	struct kv *kv;
	struct slice key;
	void **value;
	size_t *size;
};

static int get_with(const struct get *get, const rocksdb_readoptions_t *options)
{
	char *status = NULL;
	rocksdb_pinnableslice_t *found =
		rocksdb_get_pinned(get->kv->db, options, get->key.data, get->key.size, &status);

	if (status && options == get->kv->from_memory) {
		rocksdb_free(status);
		return -EAGAIN;
	}
	if (!found)
		return status ? check(get->kv, "read", status) : -ENOENT;

	const char *value = rocksdb_pinnableslice_value(found, get->size);
	*get->value = xmemdup(value, *get->size);
	rocksdb_pinnableslice_destroy(found);
	return 0;
}

static int get_from_disk(void *arg)
{
	struct get *get = arg;

	return get_with(get, get->kv->from_disk);
}

MAY_WAIT int kv_get(struct kv *kv, struct slice key, void **value, size_t *size)
{
	struct get get = { kv, key, value, size };
	int err = get_with(&get, kv->from_memory);

	return err == -EAGAIN ? offload(get_from_disk, &get) : err;
}

struct scan {
	struct kv *kv;
	struct slice from, to;
	kv_visit *visit;
	void *arg;
	const struct kv_snapshot *snapshot;
};

static int run_scan(void *arg)
{
	struct scan *scan = arg;
	rocksdb_readoptions_t *options = rocksdb_readoptions_create();
	char *status = NULL;
	int verdict = 0;

	/* A snapshot is read once from end to end, which must not empty the cache. */
	rocksdb_readoptions_set_snapshot(options, (const rocksdb_snapshot_t *)scan->snapshot);
	rocksdb_readoptions_set_fill_cache(options, !scan->snapshot);
	/* With the bound, RocksDB does not wade through deleted keys past the end. */
	rocksdb_readoptions_set_iterate_upper_bound(options, scan->to.size ? scan->to.data : "",
						    scan->to.size);
	rocksdb_iterator_t *cursor = rocksdb_create_iterator(scan->kv->db, options);
	rocksdb_iter_seek(cursor, scan->from.size ? scan->from.data : "", scan->from.size);
	for (; rocksdb_iter_valid(cursor); rocksdb_iter_next(cursor)) {
		struct slice key, value;

		key.data = rocksdb_iter_key(cursor, &key.size);
		value.data = rocksdb_iter_value(cursor, &value.size);
		verdict = scan->visit(scan->arg, key, value);
		if (verdict)
			break;
	}
	rocksdb_iter_get_error(cursor, &status);
	rocksdb_iter_destroy(cursor);
	rocksdb_readoptions_destroy(options);

	int err = check(scan->kv, "scan", status);
	return verdict < 0 ? verdict : err;
}

MAY_WAIT int kv_scan(struct kv *kv, struct slice from, struct slice to, kv_visit *visit, void *arg)
{
	return kv_scan_at(kv, NULL, from, to, visit, arg);
}

MAY_WAIT int kv_scan_at(struct kv *kv, const struct kv_snapshot *snapshot, struct slice from,
			struct slice to, kv_visit *visit, void *arg)
{
	return offload(run_scan, &(struct scan){ kv, from, to, visit, arg, snapshot });
}

struct kv_snapshot *kv_snapshot_new(struct kv *kv)
{
	return (struct kv_snapshot *)rocksdb_create_snapshot(kv->db);
}

void kv_snapshot_free(struct kv *kv, struct kv_snapshot *snapshot)
{
	rocksdb_release_snapshot(kv->db, (const rocksdb_snapshot_t *)snapshot);
}

/* A kv_batch is RocksDB's batch under another name. */
static rocksdb_writebatch_t *native(struct kv_batch *batch)
{
	return (rocksdb_writebatch_t *)batch;
}

struct kv_batch *kv_batch_new(void)
{
	return (struct kv_batch *)rocksdb_writebatch_create();
}

void kv_batch_put(struct kv_batch *batch, struct slice key, struct slice value)
{
	rocksdb_writebatch_put(native(batch), key.data, key.size, value.data, value.size);
}

void kv_batch_delete(struct kv_batch *batch, struct slice key)
{
	rocksdb_writebatch_delete(native(batch), key.data, key.size);
}

void kv_batch_free(struct kv_batch *batch)
{
	rocksdb_writebatch_destroy(native(batch));
}

struct commit {
	struct kv *kv;
	struct kv_batch *batch;
};

static int run_commit(void *arg)
{
	struct commit *commit = arg;
	struct kv *kv = commit->kv;
	char *status = NULL;
	int err = kv->commit_err;

	if (!err)
		err = fault_point(kv_before_commit);
	if (!err) {
		size_t size;

		rocksdb_writebatch_data(native(commit->batch), &size);
		headroom_adjust(kv->headroom, kv->db, size);
		rocksdb_write(kv->db, fault_point(kv_skip_sync) ? kv->unsynced : kv->synced,
			      native(commit->batch), &status);
		err = check(kv, "write to", status);
	}
	if (!err)
		err = fault_point(kv_after_commit);
	if (err)
		kv->commit_err = err;
	return err;
}

MAY_WAIT int kv_commit(struct kv *kv, struct kv_batch *batch)
{
	return offload(run_commit, &(struct commit){ kv, batch });
}

/* Tables may be many, and RocksDB knows their sum; it has none for its logs, which are few. */
uint64_t kv_disk_bytes(struct kv *kv)
{
	uint64_t bytes = 0;
	struct stat status;

	rocksdb_property_int(kv->db, "rocksdb.total-sst-files-size", &bytes);
	DIR *listing = opendir(kv->path);
	if (!listing)
		return bytes;
	for (struct dirent *entry; (entry = readdir(listing));)
		if (entry->d_name[0] != '.' && !strstr(entry->d_name, ".sst") &&
		    fstatat(dirfd(listing), entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0)
			bytes += status.st_size;
	closedir(listing);
	return bytes;
}

int kv_room(struct kv *kv, struct kv_room *room)
{
	return headroom_measure(kv->headroom, room);
}

static int run_compaction(void *arg)
{
	struct kv *kv = arg;
	SCOPED(heap) char *mark = xasprintf("%s/" DAMAGE_MARK, kv->path);

	if (!kv->damaged && access(mark, F_OK) != 0)
		headroom_compact(kv->headroom, kv->db);
	return 0;
}

MAY_WAIT void kv_compact(struct kv *kv)
{
	offload(run_compaction, kv);
}

static int end_compactions(void *db)
{
	rocksdb_disable_manual_compaction(db);
	return 0;
}

MAY_WAIT void kv_interrupt(struct kv *kv)
{
	offload(end_compactions, kv->db);
}
