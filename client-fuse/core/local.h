/*
 * Changes that a client makes by itself and logs, because it owns every inode that they touch. Each
 * call takes the request that the MDS would get, and gives LOCAL_DECLINED if the MDS is to have it.
 */
#pragma once

#include "client-fuse/core/node.h"

#define LOCAL_DECLINED 1

/* Counts a lookup of the new inode. */
MAY_WAIT int local_create(struct node *dir, const struct caller *caller, Sheen__Create *request,
			  struct attributes *out);
MAY_WAIT int local_remove(struct node *dir, const struct caller *caller, Sheen__Remove *request);
MAY_WAIT int local_rename(struct node *from, struct node *to, const struct caller *caller,
			  Sheen__Rename *request);
MAY_WAIT int local_setattr(struct node *node, const struct caller *caller, Sheen__Setattr *request,
			   struct attributes *out);
