/* Extended attributes. They are part of the inode, and so cached under its attribute lease. */
#pragma once

#include "client-fuse/core/core.h"
#include "proto/xattrs.h"

struct xattr_value {
	ProtobufCBinaryData bytes;
	/* The answer, even -ENODATA, holds until drop_attributes is called. */
	bool leased;
};
void xattr_value_cleanup(struct xattr_value *value);

MAY_WAIT int core_get_xattr(struct core *core, const struct caller *caller, uint64_t ino,
			    const char *name, struct xattr_value *out);
/* Every name, each followed by a NUL. */
MAY_WAIT int core_list_xattrs(struct core *core, const struct caller *caller, uint64_t ino,
			      struct xattr_value *out);
/* Sets or removes one. */
MAY_WAIT int core_set_xattr(struct core *core, const struct caller *caller,
			    Sheen__SetXattr *request);
