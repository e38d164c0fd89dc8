/*
 * Reads. A piece is put together block by block, in an image whose blocks are aligned as the
 * object's are: the reply's own memory, unless the piece starts inside a block.
 *
 * A checksum that is made here is always made before its sources are verified, so that there is no
 * moment at which damage could come in unnoticed.
 */
#include "common/checksum.h"
#include "common/counters.h"
#include "common/log.h"
#include "oss/store/inline.h"
#include "proto/ops.h"

#define PIECES_AT_ONCE 32

/* A block that goes from the disk straight to its place. Empty for any other. */
struct direct_block {
	uint16_t start, end; /* the bytes that are live and summed */
	uint32_t sum;
};

struct reading {
	struct store *store;
	const Sheen__ReadPiece *piece;
	Sheen__ReadResult *result;
	uint8_t *out;

	struct object object;
	struct range wanted; /* counted from the image's start, as are the blocks */
	uint8_t *image;
	struct direct_block *direct;
	struct disk_ios ios;
	uint64_t lost_inline; /* the address that the index last failed to find */
};

static struct range wanted_of_block(const struct reading *reading, uint64_t block)
{
	return range_within(reading->wanted,
			    (struct range){ block * STORE_BLOCK, (block + 1) * STORE_BLOCK });
}

static void sum_block(struct reading *reading, uint64_t block)
{
	struct range wanted = wanted_of_block(reading, block);

	reading->result->checksums[block] =
		checksum(reading->image + wanted.start, wanted.end - wanted.start);
}

static MAY_WAIT int load_block(struct reading *reading, const struct extent *part, uint8_t *data)
{
	struct disk_io io = { &reading->store->disk, data, part->address, 1 };

	if (!extent_is_inline(part))
		return disk_read(&io, 1);

	int err = inline_read(reading->store->kv, part, data);

	/* A commit may have replaced it since the window was read; but not twice. */
	if (err == -ENOENT && reading->lost_inline != part->address) {
		reading->lost_inline = part->address;
		return -EAGAIN;
	}
	return err;
}

struct source {
	struct extent part;
	uint8_t *data;
};

static bool source_is_sound(const struct source *source)
{
	struct range summed = source->part.summed;

	return checksum_verify(source->data + summed.start % STORE_BLOCK, summed.start,
			       summed.end - summed.start, source->part.sums);
}

/* Makes a block out of the @count extents that touch it. @bytes is its place in their window. */
static MAY_WAIT int mix_block(struct reading *reading, uint64_t block, struct range bytes,
			      const struct extent *extents, size_t count)
{
	SCOPED(heap) struct source *sources = xmalloc(count * sizeof(*sources));
	uint8_t *place = reading->image + block * STORE_BLOCK;
	size_t loaded = 0;
	int err = 0;

	memset(place, 0, STORE_BLOCK);
	for (size_t i = 0; i < count && !err; i++) {
		struct extent part = extent_part(&extents[i], bytes);
		size_t at = part.live.start % STORE_BLOCK, found = 0;

		while (found < loaded && sources[found].part.address != part.address)
			found++;
		if (found == loaded) {
			sources[loaded++] = (struct source){ part, disk_buffer(1) };
			err = load_block(reading, &part, sources[found].data);
		}
		if (!err)
			memcpy(place + at, sources[found].data + at,
			       part.live.end - part.live.start);
	}
	counter_add(oss_bytes_copied, STORE_BLOCK);
	sum_block(reading, block);
	for (size_t i = 0; i < loaded; i++) {
		if (!err && !source_is_sound(&sources[i]))
			err = -EBADMSG;
		free(sources[i].data);
	}
	return err;
}

/* A block can be read in place if it holds one extent, and nothing that was since replaced. */
static bool plan_direct(struct reading *reading, uint64_t block, struct range bytes,
			const struct extent *extent)
{
	struct extent part = extent_part(extent, bytes);

	if (extent_is_inline(&part) || part.live.start != part.summed.start ||
	    part.live.end != part.summed.end)
		return false;
	reading->direct[block] = (struct direct_block){ part.live.start - bytes.start,
							part.live.end - bytes.start, part.sums[0] };
	disk_ios_add(&reading->ios,
		     (struct disk_io){ &reading->store->disk, reading->image + block * STORE_BLOCK,
				       part.address, 1 });
	return true;
}

