/* What the MDS and clients both know about accounts. */
#pragma once

#include <sys/stat.h>

#include "common/base.h"
#include "proto/quota.pb-c.h"
#include "proto/volume.h"

#define QUOTA_BLOCK (4 * KIB)
#define QUOTA_UNLIMITED UINT64_MAX

/* As Sheen__AccountKind. */
enum account_kind {
	ACCOUNT_VOLUME,
	ACCOUNT_USER,
	ACCOUNT_GROUP,
	ACCOUNT_PROJECT,
	ACCOUNT_KINDS
};

enum measure {
	MEASURE_BYTES,
	MEASURE_FILES,
	MEASURES
};

/* The length of the lists in Allow and its reply. */
#define QUOTA_FIGURES ((size_t)ACCOUNT_KINDS * MEASURES)

/* The accounts that one inode is charged to. */
struct payers {
	uint32_t volume;
	uint32_t ids[ACCOUNT_KINDS];
};

static inline struct payers payers_of(const Sheen__Inode *inode)
{
	return (struct payers){ volume_of(inode->ino),
				{ 0, inode->uid, inode->gid, inode->project } };
}

/* Those that attributes_inherit would give a new inode. */
static inline struct payers payers_of_new(const Sheen__Inode *dir, uint32_t uid, uint32_t gid)
{
	return (struct payers){ volume_of(dir->ino),
				{ 0, uid, dir->mode & S_ISGID ? dir->gid : gid,
				  dir->inherits_project ? dir->project : 0 } };
}

/* Orders accounts, with the id for a subkey. */
static inline uint64_t account_key(uint32_t volume, enum account_kind kind)
{
	return (uint64_t)volume * ACCOUNT_KINDS + kind;
}

/* Root is exempt from the limits of users and groups alone. */
static inline bool account_binds(enum account_kind kind, bool exempt)
{
	return !exempt || kind == ACCOUNT_VOLUME || kind == ACCOUNT_PROJECT;
}

static inline const char *account_kind_name(enum account_kind kind)
{
	return (const char *[]){ "volume", "user", "group", "project" }[kind];
}

/* What st_blocks shows once all is committed. */
static inline uint64_t quota_bytes_of(const Sheen__Inode *inode)
{
	uint64_t most = round_up(inode->size, QUOTA_BLOCK) / QUOTA_BLOCK;

	return inode->usage ? min_u64(inode->usage->blocks, most) * QUOTA_BLOCK : 0;
}
