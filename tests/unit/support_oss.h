/* A real store in a scratch directory, and short ways to call it. */
#pragma once

#include "common/ranges.h"
#include "oss/store/keys.h"
#include "oss/store/store.h"
#include "tests/unit/support.h"

struct rig {
	const char *dir;
	uint8_t uuid[16];
	Sheen__TargetLabel label;
	struct store *store;
};

void rig_format(struct rig *rig, const char *dir, uint64_t size, bool thin);
MAY_WAIT int rig_try_open(struct rig *rig, struct error *error);
/* Formats a thin store, and opens it. */
MAY_WAIT void rig_start(struct rig *rig, const char *dir, uint64_t size);
MAY_WAIT void rig_reopen(struct rig *rig);
Sheen__Space rig_space(struct rig *rig);

/* A version here is one number, spread over all three fields so that the order is kept. */
Sheen__Version rig_version(uint64_t number);

/* The pieces and bulk data of one write. Its padding is not zero. */
struct parcel {
	struct store_write write;
	Sheen__WritePiece *listed[4], pieces[4];
	Sheen__ObjectId objects[4];
	Sheen__Version versions[4];
};

/* Adds to a parcel that started zeroed. */
void parcel_add(struct parcel *parcel, uint64_t object, uint64_t offset, const void *data,
		size_t length, uint64_t version);
void parcel_cleanup(struct parcel *parcel);

/* Writes @length times the byte @fill. */
MAY_WAIT int rig_fill(struct rig *rig, uint64_t object, uint64_t offset, size_t length, int fill,
		      uint64_t version);
MAY_WAIT int rig_cut(struct rig *rig, uint64_t object, uint64_t offset, uint64_t version);
MAY_WAIT int rig_punch(struct rig *rig, uint64_t object, struct range bytes, uint64_t version);
MAY_WAIT int rig_destroy(struct rig *rig, uint64_t object, uint64_t version);
MAY_WAIT int rig_clone(struct rig *rig, uint64_t object, uint64_t source);
/* Checks the checksums and the padding. -ENOENT if missing, -EBADMSG if damaged. */
MAY_WAIT int rig_read(struct rig *rig, uint64_t object, uint64_t offset, void *out, size_t length);
/* Whether those bytes can be read, and are all @fill. */
MAY_WAIT bool rig_holds(struct rig *rig, uint64_t object, uint64_t offset, size_t length, int fill);
MAY_WAIT uint64_t rig_blocks(struct rig *rig, uint64_t object);
/* Where in @bytes the first data or hole is; or their end. */
MAY_WAIT uint64_t rig_seek(struct rig *rig, uint64_t object, struct range bytes, bool hole);

/* These two go behind the store's back. */
MAY_WAIT void rig_put_record(struct rig *rig, struct index_key key, const void *value, size_t size);
MAY_WAIT size_t rig_count_records(struct rig *rig);

MAY_WAIT Sheen__ListObjectsReply *rig_audit(struct rig *rig);
MAY_WAIT void rig_assert_sound(struct rig *rig);
/* All space is free and, once it has been trimmed, the index holds only its totals. */
MAY_WAIT void rig_assert_empty(struct rig *rig);

/* Stops the store dead at @step from now. Each commit is two: before it is durable, and after. */
void rig_crash_at(uint64_t step);
/* Tells whether it came to that, and if so opens the store again. */
MAY_WAIT bool rig_recover(struct rig *rig);