static void list_runs(struct reading *reading, const struct extent *extents, size_t count,
		      uint64_t number, struct range bytes)
{
	for (size_t i = 0; i < count; i++) {
		struct extent part = extent_part(&extents[i], bytes);

		window_list_runs(&part, 1, number, &reading->result->runs);
	}
}

static bool has_hole(const struct window *window, struct range bytes)
{
	for (size_t i = window_seek(window, bytes.start);
	     i < window->count && window->extents[i].live.start <= bytes.start; i++)
		bytes.start = window->extents[i].live.end;
	return bytes.start < bytes.end;
}

/*
 * Deals with the blocks from *block on that lie in one window, and moves *block past them.
 * -EAGAIN means that the window has changed, and must be loaded again for the rest.
 */
static MAY_WAIT int plan_window(struct reading *reading, uint64_t *block)
{
	SCOPED(window) struct window window = { 0 };
	uint64_t offset = round_down(reading->piece->offset, STORE_BLOCK) + *block * STORE_BLOCK;
	uint64_t number = offset / WINDOW_SIZE;

	if (!reading->result->missing && offset < reading->object.end) {
		int err = window_load(&window, reading->store->kv,
				      key_of_window(reading->object.id, number));
		if (err)
			return err;
		object_cut_window(&reading->object, &window, number);
	}

	struct range bytes_asked = { reading->piece->offset,
				     reading->piece->offset + reading->piece->length };

	if (reading->piece->dense && has_hole(&window, window_part(number, bytes_asked)))
		reading->result->missing = true;

	for (uint64_t at = offset % WINDOW_SIZE;
	     at < WINDOW_SIZE && *block < reading->result->n_checksums; at += STORE_BLOCK) {
		struct range bytes = { at, at + STORE_BLOCK };
		size_t first = window_seek(&window, at), count = 0;

		while (first + count < window.count &&
		       window.extents[first + count].live.start < bytes.end)
			count++;
		if (!count) {
			memset(reading->image + *block * STORE_BLOCK, 0, STORE_BLOCK);
			sum_block(reading, *block);
		} else if (count > 1 ||
			   !plan_direct(reading, *block, bytes, &window.extents[first])) {
			int err = mix_block(reading, *block, bytes, &window.extents[first], count);
			if (err)
				return err;
		}
		if (count && reading->piece->runs)
			list_runs(reading, &window.extents[first], count, number, bytes);
		++*block;
	}
	return 0;
}

static bool finish_direct(struct reading *reading, uint64_t block)
{
	struct direct_block direct = reading->direct[block];
	struct range wanted = wanted_of_block(reading, block);
	uint64_t base = block * STORE_BLOCK;
	uint8_t *place = reading->image + base;

	if (direct.end - direct.start < (int)STORE_BLOCK) {
		memset(place, 0, direct.start);
		memset(place + direct.end, 0, STORE_BLOCK - direct.end);
	}
	if (wanted.start == base + direct.start && wanted.end == base + direct.end)
		reading->result->checksums[block] = direct.sum;
	else
		sum_block(reading, block);
	if (block + 1 < reading->result->n_checksums)
		checksum_prefetch(place + STORE_BLOCK, STORE_BLOCK);
	return checksum_verify(place + direct.start, direct.start, direct.end - direct.start,
			       &direct.sum);
}

static MAY_WAIT int fill_image(struct reading *reading)
{
	uint64_t blocks = reading->result->n_checksums;
	int err = object_load_whole(&reading->object, reading->store->kv,
				    object_id_from(reading->piece->object));

	if (err)
		return err;
	reading->result->missing = !object_exists(&reading->object);
	for (uint64_t block = 0; block < blocks;) {
		err = plan_window(reading, &block);
		if (err && err != -EAGAIN)
			return err;
	}
	err = disk_read(reading->ios.at, reading->ios.count);
	for (uint64_t block = 0; block < blocks && !err; block++)
		if (reading->direct[block].end && !finish_direct(reading, block))
			err = -EBADMSG;
	return err;
}

/* Each MiB of an object counts once. */
static void count_damage(struct disk *disk, const Sheen__ReadPiece *piece, int err)
{
	const uint64_t mixer = 0x9e3779b97f4a7c15;
	uint64_t object = (piece->object->id * mixer + piece->object->shard) * mixer;

	if (!disk_note_bad_place(disk, object + piece->offset / MIB))
		return;
	if (err == -EBADMSG || err == -EUCLEAN || err == -ENOENT)
		disk->counts.checksum_errors++;
	else
		disk->counts.io_errors++;
}

