/*
 * Which directory the user last found under each name.
 *
 * A kernel looks a name up before it removes or replaces it, and then treats the directory that it
 * found as removed for good. If another node has moved that one away meanwhile, it is still alive.
 * So the change says which directory it means, and is refused with ESTALE if the name has another;
 * the kernel then looks again. A place that is out of date costs no more than that second look.
 */
#pragma once

#include "client-fuse/core/node.h"

/* @found may be NULL, or no directory. */
void places_note(struct node *dir, ProtobufCBinaryData name, struct node *found);
/* The directory's number, or 0. */
uint64_t places_find(struct node *dir, ProtobufCBinaryData name);
/* After a rename that succeeded, as the user's entries will. */
void places_follow(struct node *from, struct node *to, const Sheen__Rename *rename);
void places_forget(struct node *node);
