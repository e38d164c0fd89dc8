/* What creating and changing do to attributes. The MDS and a client's log must agree on it. */
#pragma once

#include "proto/inode.h"
#include "proto/mds.pb-c.h"

/* Gives a new record its mode, its owner and all that it inherits but a layout. */
void attributes_inherit(Sheen__Inode *child, const Sheen__Inode *parent, const Sheen__Create *in,
			uint32_t uid, uint32_t gid);
/* Leaves the change time to the caller. */
void attributes_apply(Sheen__Inode *record, const Sheen__Setattr *in);
/* Copies the mode, the owner and whatever else attributes_apply may change, but no time. */
void attributes_copy(Sheen__Inode *to, const Sheen__Inode *from);
