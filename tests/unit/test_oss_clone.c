/* Objects that share extents: space, repeats, races with destroys, crashes and damage. */
#include "common/counters.h"
#include "oss/store/shares.h"
#include "proto/ops.h"
#include "tests/unit/support_oss.h"

/* More than two batches of a clone take. */
#define LONG_WINDOWS 2200
#define FINAL 1000

static const uint8_t malformed_record[] = { 0x08, 1, 0x12, 100 };

static uint64_t commits(void)
{
	return counter_values[COUNTER_oss_commits];
}

static MAY_WAIT void damage(struct rig *rig, struct index_key key)
{
	rig_put_record(rig, key, malformed_record, sizeof(malformed_record));
}

static MAY_WAIT int read_byte(struct rig *rig, uint64_t object, uint64_t offset)
{
	uint8_t byte;

	return rig_read(rig, object, offset, &byte, 1);
}

static MAY_WAIT int map(struct rig *rig, uint64_t object, Sheen__MapReply **reply)
{
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	Sheen__Map request = SHEEN__MAP__INIT;

	id.id = object;
	request.object = &id;
	return store_map(rig->store, &request, reply, NULL);
}

/* Destroys objects 1 to @last, after which nothing may be left. */
static MAY_WAIT void clear(struct rig *rig, uint64_t last)
{
	for (uint64_t id = 1; id <= last; id++)
		assert_int_equal(rig_destroy(rig, id, FINAL), 0);
	rig_assert_empty(rig);
}

static MAY_WAIT void finish(struct rig *rig, uint64_t last)
{
	clear(rig, last);
	store_close(rig->store);
}

/* Gives object 1 a block on each side of every other edge between windows. */
static MAY_WAIT void write_long(struct rig *rig)
{
	uint8_t data[2 * STORE_BLOCK];

	memset(data, 'a', sizeof(data));
	for (uint64_t window = 0; window < LONG_WINDOWS;) {
		SCOPED(parcel) struct parcel parcel = { 0 };

		for (int i = 0; i < 4; i++, window += 2)
			parcel_add(&parcel, 1, (window + 1) * WINDOW_SIZE - STORE_BLOCK, data,
				   sizeof(data), 1);
		assert_int_equal(store_write(rig->store, &parcel.write, NULL), 0);
	}
}

static MAY_WAIT void assert_long(struct rig *rig, uint64_t object)
{
	assert_int_equal(rig_blocks(rig, object), LONG_WINDOWS);
	for (uint64_t window = 1; window < LONG_WINDOWS; window += 14)
		assert_true(rig_holds(rig, object, window * WINDOW_SIZE - STORE_BLOCK,
				      2 * STORE_BLOCK, 'a'));
}

/* Leaves object 2 a copy of a long object 1, with one batch done. */
static MAY_WAIT void start_unfinished(struct rig *rig, const char *dir)
{
	rig_start(rig, dir, 32 * MIB);
	write_long(rig);
	rig_crash_at(3);
	assert_int_equal(rig_clone(rig, 2, 1), -EIO);
	assert_true(rig_recover(rig));
	assert_in_range(rig_blocks(rig, 2), 1, LONG_WINDOWS - 1);
}

struct call {
	Sheen__CutPiece pieces[OPS_MAX_PIECES], *listed[OPS_MAX_PIECES];
	Sheen__ObjectId ids[OPS_MAX_PIECES];
	size_t count;
};

/* With no source it is a destroy. */
static void call_add(struct call *call, uint64_t object, uint64_t source)
{
	Sheen__CutPiece *piece = call->listed[call->count] = &call->pieces[call->count];

	sheen__cut_piece__init(piece);
	sheen__object_id__init(piece->object = &call->ids[call->count++]);
	piece->object->id = object;
	piece->source = source;
	piece->destroy = !source;
}

