/*
 * The count of blocks that an inode keeps for each of its objects. Its total leaves protection out:
 * a group counts as its fullest shard does, once for each shard that is needed to read it.
 */
#pragma once

#include "proto/protection.h"

#include "proto/inode.h"

/* The component of a file that has @object, or NULL. Takes NULL for the object. */
Sheen__Component *usage_component_of(const Sheen__Inode *inode, const Sheen__ObjectId *object);
/* Takes in a count, unless it is out of date or of no object of the file. Tells whether it did. */
bool usage_apply(Sheen__Inode *inode, const Sheen__ObjectUsage *count);
/* The same, and notes that the object exists. */
void usage_note_written(Sheen__Inode *inode, const Sheen__ObjectUsage *count);
/* For repairs: likewise, whatever its stamp. */
void usage_correct(Sheen__Inode *inode, const Sheen__ObjectUsage *count);
/* For a shard that starts again, with nothing, on a target. */
void usage_restart(Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard);
/* Those of its fullest shard. */
uint64_t usage_of_group(const Sheen__Inode *inode, const Sheen__Component *component,
			struct shard_group group);
uint64_t usage_blocks(const Sheen__Inode *inode, const Sheen__Component *component, uint32_t shard);
/* The component is about to get clones of its objects, with the id @object. */
void usage_renumber(Sheen__Inode *inode, const Sheen__Component *component, uint64_t object);
