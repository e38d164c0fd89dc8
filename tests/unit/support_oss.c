#include "tests/unit/support_oss.h"

#include "common/checksum.h"
#include "common/fault.h"
#include "oss/format.h"
#include "oss/store/state.h"

#define STALE 0xa5

void rig_format(struct rig *rig, const char *dir, uint64_t size, bool thin)
{
	struct error error;

	*rig = (struct rig){ .dir = dir, .label = SHEEN__TARGET_LABEL__INIT };
	random_bytes(rig->uuid, sizeof(rig->uuid));
	rig->label.uuid = (ProtobufCBinaryData){ sizeof(rig->uuid), rig->uuid };
	rig->label.size = size;
	rig->label.thin = thin;
	if (oss_format(dir, &rig->label, &error))
		fail_msg("%s", error.text);
}

MAY_WAIT int rig_try_open(struct rig *rig, struct error *error)
{
	struct store_config config = { .dir = rig->dir, .label = &rig->label, .cache_size = MIB };

	return store_open(&rig->store, &config, error);
}

static MAY_WAIT void rig_open(struct rig *rig)
{
	struct error error;

	if (rig_try_open(rig, &error))
		fail_msg("%s", error.text);
}

MAY_WAIT void rig_start(struct rig *rig, const char *dir, uint64_t size)
{
	rig_format(rig, dir, size, true);
	rig_open(rig);
}

MAY_WAIT void rig_reopen(struct rig *rig)
{
	store_close(rig->store);
	rig_open(rig);
}

Sheen__Space rig_space(struct rig *rig)
{
	Sheen__Space space;

	store_space(rig->store, &space);
	return space;
}

Sheen__Version rig_version(uint64_t number)
{
	Sheen__Version version = SHEEN__VERSION__INIT;

	version.epoch = number / 64;
	version.grant = number / 8 % 8;
	version.counter = number % 8;
	return version;
}

static uint8_t *stale_buffer(size_t size)
{
	size = round_up(size, STORE_BLOCK);
	return memset(disk_buffer(size / STORE_BLOCK), STALE, size);
}

void parcel_add(struct parcel *parcel, uint64_t object, uint64_t offset, const void *data,
		size_t length, uint64_t version)
{
	struct store_write *write = &parcel->write;
	size_t index = write->count++, start = round_up(write->bulk_size, STORE_BLOCK);
	uint8_t *bulk = stale_buffer(start + length);

	assert_true(index < ARRAY_SIZE(parcel->pieces));
	if (index)
		memcpy(bulk, write->bulk, write->bulk_size);
	memcpy(bulk + start, data, length);
	free(write->bulk);
	write->bulk = bulk;
	write->bulk_size = start + length;
	write->pieces = parcel->listed;

	Sheen__WritePiece *piece = parcel->listed[index] = &parcel->pieces[index];

	sheen__object_id__init(&parcel->objects[index]);
	parcel->objects[index].id = object;
	parcel->versions[index] = rig_version(version);
	sheen__write_piece__init(piece);
	piece->object = &parcel->objects[index];
	piece->version = &parcel->versions[index];
	piece->offset = offset;
	piece->length = length;
	piece->n_checksums = checksum_count(offset, length);
	piece->checksums = xmalloc(piece->n_checksums * sizeof(uint32_t));
	checksum_blocks(data, offset, length, piece->checksums);
}

void parcel_cleanup(struct parcel *parcel)
{
	for (size_t i = 0; i < parcel->write.count; i++)
		free(parcel->pieces[i].checksums);
	free(parcel->write.bulk);
}

MAY_WAIT int rig_fill(struct rig *rig, uint64_t object, uint64_t offset, size_t length, int fill,
		      uint64_t version)
{
	SCOPED(parcel) struct parcel parcel = { 0 };
	SCOPED(heap) uint8_t *data = memset(xmalloc(length), fill, length);

	parcel_add(&parcel, object, offset, data, length, version);
	return store_write(rig->store, &parcel.write, NULL);
}

static MAY_WAIT int cut(struct rig *rig, uint64_t object, struct range bytes, uint64_t number,
			bool destroy)
{
	Sheen__CutPiece piece = SHEEN__CUT_PIECE__INIT, *listed = &piece;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	Sheen__Version version = rig_version(number);

	id.id = object;
	piece.object = &id;
	piece.offset = bytes.start;
	piece.end = bytes.end;
	piece.version = &version;
	piece.destroy = destroy;
	return store_cut(rig->store, &listed, 1, NULL);
}

MAY_WAIT int rig_cut(struct rig *rig, uint64_t object, uint64_t offset, uint64_t version)
{
	return cut(rig, object, (struct range){ offset, 0 }, version, false);
}

MAY_WAIT int rig_punch(struct rig *rig, uint64_t object, struct range bytes, uint64_t version)
{
	return cut(rig, object, bytes, version, false);
}

MAY_WAIT int rig_destroy(struct rig *rig, uint64_t object, uint64_t version)
{
	return cut(rig, object, (struct range){ 0 }, version, true);
}

MAY_WAIT int rig_clone(struct rig *rig, uint64_t object, uint64_t source)
{
	Sheen__CutPiece piece = SHEEN__CUT_PIECE__INIT, *listed = &piece;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

	id.id = object;
	piece.object = &id;
	piece.source = source;
	return store_cut(rig->store, &listed, 1, NULL);
}