LOOP_TEST(a_clone_needs_no_space_and_blocks_go_with_their_last_user)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 16 * MIB - STORE_BLOCK, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 16 * MIB, 10, 'b', 1), 0);
	assert_int_equal(rig_space(&rig).available_bytes, 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 16 * MIB);
	assert_int_equal(rig_space(&rig).used_files, 2);

	assert_int_equal(rig_cut(&rig, 2, 12 * MIB, 2), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 16 * MIB);
	assert_true(rig_holds(&rig, 1, 16 * MIB, 10, 'b'));
	assert_int_equal(rig_destroy(&rig, 1, 2), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 12 * MIB);
	assert_int_equal(rig_fill(&rig, 3, 0, 4 * MIB, 'c', 1), 0);
	assert_true(rig_holds(&rig, 2, 0, 12 * MIB, 'a'));
	assert_int_equal(rig.store->totals.extra_uses, 0);
	finish(&rig, 3);
}

LOOP_TEST(a_copy_has_the_origins_and_the_floor_of_its_source)
{
	SCOPED(message) Sheen__MapReply *ours = NULL;
	SCOPED(message) Sheen__MapReply *theirs = NULL;
	SCOPED(parcel) struct parcel parcel = { 0 };
	Sheen__Version origin = rig_version(3);
	static const uint8_t data[9000];
	struct rig rig;
	size_t sizes[2];

	rig_start(&rig, state, 16 * MIB);
	parcel_add(&parcel, 1, 5, data, sizeof(data), 9);
	parcel.pieces[0].origin = &origin;
	assert_int_equal(store_write(rig.store, &parcel.write, NULL), 0);
	for (uint64_t i = 0; i <= OBJECT_MAX_CUTS; i++)
		assert_int_equal(rig_punch(&rig, 1, (struct range){ 9 * i, 9 * i + 1 }, 10 + i), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(map(&rig, 1, &theirs), 0);
	assert_int_equal(map(&rig, 2, &ours), 0);
	assert_int_equal(ours->runs->at[0]->origin->counter, 3);
	assert_false(version_is_zero(version_from(ours->floor)));

	SCOPED(heap) void *our_bytes = message_pack(&ours->base, &sizes[0]);
	SCOPED(heap) void *their_bytes = message_pack(&theirs->base, &sizes[1]);

	assert_int_equal(sizes[0], sizes[1]);
	assert_memory_equal(our_bytes, their_bytes, sizes[0]);
	finish(&rig, 2);
}

LOOP_TEST(hundreds_of_copies_of_copies_share_one_commit)
{
	struct call call = { 0 };
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 9000, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 9000, 10, 'a', 1), 0);
	for (uint64_t id = 1; id <= OPS_MAX_PIECES; id++)
		call_add(&call, id + 1, id);

	uint64_t before = commits();

	assert_int_equal(store_cut(rig.store, call.listed, call.count, NULL), 0);
	assert_int_equal(commits() - before, 1);
	rig_assert_sound(&rig);
	for (uint64_t id = 1; id <= OPS_MAX_PIECES; id++) {
		assert_int_equal(rig_destroy(&rig, id, 2), 0);
		assert_int_equal(rig_space(&rig).used_bytes, 4 * STORE_BLOCK);
	}
	assert_true(rig_holds(&rig, OPS_MAX_PIECES + 1, 0, 9010, 'a'));
	finish(&rig, OPS_MAX_PIECES + 1);
}

LOOP_TEST(the_pieces_of_a_call_take_effect_in_order)
{
	struct call call = { 0 };
	struct rig rig;

	start_unfinished(&rig, state);
	call_add(&call, 3, 2);
	call_add(&call, 1, 0);
	call_add(&call, 4, 3);
	call_add(&call, 3, 0);
	call_add(&call, 5, 3);
	assert_int_equal(store_cut(rig.store, call.listed, call.count, NULL), 0);
	assert_long(&rig, 2);
	assert_long(&rig, 4);
	assert_int_equal(read_byte(&rig, 5, 0), -ENOENT);
	finish(&rig, 5);
}

LOOP_TEST(a_missing_source_gives_a_missing_copy_that_can_be_written)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 0, 9000, 'a', 1), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(read_byte(&rig, 2, 0), -ENOENT);

	assert_int_equal(rig_destroy(&rig, 1, FINAL), 0);
	assert_int_equal(rig_clone(&rig, 3, 1), 0);
	assert_int_equal(read_byte(&rig, 3, 0), -ENOENT);
	assert_int_equal(rig_fill(&rig, 3, 0, 9000, 'b', 2), 0);
	assert_true(rig_holds(&rig, 3, 0, 9000, 'b'));
	assert_int_equal(rig_clone(&rig, 4, 4), -EINVAL);
	assert_int_equal(rig_clone(&rig, 0, 3), -EINVAL);
	finish(&rig, 3);
}

