/* The store's behaviours, one at a time: space, tombstones, damage, failures and bad input. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/counters.h"
#include "common/fault.h"
#include "oss/format.h"
#include "oss/store/state.h"
#include "tests/unit/support_oss.h"

static int open_data_file(const struct rig *rig)
{
	SCOPED(heap) char *path = xasprintf("%s/data.0000", rig->dir);
	int fd = open(path, O_RDWR | O_CLOEXEC);

	assert_true(fd >= 0);
	return fd;
}

static uint64_t data_file_size(const struct rig *rig)
{
	SCOPED(fd) int fd = open_data_file(rig);

	return lseek(fd, 0, SEEK_END);
}

LOOP_TEST(a_thick_store_is_preallocated)
{
	struct rig rig;

	rig_format(&rig, state, 20 * MIB, false);
	assert_int_equal(data_file_size(&rig), 20 * MIB);
	assert_int_equal(rig_try_open(&rig, NULL), 0);
	assert_int_equal(rig_space(&rig).total_bytes, 20 * MIB);
	assert_int_equal(rig_space(&rig).available_bytes, 20 * MIB);
	store_close(rig.store);
	assert_int_equal(oss_format(state, &rig.label, NULL), -EEXIST);
}

LOOP_TEST(a_thin_store_grows_in_steps_up_to_its_size)
{
	struct rig rig;

	/* The last MiB is kept for stores through mappings. */
	rig_start(&rig, state, 71 * MIB);
	assert_int_equal(data_file_size(&rig), 0);
	for (uint64_t i = 0; i < 7; i++) {
		assert_int_equal(rig_fill(&rig, 1, i * 10 * MIB, 10 * MIB, 'a' + i, 1), 0);
		assert_int_equal(data_file_size(&rig), i < 6 ? 64 * MIB : 71 * MIB);
	}
	rig_reopen(&rig);
	assert_int_equal(rig_space(&rig).used_bytes, 70 * MIB);
	assert_true(rig_holds(&rig, 1, 60 * MIB, 10 * MIB, 'g'));
	store_close(rig.store);
}

LOOP_TEST(a_full_store_applies_nothing_and_a_destroy_makes_room)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 15 * MIB, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 0, 2 * MIB, 'b', 2), -ENOSPC);
	assert_true(rig_holds(&rig, 1, 0, 15 * MIB, 'a'));
	assert_int_equal(rig_fill(&rig, 2, 0, MIB, 'c', 1), 0);
	assert_int_equal(rig_fill(&rig, 3, 0, 1, 'd', 1), -ENOSPC);
	assert_int_equal(rig_destroy(&rig, 1, 3), 0);
	assert_int_equal(rig_fill(&rig, 3, 0, 15 * MIB, 'd', 1), 0);
	store_close(rig.store);
}

LOOP_TEST(a_write_leaves_the_space_that_is_kept)
{
	SCOPED(parcel) struct parcel parcel = { 0 };
	static const uint8_t data[8192];
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	parcel_add(&parcel, 1, 0, data, sizeof(data), 1);
	parcel.write.keep = 16 * MIB - STORE_BLOCK;
	assert_int_equal(store_write(rig.store, &parcel.write, NULL), -ENOSPC);
	parcel.write.keep -= STORE_BLOCK;
	assert_int_equal(store_write(rig.store, &parcel.write, NULL), 0);
	store_close(rig.store);
}

LOOP_TEST(a_write_is_spread_over_holes_if_no_run_holds_it)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	for (uint64_t id = 1; id <= 32; id++)
		assert_int_equal(rig_fill(&rig, id, 0, 512 * KIB, (int)id, 1), 0);
	for (uint64_t id = 1; id <= 32; id += 2)
		assert_int_equal(rig_destroy(&rig, id, 2), 0);
	assert_int_equal(rig_fill(&rig, 99, 100 * KIB + 1, 8 * MIB - 1, 'x', 1), 0);
	assert_true(rig_holds(&rig, 99, 100 * KIB + 1, 8 * MIB - 1, 'x'));
	for (uint64_t id = 2; id <= 32; id += 2)
		assert_true(rig_holds(&rig, id, 0, 512 * KIB, (int)id));
	store_close(rig.store);
}

LOOP_TEST(freed_blocks_wait_for_the_reads_that_began_before)
{
	struct space_reader early, late;
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	space_begin_read(&rig.store->space, &early);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'b', 2), 0);
	space_begin_read(&rig.store->space, &late);
	assert_int_equal(rig_space(&rig).available_bytes, 14 * MIB);
	space_end_read(&rig.store->space, &early);
	assert_int_equal(rig_space(&rig).available_bytes, 15 * MIB);
	space_end_read(&rig.store->space, &late);
	store_close(rig.store);
}

