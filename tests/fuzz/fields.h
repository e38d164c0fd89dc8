/* Protobuf messages by their descriptors, so that a new message or field needs no code here. */
#pragma once

#include <stdio.h>

#include "common/record.h"
#include "tests/fuzz/fuzz.h"

/* Every message here is all from malloc, as an unpacked one is. */
ProtobufCMessage *fields_new(const ProtobufCMessageDescriptor *type);

/* A field that is not repeated has one value, though that may be a NULL message. */
size_t field_count(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);
void *field_at(const ProtobufCMessage *message, const ProtobufCFieldDescriptor *field,
	       size_t index);
/* Adds an empty value to a repeated field, and gives its place; or the place of the only value. */
void *field_add(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);
void field_drop_last(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field);
/* The message at @place, made if there is none. */
ProtobufCMessage *field_message(const ProtobufCFieldDescriptor *field, void *place);
/* The same for a new value of the field @name. */
void *fields_add_message(ProtobufCMessage *message, const char *name);

/* For strings and bytes alike. */
bool field_is_text(const ProtobufCFieldDescriptor *field);
ProtobufCBinaryData field_text(const ProtobufCFieldDescriptor *field, const void *place);
void field_set_text(const ProtobufCFieldDescriptor *field, void *place, const void *data,
		    size_t size);
/* For all other fields but messages. */
uint64_t field_number(const ProtobufCFieldDescriptor *field, const void *place);
void field_set_number(const ProtobufCFieldDescriptor *field, void *place, uint64_t number);

/* Calls @visit on every value at any depth, but for the messages themselves. */
typedef void field_visitor(const ProtobufCFieldDescriptor *field, void *place, void *arg);
void fields_visit(const ProtobufCMessage *message, field_visitor *visit, void *arg);

/*
 * Makes a message from words such as "ino=1 name=a%2f +pieces.object.id=5 pieces.length=0x10". A
 * name goes into the last message of a repeated field, and with a '+' into a new one.
 */
ProtobufCMessage *fields_parse(const ProtobufCMessageDescriptor *type, const char *words);
void fields_print(FILE *out, const ProtobufCMessage *message);

/* mutate.c */

/* Keeps the values of @message, to try them in other fields of the same name or kind. */
void mutate_learn(const ProtobufCMessage *message);
/* Changes one value. */
void mutate_message(ProtobufCMessage *message);
/* Gives most fields a value. */
void mutate_fill(ProtobufCMessage *message);
uint64_t mutate_number(uint64_t number);
