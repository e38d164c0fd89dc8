#include "proto/acl.h"

#include <endian.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include "common/base.h"

#define HEADER_SIZE sizeof(struct posix_acl_xattr_header)
#define ENTRY_SIZE sizeof(struct posix_acl_xattr_entry)
#define ALL_PERMISSIONS (ACL_READ | ACL_WRITE | ACL_EXECUTE)
#define REQUIRED_TAGS (ACL_USER_OBJ | ACL_GROUP_OBJ | ACL_OTHER)
#define NAMED_TAGS (ACL_USER | ACL_GROUP)

struct entry {
	unsigned tag, permissions;
	uint32_t id;
};

static size_t count_of(ProtobufCBinaryData acl)
{
	return (acl.len - HEADER_SIZE) / ENTRY_SIZE;
}

static uint8_t *bytes_at(ProtobufCBinaryData acl, size_t index)
{
	return acl.data + HEADER_SIZE + index * ENTRY_SIZE;
}

static struct entry entry_at(ProtobufCBinaryData acl, size_t index)
{
	struct posix_acl_xattr_entry raw;

	memcpy(&raw, bytes_at(acl, index), sizeof(raw));
	return (struct entry){ le16toh(raw.e_tag), le16toh(raw.e_perm), le32toh(raw.e_id) };
}

static void set_permissions(ProtobufCBinaryData acl, size_t index, unsigned permissions)
{
	uint16_t raw = htole16(permissions & ALL_PERMISSIONS);

	memcpy(bytes_at(acl, index) + offsetof(struct posix_acl_xattr_entry, e_perm), &raw,
	       sizeof(raw));
}

/* Each tag is one bit, and entries come in the order of those bits. */
static bool may_follow(struct entry entry, unsigned last_tag)
{
	if (entry.permissions & ~ALL_PERMISSIONS)
		return false;
	if (entry.tag > ACL_OTHER || __builtin_popcount(entry.tag) != 1)
		return false;
	if (entry.tag & NAMED_TAGS)
		return entry.tag >= last_tag && entry.id != (uint32_t)ACL_UNDEFINED_ID;
	return entry.tag > last_tag;
}

int acl_check(ProtobufCBinaryData acl)
{
	unsigned tags = 0, last_tag = 0;
	uint32_t version;

	if (acl.len > ACL_MAX_BYTES)
		return -E2BIG;
	if (acl.len % ENTRY_SIZE != HEADER_SIZE)
		return -EINVAL;
	memcpy(&version, acl.data, sizeof(version));
	if (le32toh(version) != POSIX_ACL_XATTR_VERSION)
		return -EINVAL;

	for (size_t i = 0; i < count_of(acl); i++) {
		struct entry entry = entry_at(acl, i);

		if (!may_follow(entry, last_tag))
			return -EINVAL;
		tags |= last_tag = entry.tag;
	}

	unsigned required = REQUIRED_TAGS | (tags & NAMED_TAGS ? ACL_MASK : 0);

	return (tags & required) == required ? 0 : -EINVAL;
}

/* The owner comes first and the others last; before those is the mask, or else the group. */
uint32_t acl_mode(ProtobufCBinaryData acl)
{
	size_t last = count_of(acl) - 1;

	return entry_at(acl, 0).permissions << 6 | entry_at(acl, last - 1).permissions << 3 |
	       entry_at(acl, last).permissions;
}

void acl_set_mode(ProtobufCBinaryData acl, uint32_t mode)
{
	size_t last = count_of(acl) - 1;

	set_permissions(acl, 0, mode >> 6);
	set_permissions(acl, last - 1, mode >> 3);
	set_permissions(acl, last, mode);
}

bool acl_is_minimal(ProtobufCBinaryData acl)
{
	return entry_at(acl, count_of(acl) - 2).tag != ACL_MASK;
}

bool acl_user_in_group(const struct acl_user *user, uint32_t gid)
{
	for (size_t i = 0; i < user->group_count; i++)
		if (user->groups[i] == gid)
			return true;
	return false;
}

bool acl_permits(ProtobufCBinaryData acl, uint32_t owning_group, const struct acl_user *user,
		 unsigned access)
{
	uint32_t mode = acl_mode(acl);
	bool within_mask = (mode >> 3 & access) == access, in_a_group = false;

	for (size_t i = 0; i < count_of(acl); i++) {
		struct entry entry = entry_at(acl, i);
		bool enough = (entry.permissions & access) == access;

		if (entry.tag == ACL_USER && entry.id == user->uid)
			return enough && within_mask;
		if (!(entry.tag & (ACL_GROUP_OBJ | ACL_GROUP)) ||
		    !acl_user_in_group(user, entry.tag == ACL_GROUP ? entry.id : owning_group))
			continue;
		if (enough)
			return within_mask;
		in_a_group = true;
	}
	return !in_a_group && (mode & access) == access;
}