LOOP_TEST(tiny_appends_share_blocks_and_need_no_data_flush)
{
	uint64_t flushes = counter_values[COUNTER_oss_flushes];
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	for (uint64_t i = 0; i < 100; i++)
		assert_int_equal(rig_fill(&rig, 1, i * 100, 100, 'a', i + 1), 0);
	assert_true(rig_holds(&rig, 1, 0, 10000, 'a'));
	assert_int_equal(rig_space(&rig).used_bytes, 3 * STORE_BLOCK);
	assert_int_equal(counter_values[COUNTER_oss_flushes], flushes);
	store_close(rig.store);
}

static MAY_WAIT int fill_another(void *arg)
{
	static uint64_t id;

	return rig_fill(arg, ++id, 0, 64 * KIB, 'a', 1);
}

LOOP_TEST(concurrent_writes_share_flushes_and_commits)
{
	uint64_t flushes = counter_values[COUNTER_oss_flushes];
	uint64_t commits = counter_values[COUNTER_oss_commits];
	struct group group;
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(fault_arm("oss_before_flush=delay:50ms", NULL), 0);
	group_init(&group, 0);
	for (int i = 0; i < 32; i++)
		group_spawn(&group, fill_another, &rig);
	assert_int_equal(group_join(&group), 0);
	assert_int_equal(fault_arm("", NULL), 0);
	assert_in_range(counter_values[COUNTER_oss_flushes] - flushes, 1, 31);
	assert_in_range(counter_values[COUNTER_oss_commits] - commits, 1, 31);
	store_close(rig.store);
}

LOOP_TEST(a_cut_of_a_missing_object_refuses_older_writes)
{
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_cut(&rig, 1, 100, 5), 0);
	assert_int_equal(rig_cut(&rig, 1, 9000, 9), 0);
	assert_int_equal(rig_read(&rig, 1, 0, &byte, 1), -ENOENT);
	rig_reopen(&rig);
	assert_int_equal(rig_fill(&rig, 1, 0, 20000, 'a', 4), 0);
	assert_int_equal(rig_fill(&rig, 1, 5000, 15000, 'b', 7), 0);
	assert_true(rig_holds(&rig, 1, 0, 100, 'a'));
	assert_true(rig_holds(&rig, 1, 100, 4900, 0));
	assert_true(rig_holds(&rig, 1, 5000, 4000, 'b'));
	assert_true(rig_holds(&rig, 1, 9000, 11000, 0));
	store_close(rig.store);
}

LOOP_TEST(a_late_write_cannot_fill_a_hole_whose_tombstone_is_forgotten)
{
	const uint64_t holes = 2 * (uint64_t)OBJECT_MAX_CUTS, size = 2 * holes * STORE_BLOCK;
	struct rig rig;

	rig_start(&rig, state, 32 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, size, 'a', 1), 0);
	for (uint64_t i = 0; i < holes; i++) {
		struct range hole = { 2 * i * STORE_BLOCK, (2 * i + 1) * STORE_BLOCK };

		assert_int_equal(rig_punch(&rig, 1, hole, 2 + i), 0);
	}
	rig_reopen(&rig);
	assert_int_equal(rig_fill(&rig, 1, 0, size, 'a', 1), 0);
	for (uint64_t block = 0; block < 2 * holes; block++)
		assert_true(
			rig_holds(&rig, 1, block * STORE_BLOCK, STORE_BLOCK, block % 2 ? 'a' : 0));
	assert_int_equal(rig_space(&rig).used_bytes, size / 2);

	assert_int_equal(rig_fill(&rig, 1, 0, size, 'b', 2 + holes), 0);
	assert_true(rig_holds(&rig, 1, 0, size, 'b'));
	store_close(rig.store);
}

LOOP_TEST(malformed_punches_and_seeks_are_refused)
{
	Sheen__SeekReply reply = SHEEN__SEEK_REPLY__INIT;
	Sheen__ObjectId id = SHEEN__OBJECT_ID__INIT;
	Sheen__Seek seek = SHEEN__SEEK__INIT;
	struct rig rig;

	rig_start(&rig, state, 32 * MIB);
	assert_int_equal(rig_punch(&rig, 1, (struct range){ 2, 1 }, 1), -EINVAL);
	seek.end = 1;
	assert_int_equal(store_seek(rig.store, &seek, &reply, NULL), -EINVAL);
	seek.object = &id;
	seek.end = 0;
	assert_int_equal(store_seek(rig.store, &seek, &reply, NULL), -EINVAL);
	seek.end = UINT64_MAX;
	assert_int_equal(store_seek(rig.store, &seek, &reply, NULL), -EINVAL);
	store_close(rig.store);
}

