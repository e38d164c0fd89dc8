#include "common/record.h"

#include <endian.h>

#include "common/checksum.h"
#include "common/file.h"

#define MAGIC "SHEENREC"
#define MAX_FILE_SIZE (16 * MIB)
/* How protobuf starts field 1 when that is a number. */
#define FORMAT_TAG 0x08

struct file_header {
	char magic[sizeof(MAGIC) - 1];
	uint32_t sum;
};

void *message_pack(const ProtobufCMessage *message, size_t *size)
{
	void *bytes = xmalloc(protobuf_c_message_get_packed_size(message));

	*size = protobuf_c_message_pack(message, bytes);
	return bytes;
}

static void drop_unknown_fields(ProtobufCMessage *message)
{
	const ProtobufCMessageDescriptor *type = message->descriptor;

	while (message->n_unknown_fields)
		free(message->unknown_fields[--message->n_unknown_fields].data);
	for (size_t i = 0; i < type->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &type->fields[i];

		if (field->type != PROTOBUF_C_TYPE_MESSAGE)
			continue;

		ProtobufCMessage **parts = (void *)((char *)message + field->offset);
		size_t count = *parts != NULL;

		assert(!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF));
		if (field->label == PROTOBUF_C_LABEL_REPEATED) {
			count = *(size_t *)((char *)message + field->quantifier_offset);
			parts = *(void **)parts;
		}
		while (count)
			drop_unknown_fields(parts[--count]);
	}
}

void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size)
{
	ProtobufCMessage *message = protobuf_c_message_unpack(type, NULL, size, data);

	if (message)
		drop_unknown_fields(message);
	return message;
}

void *message_copy(const ProtobufCMessage *message)
{
	size_t size;
	SCOPED(heap) void *bytes = message_pack(message, &size);
	ProtobufCMessage *copy = protobuf_c_message_unpack(message->descriptor, NULL, size, bytes);

	if (copy)
		return copy;
	/* A reply keeps its unknown fields, and a field 0 among them does not survive packing. */
	drop_unknown_fields((ProtobufCMessage *)message);
	free(bytes);
	bytes = message_pack(message, &size);
	copy = protobuf_c_message_unpack(message->descriptor, NULL, size, bytes);
	assert(copy);
	return copy;
}

void message_free(void *message)
{
	if (message)
		protobuf_c_message_free_unpacked(message, NULL);
}

void message_cleanup(void *pointer_to_message)
{
	message_free(*(void **)pointer_to_message);
}

void *record_pack(ProtobufCMessage *record, size_t *size)
{
	const ProtobufCFieldDescriptor *format = &record->descriptor->fields[0];

	assert(format->id == 1 && strcmp(format->name, "format") == 0);
	*(uint32_t *)((char *)record + format->offset) = RECORD_FORMAT;
	return message_pack(record, size);
}

/* 0 if there is none. It is read by itself, since the rest of a newer record may not unpack. */
static uint64_t format_of(const uint8_t *bytes, size_t size)
{
	const size_t widest_uint32 = 5;
	uint64_t format = 0;

	if (!size || bytes[0] != FORMAT_TAG)
		return 0;
	for (size_t i = 0; i < widest_uint32 && i + 1 < size; i++) {
		format |= (uint64_t)(bytes[i + 1] & 0x7f) << (7 * i);
		if (bytes[i + 1] < 0x80)
			return format;
	}
	return 0;
}

int record_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size, void *out)
{
	uint64_t format = format_of(data, size);

	if (format > RECORD_FORMAT)
		return -EPROTONOSUPPORT;

	ProtobufCMessage *record =
		format ? protobuf_c_message_unpack(type, NULL, size, data) : NULL;
	if (!record)
		return -EUCLEAN;
	*(void **)out = record;
	return 0;
}

int record_write_file(const char *path, ProtobufCMessage *record, struct error *error)
{
	size_t size;
	SCOPED(heap) void *body = record_pack(record, &size);
	struct file_header header = { .sum = htole32(checksum(body, size)) };
	SCOPED(heap) char *bytes = xmalloc(sizeof(header) + size);

	memcpy(header.magic, MAGIC, sizeof(header.magic));
	memcpy(mempcpy(bytes, &header, sizeof(header)), body, size);
	int err = file_replace(path, bytes, sizeof(header) + size);
	if (err)
		return error_set(error, err, "cannot write %s: %s", path, strerror(-err));
	return 0;
}

static int refuse_damaged(const char *path, const char *how, struct error *error)
{
	return error_set(error, -EUCLEAN,
			 "%s is damaged or is not Sheen's: %s; restore it from a copy", path, how);
}

int record_read_file(const char *path, const ProtobufCMessageDescriptor *type, void *out,
		     struct error *error)
{
	SCOPED(heap) char *bytes = NULL;
	struct file_header header;
	size_t size;

	int err = file_read(path, MAX_FILE_SIZE, &bytes, &size);
	if (err == -EFBIG)
		return refuse_damaged(path, "it is too large", error);
	if (err)
		return error_set(error, err, "cannot read %s: %s", path, strerror(-err));
	if (size < sizeof(header) || memcmp(bytes, MAGIC, sizeof(header.magic)) != 0)
		return refuse_damaged(path, "it does not start as a record does", error);

	const uint8_t *body = (const uint8_t *)bytes + sizeof(header);
	size -= sizeof(header);
	memcpy(&header, bytes, sizeof(header));
	if (le32toh(header.sum) != checksum(body, size))
		return refuse_damaged(path, "its checksum does not match", error);

	err = record_unpack(type, body, size, out);
	if (err == -EPROTONOSUPPORT)
		return error_set(error, err,
				 "%s has format %" PRIu64 ", but Sheen " SHEEN_VERSION
				 " reads only up to format %d; install a newer Sheen",
				 path, format_of(body, size), RECORD_FORMAT);
	return err ? refuse_damaged(path, "its record is malformed", error) : 0;
}
