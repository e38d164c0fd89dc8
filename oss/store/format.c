/* Making a new store. */
#include "oss/format.h"

#include "common/file.h"
#include "common/text.h"
#include "oss/store/state.h"

static int make_index(const char *dir, const uint8_t *uuid, struct error *error)
{
	SCOPED(heap) char *path = xasprintf("%s/%s", dir, STORE_INDEX_DIR);
	struct kv *kv;
	int err = kv_open(&kv, path, true, MIB, error);

	if (err)
		return err;

	struct kv_batch *batch = kv_batch_new();

	store_save_totals(batch, uuid, (struct totals){ 0 });
	err = kv_commit(kv, batch);
	kv_batch_free(batch);
	kv_close(kv);
	if (err)
		return error_set(error, err, "cannot write to %s: %s", path, strerror(-err));
	return 0;
}

/* How many blocks to preallocate. A thin store starts with an empty file. */
static int plan_size(const struct disk *disk, const char *dir, const Sheen__TargetLabel *label,
		     uint64_t *blocks, struct error *error)
{
	uint64_t wanted = label->size / STORE_BLOCK, free_blocks, reserve;
	int err = space_measure_host(disk, wanted ? wanted : UINT64_MAX, &free_blocks, &reserve);

	if (err)
		return error_set(error, err, "cannot examine %s: %s", dir, strerror(-err));

	uint64_t room = free_blocks > reserve ? free_blocks - reserve : 0;
	uint64_t least = label->thin || !wanted ? OSS_MIN_SIZE / STORE_BLOCK : wanted;

	if (room < least)
		return error_set(
			error, -ENOSPC,
			"%s has room for %s of data, and needs it for %s; free some space or "
			"ask for less",
			dir, text_size(room * STORE_BLOCK).text,
			text_size(least * STORE_BLOCK).text);
	*blocks = wanted ? wanted : room;
	if (label->thin)
		*blocks = 0;
	return 0;
}

static int make_data_files(struct disk *disk, uint64_t blocks)
{
	int err = disk_grow(disk, blocks);

	if (!err)
		err = file_flush(disk->files[disk->file_count - 1].fd);
	return err ? err : file_flush(disk->dir);
}

int oss_format(const char *dir, const Sheen__TargetLabel *label, struct error *error)
{
	struct disk disk;
	uint64_t blocks = 0;

	if (label->size && label->size < OSS_MIN_SIZE)
		return error_set(error, -EINVAL, "an OST needs a size of at least %s",
				 text_exact_size(OSS_MIN_SIZE).text);
	if (label->uuid.len != STORE_UUID_SIZE)
		return error_set(error, -EINVAL, "the label for %s has no uuid", dir);

	int err = disk_open(&disk, dir, error);
	if (!err && disk.file_count)
		err = error_set(error, -EEXIST, "%s already holds data files; empty it first", dir);
	if (!err)
		err = plan_size(&disk, dir, label, &blocks, error);
	if (!err)
		err = make_index(dir, label->uuid.data, error);
	if (!err) {
		err = make_data_files(&disk, blocks);
		if (err)
			error_format(error, "cannot preallocate %s in %s: %s",
				     text_size(blocks * STORE_BLOCK).text, dir, strerror(-err));
	}
	disk_close(&disk);
	return err;
}