/* Makes object 1 one of more windows than a scan takes. */
static MAY_WAIT void write_long_object(struct rig *rig)
{
	static const uint8_t data[8192] = { 1 };

	for (uint64_t window = 0; window < 1200;) {
		SCOPED(parcel) struct parcel parcel = { 0 };

		for (int i = 0; i < 4; i++, window += 2)
			parcel_add(&parcel, 1, (window + 1) * WINDOW_SIZE - 4096, data,
				   sizeof(data), 1);
		assert_int_equal(store_write(rig->store, &parcel.write, NULL), 0);
	}
}

LOOP_TEST(a_long_object_goes_in_steps_and_leaves_nothing_once_trimmed)
{
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	write_long_object(&rig);

	uint64_t before = clock_wall(), commits = counter_values[COUNTER_oss_commits];

	assert_int_equal(rig_destroy(&rig, 1, 2), 0);
	assert_true(counter_values[COUNTER_oss_commits] - commits > 2);
	assert_int_equal(rig_space(&rig).available_bytes, 16 * MIB);

	assert_int_equal(store_trim(rig.store, before), 0);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	assert_int_equal(rig_read(&rig, 1, 0, &byte, 1), -ENOENT);
	assert_int_equal(store_trim(rig.store, NEVER), 0);
	assert_int_equal(rig_count_records(&rig), 1);
	store_close(rig.store);
}

LOOP_TEST(an_interrupted_cut_hides_all_and_its_repeat_frees_it)
{
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	write_long_object(&rig);
	store_interrupt(rig.store);
	assert_int_equal(rig_cut(&rig, 1, 0, 2), -ECANCELED);
	rig_reopen(&rig);
	assert_true(rig_holds(&rig, 1, 0, 4 * MIB, 0));
	assert_int_equal(rig_cut(&rig, 1, 0, 2), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 0);
	store_close(rig.store);
}

LOOP_TEST(padding_never_reaches_the_disk)
{
	uint8_t stored[4 * STORE_BLOCK];
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 5000, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 2, 100, 5000, 'a', 1), 0);
	store_close(rig.store);

	SCOPED(fd) int fd = open_data_file(&rig);

	assert_int_equal(pread(fd, stored, sizeof(stored), 0), sizeof(stored));
	for (size_t i = 0; i < sizeof(stored); i++)
		assert_int_equal(stored[i], i < 5000 || (i >= 8292 && i < 13292) ? 'a' : 0);
}

LOOP_TEST(damage_on_the_disk_is_reported_however_it_is_read)
{
	uint8_t data[3 * STORE_BLOCK];
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, sizeof(data), 'a', 1), 0);

	SCOPED(fd) int fd = open_data_file(&rig);

	assert_int_equal(pwrite(fd, "b", 1, 5000), 1);
	assert_int_equal(fsync(fd), 0);
	assert_int_equal(rig_read(&rig, 1, 0, data, sizeof(data)), -EBADMSG);
	assert_int_equal(data[0], 0);
	assert_int_equal(rig_read(&rig, 1, 4999, data, 2), -EBADMSG);
	assert_int_equal(rig_fill(&rig, 1, 4100, 10, 'c', 2), 0);
	assert_int_equal(rig_read(&rig, 1, 4096, data, 4096), -EBADMSG);
	assert_true(rig_holds(&rig, 1, 8192, 4096, 'a'));
	assert_int_equal(rig_fill(&rig, 1, 4096, 4096, 'a', 3), 0);
	assert_true(rig_holds(&rig, 1, 0, sizeof(data), 'a'));
	store_close(rig.store);
}

LOOP_TEST(a_malformed_window_is_damage_and_not_a_hole)
{
	static const uint8_t extent_with_no_checksums[] = { 0x08, 1, 0x12, 2, 0x10, 100 };
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 100, 'a', 1), 0);
	rig_put_record(&rig, key_of_window((struct object_id){ .id = 1 }, 0),
		       extent_with_no_checksums, sizeof(extent_with_no_checksums));
	assert_int_equal(rig_read(&rig, 1, 0, &byte, 1), -EBADMSG);
	store_close(rig.store);
}

