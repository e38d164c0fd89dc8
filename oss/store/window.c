#include "oss/store/window.h"

struct extent extent_part(const struct extent *extent, struct range bytes)
{
	struct extent part = *extent;

	part.live = range_within(extent->live, bytes);
	assert(part.live.start < part.live.end);

	uint64_t skipped = part.live.start / STORE_BLOCK - extent->live.start / STORE_BLOCK;
	struct range blocks = { round_down(part.live.start, STORE_BLOCK),
				round_up(part.live.end, STORE_BLOCK) };

	part.summed = range_within(extent->summed, blocks);
	part.address += skipped;
	part.sums += skipped;
	return part;
}

static void append(struct window *window, struct extent extent)
{
	if (window->count == window->capacity) {
		window->capacity = max_u64(2, 2 * window->capacity);
		window->extents = xrealloc(window->extents, window->capacity * sizeof(extent));
	}
	window->extents[window->count++] = extent;
}

static void append_part(struct window *window, const struct extent *extent, struct range bytes)
{
	if (bytes.start < bytes.end && range_overlaps(extent->live, bytes))
		append(window, extent_part(extent, bytes));
}

static bool is_well_formed(const Sheen__Extent *stored, uint64_t previous_end)
{
	struct range live = { stored->start, (uint64_t)stored->start + stored->length };

	return stored->length && live.start >= previous_end && live.end <= WINDOW_SIZE &&
	       stored->lead <= live.start % STORE_BLOCK &&
	       live.end + stored->trail <= round_up(live.end, STORE_BLOCK) &&
	       stored->n_checksums == blocks_touched(live) && stored->address <= INT64_MAX &&
	       (stored->address < INLINE_BASE || stored->n_checksums == 1);
}

static int take_record(struct window *window)
{
	uint64_t end = 0;

	if (window->record->lost)
		return -EUCLEAN;
	for (size_t i = 0; i < window->record->n_extents; i++) {
		const Sheen__Extent *stored = window->record->extents[i];

		if (!is_well_formed(stored, end))
			return -EUCLEAN;
		end = stored->start + stored->length;
		append(window,
		       (struct extent){
			       .live = { stored->start, end },
			       .summed = { stored->start - stored->lead, end + stored->trail },
			       .address = stored->address,
			       .sums = stored->checksums,
			       .version = version_from(stored->version),
			       .origin = version_from(stored->origin),
		       });
	}
	return 0;
}

MAY_WAIT int window_load(struct window *window, struct kv *kv, struct index_key key)
{
	int err = index_get(kv, key, &sheen__window_record__descriptor, &window->record);

	if (err)
		return err == -ENOENT ? 0 : err;
	return take_record(window);
}

int window_unpack(struct window *window, struct slice value)
{
	int err = record_unpack(&sheen__window_record__descriptor, value.data, value.size,
				&window->record);

	return err ? err : take_record(window);
}

struct stored_extent {
	Sheen__Extent message;
	Sheen__Version version, origin;
};

static Sheen__Extent *extent_to(struct stored_extent *stored, const struct extent *extent)
{
	Sheen__Extent *message = &stored->message;

	*message = (Sheen__Extent)SHEEN__EXTENT__INIT;
	message->start = extent->live.start;
	message->length = extent->live.end - extent->live.start;
	message->lead = extent->live.start - extent->summed.start;
	message->trail = extent->summed.end - extent->live.end;
	message->address = extent->address;
	message->n_checksums = blocks_touched(extent->live);
	message->checksums = (uint32_t *)extent->sums;
	message->version = version_to(&stored->version, extent->version);
	if (!version_is_zero(extent->origin))
		message->origin = version_to(&stored->origin, extent->origin);
	return message;
}

void window_save(const struct window *window, struct kv_batch *batch, struct index_key key)
{
	if (!window->count) {
		if (window->record)
			index_delete(batch, key);
		return;
	}

	SCOPED(heap) struct stored_extent *stored = xmalloc(window->count * sizeof(*stored));
	SCOPED(heap) Sheen__Extent **extents = xmalloc(window->count * sizeof(Sheen__Extent *));
	Sheen__WindowRecord record = SHEEN__WINDOW_RECORD__INIT;

	for (size_t i = 0; i < window->count; i++)
		extents[i] = extent_to(&stored[i], &window->extents[i]);
	record.n_extents = window->count;
	record.extents = extents;
	index_put(batch, key, &record.base);
}

