#include "tests/fuzz/stream.h"

#include "lnet/conn.h"
#include "proto/lnet.pb-c.h"
#include "tests/fuzz/fields.h"

#define MAX_STREAM (8 * KIB)
#define MAX_FRAMES 64

/* A frame within an input. The bulk data of the last may be cut short. */
struct span {
	struct frame frame;
	size_t start, body, end;
};

static size_t find_frames(const struct input *input, struct span *spans)
{
	size_t count = 0;

	for (size_t at = 1; count < MAX_FRAMES && at + FRAME_HEADER_SIZE <= input->size; count++) {
		struct span *span = &spans[count];

		if (frame_decode(&span->frame, input->data + at))
			break;
		span->start = at;
		span->body = at + FRAME_HEADER_SIZE + frame_tables_size(&span->frame);
		at = span->body + span->frame.body_size;
		if (at > input->size)
			break;
		at = span->end = min_u64(at + frame_inline_bulk(&span->frame), input->size);
	}
	return count;
}

static struct stream stream_of(unsigned mode, bool once_open)
{
	return (struct stream){ .mode = mode,
				.variant = (mode & STREAM_VARIANT) >> __builtin_ctz(STREAM_VARIANT),
				.kind = mode & STREAM_VERBS ? NID_VERBS : NID_TCP,
				.tap = { .at_dialer = mode & STREAM_AT_DIALER,
					 .once_open = once_open } };
}

static void play_scene(stream_scene *scene, struct stream *stream)
{
	pipes_tap(&stream->tap);
	world_run(scene, stream);
	pipes_tap(NULL);
}

/* They differ from one process to the next. */
static void blank_addresses(struct input *input)
{
	struct span spans[MAX_FRAMES];

	for (size_t count = find_frames(input, spans); count--;)
		for (size_t at = spans[count].start + FRAME_HEADER_SIZE; at < spans[count].body;
		     at += FRAME_SEGMENT_SIZE)
			memset(input->data + at, 0, sizeof(uint64_t));
}

void stream_prepare(stream_scene *scene, bool once_open, unsigned variants)
{
	for (unsigned mode = 0; mode < variants << __builtin_ctz(STREAM_VARIANT); mode++) {
		uint8_t bytes[MAX_STREAM] = { mode };
		struct input recording = { bytes, 1, sizeof(bytes) };
		struct stream stream = stream_of(mode, once_open);

		stream.tap.recording = &recording;
		play_scene(scene, &stream);
		fuzz_check(recording.size > FRAME_HEADER_SIZE && recording.size < recording.room);
		blank_addresses(&recording);
		fuzz_seed(bytes, recording.size);
		/* The seed must lead as far as the conversation did. */
		stream = stream_of(mode, once_open);
		stream.data = bytes + 1;
		stream.size = recording.size - 1;
		stream.must_succeed = true;
		play_scene(scene, &stream);
	}
}

void stream_run(stream_scene *scene, bool once_open, const uint8_t *data, size_t size)
{
	if (!size)
		return;

	struct stream stream = stream_of(*data, once_open);

	stream.data = data + 1;
	stream.size = size - 1;
	play_scene(scene, &stream);
}

MAY_WAIT void stream_play(struct stream *stream)
{
	static const size_t strides[] = { FRAME_HEADER_SIZE - 1, 5, 200, MAX_STREAM };
	size_t stride = strides[(stream->mode & STREAM_STRIDE) >> __builtin_ctz(STREAM_STRIDE)];

	fiber_sleep(MSEC);
	for (size_t at = 0; at < stream->size && stream->tap.conn; at += stride) {
		pipes_inject(&stream->tap, stream->data + at, min_u64(stride, stream->size - at),
			     stream->mode & STREAM_IN_PLACE);
		fiber_sleep(MSEC);
	}
	fiber_sleep(SEC);
}

static void splice(struct input *input, size_t start, size_t end, const void *data, size_t size)
{
	SCOPED(heap) void *rest = xmemdup(input->data + end, input->size - end);
	SCOPED(heap) void *copy = xmemdup(data, size);
	size_t rest_size = input->size - end;

	input->size = start;
	input_append(input, copy, size);
	input_append(input, rest, rest_size);
}

static void mutate_header(struct frame *frame)
{
	switch (fuzz_below(9)) {
	case 0:
		frame->kind = fuzz_below(FRAME_KIND_LIMIT + 1);
		break;
	case 1:
		frame->flags ^= 1U << fuzz_below(4);
		break;
	case 2:
		frame->id = mutate_number(frame->id);
		break;
	case 3:
		frame->opcode = fuzz_below(OP_LIMIT + 1);
		break;
	case 4:
		frame->status = mutate_number(frame->status);
		break;
	case 5:
		frame->body_size = mutate_number(frame->body_size);
		break;
	case 6:
		frame->bulk_size = mutate_number(frame->bulk_size);
		break;
	case 7:
		frame->reply_room = mutate_number(frame->reply_room);
		break;
	default:
		*(fuzz_one_in(2) ? &frame->bulk_segments : &frame->room_segments) =
			mutate_number(1);
	}
}

static const ProtobufCMessageDescriptor *type_of(const struct frame *frame)
{
	const struct op *op = caller_find_op(frame->opcode);

	if (frame->kind == FRAME_GREETING)
		return &sheen__greeting__descriptor;
	if (frame->kind == FRAME_PROOF)
		return &sheen__proof__descriptor;
	if (!op)
		return &sheen__empty__descriptor;
	return frame->kind == FRAME_CALL ? op->request : op->reply;
}

static void mutate_body(struct input *input, struct span *span)
{
	uint8_t bytes[MAX_STREAM];
	struct input body = { bytes, 0, sizeof(bytes) };

	input_append(&body, input->data + span->body, span->frame.body_size);

	SCOPED(message)
	ProtobufCMessage *message =
		protobuf_c_message_unpack(type_of(&span->frame), NULL, body.size, bytes);

	if (message)
		mutate_message(message);
	if (message && protobuf_c_message_get_packed_size(message) <= body.room && fuzz_one_in(2))
		body.size = protobuf_c_message_pack(message, bytes);
	else
		fuzz_mutate_bytes(&body);
	splice(input, span->body, span->body + span->frame.body_size, bytes, body.size);
	span->frame.body_size = body.size;
}

void stream_mutate(struct input *input)
{
	struct span spans[MAX_FRAMES];
	size_t count = find_frames(input, spans), choice = count ? fuzz_below(10) : 0;

	if (choice < 2) {
		fuzz_mutate_bytes(input);
		return;
	}

	struct span *span = &spans[fuzz_below(count)];
	size_t place = spans[fuzz_below(count)].end;

	if (choice == 2) {
		input->data[0] ^= 1U << fuzz_below(8);
	} else if (choice == 3) {
		splice(input, span->start, span->end, "", 0);
	} else if (choice == 4) {
		splice(input, place, place, input->data + span->start, span->end - span->start);
	} else {
		if (choice < 8)
			mutate_header(&span->frame);
		else
			mutate_body(input, span);
		frame_encode(&span->frame, input->data + span->start);
	}
}