static const uint8_t malformed_record[] = { 0x08, 1, 0x12, 100 };

LOOP_TEST(a_damaged_window_fails_only_what_needs_it)
{
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 100 * MIB, 5000, 'a', 1), 0);
	rig_put_record(&rig, key_of_window((struct object_id){ .id = 1 }, 1), malformed_record,
		       sizeof(malformed_record));

	uint64_t used = rig_space(&rig).used_bytes;

	assert_int_equal(rig_fill(&rig, 1, 300 * KIB, 8192, 'b', 2), -EUCLEAN);
	assert_int_equal(rig_fill(&rig, 1, 300 * KIB, 10, 'b', 3), -EUCLEAN);
	assert_int_equal(rig_space(&rig).used_bytes, used);
	assert_int_equal(rig_read(&rig, 1, 400 * KIB, &byte, 1), -EBADMSG);
	assert_int_equal(rig_fill(&rig, 1, 0, 8192, 'b', 4), 0);
	assert_true(rig_holds(&rig, 1, 0, 8192, 'b'));
	assert_true(rig_holds(&rig, 1, 512 * KIB, 8192, 'a'));

	assert_int_equal(rig_destroy(&rig, 1, 5), 0);
	assert_int_equal(rig_space(&rig).used_bytes, 256 * KIB);
	assert_false(store_has_failed(rig.store));
	store_close(rig.store);
}

LOOP_TEST(an_object_with_a_damaged_record_stays_unreadable_until_it_is_destroyed)
{
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, 8192, 'a', 1), 0);
	rig_put_record(&rig, key_of_object((struct object_id){ .id = 1 }), malformed_record,
		       sizeof(malformed_record));
	assert_int_equal(rig_fill(&rig, 1, 0, 5000, 'b', 2), -EUCLEAN);
	assert_int_equal(rig_read(&rig, 1, 6000, &byte, 1), -EBADMSG);
	assert_int_equal(rig_cut(&rig, 1, 7000, 3), 0);
	assert_int_equal(rig_read(&rig, 1, 6000, &byte, 1), -EBADMSG);
	assert_int_equal(rig_fill(&rig, 2, 0, 5000, 'c', 4), 0);
	assert_true(rig_holds(&rig, 2, 0, 5000, 'c'));
	assert_int_equal(rig_destroy(&rig, 1, 5), 0);
	assert_int_equal(rig_read(&rig, 1, 6000, &byte, 1), -ENOENT);
	store_close(rig.store);
}

LOOP_TEST(an_audit_finds_blocks_that_no_extent_uses)
{
	static const uint8_t empty_window[] = { 0x08, 1 };
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	assert_int_equal(rig_fill(&rig, 1, 5000, 10, 'b', 2), 0);

	SCOPED(message) Sheen__ListObjectsReply *sound = rig_audit(&rig);

	assert_true(sound->audit->same_blocks);
	assert_int_equal(sound->audit->used_blocks, 257);
	assert_int_equal(sound->audit->miscounted_objects, 0);
	rig_put_record(&rig, key_of_window((struct object_id){ .id = 1 }, 2), empty_window,
		       sizeof(empty_window));

	SCOPED(message) Sheen__ListObjectsReply *leaky = rig_audit(&rig);

	assert_false(leaky->audit->same_blocks);
	assert_int_equal(leaky->audit->mapped_blocks - leaky->audit->used_blocks, 64);
	assert_int_equal(leaky->audit->miscounted_objects, 1);
	store_close(rig.store);
}

LOOP_TEST(a_bad_write_applies_nothing)
{
	SCOPED(parcel) struct parcel parcel = { 0 };
	Sheen__WritePiece *piece = &parcel.pieces[1];
	static const uint8_t data[5000];
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	parcel_add(&parcel, 1, 0, data, sizeof(data), 1);
	parcel_add(&parcel, 2, 0, data, sizeof(data), 1);

	const Sheen__WritePiece sound = *piece;
	Sheen__WritePiece flawed[] = { sound, sound, sound, sound, sound, sound, sound };

	flawed[0].object = NULL;
	flawed[1].version = NULL;
	flawed[2].n_checksums--;
	flawed[3].length++;
	flawed[4].length--;
	flawed[5].length = 0;
	flawed[6].offset = round_down(UINT64_MAX, STORE_BLOCK);
	for (size_t i = 0; i < ARRAY_SIZE(flawed); i++) {
		*piece = flawed[i];
		assert_int_equal(store_write(rig.store, &parcel.write, NULL), -EINVAL);
	}
	*piece = sound;
	piece->checksums[1] ^= 1;
	assert_int_equal(store_write(rig.store, &parcel.write, NULL), -EBADMSG);
	assert_int_equal(rig_space(&rig).used_files, 0);
	assert_int_equal(rig_space(&rig).available_bytes, 16 * MIB);
	store_close(rig.store);
}

