/* Changes to messages that leave them well formed, so that they get past the unpacking. */
#include "tests/fuzz/fields.h"

#define MAX_KNOWN 4096
#define MAX_TEXT 6000
#define MAX_FILLED 3

static struct known {
	const ProtobufCFieldDescriptor *field;
	uint64_t number;
	ProtobufCBinaryData text;
} known[MAX_KNOWN];
static size_t known_count;

static void learn_value(const ProtobufCFieldDescriptor *field, void *place, void *arg)
{
	struct known value = { .field = field };

	if (field_is_text(field))
		value.text = field_text(field, place);
	else
		value.number = field_number(field, place);
	if (known_count == MAX_KNOWN || (!value.number && !value.text.len))
		return;
	value.text.data = xmemdup(value.text.data, value.text.len);
	known[known_count++] = value;
}

void mutate_learn(const ProtobufCMessage *message)
{
	fields_visit(message, learn_value, NULL);
}

/* A value seen in a field of this name, or now and then in any field of this type; or NULL. */
static const struct known *recall(const ProtobufCFieldDescriptor *field)
{
	const struct known *named = NULL, *typed = NULL;
	size_t names = 0, types = 0;

	for (const struct known *value = known; value < known + known_count; value++) {
		if (value->field->type != field->type)
			continue;
		if (fuzz_one_in(++types))
			typed = value;
		if (*value->field->name == *field->name &&
		    !strcmp(value->field->name, field->name) && fuzz_one_in(++names))
			named = value;
	}
	return named && !fuzz_one_in(8) ? named : typed;
}

uint64_t mutate_number(uint64_t number)
{
	static const unsigned edges[] = { 8, 12, 16, 20, 24, 31, 32, 48, 62, 63 };
	uint64_t nudge = fuzz_below(5) - 2;

	switch (fuzz_below(7)) {
	case 0:
		return number + nudge;
	case 1:
		return number ^ (uint64_t)1 << fuzz_below(64);
	case 2:
		return fuzz_below(8);
	case 3:
		return nudge;
	case 4:
		return ((uint64_t)1 << edges[fuzz_below(ARRAY_SIZE(edges))]) + nudge;
	case 5:
		return number + nudge * 4 * KIB;
	default:
		return fuzz_random() >> fuzz_below(64);
	}
}

static void mutate_text(const ProtobufCFieldDescriptor *field, void *place)
{
	static const size_t lengths[] = { 0, 1, 16, 32, 255, 256, 4095, 4096, MAX_TEXT };
	static uint8_t bytes[MAX_TEXT];
	ProtobufCBinaryData old = field_text(field, place);
	struct input text = { bytes, 0, min_u64(old.len + 32, MAX_TEXT) };

	input_append(&text, old.data, old.len);
	if (fuzz_one_in(4)) {
		text.size = lengths[fuzz_below(ARRAY_SIZE(lengths))];
		if (text.size > old.len)
			memset(bytes + old.len, "a./"[fuzz_below(3)], text.size - old.len);
	} else {
		fuzz_mutate_bytes(&text);
	}
	field_set_text(field, place, bytes, text.size);
}

static void choose_value(const ProtobufCFieldDescriptor *field, void *place, bool usual)
{
	const struct known *value = usual ? recall(field) : NULL;

	if (field->type == PROTOBUF_C_TYPE_BOOL)
		field_set_number(field, place, !field_number(field, place));
	else if (field_is_text(field) && value)
		field_set_text(field, place, value->text.data, value->text.len);
	else if (field_is_text(field))
		mutate_text(field, place);
	else
		field_set_number(field, place,
				 value ? value->number : mutate_number(field_number(field, place)));
}

static void add_value(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	void *place = field_add(message, field);

	if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		mutate_fill(field_message(field, place));
	else
		choose_value(field, place, !fuzz_one_in(8));
}

void mutate_fill(ProtobufCMessage *message)
{
	for (size_t i = 0; i < message->descriptor->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &message->descriptor->fields[i];
		size_t count =
			field->type == PROTOBUF_C_TYPE_BOOL ? fuzz_one_in(3) : !fuzz_one_in(4);

		if (field->label == PROTOBUF_C_LABEL_REPEATED)
			count = fuzz_below(MAX_FILLED);
		while (count--)
			add_value(message, field);
	}
}

/* Now and then so often that the count passes its limit. */
static void repeat_last(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	for (size_t copies = fuzz_one_in(8) ? 16 << fuzz_below(6) : 1; copies; copies--) {
		void *place = field_add(message, field);
		void *before = field_at(message, field, field_count(message, field) - 2);

		if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
			message_free(*(void **)place);
			*(void **)place = message_copy(*(void **)before);
		} else if (field_is_text(field)) {
			ProtobufCBinaryData text = field_text(field, before);

			field_set_text(field, place, text.data, text.len);
		} else {
			field_set_number(field, place, field_number(field, before));
		}
	}
}

void mutate_message(ProtobufCMessage *message)
{
	const ProtobufCMessageDescriptor *type = message->descriptor;

	if (!type->n_fields)
		return;

	const ProtobufCFieldDescriptor *field = &type->fields[fuzz_below(type->n_fields)];
	bool repeated = field->label == PROTOBUF_C_LABEL_REPEATED;
	size_t count = field_count(message, field);

	if (!count || (repeated && fuzz_one_in(8)))
		add_value(message, field);
	else if (repeated && fuzz_one_in(8))
		repeat_last(message, field);
	else if (fuzz_one_in(10))
		field_drop_last(message, field);
	else if (field->type == PROTOBUF_C_TYPE_MESSAGE)
		mutate_message(field_message(field, field_at(message, field, fuzz_below(count))));
	else
		choose_value(field, field_at(message, field, fuzz_below(count)), fuzz_one_in(2));
}
