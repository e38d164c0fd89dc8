#include "tests/fuzz/fields.h"

#include <ctype.h>

static bool is_repeated(const ProtobufCFieldDescriptor *field)
{
	return field->label == PROTOBUF_C_LABEL_REPEATED;
}

static size_t width_of(const ProtobufCFieldDescriptor *field)
{
	switch (field->type) {
	case PROTOBUF_C_TYPE_BYTES:
		return sizeof(ProtobufCBinaryData);
	case PROTOBUF_C_TYPE_STRING:
	case PROTOBUF_C_TYPE_MESSAGE:
		return sizeof(void *);
	case PROTOBUF_C_TYPE_INT64:
	case PROTOBUF_C_TYPE_SINT64:
	case PROTOBUF_C_TYPE_SFIXED64:
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_FIXED64:
	case PROTOBUF_C_TYPE_DOUBLE:
		return sizeof(uint64_t);
	default:
		return sizeof(uint32_t);
	}
}

static void *member(const ProtobufCMessage *message, size_t offset)
{
	return (char *)message + offset;
}

ProtobufCMessage *fields_new(const ProtobufCMessageDescriptor *type)
{
	ProtobufCMessage *message = xmalloc(type->sizeof_message);

	protobuf_c_message_init(type, message);
	return message;
}

size_t field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	/* Of a oneof, only the field that is set may be touched. */
	if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF)
		return *(uint32_t *)member(message, field->quantifier_offset) == field->id;
	return is_repeated(field) ? *(size_t *)member(message, field->quantifier_offset) : 1;
}

void *field_at(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field, size_t index)
{
	void *place = member(message, field->offset);

	return is_repeated(field) ? *(char **)place + index * width_of(field) : place;
}

void *field_add(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	fuzz_check(!(field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF));
	if (!is_repeated(field))
		return field_at(message, field, 0);

	size_t *count = member(message, field->quantifier_offset);
	void **values = member(message, field->offset);

	*values = xrealloc(*values, (*count + 1) * width_of(field));

	void *place = memset(field_at(message, field, (*count)++), 0, width_of(field));

	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		field_message(field, place);
	else if (field->type == PROTOBUF_C_TYPE_STRING)
		*(char **)place = xstrdup("");
	return place;
}

static void clear(const ProtobufCFieldDescriptor *field, void *place)
{
	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		message_free(*(void **)place);
	else if (field->type == PROTOBUF_C_TYPE_BYTES)
		free(((ProtobufCBinaryData *)place)->data);
	else if (field->type == PROTOBUF_C_TYPE_STRING && *(void **)place != field->default_value)
		free(*(void **)place);
	memset(place, 0, width_of(field));
}

void field_drop_last(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	void *place = field_at(message, field, field_count(message, field) - 1);

	clear(field, place);
	if (is_repeated(field))
		--*(size_t *)member(message, field->quantifier_offset);
	else if (field->type == PROTOBUF_C_TYPE_STRING)
		*(const void **)place = field->default_value;
}

ProtobufCMessage *field_message(const ProtobufCFieldDescriptor *field, void *place)
{
	ProtobufCMessage **message = place;

	if (!*message)
		*message = fields_new(field->descriptor);
	return *message;
}

void *fields_add_message(ProtobufCMessage *message, const char *name)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name);

	return field_message(field, field_add(message, field));
}

bool field_is_text(const ProtobufCFieldDescriptor *field)
{
	return field->type == PROTOBUF_C_TYPE_STRING || field->type == PROTOBUF_C_TYPE_BYTES;
}

ProtobufCBinaryData field_text(const ProtobufCFieldDescriptor *field, const void *place)
{
	if (field->type == PROTOBUF_C_TYPE_BYTES)
		return *(const ProtobufCBinaryData *)place;
	return (ProtobufCBinaryData){ strlen(*(char *const *)place), *(uint8_t *const *)place };
}