LOOP_TEST(one_disk_error_ends_service_and_loses_nothing_acknowledged)
{
	static const char *const faults[] = { "oss_before_write=errorx1",
					      "oss_before_flush=errorx1",
					      "oss_before_commit=errorx1" };
	struct rig rig;
	uint8_t byte;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++) {
		assert_int_equal(fault_arm(faults[i], NULL), 0);
		assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'b', 2), -EIO);
		assert_true(store_has_failed(rig.store));
		assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'b', 2), -EIO);
		assert_int_equal(rig_cut(&rig, 1, 0, 2), -EIO);
		assert_int_equal(rig_read(&rig, 1, 0, &byte, 1), -EIO);
		rig_reopen(&rig);
		assert_true(rig_holds(&rig, 1, 0, MIB, 'a'));
		assert_int_equal(rig_space(&rig).available_bytes, 15 * MIB);
	}
	assert_int_equal(fault_arm("", NULL), 0);
	store_close(rig.store);
}

LOOP_TEST(a_newer_format_is_refused)
{
	static const uint8_t newer[] = { 0x08, RECORD_FORMAT + 1 };
	struct error error;
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	rig_put_record(&rig, key_of_store(), newer, sizeof(newer));
	store_close(rig.store);
	assert_int_equal(rig_try_open(&rig, &error), -EPROTONOSUPPORT);
	assert_contains(error.text, "newer");
}

LOOP_TEST(another_targets_label_is_refused)
{
	struct rig rig;

	rig_format(&rig, state, 16 * MIB, true);
	rig.uuid[0] ^= 1;
	assert_int_equal(rig_try_open(&rig, NULL), -EXDEV);
}

LOOP_TEST(a_data_file_that_was_cut_short_is_refused)
{
	struct error error;
	struct rig rig;

	rig_start(&rig, state, 16 * MIB);
	assert_int_equal(rig_fill(&rig, 1, 0, MIB, 'a', 1), 0);
	store_close(rig.store);

	SCOPED(fd) int fd = open_data_file(&rig);

	assert_int_equal(ftruncate(fd, MIB - 1), 0);
	assert_int_equal(rig_try_open(&rig, &error), -EUCLEAN);
	assert_contains(error.text, "cut short");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(a_thick_store_is_preallocated),
		support_test_in_dir(a_thin_store_grows_in_steps_up_to_its_size),
		support_test_in_dir(a_full_store_applies_nothing_and_a_destroy_makes_room),
		support_test_in_dir(a_write_leaves_the_space_that_is_kept),
		support_test_in_dir(a_write_is_spread_over_holes_if_no_run_holds_it),
		support_test_in_dir(freed_blocks_wait_for_the_reads_that_began_before),
		support_test_in_dir(tiny_appends_share_blocks_and_need_no_data_flush),
		support_test_in_dir(concurrent_writes_share_flushes_and_commits),
		support_test_in_dir(a_cut_of_a_missing_object_refuses_older_writes),
		support_test_in_dir(a_late_write_cannot_fill_a_hole_whose_tombstone_is_forgotten),
		support_test_in_dir(malformed_punches_and_seeks_are_refused),
		support_test_in_dir(a_long_object_goes_in_steps_and_leaves_nothing_once_trimmed),
		support_test_in_dir(an_interrupted_cut_hides_all_and_its_repeat_frees_it),
		support_test_in_dir(padding_never_reaches_the_disk),
		support_test_in_dir(damage_on_the_disk_is_reported_however_it_is_read),
		support_test_in_dir(a_malformed_window_is_damage_and_not_a_hole),
		support_test_in_dir(a_damaged_window_fails_only_what_needs_it),
		support_test_in_dir(
			an_object_with_a_damaged_record_stays_unreadable_until_it_is_destroyed),
		support_test_in_dir(an_audit_finds_blocks_that_no_extent_uses),
		support_test_in_dir(a_bad_write_applies_nothing),
		support_test_in_dir(one_disk_error_ends_service_and_loses_nothing_acknowledged),
		support_test_in_dir(a_newer_format_is_refused),
		support_test_in_dir(another_targets_label_is_refused),
		support_test_in_dir(a_data_file_that_was_cut_short_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
