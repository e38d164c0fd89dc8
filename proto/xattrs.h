/*
 * The extended attributes in an inode's record: which names there may be, and how much fits.
 * What they do to the mode, and the mode to them, is in proto/attributes.h.
 */
#pragma once

#include "proto/acl.h"
#include "proto/inode.pb-c.h"

#define XATTRS_MAX_NAME 255
/*
 * The record travels whole, so an inode has this much room. An attribute takes its name, its value
 * and the overhead, which also keeps a listing within the kernel's 64 KiB. ACLs take no room.
 */
#define XATTRS_ROOM 65536
#define XATTRS_OVERHEAD 16

#define XATTRS_CAPABILITY "security.capability"

/* Points into @text. */
ProtobufCBinaryData xattrs_name(const char *text);
bool xattrs_name_is(ProtobufCBinaryData name, const char *text);
bool xattrs_name_is_acl(ProtobufCBinaryData name);
bool xattrs_name_is_trusted(ProtobufCBinaryData name);
/* -ERANGE if it is too long, -EOPNOTSUPP outside the namespaces, -EINVAL if it is a bare one. */
int xattrs_check_name(ProtobufCBinaryData name);

/* The value, which lasts until the record changes; or NULL. */
const ProtobufCBinaryData *xattrs_find(const Sheen__Inode *record, ProtobufCBinaryData name);
/* Whether there is room to give @name a value of @size bytes. */
bool xattrs_fit(const Sheen__Inode *record, ProtobufCBinaryData name, size_t size);

/* These need a record whose parts are all from malloc, and check nothing. Returns the copy. */
ProtobufCBinaryData xattrs_put(Sheen__Inode *record, ProtobufCBinaryData name,
			       ProtobufCBinaryData value);
void xattrs_remove(Sheen__Inode *record, ProtobufCBinaryData name);

/* For records from disk or wire. Takes NULL. */
bool xattrs_are_sound(const Sheen__Xattrs *xattrs);