LOOP_TEST(a_late_repeat_cannot_bring_back_a_copy_even_after_a_trim)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 9000, 'a', 1), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(rig_destroy(&rig, 2, 2), 0);
	assert_int_equal(store_trim(rig.store, NEVER), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(read_byte(&rig, 2, 0), -ENOENT);
	finish(&rig, 1);
}

LOOP_TEST(what_an_unfinished_cut_hides_is_not_copied)
{
	struct rig rig;

	rig_start(&rig, state, 32 * MIB);
	write_long(&rig);
	rig_crash_at(1);
	assert_int_equal(rig_cut(&rig, 1, WINDOW_SIZE, 2), -EIO);
	assert_true(rig_recover(&rig));
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(rig_blocks(&rig, 2), 1);
	finish(&rig, 2);
}

LOOP_TEST(an_unfinished_copy_gives_errors_and_for_good_once_its_source_is_gone)
{
	Sheen__SeekReply found = SHEEN__SEEK_REPLY__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	Sheen__Seek seek = SHEEN__SEEK__INIT;
	Sheen__MapReply *runs;
	struct rig rig;

	id.id = 2;
	seek.object = &id;
	seek.end = GIB;
	start_unfinished(&rig, state);
	for (int pass = 0; pass < 2; pass++) {
		assert_int_equal(read_byte(&rig, 2, 0), -EBADMSG);
		assert_int_equal(read_byte(&rig, 2, TIB), -EBADMSG);
		assert_int_equal(map(&rig, 2, &runs), -EUCLEAN);
		assert_int_equal(store_seek(rig.store, &seek, &found, NULL), -EIO);
		assert_int_equal(rig_fill(&rig, 2, GIB, 9000, 'b', 2), -EUCLEAN);
		assert_int_equal(rig_destroy(&rig, 1, 2), 0);
		assert_int_equal(rig_clone(&rig, 2, 1), 0);
		rig_assert_sound(&rig);
	}
	assert_int_equal(rig_clone(&rig, 3, 2), 0);
	assert_int_equal(read_byte(&rig, 3, 0), -EBADMSG);
	finish(&rig, 3);
}

