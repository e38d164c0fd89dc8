/* Accounts and totals, as volumes and restores of snapshots use them, on a real store. */
#include "common/settings.h"
#include "mds/accounts/allowances.h"
#include "mds/accounts/totals.h"
#include "mds/format.h"
#include "mds/inode.h"
#include "tests/unit/support.h"

#define VOLUME 3
#define INODES 60
#define ROUNDS 12
#define USERS 3

static struct settings settings;
static Sheen__TargetLabel label;
static struct mds mds;

static MAY_WAIT void open_mds(const char *dir)
{
	struct store_place place = store_place_of(dir, &label);
	struct store *store;
	struct error error;

	mds = (struct mds){ .settings = &settings, .dir = dir, .label = &label };
	if (store_take(&store, &place, &error) || mds_open(&mds, store, &error))
		fail_msg("%s", error.text);
}

static MAY_WAIT void start(const char *dir)
{
	struct error error;
	struct key key;

	settings_defaults(&settings);
	settings.mds_cached_inodes = 2;
	sheen__target_label__init(&label);
	label.is_mdt = true;
	label.fsname = "fs";
	label.uuid = (ProtobufCBinaryData){ 16, (uint8_t *)"file-system-uuid" };
	key_generate(&key, KEY_ADMIN);
	if (mds_format(dir, &label, &key, false, &error))
		fail_msg("%s", error.text);
	open_mds(dir);
	recount_if_wanted(&mds, 0);
}

static MAY_WAIT void restart(const char *dir)
{
	mds_close(&mds);
	open_mds(dir);
}

/* Inode 1 is the volume's root, and every third is a directory. */
struct wanted {
	bool exists, kept;
	uint64_t parent, blocks;
	uint32_t uid;
};

static bool is_directory(uint64_t number)
{
	return number % 3 == 1;
}

static MAY_WAIT void put(uint64_t number, const struct wanted *wanted)
{
	uint64_t ino = volume_number(VOLUME, number);
	SCOPED(pin) struct pin pin = { 0 };

	if (pin_inode(&pin, &mds, ino)) {
		if (!wanted->exists)
			return;
		pin.inode = inode_create(&mds, ino, is_directory(number) ? S_IFDIR : S_IFIFO, 0);
	}
	if (!wanted->exists) {
		inode_delete(&mds, pin.inode);
		return;
	}

	Sheen__Inode *record = pin.inode->record, parent = SHEEN__INODE__INIT;
	Sheen__Usage usage = SHEEN__USAGE__INIT;

	while (record->n_links)
		message_free(record->links[--record->n_links]);
	parent.ino = number == 1 ? INODE_ROOT : volume_number(VOLUME, wanted->parent);
	change_add_name(&parent, (ProtobufCBinaryData){ 1, (uint8_t *)"n" }, record);
	usage.blocks = wanted->blocks;
	message_free(record->usage);
	record->usage = message_copy(&usage.base);
	record->size = wanted->blocks * QUOTA_BLOCK;
	record->uid = wanted->uid;
	record->kept = wanted->kept;
	inode_save(&mds, pin.inode);
}

static bool counts(const struct wanted *wanted)
{
	return wanted->exists && !wanted->kept;
}

/* In a random order, so that parents have greater numbers as often as lesser ones. */
static void plan_tree(struct wanted *tree, uint64_t *seed)
{
	uint64_t directories[INODES] = { 1 }, count = 1;

	memset(tree, 0, INODES * sizeof(*tree));
	tree[1].exists = true;
	for (int tries = 0; tries < INODES; tries++) {
		uint64_t number = VOLUME_SHELF_INO + 1 +
				  support_random_below(seed, INODES - VOLUME_SHELF_INO - 1);

		if (tree[number].exists)
			continue;
		tree[number] = (struct wanted){
			.exists = true,
			.kept = !support_random_below(seed, 8),
			.parent = directories[count - 1 - support_random_below(seed, count) / 2],
			.blocks = is_directory(number) ? 0 : support_random_below(seed, 100),
			.uid = support_random_below(seed, USERS),
		};
		if (is_directory(number) && !tree[number].kept)
			directories[count++] = number;
	}
}

static MAY_WAIT void assert_totals(uint64_t ino, uint64_t bytes, uint64_t inodes)
{
	Sheen__TotalsRecord totals;

	assert_int_equal(totals_read(&mds, ino, &totals), 0);
	assert_int_equal(totals.bytes, bytes);
	assert_int_equal(totals.files + totals.directories, inodes);
}

