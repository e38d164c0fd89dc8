/*
 * The top 16 bits of an inode or object number name its volume, and the root of the file system is
 * in volume 0. The upper half of those numbers is for views: an inode as a snapshot has it goes by
 * its own lower bits under the number of that snapshot's view. Objects keep their numbers.
 */
#pragma once

#include <string.h>

#include "proto/inode.h"

#define VOLUME_SHIFT 48
#define VOLUME_FIRST_VIEW 0x8000U
#define VOLUME_LIMIT 0x10000U

/* The shelf is the directory in a volume's root that holds its snapshots. No listing shows it. */
#define VOLUME_SHELF_NAME ".snap"
#define VOLUME_SHELF_INO (INODE_ROOT + 1)

static inline uint32_t volume_of(uint64_t number)
{
	return (uint32_t)(number >> VOLUME_SHIFT);
}

/* The lower bits of @number, in @volume. */
static inline uint64_t volume_number(uint32_t volume, uint64_t number)
{
	return (uint64_t)volume << VOLUME_SHIFT | (number & (((uint64_t)1 << VOLUME_SHIFT) - 1));
}

static inline uint64_t volume_root(uint32_t volume)
{
	return volume_number(volume, INODE_ROOT);
}

static inline bool ino_is_volume_root(uint64_t ino)
{
	return ino == volume_root(volume_of(ino));
}

static inline bool ino_is_in_view(uint64_t ino)
{
	return volume_of(ino) >= VOLUME_FIRST_VIEW;
}

static inline uint64_t volume_shelf(uint32_t volume)
{
	return volume_number(volume, VOLUME_SHELF_INO);
}

static inline bool ino_is_shelf(uint64_t ino)
{
	return ino == volume_shelf(volume_of(ino));
}

static inline bool ino_is_read_only(uint64_t ino)
{
	return ino_is_in_view(ino) || ino_is_shelf(ino);
}

static inline bool name_is_shelf(uint64_t dir, ProtobufCBinaryData name)
{
	return ino_is_volume_root(dir) && !ino_is_in_view(dir) &&
	       name.len == strlen(VOLUME_SHELF_NAME) &&
	       !memcmp(name.data, VOLUME_SHELF_NAME, name.len);
}

/* For a tenant: leaves only what is available. Takes NULL. */
static inline void space_hide_use(Sheen__Space *space)
{
	if (!space)
		return;
	space->total_bytes = space->available_bytes;
	space->used_bytes = space->used_files = 0;
}

/* Whether it has no name, and is not on its way out either. */
static inline bool inode_serves_snapshots(const Sheen__Inode *inode)
{
	return inode->kept && inode->kept_for;
}
