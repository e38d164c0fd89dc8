#include <glob.h>
#include <unistd.h>

#include "common/fault.h"
#include "common/kv.h"
#include "common/text.h"
#include "tests/unit/support_common.h"

#define LOG_HEADER_SIZE 7
#define LOG_LENGTH_AT 4
#define EMPTY_BATCH_SIZE (LOG_HEADER_SIZE + 12)

static struct slice text(const char *string)
{
	return (struct slice){ string, strlen(string) };
}

static struct kv *open_store(const char *dir, bool create)
{
	struct kv *kv = NULL;
	struct error error;

	if (kv_open(&kv, dir, create, MIB, &error))
		fail_msg("%s", error.text);
	return kv;
}

/* A NULL @value deletes. */
static MAY_WAIT void put(struct kv *kv, const char *key, const char *value)
{
	struct kv_batch *batch = kv_batch_new();

	kv_batch_put(batch, text(key), text("overridden"));
	if (value)
		kv_batch_put(batch, text(key), text(value));
	else
		kv_batch_delete(batch, text(key));
	assert_int_equal(kv_commit(kv, batch), 0);
	kv_batch_free(batch);
}

static MAY_WAIT void assert_holds(struct kv *kv, const char *key, const char *expected)
{
	SCOPED(heap) void *value = NULL;
	size_t size = 0;

	assert_int_equal(kv_get(kv, text(key), &value, &size), expected ? 0 : -ENOENT);
	if (expected) {
		assert_int_equal(size, strlen(expected));
		assert_memory_equal(value, expected, size);
	}
}

LOOP_TEST(commits_are_read_from_memory_and_from_a_cold_disk)
{
	struct kv *kv = open_store(state, true);

	put(kv, "a", "1");
	put(kv, "empty", "");
	put(kv, "gone", "2");
	put(kv, "gone", NULL);
	for (int opening = 0; opening < 3; opening++) {
		assert_holds(kv, "a", "1");
		assert_holds(kv, "empty", "");
		assert_holds(kv, "gone", NULL);
		assert_true(kv_disk_bytes(kv) > 0);
		kv_close(kv);
		kv = open_store(state, false);
	}
	kv_close(kv);
}

#define MANY_KEYS 20000

static struct short_text numbered(int number)
{
	struct short_text name;

	snprintf(name.text, sizeof(name.text), "%030d", number);
	return name;
}

/* Generation N rewrites every Nth key. */
static MAY_WAIT void write_generation(struct kv *kv, int generation)
{
	struct kv_batch *batch = kv_batch_new();

	for (int i = 0; i < MANY_KEYS; i += generation)
		kv_batch_put(batch, text(numbered(i).text), text(numbered(generation).text));
	assert_int_equal(kv_commit(kv, batch), 0);
	kv_batch_free(batch);
}

LOOP_TEST(a_cached_old_value_never_hides_a_new_one_on_disk)
{
	uint64_t seed = support_seed();
	struct kv *kv = open_store(state, true);

	/* Each opening turns the log into a table of its own. */
	for (int generation = 1; generation <= 2; generation++) {
		write_generation(kv, generation);
		kv_close(kv);
		kv = open_store(state, false);
	}
	for (int round = 0; round < 5000; round++) {
		int i = (int)support_random_below(&seed, MANY_KEYS);

		assert_holds(kv, numbered(i).text, numbered(i % 2 ? 1 : 2).text);
	}
	kv_close(kv);
}

struct visits {
	char keys[8];
	int verdict_at_c;
};

static int visit(void *arg, struct slice key, struct slice value)
{
	struct visits *visits = arg;
	char letter = *(const char *)key.data;

	visits->keys[strlen(visits->keys)] = letter;
	return letter == 'c' ? visits->verdict_at_c : 0;
}

static MAY_WAIT void assert_scan(struct kv *kv, const char *from, const char *to, int verdict_at_c,
				 const char *keys)
{
	struct visits visits = { .verdict_at_c = verdict_at_c };

	assert_int_equal(kv_scan(kv, text(from), text(to), visit, &visits),
			 verdict_at_c < 0 ? verdict_at_c : 0);
	assert_string_equal(visits.keys, keys);
}