static MAY_WAIT void assert_adds_up(const struct wanted *tree)
{
	uint64_t bytes[INODES] = { 0 }, inodes[INODES] = { 0 }, owned[USERS] = { 0 };

	for (uint64_t number = 1; number < INODES; number++) {
		if (!counts(&tree[number]))
			continue;
		owned[tree[number].uid] += tree[number].blocks * QUOTA_BLOCK;
		for (uint64_t at = number; at; at = tree[at].parent) {
			bytes[at] += tree[number].blocks * QUOTA_BLOCK;
			inodes[at]++;
		}
	}
	for (uint64_t number = 1; number < INODES; number++)
		if (counts(&tree[number]) && is_directory(number))
			assert_totals(volume_number(VOLUME, number), bytes[number], inodes[number]);
	assert_totals(INODE_ROOT, bytes[1], inodes[1] + 1);
	assert_int_equal(accounts_of_volume(&mds, VOLUME).bytes, bytes[1]);
	assert_int_equal(accounts_of_volume(&mds, VOLUME).files, inodes[1]);
	assert_int_equal(accounts_of_volume(&mds, 0).files, 1);
	for (uint32_t uid = 0; uid < USERS; uid++)
		assert_int_equal(ledger_read(&mds, VOLUME, ACCOUNT_USER, uid, MEASURE_BYTES).used,
				 owned[uid]);
}

static void carry_meanwhile(struct mds *server, uint64_t unused)
{
	totals_carry(server);
}

/* Every other round is not held back, so that its rings are met. */
LOOP_TEST(any_tree_may_be_rewritten_into_any_other_in_the_order_of_numbers)
{
	uint64_t seed = support_seed();
	struct wanted tree[INODES];
	Sheen__TotalsRecord totals;

	start(state);
	for (int round = 0; round < ROUNDS; round++) {
		bool held = round % 2;
		uint64_t restart_at = support_random_below(&seed, INODES);

		plan_tree(tree, &seed);
		accounts_hold_back(&mds, VOLUME, held);
		for (uint64_t number = 1; number < INODES; number++) {
			put(number, &tree[number]);
			mds_spawn(&mds, carry_meanwhile, 0);
			for (uint64_t turns = support_random_below(&seed, 6); turns; turns--)
				fiber_yield();
			if (number == restart_at)
				restart(state);
		}
		if (held)
			assert_int_equal(totals_read(&mds, volume_root(VOLUME), &totals), -EBUSY);
		accounts_hold_back(&mds, VOLUME, false);
		assert_adds_up(tree);
	}
	mds_close(&mds);
}

LOOP_TEST(a_ring_ends_a_run_and_is_reported)
{
	Sheen__TotalsRecord totals;

	start(state);
	put(1, &(struct wanted){ .exists = true });
	for (uint64_t number = 4; number <= 22; number += 3)
		put(number, &(struct wanted){ true, .parent = number == 4 ? 22 : number - 3 });
	assert_int_equal(totals_read(&mds, volume_root(VOLUME), &totals), -EUCLEAN);
	put(4, &(struct wanted){ true, .parent = 1 });
	assert_totals(volume_root(VOLUME), 0, 8);
	mds_close(&mds);
}

LOOP_TEST(a_volume_keeps_its_size_until_it_is_dropped)
{
	start(state);
	accounts_set_volume_size(&mds, VOLUME, MIB);
	put(1, &(struct wanted){ .exists = true });
	put(3, &(struct wanted){ true, .parent = 1, .blocks = 6, .uid = 1 });
	restart(state);

	struct volume_usage usage = accounts_of_volume(&mds, VOLUME);
	struct demand demand = { { .volume = VOLUME },
				 { [ACCOUNT_VOLUME] = true },
				 .amounts = { MIB - usage.bytes } };

	assert_int_equal(usage.size, MIB);
	assert_int_equal(usage.bytes, 6 * QUOTA_BLOCK);
	mds.accounts->gathered = true;
	assert_int_equal(allowances_judge(&mds, &demand), 0);
	demand.amounts[MEASURE_BYTES]++;
	while (allowances_judge(&mds, &demand) == -EAGAIN)
		fiber_yield();
	assert_int_equal(allowances_judge(&mds, &demand), -EDQUOT);

	assert_int_equal(accounts_drop_volume(&mds, VOLUME), -ENOTEMPTY);
	put(3, &(struct wanted){ 0 });
	put(1, &(struct wanted){ 0 });
	assert_int_equal(accounts_drop_volume(&mds, VOLUME), 0);
	assert_totals(INODE_ROOT, 0, 1);
	restart(state);
	assert_null(ledger_volume(&mds, VOLUME));
	mds_close(&mds);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(
			any_tree_may_be_rewritten_into_any_other_in_the_order_of_numbers),
		support_test_in_dir(a_ring_ends_a_run_and_is_reported),
		support_test_in_dir(a_volume_keeps_its_size_until_it_is_dropped),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
