/*
 * The bytes of files in snapshots. A snapshot reads a file's own objects until the file is next
 * granted for writing, or destroyed. Then those objects pass to a new inode that is `kept`: it has
 * no name, never changes, and is scrubbed, rebuilt and drained like any file. A file that lives on
 * gets clones of them, which share their blocks on the OSTs.
 */
#pragma once

#include "mds/volume/volumes.h"

/* Whether a snapshot reads the objects of this living file. */
bool sharing_is_shared(struct mds *mds, const Sheen__Inode *file);

/* Before the claim for a write grant: waits until sharing_end has a chance. */
MAY_WAIT void sharing_await_turn(struct mds *mds, uint64_t ino);
/*
 * The last step before such a grant, once way has been made. -EAGAIN: give up the claim, and start
 * again.
 */
MAY_WAIT int sharing_end(struct mds *mds, struct lease *lease, struct inode *file);

/* Has the mending of a file stop, and waits for that. It must not be claimed. */
MAY_WAIT void sharing_stop_mending(struct mds *mds, uint64_t ino);
/*
 * The file has no more use for its objects: they are kept or destroyed. It must have no cuts to be
 * made, and no mending under way.
 */
void sharing_give_up(struct mds *mds, const Sheen__Inode *file);
/* Gives @file, which the caller then saves, clones of the objects of @kept. */
void sharing_clone(struct mds *mds, Sheen__Inode *file, const Sheen__Inode *kept);
/* Gives it those objects themselves. */
void sharing_copy_data(Sheen__Inode *file, const Sheen__Inode *from);
/* Leaves it a layout with no objects. */
void sharing_clear_data(Sheen__Inode *file);

/* No snapshot needs this inode any more. Safe to repeat. */
MAY_WAIT int sharing_drop_kept(struct mds *mds, uint64_t ino);
/* The generations whose snapshots read the objects of @record. */
struct range sharing_generations(struct mds *mds, const Sheen__Inode *record);
