/* Writes: verify, take blocks, write and flush them, and then commit their extents. */
#include "common/checksum.h"
#include "common/counters.h"
#include "oss/store/inline.h"
#include "oss/store/promises.h"
#include "proto/ops.h"

/* A call of at most so many bytes goes to the index. */
#define INLINE_MAX (4 * KIB)

_Static_assert(CHECKSUM_BLOCK == OPS_PIECE_ALIGN && OPS_PIECE_ALIGN == STORE_BLOCK,
	       "blocks of the disk, of checksums and of bulk data are the same");

struct writing {
	struct store *store;
	const struct store_write *write;
	uint8_t *data[OPS_MAX_PIECES]; /* each piece's, in the bulk data */
	uint64_t bytes, blocks;
	bool met_damage;
	uint64_t unaligned_blocks; /* of the pieces that start inside a block */
	struct runs runs;	   /* dealt to the pieces in order; none for an inline write */
};

struct run_cursor {
	const struct range *run;
	uint64_t used;
};

/* The next blocks of a write's runs: at most @blocks, and at least one. */
static struct range next_blocks(struct run_cursor *cursor, uint64_t blocks)
{
	if (cursor->run->start + cursor->used == cursor->run->end)
		*cursor = (struct run_cursor){ .run = cursor->run + 1 };

	uint64_t start = cursor->run->start + cursor->used;
	uint64_t end = min_u64(start + blocks, cursor->run->end);

	cursor->used += end - start;
	return (struct range){ start, end };
}

static struct range piece_bytes(const Sheen__WritePiece *piece)
{
	return (struct range){ piece->offset, piece->offset + piece->length };
}

static bool is_well_formed(const Sheen__WritePiece *piece)
{
	return piece->object && piece->version && piece->length &&
	       piece->offset <= OBJECT_MAX_SIZE - piece->length &&
	       piece->n_checksums == checksum_count(piece->offset, piece->length);
}

static int lay_out(struct writing *writing, struct error *error)
{
	const struct store_write *write = writing->write;
	uint64_t end = 0;

	if (write->count > OPS_MAX_PIECES)
		return error_set(error, -EINVAL, "a write has more than %d pieces", OPS_MAX_PIECES);
	for (size_t i = 0; i < write->count; i++) {
		const Sheen__WritePiece *piece = write->pieces[i];
		uint64_t start = round_up(end, STORE_BLOCK);

		end = start + piece->length;
		if (!is_well_formed(piece) || end > write->bulk_size)
			return error_set(error, -EINVAL, "piece %zu of a write is malformed", i);
		writing->data[i] = write->bulk + start;
		writing->bytes += piece->length;
		writing->blocks += piece->n_checksums;
		if (piece->offset % STORE_BLOCK)
			writing->unaligned_blocks += piece->n_checksums;
	}
	if (end != write->bulk_size)
		return error_set(error, -EINVAL, "a write has more data than its pieces hold");
	return 0;
}

static int verify(const struct writing *writing, struct error *error)
{
	for (size_t i = 0; i < writing->write->count; i++) {
		const Sheen__WritePiece *piece = writing->write->pieces[i];

		if (!checksum_verify(writing->data[i], piece->offset, piece->length,
				     piece->checksums))
			return error_set(error, -EBADMSG,
					 "data for object %#" PRIx64 " was damaged on its way",
					 piece->object->id);
	}
	return 0;
}

/*
 * A piece that starts inside a block is copied, to put its bytes in their places within blocks.
 * The copy is not from the pool, for which the holder of a buffer must never wait.
 */
static MAY_WAIT int write_blocks(struct writing *writing)
{
	SCOPED(heap) uint8_t *copies = NULL;
	SCOPED(disk_ios) struct disk_ios ios = { 0 };
	struct run_cursor cursor = { .run = writing->runs.at };
	size_t copied = 0;

	for (size_t i = 0; i < writing->write->count; i++) {
		const Sheen__WritePiece *piece = writing->write->pieces[i];
		size_t lead = piece->offset % STORE_BLOCK, size = piece->n_checksums * STORE_BLOCK;
		uint8_t *data = writing->data[i];

		if (lead) {
			if (!copies)
				copies = disk_buffer(writing->unaligned_blocks);
			data = copies + copied;
			copied += size;
			memset(data, 0, lead);
			memcpy(data + lead, writing->data[i], piece->length);
			counter_add(oss_bytes_copied, piece->length);
		}
		memset(data + lead + piece->length, 0, size - lead - piece->length);

		for (uint64_t done = 0; done < piece->n_checksums;) {
			struct range run = next_blocks(&cursor, piece->n_checksums - done);

			disk_ios_add(&ios, (struct disk_io){ &writing->store->disk,
							     data + done * STORE_BLOCK, run.start,
							     run.end - run.start });
			done += run.end - run.start;
		}
	}
	return disk_write(ios.at, ios.count);
}