LOOP_TEST(a_scan_keeps_to_its_range_and_stops_when_told)
{
	struct kv *kv = open_store(state, true);

	for (const char *key = "edcba"; *key; key++)
		put(kv, (char[]){ *key, '\0' }, "value");
	assert_scan(kv, "b", "e", 0, "bcd");
	assert_scan(kv, "b", "b", 0, "");
	assert_scan(kv, "", "z", 1, "abc");
	assert_scan(kv, "b", "z", -EDOM, "bc");
	kv_close(kv);
}

static void a_store_is_neither_made_nor_replaced_by_accident(void **dir)
{
	struct kv *kv;

	assert_int_equal(kv_open(&kv, *dir, false, MIB, NULL), -ENOENT);
	assert_int_equal(count_entries(*dir), 0);
	kv_close(open_store(*dir, true));
	assert_int_equal(kv_open(&kv, *dir, true, MIB, NULL), -EEXIST);
}

static struct path only_file(const char *dir, const char *pattern)
{
	struct path path;
	glob_t found;

	assert_int_equal(glob(path_in(dir, pattern).text, 0, NULL, &found), 0);
	assert_int_equal(found.gl_pathc, 1);
	snprintf(path.text, sizeof(path.text), "%s", found.gl_pathv[0]);
	globfree(&found);
	return path;
}

/* Leaves three commits of one size in the store's log, and the empty one of a clean stop. */
static struct path fill_log_and_close(const char *dir, const char *value)
{
	struct kv *kv = open_store(dir, true);

	put(kv, "a", value);
	put(kv, "b", value);
	put(kv, "c", value);
	kv_close(kv);
	return only_file(dir, "*.log");
}

/* The same, as a crash leaves it. */
static struct path fill_log(const char *dir, const char *value)
{
	struct path log = fill_log_and_close(dir, value);
	struct stat status;

	assert_int_equal(stat(log.text, &status), 0);
	assert_int_equal(truncate(log.text, status.st_size - EMPTY_BATCH_SIZE), 0);
	return log;
}

static void a_torn_tail_loses_only_the_last_commit(void **dir)
{
	/* Large enough for the log to span blocks. */
	SCOPED(heap) char *value = xasprintf("%20000s", "value");
	const off_t cuts[] = { 1, 10000, 20030 };

	for (size_t i = 0; i < ARRAY_SIZE(cuts); i++) {
		struct path store = path_in(*dir, (char[]){ (char)('a' + i), '\0' });
		struct path log = fill_log(store.text, value);
		struct stat status;

		assert_int_equal(stat(log.text, &status), 0);
		assert_int_equal(truncate(log.text, status.st_size - cuts[i]), 0);
		struct kv *kv = open_store(store.text, false);
		assert_holds(kv, "b", value);
		assert_holds(kv, "c", NULL);
		kv_close(kv);
	}
}

static void assert_refused_with(const char *dir, const char *log, const void *bytes, size_t size)
{
	struct error error;
	struct kv *kv;

	write_file(log, bytes, size);
	assert_int_equal(kv_open(&kv, dir, false, MIB, &error), -EUCLEAN);
	assert_contains(error.text, "damaged");
}

static void damage_to_any_field_of_the_log_refuses_to_open(void **dir)
{
	struct path log = fill_log(*dir, "value");
	size_t size;
	SCOPED(heap) char *bytes = read_file(log.text, &size);

	for (size_t record = size / 3; record < size; record += size / 3) {
		for (size_t at = record; at <= record + LOG_HEADER_SIZE; at++) {
			bytes[at] ^= 0x40;
			assert_refused_with(*dir, log.text, bytes, size);
			bytes[at] ^= 0x40;
		}
	}

	write_file(log.text, bytes, size);
	struct kv *kv = open_store(*dir, false);
	assert_holds(kv, "c", "value");
	kv_close(kv);
}

static void a_wiped_header_is_not_taken_for_the_end_of_the_log(void **dir)
{
	struct path log = fill_log(*dir, "value");
	size_t size;
	SCOPED(heap) char *bytes = read_file(log.text, &size);

	for (int filler = 0; filler < 2; filler++) {
		memset(bytes + size / 3, filler, LOG_HEADER_SIZE);
		assert_refused_with(*dir, log.text, bytes, size);
	}
}

