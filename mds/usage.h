/* The count of blocks that an inode keeps for each of its objects. */
#pragma once

#include "proto/inode.h"

/* The component of a file that has @object, or NULL. Takes NULL for the object. */
Sheen__Component *usage_component_of(const Sheen__Inode *inode, const Sheen__ObjectId *object);
/* Takes in a count, unless it is out of date or of no object of the file. Tells whether it did. */
bool usage_apply(Sheen__Inode *inode, const Sheen__ObjectUsage *count);
/* For repairs: takes in a count whatever its stamp, and notes that the object exists. */
void usage_correct(Sheen__Inode *inode, const Sheen__ObjectUsage *count);
uint64_t usage_blocks(const Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard);
