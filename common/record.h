/*
 * Protobuf messages as stored records. The first field of every stored message is `uint32 format`;
 * packing stamps it, and unpacking refuses a newer one.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>

#include "common/base.h"

#define RECORD_FORMAT 1

/* Any message as bytes, which the caller frees; and a deep copy, for message_free. */
void *message_pack(const ProtobufCMessage *message, size_t *size);
void *message_copy(const ProtobufCMessage *message);
/*
 * For what a user or a caller has sent; NULL if it is malformed. Unknown fields are dropped: they
 * would be stored with a part that is copied, and protobuf-c takes in a field 0 that it cannot read
 * again once it has packed it.
 */
void *message_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size);
/* Frees a message that was unpacked or copied. Takes NULL. */
void message_free(void *message);
/* For SCOPED(message) pointers. */
void message_cleanup(void *pointer_to_message);

void *record_pack(ProtobufCMessage *record, size_t *size);
/* Sets the message pointer at @out. -EUCLEAN if malformed, -EPROTONOSUPPORT if newer. */
int record_unpack(const ProtobufCMessageDescriptor *type, const void *data, size_t size, void *out);

/*
 * A record in a file of its own: "SHEENREC", the CRC32C of the record (little-endian), the record.
 * Writing is atomic and durable. Both block the thread. A missing file gives -ENOENT; the error for
 * a newer format names both versions.
 */
int record_write_file(const char *path, ProtobufCMessage *record, struct error *error);
int record_read_file(const char *path, const ProtobufCMessageDescriptor *type, void *out,
		     struct error *error);
