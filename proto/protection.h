/*
 * The shards of a component, and how they protect each other.
 *
 * A component of S stripes with N copies has S x N shards, and copy c of stripe s is shard c x S +
 * s. With no protection N is 1. A component with a K+M code has the same for S = K and N = M + 1,
 * as its overlay, and then K + M shards more: the pieces of its rows. A row is one unit of each
 * stripe. Its bytes have the same offsets in the pieces as in the overlay.
 *
 * The inode says which bytes are `coded`, and which may be `overlaid`. A byte is what the overlay
 * has; or else, if it is coded, what the row has; or else zero. A row is written only while none of
 * it is coded, so no crash can leave one that counts with parity that does not fit. Wherever a row
 * counts, all its pieces have data at the same offsets, from the same write.
 *
 * A group is the copies of one stripe, or the pieces. Its shards lie in different failure domains.
 */
#pragma once

#include "common/erasure.h"
#include "common/ranges.h"
#include "common/stripe.h"
#include "proto/inode.h"

#define PROTECTION_MAX_COPIES (ERASURE_MAX_PARITY + 1)
#define PROTECTION_MAX_GROUP ERASURE_MAX_PIECES
#define PROTECTION_MAX_CODED_UNIT (16 * MIB)
/* Ranges in an inode. Past the first limit, a row is coded only if it extends one. */
#define PROTECTION_MANY_CODED 512
#define PROTECTION_MAX_CODED 16384
#define PROTECTION_MAX_OVERLAID 256

/* One byte for each shard, in Component.states. */
enum shard_state {
	SHARD_CURRENT,
	SHARD_SUSPECT,	   /* current, but damage was met in it */
	SHARD_CATCHING_UP, /* it gets every write, and is not read */
	SHARD_STALE,	   /* it has missed a write or a cut, and gets no more */
	SHARD_BROKEN,	   /* the same, and it has to start again from nothing */
};

struct shard_group {
	uint32_t first, step, count;
	uint32_t need; /* to read it */
};

static inline uint32_t group_shard(struct shard_group group, uint32_t member)
{
	return group.first + member * group.step;
}

static inline bool component_is_coded(const Sheen__Component *component)
{
	return component->ec_data > 0;
}

static inline struct erasure component_code(const Sheen__Component *component)
{
	return (struct erasure){ component->ec_data, component->ec_parity };
}

static inline uint32_t component_copies(const Sheen__Component *component)
{
	return component_is_coded(component) ? component->ec_parity + 1
					     : (uint32_t)max_u64(component->copies, 1);
}

static inline bool component_is_protected(const Sheen__Component *component)
{
	return component->copies > 1 || component_is_coded(component);
}

/* How many failure domains it takes. */
static inline uint32_t component_width(const Sheen__Component *component)
{
	return component_is_coded(component) ? component->ec_data + component->ec_parity
					     : component_copies(component);
}

/* Whether the protection is within the limits, and the number of shards fits it. */
bool component_protection_is_sound(const Sheen__Component *component);
bool layout_is_protected(const Sheen__Layout *layout);
/* A copy with the same shape and protection. */
Sheen__Layout *layout_without_objects(const Sheen__Layout *layout);
/* The component of a layout that has @object, or NULL. Sets *start unless that is NULL. */
Sheen__Component *layout_component_of(const Sheen__Layout *layout, uint64_t object,
				      uint64_t *start);

/* ---- These need a sound component that has its objects, and starts at @start. */

uint32_t component_stripes(const Sheen__Component *component);
struct striping component_striping(const Sheen__Component *component, uint64_t start);
/* The row that holds @offset, as far as the component goes. */
struct range component_row(const Sheen__Component *component, uint64_t start, uint64_t offset);
/* Whether @bytes take less room as one piece of @length on each target than in the overlay. */
bool component_is_worth_coding(const Sheen__Component *component, uint64_t bytes, uint64_t length);

/* Groups are numbered as their stripes are, and the pieces come last. 0 with no objects. */
uint32_t component_groups(const Sheen__Component *component);
struct shard_group component_group(const Sheen__Component *component, uint32_t number);
struct shard_group component_group_of(const Sheen__Component *component, uint32_t shard);
/* Whether no data in it has ever been committed. */
bool group_is_blank(const Sheen__Component *component, struct shard_group group);

static inline enum shard_state shard_state(const Sheen__Component *component, uint32_t shard)
{
	return component->states.len ? component->states.data[shard] : SHARD_CURRENT;
}

static inline bool shard_is_current(const Sheen__Component *component, uint32_t shard)
{
	return shard_state(component, shard) <= SHARD_SUSPECT;
}

static inline bool shard_takes_writes(const Sheen__Component *component, uint32_t shard)
{
	return shard_state(component, shard) <= SHARD_CATCHING_UP;
}

/* The component must own its parts. */
void shard_set_state(Sheen__Component *component, uint32_t shard, enum shard_state state);

/* Where a shard's bytes lie in the file. */
struct shard_shape {
	struct striping striping;
	uint32_t stripe;
	bool is_piece;
};

struct shard_shape shard_shape(const Sheen__Component *component, uint64_t start, uint32_t shard);
/* How many of its bytes lie below @file_size. A piece has whole units. */
uint64_t shard_size(const struct shard_shape *shape, uint64_t file_size);
/* The stretch of the file that holds its @bytes, which must not be empty; for a piece, whole rows.
 */
struct range shard_file_range(const struct shard_shape *shape, struct range bytes);

static inline struct ranges inode_coded(const Sheen__Inode *inode)
{
	return ranges_of_pairs(inode->coded, inode->n_coded);
}

static inline struct ranges inode_overlaid(const Sheen__Inode *inode)
{
	return ranges_of_pairs(inode->overlaid, inode->n_overlaid);
}

/* Adds to both sets of an inode that owns its parts. */
void inode_add_coding(Sheen__Inode *inode, struct ranges coded, struct ranges overlaid);
/* Takes @range out of both, and returns the widest stretch around it of which nothing is coded. */
struct range inode_cut_coding(Sheen__Inode *inode, struct range range);