LOOP_TEST(a_source_that_was_destroyed_and_written_again_completes_no_copy)
{
	struct rig rig;

	start_unfinished(&rig, state);
	assert_int_equal(rig_destroy(&rig, 1, 2), 0);
	assert_int_equal(rig_fill(&rig, 1, 0, 9000, 'b', 3), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(read_byte(&rig, 2, 0), -EBADMSG);
	finish(&rig, 2);
}

LOOP_TEST(a_copy_that_is_destroyed_half_way_stays_missing)
{
	struct rig rig;

	start_unfinished(&rig, state);
	assert_int_equal(rig_destroy(&rig, 2, 2), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(read_byte(&rig, 2, 0), -ENOENT);
	assert_int_equal(rig.store->totals.extra_uses, 0);
	finish(&rig, 1);
}

struct race {
	struct rig *rig;
	uint64_t victim; /* 0: a write comes instead of a destroy */
	uint64_t commits_waited;
	bool answered;
};

static MAY_WAIT int run_clone(void *arg)
{
	struct race *race = arg;
	int err = rig_clone(race->rig, 2, 1);

	race->answered = true;
	return err;
}

static MAY_WAIT int run_rival(void *arg)
{
	struct race *race = arg;

	while (!race->answered && !rig_blocks(race->rig, 2))
		fiber_sleep(10 * USEC);

	uint64_t before = commits();
	int err = race->victim ? rig_destroy(race->rig, race->victim, FINAL)
			       : rig_fill(race->rig, 3, 0, 1, 'c', 1);

	race->commits_waited = commits() - before;
	return err;
}

/* Runs a clone thrice at once, and the rival as soon as the copy has blocks. */
static MAY_WAIT int run_race(struct race *race)
{
	struct group group;

	race->answered = false;
	group_init(&group, 0);
	for (int i = 0; i < 3; i++)
		group_spawn(&group, run_clone, race);
	group_spawn(&group, run_rival, race);
	return group_join(&group);
}

/* Whether it is whole. It may also be missing or give errors, but never holes. */
static MAY_WAIT bool check_copy(struct rig *rig)
{
	bool whole = !read_byte(rig, 2, 0);

	if (whole)
		assert_long(rig, 2);
	rig_assert_sound(rig);
	return whole;
}

static MAY_WAIT void crash_at_every_step(const char *dir, uint64_t victim)
{
	struct rig rig;
	struct race race = { .rig = &rig, .victim = victim };
	uint64_t step = 0;

	rig_start(&rig, dir, 32 * MIB);
	for (bool crashed = true; crashed; step++) {
		write_long(&rig);
		rig_crash_at(step);

		int err = run_race(&race);

		crashed = rig_recover(&rig);
		assert_int_equal(err, crashed ? -EIO : 0);
		check_copy(&rig);
		assert_int_equal(run_race(&race), 0);

		bool whole = check_copy(&rig);

		if (!victim)
			assert_true(whole);
		if (victim == 2)
			assert_int_equal(rig_blocks(&rig, 2), 0);
		if (victim != 1)
			assert_long(&rig, 1);
		clear(&rig, 3);
	}
	assert_true(step > 4);
	store_close(rig.store);
}

LOOP_TEST(a_long_clone_resumes_after_a_crash_at_any_step)
{
	crash_at_every_step(state, 0);
}

LOOP_TEST(nothing_leaks_if_the_source_is_destroyed_in_a_clone_that_crashes)
{
	crash_at_every_step(state, 1);
}

LOOP_TEST(nothing_leaks_if_the_copy_is_destroyed_in_a_clone_that_crashes)
{
	crash_at_every_step(state, 2);
}

LOOP_TEST(a_write_waits_for_one_batch_of_a_long_clone)
{
	struct rig rig;
	struct race race = { .rig = &rig };

	rig_start(&rig, state, 32 * MIB);
	write_long(&rig);

	uint64_t before = commits();

	assert_int_equal(run_race(&race), 0);
	assert_in_range(race.commits_waited, 1, 3);
	assert_true(commits() - before > 3);
	finish(&rig, 3);
}

LOOP_TEST(a_damaged_window_is_damaged_in_every_copy)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, WINDOW_SIZE, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, GIB, WINDOW_SIZE, 'a', 1), 0);
	damage(&rig, key_of_window((struct object_id){ .id = 1 }, 1));
	for (uint64_t id = 2; id <= 3; id++) {
		assert_int_equal(rig_clone(&rig, id, id - 1), 0);
		assert_int_equal(rig_fill(&rig, id, WINDOW_SIZE, 9000, 'b', 2), -EUCLEAN);
		assert_int_equal(read_byte(&rig, id, WINDOW_SIZE), -EBADMSG);
		assert_true(rig_holds(&rig, id, 0, WINDOW_SIZE, 'a'));
		assert_true(rig_holds(&rig, id, GIB, WINDOW_SIZE, 'a'));
	}
	for (uint64_t id = 1; id <= 3; id++)
		assert_int_equal(rig_destroy(&rig, id, FINAL), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 0);
	assert_int_equal(store_trim(rig.store, NEVER), 0);
	/* The totals, and the window that was damaged in the first place. */
	assert_int_equal(rig_count_records(&rig), 2);
	store_close(rig.store);
}

LOOP_TEST(damage_that_hides_the_rest_of_a_vast_source_ends_its_clone)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 1000 * TIB, 9000, 'a', 1), 0);
	/* No scan gets past a key of the wrong size. */
	damage(&rig,
	       key_append(key_of_window((struct object_id){ .id = 1 }, TIB / WINDOW_SIZE), 0, 1));
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(read_byte(&rig, 2, 1000 * TIB), -EBADMSG);
	store_close(rig.store);
}

LOOP_TEST(a_source_with_a_damaged_record_gives_a_copy_that_cannot_be_read)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	damage(&rig, key_of_object((struct object_id){ .id = 1 }));
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	assert_int_equal(rig_cut(&rig, 2, 100, 2), 0);
	assert_int_equal(read_byte(&rig, 2, 0), -EBADMSG);
	finish(&rig, 2);
}

