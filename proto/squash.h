/* What squashing root means, on which the MDS and a mount must agree. */
#pragma once

#include <string.h>

#include "proto/xattrs.h"

#define SQUASH_NOBODY 65534

/* For users and groups alike. */
static inline uint32_t squash_id(uint32_t id)
{
	return id ? id : SQUASH_NOBODY;
}

static inline bool squash_is_user_xattr(ProtobufCBinaryData name)
{
	static const char prefix[] = "user.";

	return name.len >= strlen(prefix) && !memcmp(name.data, prefix, strlen(prefix));
}

/* Of stored attributes other than ACLs. Any writer of a file removes its capability. */
static inline bool squash_may_change_xattr(ProtobufCBinaryData name, bool remove)
{
	return squash_is_user_xattr(name) || (remove && xattrs_name_is(name, XATTRS_CAPABILITY));
}
