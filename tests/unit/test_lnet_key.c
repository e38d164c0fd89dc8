#include <sys/stat.h>
#include <unistd.h>

#include "lnet/key.h"
#include "tests/unit/support.h"

static void a_new_key_is_private_and_loads_back(void **state)
{
	SCOPED(heap) char *dir = xasprintf("%s/etc", (char *)*state);
	SCOPED(heap) char *path = xasprintf("%s/a.key", dir);
	mode_t mask = umask(0);
	struct key made, loaded;
	struct stat status;

	assert_int_equal(key_create(&made, path, NULL), 0);
	umask(mask);
	assert_int_equal(stat(path, &status), 0);
	assert_int_equal(status.st_mode & 07777, 0600);
	assert_int_equal(key_load(&loaded, path, NULL), 0);
	assert_memory_equal(&loaded, &made, sizeof(made));
	assert_int_equal(loaded.role, KEY_ADMIN);

	/* Nothing is left beside it. */
	assert_int_equal(unlink(path), 0);
	assert_int_equal(rmdir(dir), 0);
	assert_int_equal(key_create(&loaded, path, NULL), 0);
	assert_memory_not_equal(loaded.secret, made.secret, KEY_SECRET_SIZE);
}

static void a_key_is_never_replaced(void **state)
{
	SCOPED(heap) char *path = xasprintf("%s/a.key", (char *)*state);
	struct key made, other;

	assert_int_equal(key_create(&made, path, NULL), 0);
	assert_int_equal(key_create(&other, path, NULL), -EEXIST);
	assert_int_equal(key_load(&other, path, NULL), 0);
	assert_memory_equal(&other, &made, sizeof(made));
}

static void what_is_no_key_is_named(void **state)
{
	SCOPED(heap) char *path = xasprintf("%s/a.key", (char *)*state);
	struct error error;
	struct key key;

	assert_int_equal(key_load(&key, path, &error), -ENOENT);
	assert_contains(error.text, path);
	assert_int_equal(key_load(&key, *state, &error), -EUCLEAN);
	assert_int_equal(key_create(&key, path, NULL), 0);
	for (off_t size = 40; size >= 0; size -= 20) {
		assert_int_equal(truncate(path, size), 0);
		assert_int_equal(key_load(&key, path, &error), -EUCLEAN);
		assert_contains(error.text, "not a Sheen key file");
	}
}

static void a_sealed_secret_opens_only_under_its_key_and_only_whole(void **state)
{
	uint8_t sealed[SECRET_SEALED_SIZE], opened[SECRET_SIZE];
	struct key under, inside;

	key_generate(&under, KEY_CLIENT);
	key_generate(&inside, KEY_CLIENT);

	ProtobufCBinaryData bytes = secret_seal(under.secret, inside.secret, sealed);

	assert_null(memmem(sealed, sizeof(sealed), inside.secret, 8));
	assert_int_equal(secret_unseal(inside.secret, bytes, opened), -EBADMSG);
	for (size_t i = 0; i < sizeof(sealed); i++) {
		sealed[i] ^= 1;
		assert_int_equal(secret_unseal(under.secret, bytes, opened), -EBADMSG);
		sealed[i] ^= 1;
	}
	assert_int_equal(secret_unseal(under.secret, bytes, opened), 0);
	assert_memory_equal(opened, inside.secret, SECRET_SIZE);
}

static ProtobufCBinaryData share_of(struct exchange *exchange)
{
	return (ProtobufCBinaryData){ sizeof(exchange->share), exchange->share };
}

static void a_new_secret_takes_both_the_old_one_and_a_part_in_the_exchange(void **state)
{
	SCOPED(exchange) struct exchange a = exchange_begin();
	SCOPED(exchange) struct exchange b = exchange_begin();
	SCOPED(exchange) struct exchange onlooker = exchange_begin();
	uint8_t old[SECRET_SIZE] = { 1 }, zeros[SECRET_SIZE] = { 0 };
	uint8_t made[SECRET_SIZE], other[SECRET_SIZE];

	assert_int_equal(exchange_finish(&a, share_of(&b), old, made), 0);
	assert_int_equal(exchange_finish(&b, share_of(&a), old, other), 0);
	assert_memory_equal(other, made, SECRET_SIZE);
	assert_int_equal(exchange_finish(&b, share_of(&a), zeros, other), 0);
	assert_memory_not_equal(other, made, SECRET_SIZE);
	assert_int_equal(exchange_finish(&onlooker, share_of(&a), old, other), 0);
	assert_memory_not_equal(other, made, SECRET_SIZE);
	assert_int_equal(
		exchange_finish(&a, (ProtobufCBinaryData){ sizeof(zeros), zeros }, old, other),
		-EBADMSG);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(a_new_key_is_private_and_loads_back),
		support_test_in_dir(a_key_is_never_replaced),
		support_test_in_dir(what_is_no_key_is_named),
		cmocka_unit_test(a_sealed_secret_opens_only_under_its_key_and_only_whole),
		cmocka_unit_test(a_new_secret_takes_both_the_old_one_and_a_part_in_the_exchange),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
