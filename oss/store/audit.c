#include "oss/store/audit.h"

#include "oss/store/shares.h"

/* Stands for blocks, each so many times: two that differ all but never have the same sum. */
struct digest {
	uint64_t count, sum;
};

struct tally {
	struct store *store;
	Sheen__Audit *audit;
	const struct kv_snapshot *moment;
	struct digest used, mapped, extra;
	uint64_t recorded_extra_uses;
	bool shares_free_blocks;
	struct object_id object; /* whose windows are going by */
	uint64_t recorded_blocks, blocks;
};

static void digest_add(struct digest *digest, uint64_t address, uint64_t times)
{
	uint64_t mixed = (address + 1) * 0x9e3779b97f4a7c15;

	mixed = (mixed ^ mixed >> 31) * 0xbf58476d1ce4e5b9;
	digest->sum += (mixed ^ mixed >> 29) * times;
	digest->count += times;
}

static bool group_maps(const Sheen__GroupRecord *record, uint64_t block)
{
	return !record->mapped.len || record->mapped.data[block / 8] & 1U << block % 8;
}

static int unpack_group(struct slice key, struct slice value, Sheen__GroupRecord **record)
{
	if (key.size != key_of_group(0).size ||
	    record_unpack(&sheen__group_record__descriptor, value.data, value.size, record))
		return -EUCLEAN;

	size_t size = (*record)->mapped.len;

	return size && size != ALLOCATOR_GROUP_BLOCKS / 8 ? -EUCLEAN : 0;
}

static int add_group(struct tally *tally, struct slice key, struct slice value)
{
	SCOPED(message) Sheen__GroupRecord *record = NULL;

	if (unpack_group(key, value, &record))
		return -EUCLEAN;
	for (uint64_t i = 0; i < ALLOCATOR_GROUP_BLOCKS; i++)
		if (group_maps(record, i))
			digest_add(&tally->mapped,
				   key_number_at(key, 1) * ALLOCATOR_GROUP_BLOCKS + i, 1);
	return 0;
}

static int add_inline(struct tally *tally, struct slice key)
{
	if (key.size != key_of_inline(0).size)
		return -EUCLEAN;
	digest_add(&tally->mapped, key_number_at(key, 1), 1);
	tally->audit->inline_blocks++;
	return 0;
}

/* The counts of a stretch, of which those of mapped blocks are struck out. */
struct stretch {
	uint64_t base;
	struct shares shares;
};

static int strike_by_group(void *arg, struct slice key, struct slice value)
{
	SCOPED(message) Sheen__GroupRecord *record = NULL;
	struct stretch *stretch = arg;

	if (unpack_group(key, value, &record))
		return -EUCLEAN;
	for (uint64_t i = 0; i < SHARES_STRETCH; i++)
		if (group_maps(record, (stretch->base + i) % ALLOCATOR_GROUP_BLOCKS))
			stretch->shares.extra_uses[i] = 0;
	return 0;
}

static int strike_inline(void *arg, struct slice key, struct slice value)
{
	struct stretch *stretch = arg;

	if (key.size != key_of_inline(0).size)
		return -EUCLEAN;
	stretch->shares.extra_uses[key_number_at(key, 1) % SHARES_STRETCH] = 0;
	return 0;
}

_Static_assert(ALLOCATOR_GROUP_BLOCKS % SHARES_STRETCH == 0, "a stretch lies in one group");

/* The digests alone would let a count stand in for the mapping of a block that is free. */
static int strike_mapped(const struct tally *tally, struct stretch *stretch)
{
	uint64_t base = stretch->base, group = base / ALLOCATOR_GROUP_BLOCKS;
	bool is_inline = base >= INLINE_BASE;
	struct index_key from = is_inline ? key_of_inline(base) : key_of_group(group);
	struct index_key to =
		is_inline ? key_of_inline(base + SHARES_STRETCH) : key_of_group(group + 1);

	return kv_scan_at(tally->store->kv, tally->moment, key_slice(&from), key_slice(&to),
			  is_inline ? strike_inline : strike_by_group, stretch);
}

static int add_shares(struct tally *tally, struct slice key, struct slice value)
{
	struct stretch stretch;

	if (key.size != key_of_shares(0).size || shares_unpack(&stretch.shares, value))
		return -EUCLEAN;
	stretch.base = key_number_at(key, 1) * SHARES_STRETCH;
	for (uint64_t i = 0; i < SHARES_STRETCH; i++)
		digest_add(&tally->extra, stretch.base + i, stretch.shares.extra_uses[i]);

	int err = strike_mapped(tally, &stretch);

	for (uint64_t i = 0; i < SHARES_STRETCH && !err; i++)
		tally->shares_free_blocks |= stretch.shares.extra_uses[i] != 0;
	return err;
}