void field_set_text(const ProtobufCFieldDescriptor *field, void *place, const void *data,
		    size_t size)
{
	char *copy = fuzz_text(size ? data : "", size);

	clear(field, place);
	if (field->type == PROTOBUF_C_TYPE_BYTES)
		*(ProtobufCBinaryData *)place = (ProtobufCBinaryData){ size, (uint8_t *)copy };
	else
		*(char **)place = copy;
}

uint64_t field_number(const ProtobufCFieldDescriptor *field, const void *place)
{
	return width_of(field) == sizeof(uint64_t) ? *(const uint64_t *)place
						   : *(const uint32_t *)place;
}

void field_set_number(const ProtobufCFieldDescriptor *field, void *place, uint64_t number)
{
	if (width_of(field) == sizeof(uint64_t))
		*(uint64_t *)place = number;
	else
		*(uint32_t *)place = field->type == PROTOBUF_C_TYPE_BOOL ? !!number : number;
}

void fields_visit(const ProtobufCMessage *message, field_visitor *visit, void *arg)
{
	for (size_t i = 0; message && i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];

		for (size_t j = 0; j < field_count(message, field); j++) {
			void *place = field_at(message, field, j);

			if (field->type == PROTOBUF_C_TYPE_MESSAGE)
				fields_visit(*(void **)place, visit, arg);
			else
				visit(field, place, arg);
		}
	}
}

/* Turns each %NN into its byte, in place, and gives the size. */
static size_t unescape(char *text)
{
	char *out = text;

	for (const char *in = text; *in;) {
		char byte = *in++;

		if (byte == '%') {
			fuzz_check(in[0] && in[1]);
			byte = (char)strtol((char[]){ in[0], in[1], 0 }, NULL, 16);
			in += 2;
		}
		*out++ = byte;
	}
	return out - text;
}

static void assign(ProtobufCMessage *message, char *path, char *value)
{
	char *name = strsep(&path, ".");
	bool fresh = *name == '+';
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(message->descriptor, name + fresh);

	if (!field || !path != (field->type != PROTOBUF_C_TYPE_MESSAGE))
		fuzz_fail("a seed misuses the field %s of %s", name, message->descriptor->name);

	size_t count = field_count(message, field);
	void *place = path && count && !fresh ? field_at(message, field, count - 1)
					      : field_add(message, field);

	if (path)
		assign(field_message(field, place), path, value);
	else if (field_is_text(field))
		field_set_text(field, place, value, unescape(value));
	else
		field_set_number(field, place, strtoull(value, NULL, 0));
}

ProtobufCMessage *fields_parse(const ProtobufCMessageDescriptor *type, const char *words)
{
	ProtobufCMessage *message = fields_new(type);
	SCOPED(heap) char *copy = xstrdup(words);

	for (char *rest = copy, *value; (value = strsep(&rest, " "));) {
		char *path = strsep(&value, "=");

		if (value)
			assign(message, path, value);
	}
	return message;
}

static void print_value(FILE *out, const ProtobufCFieldDescriptor *field, const void *place)
{
	if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
		fprintf(out, " %s {", field->name);
		fields_print(out, *(void *const *)place);
		fputs(" }", out);
	} else if (field_is_text(field)) {
		ProtobufCBinaryData text = field_text(field, place);

		fprintf(out, " %s=", field->name);
		for (size_t i = 0; i < text.len; i++)
			fprintf(out, isgraph(text.data[i]) ? "%c" : "%%%02x", text.data[i]);
	} else {
		fprintf(out, " %s=%#" PRIx64, field->name, field_number(field, place));
	}
}

void fields_print(FILE *out, const ProtobufCMessage *message)
{
	for (size_t i = 0; message && i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];

		for (size_t j = 0; j < field_count(message, field); j++) {
			const void *place = field_at(message, field, j);

			if (is_repeated(field) ||
			    (field_is_text(field) ? field_text(field, place).len
						  : field_number(field, place)))
				print_value(out, field, place);
		}
	}
}