bool window_is_lost(const struct window *window)
{
	return window->record && window->record->lost;
}

void window_save_lost(struct kv_batch *batch, struct index_key key)
{
	Sheen__WindowRecord record = SHEEN__WINDOW_RECORD__INIT;

	record.lost = true;
	index_put(batch, key, &record.base);
}

void window_cleanup(struct window *window)
{
	free(window->extents);
	message_free(window->record);
	*window = (struct window){ 0 };
}

size_t window_seek(const struct window *window, uint64_t position)
{
	size_t low = 0, high = window->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (window->extents[middle].live.end > position)
			high = middle;
		else
			low = middle + 1;
	}
	return low;
}

void window_add(struct window *window, const struct extent *extent)
{
	size_t first = window_seek(window, extent->live.start), count = window->count - first;

	if (!count) {
		append(window, *extent);
		return;
	}

	SCOPED(heap) struct extent *olds = xmemdup(window->extents + first, count * sizeof(*olds));
	uint64_t placed = extent->live.start; /* the new extent is dealt with up to here */

	window->count = first;
	for (const struct extent *old = olds; old < olds + count; old++) {
		struct range kept = old->live;

		if (version_older(old->version, extent->version)) {
			append_part(window, old, (struct range){ 0, extent->live.start });
			kept.start = max_u64(kept.start, extent->live.end);
		}
		if (kept.start >= kept.end)
			continue;
		append_part(window, extent, (struct range){ placed, kept.start });
		append_part(window, old, kept);
		placed = kept.end;
	}
	append_part(window, extent, (struct range){ placed, WINDOW_SIZE });
}

bool window_cut(struct window *window, struct range bytes, struct version version)
{
	size_t first = window_seek(window, bytes.start), count = window->count - first;

	if (bytes.start >= bytes.end || !count)
		return false;

	SCOPED(heap) struct extent *olds = xmemdup(window->extents + first, count * sizeof(*olds));
	bool found = false;

	window->count = first;
	for (const struct extent *old = olds; old < olds + count; old++) {
		if (!version_older(old->version, version) || !range_overlaps(old->live, bytes)) {
			append(window, *old);
			continue;
		}
		append_part(window, old, (struct range){ 0, bytes.start });
		append_part(window, old, (struct range){ bytes.end, WINDOW_SIZE });
		found = true;
	}
	return found;
}

static void list_run(Sheen__Runs *runs, struct range bytes, struct version origin)
{
	Sheen__Run *last = runs->n_at ? runs->at[runs->n_at - 1] : NULL;

	if (last && last->end == bytes.start && version_equal(version_from(last->origin), origin)) {
		last->end = bytes.end;
		return;
	}

	Sheen__Run *run = xmalloc(sizeof(*run));

	sheen__run__init(run);
	run->start = bytes.start;
	run->end = bytes.end;
	run->origin = version_to(xmalloc(sizeof(*run->origin)), origin);
	if (!(runs->n_at & (runs->n_at - 1)))
		runs->at = xrealloc(runs->at, (2 * runs->n_at + 1) * sizeof(void *));
	runs->at[runs->n_at++] = run;
}

void window_list_runs(const struct extent *extents, size_t count, uint64_t number,
		      Sheen__Runs **runs)
{
	uint64_t base = number * WINDOW_SIZE;

	if (!*runs)
		sheen__runs__init(*runs = xmalloc(sizeof(**runs)));
	for (size_t i = 0; i < count; i++) {
		const struct extent *extent = &extents[i];

		list_run(*runs,
			 (struct range){ base + extent->live.start, base + extent->live.end },
			 version_is_zero(extent->origin) ? extent->version : extent->origin);
	}
}

void window_blocks(const struct window *window, struct ranges *blocks)
{
	for (size_t i = 0; i < window->count; i++)
		ranges_add(blocks, extent_blocks(&window->extents[i]));
}

_Static_assert(WINDOW_SIZE == 64 * STORE_BLOCK, "a window's map is one word");

uint64_t window_map(const struct window *window)
{
	uint64_t map = 0;

	for (size_t i = 0; i < window->count; i++) {
		struct range live = window->extents[i].live;

		map |= UINT64_MAX >> (64 - blocks_touched(live)) << live.start / STORE_BLOCK;
	}
	return map;
}