static void end_object(struct tally *tally)
{
	tally->audit->miscounted_objects += tally->blocks != tally->recorded_blocks;
	tally->blocks = tally->recorded_blocks = 0;
}

static int add_window(struct tally *tally, struct slice value)
{
	SCOPED(window) struct window window = { 0 };
	SCOPED(ranges) struct ranges blocks = { 0 };
	int err = window_unpack(&window, value);

	if (err)
		return window_is_lost(&window) ? 0 : err;
	window_blocks(&window, &blocks);
	for (size_t i = 0; i < blocks.count; i++)
		for (uint64_t address = blocks.at[i].start; address < blocks.at[i].end; address++)
			digest_add(&tally->used, address, 1);
	tally->blocks += __builtin_popcountll(window_map(&window));
	return 0;
}

static int add_object_part(struct tally *tally, struct slice key, struct slice value)
{
	SCOPED(object) struct object object = { 0 };
	bool is_window = key.size == key_of_window(object.id, 0).size;

	if (!is_window && key.size != key_of_object(object.id).size)
		return -EUCLEAN;

	struct object_id id = key_object(key);

	if (id.id != tally->object.id || id.shard != tally->object.shard)
		end_object(tally);
	tally->object = id;
	if (is_window)
		return add_window(tally, value);

	int err = object_unpack(&object, id, value);

	tally->recorded_blocks = object.blocks;
	tally->audit->objects += object_exists(&object);
	return err;
}

static int add_totals(struct tally *tally, struct slice value)
{
	SCOPED(message) Sheen__StoreRecord *record = NULL;
	int err = record_unpack(&sheen__store_record__descriptor, value.data, value.size, &record);

	if (err)
		return err;
	tally->audit->recorded_objects = record->objects;
	tally->audit->recorded_inline_blocks = record->inline_blocks;
	tally->recorded_extra_uses = record->extra_uses;
	return 0;
}

static int add_record(void *arg, struct slice key, struct slice value)
{
	struct tally *tally = arg;

	if (tally->store->interrupted)
		return -ECANCELED;
	switch (*(const char *)key.data) {
	case 'g':
		return add_group(tally, key, value);
	case 'i':
		return add_inline(tally, key);
	case 'o':
		return add_object_part(tally, key, value);
	case 'r':
		return add_shares(tally, key, value);
	case 's':
		return add_totals(tally, value);
	default:
		return 0;
	}
}

/* By differences, since the totals have moved on. */
static int mend_totals(struct txn *txn, void *arg)
{
	const Sheen__Audit *audit = arg;

	txn->totals.objects += audit->objects - audit->recorded_objects;
	txn->totals.inline_blocks += audit->inline_blocks - audit->recorded_inline_blocks;
	return 0;
}

static MAY_WAIT int add_up(struct store *store, Sheen__Audit *audit)
{
	struct index_key from = key_tag('a'), to = key_tag('z');
	struct kv_snapshot *moment = kv_snapshot_new(store->kv);
	struct tally tally = { .store = store, .audit = audit, .moment = moment };
	int err =
		kv_scan_at(store->kv, moment, key_slice(&from), key_slice(&to), add_record, &tally);

	kv_snapshot_free(store->kv, moment);
	end_object(&tally);
	audit->unreadable = err != 0;
	audit->used_blocks = tally.used.count - min_u64(tally.extra.count, tally.used.count);
	audit->mapped_blocks = tally.mapped.count;
	audit->same_blocks = tally.used.count == tally.mapped.count + tally.extra.count &&
			     tally.used.sum == tally.mapped.sum + tally.extra.sum &&
			     tally.extra.count == tally.recorded_extra_uses &&
			     !tally.shares_free_blocks;
	return err == -ECANCELED ? err : 0;
}

MAY_WAIT int audit_run(struct store *store, bool repair, Sheen__Audit *audit, struct error *error)
{
	/* Two at once would each make the same correction. */
	mutex_lock(&store->auditing);

	int err = add_up(store, audit);

	if (!err && repair && !audit->unreadable &&
	    (audit->objects != audit->recorded_objects ||
	     audit->inline_blocks != audit->recorded_inline_blocks))
		err = commit(store, mend_totals, audit);
	mutex_unlock(&store->auditing);
	return err ? error_set(error, err, "cannot audit the index: %s", strerror(-err)) : 0;
}
