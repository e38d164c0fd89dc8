/*
 * Volumes: the trees that are the units of tenancy and of snapshots. proto/volume.h says how
 * numbers name them. All but volume 0 lie in a directory of that one.
 *
 *	volumes.c	the table, and who is let into a volume
 *	confine.c	keeping a tenant's requests inside its volume
 *	history.c	the old versions of inodes and entries that snapshots need
 *	sharing.c	the same for the bytes of files
 *	view.c		reading a snapshot
 *	halt.c		making every client stop changing a volume
 *	snapshots.c	taking and deleting them, and the schedule
 *	rollback.c	restoring one
 *
 * A volume counts generations. Every version of an inode, an entry or a file's bytes notes the
 * generation in which it was made, and once replaced is filed under the last that it outlived. A
 * snapshot is no more than the end of a generation, and has the versions that span it.
 */
#pragma once

#include "mds/txn.h"
#include "proto/volume.h"

/* It lasts as long as the MDS, deleted or not. */
struct volume {
	struct tree_node node; /* its number */
	Sheen__VolumeRecord *record;
	uint64_t newest; /* the generation of its newest snapshot that may be read, or 0 */
	bool deleted;

	struct mutex changing; /* its snapshots, and its being there */
	bool halting;	       /* nothing is granted that would let a client change it by itself */
	bool closed;	       /* calls are turned away */
	unsigned calls;	       /* that were let in and have not ended */
	struct waitq changed;

	/* snapshots.c */
	bool sweeping, ticking;
	uint64_t retry_at;
};

struct volumes {
	struct tree table;
	size_t count; /* that are not deleted */
	unsigned closed;
	struct volume *by_view[VOLUME_LIMIT - VOLUME_FIRST_VIEW];
};

MAY_WAIT int volumes_load(struct mds *mds);
void volumes_wake_all(struct mds *mds);
void volumes_free(struct mds *mds);

/* NULL if there is none, or it was deleted. A view gives the volume that it shows. */
struct volume *volume_find(struct mds *mds, uint32_t number);
/* The first from @number on, or NULL. */
struct volume *volume_from(struct mds *mds, uint32_t number);
/* NULL if the numbers are used up. It is stored in the open batch, with no root yet. */
struct volume *volume_add(struct mds *mds);
/* It must have no snapshots. */
void volume_remove(struct mds *mds, struct volume *volume);
void volume_save(struct mds *mds, struct volume *volume);

/* These speak of the volume that @ino lies in. */
uint64_t volume_generation(struct mds *mds, uint64_t ino);
/* Whether a snapshot has a version that was made in @since, and lasted through @until. */
bool volume_keeps(struct mds *mds, uint64_t ino, uint64_t since, uint64_t until);
bool volume_is_halting(struct mds *mds, uint64_t ino);
bool volume_is_closed(struct mds *mds, uint64_t ino);

/* NULL unless there is such a snapshot, and it was not deleted. */
Sheen__Snapshot *volume_find_snapshot(const struct volume *volume, ProtobufCBinaryData name);
Sheen__Snapshot *volume_find_view(const struct volume *volume, uint32_t view);
size_t volume_count_snapshots(const struct volume *volume);

/* For SCOPED(visit): a call that a restore has to wait for. */
struct visit {
	struct volume *volume;
};
/* -EINPROGRESS, which clients answer by asking again, while the volume of @ino is closed. */
int visit_begin(struct visit *visit, struct mds *mds, uint64_t ino);
void visit_cleanup(struct visit *visit);
void volume_set_closed(struct mds *mds, struct volume *volume, bool closed);
