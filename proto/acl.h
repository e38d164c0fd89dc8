/*
 * POSIX ACLs, as Linux lays them out in an extended attribute: a version, then entries of tag,
 * permissions and id, all little-endian. Every call but acl_check needs an ACL that has passed it.
 */
#pragma once

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>

#define ACL_ACCESS_NAME "system.posix_acl_access"
#define ACL_DEFAULT_NAME "system.posix_acl_default"
/* The kernel reads an ACL into one page, which holds 511 entries. */
#define ACL_MAX_BYTES 4096

/* -E2BIG, or -EINVAL if an entry is malformed, missing or out of order. */
int acl_check(ProtobufCBinaryData acl);

/* The nine permission bits that stand for it. The group's are the mask's, if there is a mask. */
uint32_t acl_mode(ProtobufCBinaryData acl);
/* Changes in place the three entries that those bits stand for. */
void acl_set_mode(ProtobufCBinaryData acl, uint32_t mode);
/* Whether it says no more than its mode does. */
bool acl_is_minimal(ProtobufCBinaryData acl);

struct acl_user {
	uint32_t uid;
	const uint32_t *groups; /* the primary one too */
	size_t group_count;
};

bool acl_user_in_group(const struct acl_user *user, uint32_t gid);
/* Whether a user who is not the owner gets all of @access, of R_OK, W_OK and X_OK. */
bool acl_permits(ProtobufCBinaryData acl, uint32_t owning_group, const struct acl_user *user,
		 unsigned access);