MAY_WAIT int rig_read(struct rig *rig, uint64_t object, uint64_t offset, void *out, size_t length)
{
	Sheen__ReadPiece piece = SHEEN__READ_PIECE__INIT, *listed = &piece;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	SCOPED(heap) uint8_t *bulk = stale_buffer(length);
	Sheen__ReadReply reply;

	id.id = object;
	piece.object = &id;
	piece.offset = offset;
	piece.length = length;
	int err = store_read(rig->store, &listed, 1, bulk, &reply, NULL);
	if (err)
		return err;

	const Sheen__ReadResult *result = reply.results[0];

	if (!result->damaged) {
		assert_int_equal(result->n_checksums, checksum_count(offset, length));
		assert_true(checksum_verify(bulk, offset, length, result->checksums));
	}
	for (size_t i = length; i % STORE_BLOCK; i++)
		assert_int_equal(bulk[i], 0);
	memcpy(out, bulk, length);
	if (result->missing)
		err = -ENOENT;
	if (result->damaged)
		err = -EBADMSG;
	store_reply_cleanup(&reply);
	return err;
}

MAY_WAIT bool rig_holds(struct rig *rig, uint64_t object, uint64_t offset, size_t length, int fill)
{
	SCOPED(heap) uint8_t *data = xmalloc(length);

	return !rig_read(rig, object, offset, data, length) && data[0] == fill &&
	       !memcmp(data, data + 1, length - 1);
}

MAY_WAIT uint64_t rig_blocks(struct rig *rig, uint64_t object)
{
	Sheen__ObjectUsage usage = SHEEN__OBJECT_USAGE__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

	id.id = object;
	usage.object = &id;
	assert_int_equal(store_count(rig->store, &usage, NULL), 0);
	return usage.blocks;
}

MAY_WAIT uint64_t rig_seek(struct rig *rig, uint64_t object, struct range bytes, bool hole)
{
	Sheen__Seek seek = SHEEN__SEEK__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;

	id.id = object;
	seek.object = &id;
	seek.offset = bytes.start;
	seek.end = bytes.end;
	seek.hole = hole;
	for (bool found = false; !found && seek.offset < seek.end;) {
		Sheen__SeekReply reply = SHEEN__SEEK_REPLY__INIT;

		assert_int_equal(store_seek(rig->store, &seek, &reply, NULL), 0);
		seek.offset = reply.offset;
		found = reply.found;
	}
	return seek.offset;
}

MAY_WAIT void rig_put_record(struct rig *rig, struct index_key key, const void *value, size_t size)
{
	struct kv_batch *batch = kv_batch_new();

	kv_batch_put(batch, key_slice(&key), (struct slice){ value, size });
	assert_int_equal(kv_commit(rig->store->kv, batch), 0);
	kv_batch_free(batch);
}

static int count_key(void *count, struct slice key, struct slice value)
{
	++*(size_t *)count;
	return 0;
}

MAY_WAIT size_t rig_count_records(struct rig *rig)
{
	size_t count = 0;

	assert_int_equal(kv_scan(rig->store->kv, (struct slice){ "a", 1 }, (struct slice){ "z", 1 },
				 count_key, &count),
			 0);
	return count;
}

MAY_WAIT Sheen__ListObjectsReply *rig_audit(struct rig *rig)
{
	Sheen__ListObjects request = SHEEN__LIST_OBJECTS__INIT;
	Sheen__ListObjectsReply *reply;

	request.audit = true;
	assert_int_equal(store_list(rig->store, &request, &reply, NULL), 0);
	return reply;
}

MAY_WAIT void rig_assert_sound(struct rig *rig)
{
	SCOPED(message) Sheen__ListObjectsReply *reply = rig_audit(rig);
	const Sheen__Audit *audit = reply->audit;

	assert_false(audit->unreadable);
	assert_true(audit->same_blocks);
	assert_int_equal(audit->miscounted_objects, 0);
	assert_int_equal(audit->objects, audit->recorded_objects);
	assert_int_equal(audit->inline_blocks, audit->recorded_inline_blocks);
	assert_int_equal(audit->used_blocks * STORE_BLOCK, rig_space(rig).used_bytes);
}

MAY_WAIT void rig_assert_empty(struct rig *rig)
{
	Sheen__Space space = rig_space(rig);

	assert_int_equal(space.used_bytes, 0);
	assert_int_equal(space.used_files, 0);
	assert_int_equal(space.available_bytes, space.total_bytes);
	rig_assert_sound(rig);
	assert_int_equal(store_trim(rig->store, NEVER), 0);
	assert_int_equal(rig_count_records(rig), 1);
}

void rig_crash_at(uint64_t step)
{
	SCOPED(heap)
	char *fault =
		xasprintf("oss_%s_commit=error@%" PRIu64, step % 2 ? "after" : "before", step / 2);

	assert_int_equal(fault_arm(fault, NULL), 0);
}

MAY_WAIT bool rig_recover(struct rig *rig)
{
	bool crashed = store_has_failed(rig->store);

	assert_int_equal(fault_arm("", NULL), 0);
	if (crashed)
		rig_reopen(rig);
	return crashed;
}
