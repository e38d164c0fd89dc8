/* Inodes and layouts that a damaged disk or a peer may give, and that nothing may compute with. */
#include <sys/stat.h>

#include "common/record.h"
#include "common/stripe.h"
#include "proto/change.h"
#include "proto/inode.h"
#include "tests/unit/support.h"

static uint32_t targets[STRIPE_MAX_COUNT + 1];
static uint8_t written[STRIPE_MAX_COUNT];

static Sheen__Component component_of(uint64_t stripe_size, size_t count)
{
	Sheen__Component component = SHEEN__COMPONENT__INIT;

	component.end = STRIPE_EOF;
	component.stripe_size = stripe_size;
	component.object = count ? 2 : 0;
	component.targets = targets;
	component.n_targets = count;
	component.written = (ProtobufCBinaryData){ (count + 7) / 8, written };
	return component;
}

/* The last of @count components is @last, and those before it are @step long each. */
static bool is_sound(Sheen__Component last, size_t count, uint64_t step)
{
	Sheen__Component components[STRIPE_MAX_COMPONENTS + 1], *listed[ARRAY_SIZE(components)];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	for (size_t i = 0; i < count; i++) {
		components[i] = component_of(MIB, 1);
		components[i].end = (i + 1) * step;
		listed[i] = &components[i];
	}
	components[count - 1] = last;
	layout.components = listed;
	layout.n_components = count;
	return layout_is_sound(&layout);
}

static void a_stripe_size_is_checked_before_and_after_there_are_objects(void **state)
{
	/* Two stripes of the last make a row of 2^64 bytes, and so a division by zero. */
	const uint64_t wrong[] = { 0, 1, STRIPE_MAX_SIZE + STRIPE_ALIGN, (uint64_t)1 << 63 };

	for (size_t count = 0; count <= 2; count += 2) {
		assert_true(is_sound(component_of(STRIPE_MAX_SIZE, count), 1, 0));
		for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
			assert_false(is_sound(component_of(wrong[i], count), 1, 0));
	}
}

static void the_counts_of_a_layout_are_bounded(void **state)
{
	Sheen__Component listed = component_of(MIB, 0), marked = component_of(MIB, 0);

	assert_true(is_sound(component_of(MIB, STRIPE_MAX_COUNT), STRIPE_MAX_COMPONENTS, MIB));
	assert_false(is_sound(component_of(MIB, STRIPE_MAX_COUNT + 1), 1, 0));
	assert_false(is_sound(component_of(MIB, 1), STRIPE_MAX_COMPONENTS + 1, MIB));
	listed.indexes = targets;
	listed.n_indexes = STRIPE_MAX_COUNT + 1;
	assert_false(is_sound(listed, 1, 0));
	marked.written.len = 1;
	assert_false(is_sound(marked, 1, 0));
}

static void a_component_starts_on_a_boundary(void **state)
{
	assert_true(is_sound(component_of(MIB, 1), 2, STRIPE_ALIGN));
	assert_false(is_sound(component_of(MIB, 1), 2, STRIPE_ALIGN + 1));
}

static bool is_sound_with_name(const char *name)
{
	SCOPED(message) Sheen__Inode *dir = change_new_record(INODE_ROOT, S_IFDIR, 0);
	SCOPED(message) Sheen__Inode *child = change_new_record(2, S_IFIFO, 0);

	change_add_name(dir, (ProtobufCBinaryData){ strlen(name), (uint8_t *)name }, child);
	return inode_is_sound(child);
}

static void the_names_in_an_inode_are_names(void **state)
{
	SCOPED(heap) char *too_long = xasprintf("%*s", INODE_MAX_NAME + 1, "");

	assert_true(is_sound_with_name(too_long + 1));
	assert_false(is_sound_with_name(too_long));
	assert_false(is_sound_with_name(""));
	assert_false(is_sound_with_name(".."));
	assert_false(is_sound_with_name("a/b"));
}

static void a_second_has_no_more_nanoseconds_than_it_has(void **state)
{
	SCOPED(message) Sheen__Inode *inode = change_new_record(2, S_IFIFO, SEC - 1);

	assert_true(inode_is_sound(inode));
	inode->mtime->nanoseconds++;
	assert_false(inode_is_sound(inode));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_stripe_size_is_checked_before_and_after_there_are_objects),
		cmocka_unit_test(the_counts_of_a_layout_are_bounded),
		cmocka_unit_test(a_component_starts_on_a_boundary),
		cmocka_unit_test(the_names_in_an_inode_are_names),
		cmocka_unit_test(a_second_has_no_more_nanoseconds_than_it_has),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
