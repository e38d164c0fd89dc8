#include "proto/xattrs.h"

#include "common/record.h"

#define TRUSTED_PREFIX "trusted."

ProtobufCBinaryData xattrs_name(const char *text)
{
	return (ProtobufCBinaryData){ strlen(text), (uint8_t *)text };
}

static bool starts_with(ProtobufCBinaryData name, ProtobufCBinaryData prefix)
{
	return name.len >= prefix.len && !memcmp(name.data, prefix.data, prefix.len);
}

static bool is_same(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
	return a.len == b.len && starts_with(a, b);
}

bool xattrs_name_is(ProtobufCBinaryData name, const char *text)
{
	return is_same(name, xattrs_name(text));
}

bool xattrs_name_is_acl(ProtobufCBinaryData name)
{
	return xattrs_name_is(name, ACL_ACCESS_NAME) || xattrs_name_is(name, ACL_DEFAULT_NAME);
}

bool xattrs_name_is_trusted(ProtobufCBinaryData name)
{
	return starts_with(name, xattrs_name(TRUSTED_PREFIX));
}

int xattrs_check_name(ProtobufCBinaryData name)
{
	static const char *const namespaces[] = { "user.", "security.", TRUSTED_PREFIX };

	if (!name.len || name.len > XATTRS_MAX_NAME)
		return -ERANGE;
	if (memchr(name.data, 0, name.len))
		return -EINVAL;
	for (size_t i = 0; i < ARRAY_SIZE(namespaces); i++)
		if (starts_with(name, xattrs_name(namespaces[i])))
			return name.len > strlen(namespaces[i]) ? 0 : -EINVAL;
	return xattrs_name_is_acl(name) ? 0 : -EOPNOTSUPP;
}

static Sheen__Xattr **find_slot(const Sheen__Xattrs *xattrs, ProtobufCBinaryData name)
{
	for (size_t i = 0; xattrs && i < xattrs->n_entries; i++)
		if (is_same(xattrs->entries[i]->name, name))
			return &xattrs->entries[i];
	return NULL;
}

const ProtobufCBinaryData *xattrs_find(const Sheen__Inode *record, ProtobufCBinaryData name)
{
	Sheen__Xattr **slot = find_slot(record->xattrs, name);

	return slot ? &(*slot)->value : NULL;
}

static size_t room_for(ProtobufCBinaryData name, size_t size)
{
	return xattrs_name_is_acl(name) ? 0 : name.len + size + XATTRS_OVERHEAD;
}

static size_t room_taken(const Sheen__Xattrs *xattrs)
{
	size_t taken = 0;

	for (size_t i = 0; xattrs && i < xattrs->n_entries; i++)
		taken += room_for(xattrs->entries[i]->name, xattrs->entries[i]->value.len);
	return taken;
}

bool xattrs_fit(const Sheen__Inode *record, ProtobufCBinaryData name, size_t size)
{
	const ProtobufCBinaryData *old = xattrs_find(record, name);
	size_t others = room_taken(record->xattrs) - (old ? room_for(name, old->len) : 0);

	return others + room_for(name, size) <= XATTRS_ROOM;
}

static Sheen__Xattr **add_slot(Sheen__Inode *record)
{
	if (!record->xattrs) {
		record->xattrs = xmalloc(sizeof(*record->xattrs));
		sheen__xattrs__init(record->xattrs);
	}

	Sheen__Xattrs *xattrs = record->xattrs;

	xattrs->entries = xrealloc(xattrs->entries, (xattrs->n_entries + 1) * sizeof(void *));
	xattrs->entries[xattrs->n_entries] = NULL;
	return &xattrs->entries[xattrs->n_entries++];
}

ProtobufCBinaryData xattrs_put(Sheen__Inode *record, ProtobufCBinaryData name,
			       ProtobufCBinaryData value)
{
	Sheen__Xattr **slot = find_slot(record->xattrs, name);
	Sheen__Xattr given = SHEEN__XATTR__INIT;

	given.name = name;
	given.value = value;

	Sheen__Xattr *copy = message_copy(&given.base);

	if (!slot)
		slot = add_slot(record);
	message_free(*slot);
	*slot = copy;
	return copy->value;
}

void xattrs_remove(Sheen__Inode *record, ProtobufCBinaryData name)
{
	Sheen__Xattrs *xattrs = record->xattrs;
	Sheen__Xattr **slot = find_slot(xattrs, name);

	if (!slot)
		return;
	message_free(*slot);
	xattrs->n_entries--;
	memmove(slot, slot + 1, (xattrs->entries + xattrs->n_entries - slot) * sizeof(void *));
	if (!xattrs->n_entries) {
		message_free(xattrs);
		record->xattrs = NULL;
	}
}

bool xattrs_are_sound(const Sheen__Xattrs *xattrs)
{
	for (size_t i = 0; xattrs && i < xattrs->n_entries; i++) {
		const Sheen__Xattr *entry = xattrs->entries[i];

		if (xattrs_check_name(entry->name) ||
		    (xattrs_name_is_acl(entry->name) && acl_check(entry->value)))
			return false;
	}
	return room_taken(xattrs) <= XATTRS_ROOM;
}