static void report_damage(struct reading *reading, int err)
{
	const Sheen__ReadPiece *piece = reading->piece;

	log_error("%s: cannot read %" PRIu32 " bytes at %" PRIu64 " of object %#" PRIx64
		  ", shard %" PRIu32 ": %s",
		  reading->store->dir, piece->length, piece->offset, piece->object->id,
		  piece->object->shard,
		  err == -EBADMSG ? "a checksum does not match" : strerror(-err));
	count_damage(&reading->store->disk, piece, err);
	memset(reading->out, 0, piece->length);
	reading->result->damaged = true;
	reading->result->n_checksums = 0;
}

static MAY_WAIT int read_piece(void *arg)
{
	struct reading *reading = arg;
	uint64_t lead = reading->piece->offset % STORE_BLOCK, length = reading->piece->length;
	uint64_t blocks = checksum_count(lead, length);
	SCOPED(heap) uint8_t *copy = lead ? disk_buffer(blocks) : NULL;
	SCOPED(heap) struct direct_block *direct = xcalloc(blocks, sizeof(*direct));

	reading->wanted = (struct range){ lead, lead + length };
	reading->image = copy ? copy : reading->out;
	reading->direct = direct;
	reading->result->n_checksums = blocks;
	reading->result->checksums = xmalloc(blocks * sizeof(uint32_t));

	int err = fill_image(reading);

	if (err)
		report_damage(reading, err);
	else if (copy)
		memcpy(reading->out, copy + lead, length);
	memset(reading->out + length, 0, round_up(length, STORE_BLOCK) - length);
	counter_add(oss_bytes_read, length);
	counter_add(oss_bytes_copied, copy ? length : 0);
	object_cleanup(&reading->object);
	disk_ios_cleanup(&reading->ios);
	return 0;
}

int store_read_size(Sheen__ReadPiece *const *pieces, size_t count, size_t *size,
		    struct error *error)
{
	*size = 0;
	if (count > OPS_MAX_PIECES)
		return error_set(error, -EINVAL, "a read has more than %d pieces", OPS_MAX_PIECES);
	for (size_t i = 0; i < count; i++) {
		const Sheen__ReadPiece *piece = pieces[i];

		if (!piece->object || !piece->length ||
		    piece->offset > OBJECT_MAX_SIZE - piece->length)
			return error_set(error, -EINVAL, "piece %zu of a read is malformed", i);
		*size = round_up(*size, STORE_BLOCK) + piece->length;
	}
	return 0;
}

MAY_WAIT int store_read(struct store *store, Sheen__ReadPiece *const *pieces, size_t count,
			uint8_t *bulk, Sheen__ReadReply *reply, struct error *error)
{
	int err = store_check(store, error);

	sheen__read_reply__init(reply);
	if (err || !count)
		return err;

	SCOPED(heap) struct reading *readings = xcalloc(count, sizeof(*readings));
	struct space_reader reader;
	struct group group;

	reply->results = xcalloc(count, sizeof(Sheen__ReadResult *));
	reply->n_results = count;
	space_begin_read(&store->space, &reader);
	group_init(&group, PIECES_AT_ONCE);
	for (size_t i = 0; i < count; i++) {
		reply->results[i] = xmalloc(sizeof(Sheen__ReadResult));
		sheen__read_result__init(reply->results[i]);
		readings[i].store = store;
		readings[i].piece = pieces[i];
		readings[i].result = reply->results[i];
		readings[i].out = bulk;
		bulk += round_up(pieces[i]->length, STORE_BLOCK);
		if (i + 1 < count)
			group_spawn(&group, read_piece, &readings[i]);
	}
	read_piece(&readings[count - 1]);
	group_join(&group);
	space_end_read(&store->space, &reader);
	return 0;
}

void store_reply_cleanup(Sheen__ReadReply *reply)
{
	for (size_t i = 0; i < reply->n_results; i++) {
		free(reply->results[i]->checksums);
		message_free(reply->results[i]->runs);
		free(reply->results[i]);
	}
	free(reply->results);
	sheen__read_reply__init(reply);
}