static void a_last_commit_with_an_unwritten_page_is_dropped(void **dir)
{
	SCOPED(heap) char *value = xasprintf("%20000s", "value");
	const size_t page = 4 * KIB;

	for (int i = 0; i < 6; i++) {
		struct path store = path_in(*dir, numbered(i).text);
		struct path log = fill_log(store.text, value);
		size_t size;
		SCOPED(heap) char *bytes = read_file(log.text, &size);
		/* The second commit spans two blocks, and so has one more header. */
		size_t start = size - (size - LOG_HEADER_SIZE) / 3;
		size_t at = round_down(start, page) + i * page, end = min_u64(size, at + page);

		at = max_u64(at, start);
		assert_true(at < end);
		memset(bytes + at, 0, end - at);
		write_file(log.text, bytes, size);
		struct kv *kv = open_store(store.text, false);
		assert_holds(kv, "b", value);
		assert_holds(kv, "c", NULL);
		kv_close(kv);
	}
}

static void a_wiped_page_of_a_commit_that_another_follows_refuses_to_open(void **dir)
{
	SCOPED(heap) char *value = xasprintf("%20000s", "value");
	struct path log = fill_log_and_close(*dir, value);
	const size_t page = 4 * KIB;
	size_t size;

	SCOPED(heap) char *whole = read_file(log.text, &size);
	for (size_t at = 0; at + page < size - EMPTY_BATCH_SIZE; at += page) {
		SCOPED(heap) char *bytes = xmemdup(whole, size);

		memset(bytes + at, 0, page);
		assert_refused_with(*dir, log.text, bytes, size);
	}
}

static void no_commit_succeeds_after_one_has_failed(void **dir)
{
	struct kv *kv = open_store(*dir, true);
	struct kv_batch *batch = kv_batch_new();

	kv_batch_put(batch, text("a"), text("1"));
	assert_int_equal(fault_arm("kv_before_commit=errorx1", NULL), 0);
	assert_int_equal(kv_commit(kv, batch), -EIO);
	assert_int_equal(fault_arm("", NULL), 0);
	assert_int_equal(kv_commit(kv, batch), -EIO);
	kv_close(kv);

	kv = open_store(*dir, false);
	assert_holds(kv, "a", NULL);
	assert_int_equal(kv_commit(kv, batch), 0);
	kv_batch_free(batch);
	kv_close(kv);
}

static void a_damaged_length_in_the_manifest_refuses_to_open(void **dir)
{
	size_t size, last = 0;

	fill_log(*dir, "value");
	kv_close(open_store(*dir, false));
	struct path manifest = only_file(*dir, "MANIFEST-*");
	SCOPED(heap) uint8_t *bytes = (uint8_t *)read_file(manifest.text, &size);

	for (size_t at = 0; at < size; at += LOG_HEADER_SIZE + bytes[at + LOG_LENGTH_AT] +
					     256 * (size_t)bytes[at + LOG_LENGTH_AT + 1])
		last = at;
	bytes[last + LOG_LENGTH_AT + 1] ^= 0x10;
	assert_refused_with(*dir, manifest.text, bytes, size);
}

LOOP_TEST(a_damaged_table_gives_an_error)
{
	void *value;
	size_t size;

	fill_log(state, "value");
	kv_close(open_store(state, false));
	struct path table = only_file(state, "*.sst");
	SCOPED(heap) char *bytes = read_file(table.text, &size);
	bytes[10] ^= 1;
	write_file(table.text, bytes, size);

	struct kv *kv = open_store(state, false);
	assert_int_equal(kv_get(kv, text("a"), &value, &size), -EUCLEAN);
	assert_int_equal(kv_scan(kv, text("a"), text("z"), visit, &(struct visits){ 0 }), -EUCLEAN);
	kv_close(kv);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(commits_are_read_from_memory_and_from_a_cold_disk),
		support_test_in_dir(a_cached_old_value_never_hides_a_new_one_on_disk),
		support_test_in_dir(a_scan_keeps_to_its_range_and_stops_when_told),
		support_test_in_dir(a_store_is_neither_made_nor_replaced_by_accident),
		support_test_in_dir(a_torn_tail_loses_only_the_last_commit),
		support_test_in_dir(damage_to_any_field_of_the_log_refuses_to_open),
		support_test_in_dir(a_wiped_header_is_not_taken_for_the_end_of_the_log),
		support_test_in_dir(a_last_commit_with_an_unwritten_page_is_dropped),
		support_test_in_dir(a_wiped_page_of_a_commit_that_another_follows_refuses_to_open),
		support_test_in_dir(no_commit_succeeds_after_one_has_failed),
		support_test_in_dir(a_damaged_length_in_the_manifest_refuses_to_open),
		support_test_in_dir(a_damaged_table_gives_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
