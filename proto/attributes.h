/*
 * What creating and changing do to attributes, as on ext4. The MDS and a client's log must agree on
 * it. A record that is changed must have all its parts from malloc.
 *
 * An access ACL is kept only if it says more than the mode, and always agrees with the mode.
 */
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

/* Whether attributes_set_xattr may be called; if not, the errno of setxattr or removexattr. */
int attributes_check_xattr(const Sheen__Inode *record, const Sheen__SetXattr *in);
/* Leaves the change time to the caller. */
void attributes_set_xattr(Sheen__Inode *record, const Sheen__SetXattr *in);

/*
 * A file's privileges are setuid, setgid and its capability. Writing takes them away, and a writer
 * goes by the record that came with its lease. So whatever may add one first recalls the writers.
 */
bool attributes_add_privileges(const Sheen__Setattr *in);
bool attributes_xattr_adds_privileges(const Sheen__Inode *record, const Sheen__SetXattr *in);
/* The bits that drop_privileges clears of @mode, given drop_setgid. */
uint32_t attributes_privileged_bits(uint32_t mode, bool drop_setgid);
bool attributes_have_capability(const Sheen__Inode *record);
void attributes_drop_capability(Sheen__Inode *record);
