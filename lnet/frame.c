#include "lnet/frame.h"

#include <endian.h>

#include "lnet/lnet.h"

/* The kernel would refuse a greater one as the answer to a FUSE request, whose caller then hangs.
 */
#define MAX_ERRNO 511

struct wire_header {
	char magic[4];
	uint16_t version;
	uint8_t kind, flags;
	uint64_t id;
	uint16_t opcode, status;
	uint32_t body_size, bulk_size, reply_room;
	uint16_t bulk_segments, room_segments;
	uint32_t reserved;
};

_Static_assert(sizeof(struct wire_header) == FRAME_HEADER_SIZE, "the header has no padding");
_Static_assert(sizeof(struct segment) == FRAME_SEGMENT_SIZE, "a segment has no padding");

/* The most that each kind of frame may carry. */
static const struct limits {
	uint32_t body, bulk, room;
	uint16_t segments, status;
	uint8_t flags;
} limits[FRAME_KIND_LIMIT] = {
	[FRAME_GREETING] = { .body = FRAME_MAX_HANDSHAKE_BODY },
	[FRAME_PROOF] = { .body = FRAME_MAX_HANDSHAKE_BODY },
	[FRAME_REFUSAL] = { .status = MAX_ERRNO },
	[FRAME_CALL] = { .body = LNET_MAX_BODY,
			 .bulk = LNET_MAX_BULK,
			 .room = LNET_MAX_BULK,
			 .segments = LNET_MAX_IOV,
			 .flags = FRAME_URGENT | FRAME_APART },
	[FRAME_REPLY] = { .body = LNET_MAX_BODY,
			  .bulk = LNET_MAX_BULK,
			  .status = MAX_ERRNO,
			  .flags = FRAME_APART },
	[FRAME_FETCH] = { .flags = FRAME_CROWDED },
	[FRAME_DATA] = { .bulk = LNET_MAX_BULK },
};

void frame_encode(const struct frame *frame, uint8_t *out)
{
	struct wire_header wire = {
		.magic = FRAME_MAGIC,
		.version = htole16(FRAME_VERSION),
		.kind = (uint8_t)frame->kind,
		.flags = frame->flags,
		.id = htole64(frame->id),
		.opcode = htole16(frame->opcode),
		.status = htole16(frame->status),
		.body_size = htole32(frame->body_size),
		.bulk_size = htole32(frame->bulk_size),
		.reply_room = htole32(frame->reply_room),
		.bulk_segments = htole16(frame->bulk_segments),
		.room_segments = htole16(frame->room_segments),
	};

	memcpy(out, &wire, sizeof(wire));
}

const char *frame_decode(struct frame *frame, const uint8_t *in)
{
	struct wire_header wire;

	memcpy(&wire, in, sizeof(wire));
	if (!wire.kind || wire.kind >= FRAME_KIND_LIMIT)
		return "a frame of an unknown kind";
	*frame = (struct frame){
		.kind = (enum frame_kind)wire.kind,
		.flags = wire.flags,
		.id = le64toh(wire.id),
		.opcode = le16toh(wire.opcode),
		.status = le16toh(wire.status),
		.body_size = le32toh(wire.body_size),
		.bulk_size = le32toh(wire.bulk_size),
		.reply_room = le32toh(wire.reply_room),
		.bulk_segments = le16toh(wire.bulk_segments),
		.room_segments = le16toh(wire.room_segments),
	};

	const struct limits *most = &limits[frame->kind];

	if (frame->body_size > most->body || frame->bulk_size > most->bulk ||
	    frame->reply_room > most->room || frame->bulk_segments > most->segments ||
	    frame->room_segments > most->segments)
		return "a frame that is too large";
	if (wire.reserved || frame->flags & ~most->flags || frame->status > most->status)
		return "a frame with fields that mean nothing";
	return NULL;
}

int frame_version(const uint8_t *in, size_t size)
{
	struct wire_header wire;

	if (memcmp(in, FRAME_MAGIC, min_u64(size, sizeof(wire.magic))) != 0)
		return -1;
	if (size < offsetof(struct wire_header, kind))
		return 0;
	memcpy(&wire, in, offsetof(struct wire_header, kind));
	return wire.version ? le16toh(wire.version) : -1;
}

void frame_encode_segments(const struct segment *segments, size_t count, uint8_t *out)
{
	for (size_t i = 0; i < count; i++) {
		struct segment wire = { htole64(segments[i].address), htole32(segments[i].key),
					htole32(segments[i].size) };

		memcpy(out + i * sizeof(wire), &wire, sizeof(wire));
	}
}

uint64_t frame_decode_segments(struct segment *segments, size_t count, const uint8_t *in)
{
	uint64_t covered = 0;

	for (size_t i = 0; i < count; i++) {
		struct segment wire;

		memcpy(&wire, in + i * sizeof(wire), sizeof(wire));
		segments[i] = (struct segment){ le64toh(wire.address), le32toh(wire.key),
						le32toh(wire.size) };
		covered += segments[i].size;
	}
	return covered;
}
