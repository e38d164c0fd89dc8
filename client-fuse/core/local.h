/*
 * Changes that a client makes by itself and logs, because it owns every inode that they touch. Each
 * call takes the request that the MDS would get, and gives LOCAL_DECLINED if the MDS is to have it.
 */
#pragma once

#include "client-fuse/core/node.h"

#define LOCAL_DECLINED 1

/* Before a name changes: asks to own a directory in which this client keeps changing names. */
MAY_WAIT void local_seek_ownership(struct node *dir, const struct caller *caller);
/* Whether lookups in @dir should ask to own the files that they find. */
bool local_wants_children(const struct node *dir);
/* Whether a lookup could let the name be changed through the log. It will then ask for that. */
bool local_lacks_name(struct node *dir, ProtobufCBinaryData name, bool removing);

/* Counts a lookup of the new inode. */
MAY_WAIT int local_create(struct node *dir, const struct caller *caller, Sheen__Create *request,
			  struct attributes *out);
MAY_WAIT int local_remove(struct node *dir, const struct caller *caller, Sheen__Remove *request);
MAY_WAIT int local_rename(struct node *from, struct node *to, const struct caller *caller,
			  Sheen__Rename *request);
MAY_WAIT int local_setattr(struct node *node, const struct caller *caller, Sheen__Setattr *request,
			   struct attributes *out);