/* Maps @bytes of a piece, which lie in one window and in one run or inline block. */
static MAY_WAIT int map_bytes(struct txn *txn, struct open_object *object,
			      const Sheen__WritePiece *piece, struct range bytes, uint64_t address,
			      const uint8_t *data)
{
	uint64_t base = round_down(bytes.start, WINDOW_SIZE);
	struct extent extent = {
		.live = { bytes.start - base, bytes.end - base },
		.summed = { bytes.start - base, bytes.end - base },
		.address = address,
		.sums = piece->checksums +
			(bytes.start / STORE_BLOCK - piece->offset / STORE_BLOCK),
		.version = version_from(piece->version),
		.origin = version_from(piece->origin),
	};
	SCOPED(ranges) struct ranges accepted = { 0 };
	struct open_window *window;

	object_accepts(&object->object, extent.version, bytes, &accepted);
	if (!accepted.count) {
		if (!extent_is_inline(&extent))
			runs_add(&txn->dropped, extent_blocks(&extent));
		return 0;
	}
	int err = txn_window(txn, object, base / WINDOW_SIZE, &window);

	if (!err && !extent_is_inline(&extent))
		ranges_add(&window->held, extent_blocks(&extent));
	for (size_t i = 0; i < accepted.count && !err; i++) {
		struct extent part =
			extent_part(&extent, window_part(base / WINDOW_SIZE, accepted.at[i]));

		object->object.end = max_u64(object->object.end, accepted.at[i].end);
		if (extent_is_inline(&extent))
			err = inline_add(txn, window, part, data + (bytes.start - piece->offset));
		else
			txn_add_extent(window, &part);
	}
	return err;
}

/* Even a write that a cut refuses makes its object exist, as it would have had it come first. */
static void note_write(struct open_object *open, const Sheen__WritePiece *piece)
{
	struct object *object = &open->object;
	struct version version = version_from(piece->version);

	if (version_older(object->newest, version))
		object->newest = version;
	object->written = true;
	open->changed = true;
}

static MAY_WAIT int map_piece(struct txn *txn, const Sheen__WritePiece *piece, const uint8_t *data,
			      struct run_cursor *cursor)
{
	struct open_object *object;
	int err = txn_object(txn, object_id_from(piece->object), &object);

	if (err)
		return err;
	if (object_is_whole(&object->object))
		note_write(object, piece);
	else
		txn->met_damage = true;
	for (struct range left = piece_bytes(piece); left.start < left.end && !err;) {
		uint64_t window_end = round_down(left.start, WINDOW_SIZE) + WINDOW_SIZE;
		struct range bytes = { left.start, min_u64(left.end, window_end) };
		struct range run = { INLINE_BASE, INLINE_BASE + 1 };

		if (cursor->run)
			run = next_blocks(cursor, blocks_touched(bytes));
		bytes.end = min_u64(bytes.end, round_down(bytes.start, STORE_BLOCK) +
						       (run.end - run.start) * STORE_BLOCK);
		err = map_bytes(txn, object, piece, bytes, run.start, data);
		left.start = bytes.end;
	}
	return err;
}

static MAY_WAIT int map_write(struct txn *txn, void *arg)
{
	struct writing *writing = arg;
	struct run_cursor cursor = { .run = writing->runs.at };
	int err = 0;

	promises_save(&txn->store->space, txn->batch);
	for (size_t i = 0; i < writing->runs.count; i++)
		runs_add(&txn->taken, writing->runs.at[i]);
	for (size_t i = 0; i < writing->write->count && !err; i++)
		err = map_piece(txn, writing->write->pieces[i], writing->data[i], &cursor);
	writing->met_damage = txn->met_damage;
	return err;
}

static MAY_WAIT int write_to_index(struct writing *writing)
{
	int err = commit(writing->store, map_write, writing);

	counter_add(oss_bytes_copied, writing->bytes);
	space_unpromise(&writing->store->space, writing->blocks);
	return err;
}

/* Blocks are not given back after a failure: the store takes no more writes. */
static MAY_WAIT int write_to_disk(struct writing *writing)
{
	struct store *store = writing->store;
	const char *step = "finding free space";
	int err = space_take(&store->space, writing->blocks, &writing->runs);

	if (err == -ENOSPC)
		return err;
	if (!err) {
		step = "writing data";
		err = write_blocks(writing);
	}
	/*
	 * Some file systems cannot preallocate, or copy on write; if one has room to spare, it is
	 * the device that has failed. Refusing granted bytes would lose them, whereas their client
	 * waits for a failed target.
	 */
	if (writing->write->right != STORE_GRANTED &&
	    (err == -EDQUOT || (err == -ENOSPC && space_host_is_full(&store->space)))) {
		space_release(&store->space, &writing->runs);
		return -ENOSPC;
	}
	if (!err) {
		step = "flushing data";
		err = disk_flush(&store->disk);
	}
	if (err)
		store_fail(store, step, err);
	err = err ? -EIO : commit(store, map_write, writing);
	runs_cleanup(&writing->runs);
	return err;
}

static MAY_WAIT int save_promises(struct txn *txn, void *unused)
{
	promises_save(&txn->store->space, txn->batch);
	return 0;
}

MAY_WAIT int store_keep_promises(struct store *store, struct error *error)
{
	return commit(store, save_promises, NULL) ? store_check(store, error) : 0;
}

MAY_WAIT int store_write(struct store *store, const struct store_write *write, struct error *error)
{
	struct writing writing = { .store = store, .write = write };
	int err = store_check(store, error);

	if (!err)
		err = lay_out(&writing, error);
	if (!err)
		err = verify(&writing, error);
	if (err || !write->count)
		return err;

	err = space_promise(&store->space, writing.blocks, write->keep / STORE_BLOCK, write->right);
	if (err && err != -ENOSPC)
		store_fail(store, "finding free space", err);
	if (!err && writing.bytes <= INLINE_MAX && space_allows_inline(&store->space))
		err = write_to_index(&writing);
	else if (!err)
		err = write_to_disk(&writing);

	if (err == -ENOSPC)
		return error_set(error, err, "the target is full; delete files or add a target");
	if (err)
		return store_check(store, error);
	if (writing.met_damage)
		return error_set(error, -EUCLEAN,
				 "the target's index is damaged there; run sheen scrub");
	counter_add(oss_bytes_written, writing.bytes);
	return 0;
}