LOOP_TEST(blocks_whose_counts_are_damaged_are_never_freed)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	damage(&rig, key_of_shares(0));
	assert_int_equal(rig_destroy(&rig, 1, 2), 0);
	assert_int_equal(rig_clone(&rig, 3, 2), 0);
	assert_int_equal(rig_clone(&rig, 4, 2), 0);
	assert_int_equal(rig_destroy(&rig, 2, 2), 0);
	assert_int_equal(rig_destroy(&rig, 3, 2), 0);
	assert_int_equal(rig_fill(&rig, 5, 0, 15 * MIB, 'b', 1), 0);
	assert_true(rig_holds(&rig, 4, 0, MIB, 'a'));
	store_close(rig.store);
}

static MAY_WAIT void assert_blocks_differ(struct rig *rig)
{
	SCOPED(message) Sheen__ListObjectsReply *reply = rig_audit(rig);

	assert_false(reply->audit->unreadable);
	assert_false(reply->audit->same_blocks);
}

/* Of the first two blocks. */
static MAY_WAIT void put_counts(struct rig *rig, uint32_t first, uint32_t second)
{
	Sheen__ShareRecord record = SHEEN__SHARE_RECORD__INIT;
	uint32_t lengths[] = { 1, 1, SHARES_STRETCH - 2 }, extra_uses[] = { first, second, 0 };
	size_t size;

	record.lengths = lengths;
	record.extra_uses = extra_uses;
	record.n_lengths = record.n_extra_uses = ARRAY_SIZE(lengths);

	SCOPED(heap) void *value = record_pack(&record.base, &size);

	rig_put_record(rig, key_of_shares(0), value, size);
}

LOOP_TEST(an_audit_finds_wrong_counts_and_shared_blocks_that_are_free)
{
	static const uint8_t empty_window[] = { 0x08, 1 };
	uint8_t empty_group[5 + ALLOCATOR_GROUP_BLOCKS / 8] = { 0x08, 1, 0x12, 0x80, 0x10 };
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 2 * STORE_BLOCK, 'a', 1), 0);
	assert_int_equal(rig_clone(&rig, 2, 1), 0);
	put_counts(&rig, 2, 0);
	assert_blocks_differ(&rig);
	put_counts(&rig, 1, 1);
	rig_assert_sound(&rig);

	rig_put_record(&rig, key_of_window((struct object_id){ .id = 1 }, 0), empty_window,
		       sizeof(empty_window));
	rig_put_record(&rig, key_of_group(0), empty_group, sizeof(empty_group));
	assert_blocks_differ(&rig);
	store_close(rig.store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(a_clone_needs_no_space_and_blocks_go_with_their_last_user),
		support_test_in_dir(a_copy_has_the_origins_and_the_floor_of_its_source),
		support_test_in_dir(hundreds_of_copies_of_copies_share_one_commit),
		support_test_in_dir(the_pieces_of_a_call_take_effect_in_order),
		support_test_in_dir(a_missing_source_gives_a_missing_copy_that_can_be_written),
		support_test_in_dir(a_late_repeat_cannot_bring_back_a_copy_even_after_a_trim),
		support_test_in_dir(what_an_unfinished_cut_hides_is_not_copied),
		support_test_in_dir(
			an_unfinished_copy_gives_errors_and_for_good_once_its_source_is_gone),
		support_test_in_dir(
			a_source_that_was_destroyed_and_written_again_completes_no_copy),
		support_test_in_dir(a_copy_that_is_destroyed_half_way_stays_missing),
		support_test_in_dir(a_long_clone_resumes_after_a_crash_at_any_step),
		support_test_in_dir(
			nothing_leaks_if_the_source_is_destroyed_in_a_clone_that_crashes),
		support_test_in_dir(nothing_leaks_if_the_copy_is_destroyed_in_a_clone_that_crashes),
		support_test_in_dir(a_write_waits_for_one_batch_of_a_long_clone),
		support_test_in_dir(a_damaged_window_is_damaged_in_every_copy),
		support_test_in_dir(damage_that_hides_the_rest_of_a_vast_source_ends_its_clone),
		support_test_in_dir(
			a_source_with_a_damaged_record_gives_a_copy_that_cannot_be_read),
		support_test_in_dir(blocks_whose_counts_are_damaged_are_never_freed),
		support_test_in_dir(an_audit_finds_wrong_counts_and_shared_blocks_that_are_free),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
