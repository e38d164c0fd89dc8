/*
 * A layout: as a disk or a server gives it, as a user wishes for it, and as the flags of setstripe.
 * An input that starts with '-' is flags, and any other is a packed Layout.
 */
#include "mds/placement.h"
#include "proto/inode.h"
#include "proto/protection.h"
#include "tests/fuzz/fields.h"
#include "tools/sheen/layout_print.h"
#include "tools/sheen/wish.h"

#define OST_COUNT 5

/* As much of an MDS as placement reads. */
static struct mds mds;

uint64_t __wrap_mds_new_id(struct mds *unused);
uint64_t __wrap_mds_new_id(struct mds *unused)
{
	return INODE_ROOT + 1;
}

static void add_ost(uint32_t index)
{
	struct ost *ost = xcalloc(1, sizeof(*ost));
	SCOPED(heap)
	char *words = xasprintf("target.state=%d target.space.available_bytes=%u target.domain=d%u",
				index != 1, index << 20, index % 4);

	ost->node.key = index + 1;
	ost->by_index.key = index;
	ost->record = (void *)fields_parse(&sheen__target_record__descriptor, words);
	tree_insert(&mds.osts_by_index, &ost->by_index);
	mds.ost_count++;
}

static void prepare(void)
{
	static const char *const flags[] = {
		"-c 4 -S 1M -i 0x1",
		"-N 2 -E 4M -c 3 -E -1 -e 3+1 -S 64K",
		"-E 4M -c 1 -E 1G -S 128K -o 0,2-4 -i 3 -E eof -c -1 -i -1",
	};
	static const char *const layouts[] = {
		"components.end=-1 components.stripe_count=-1",
		"components.end=0x400000 components.indexes=1 components.indexes=3 "
		"+components.end=-1 components.stripe_size=0x100000000 components.stripe_count=3 "
		"components.indexes=4",
		"components.end=0x400000 components.stripe_size=0x100000 components.stripe_count=1 "
		"components.object=7 components.targets=1 components.written=%01 "
		"+components.end=-1 components.stripe_size=0x10000 components.stripe_count=2 "
		"components.object=8 components.targets=2 components.targets=3 "
		"components.written=%02",
	};

	fuzz_check(freopen("/dev/null", "w", stdout));
	for (uint32_t index = 0; index < OST_COUNT; index++)
		add_ost(index);
	placement_arrange(&mds);
	fuzz_seed_texts(flags, ARRAY_SIZE(flags));
	for (size_t i = 0; i < ARRAY_SIZE(layouts); i++) {
		SCOPED(message)
		ProtobufCMessage *layout = fields_parse(&sheen__layout__descriptor, layouts[i]);
		size_t size;
		SCOPED(heap) void *packed = message_pack(layout, &size);

		mutate_learn(layout);
		fuzz_seed(packed, size);
	}
}

/* A byte is in one place, that place leads back to it, and the objects add up to the file. */
static void check_offset(const Sheen__Layout *layout, uint64_t offset)
{
	uint64_t start, below = 0;
	const Sheen__Component *component = layout_component_at(layout, offset, &start);
	struct striping striping = component_striping(component, start);

	fuzz_check(start <= offset && offset < component->end);
	if (!component_has_objects(component))
		return;

	struct stripe_place place = stripe_locate(&striping, offset);

	fuzz_check(place.shard < striping.count && place.shard / 8 < component->written.len);
	fuzz_check(place.length && place.length <= striping.end - offset);
	/* Checksums and the client's cache count on it. */
	fuzz_check(place.offset % STRIPE_ALIGN == offset % STRIPE_ALIGN);
	fuzz_check(stripe_file_offset(&striping, place.shard, place.offset) == offset);
	fuzz_check(stripe_object_size(&striping, place.shard, offset) == place.offset);
	for (uint32_t shard = 0; shard < striping.count; shard++)
		below += stripe_object_size(&striping, shard, offset);
	fuzz_check(below == offset - start);
}

static void check_arithmetic(const Sheen__Layout *layout)
{
	check_offset(layout, 0);
	for (size_t i = 0; i < layout->n_components; i++) {
		uint64_t end = min_u64(layout->components[i]->end, STRIPE_MAX_FILE_SIZE);

		check_offset(layout, end / 3);
		check_offset(layout, end - 1);
		check_offset(layout, end);
	}
}

static void print(Sheen__Layout *layout)
{
	Sheen__LayoutReport report = SHEEN__LAYOUT_REPORT__INIT;

	report.layout = layout;
	layout_print("file", layout);
	layout_print_yaml("file", layout);
	layout_print_fields(layout, LAYOUT_COUNT | LAYOUT_SIZE | LAYOUT_OFFSET | LAYOUT_POOL);
	json_decref(layout_report("file", false, &report));
}

/* As the MDS does when a file grows. */
static void place_all(Sheen__Layout *layout)
{
	mds.all.cursor = 0;
	placement_arrange(&mds);
	for (size_t i = 0; i < layout->n_components; i++) {
		Sheen__Component *component = layout->components[i];

		if (!component_has_objects(component))
			fuzz_check(!placement_force(&mds, INODE_ROOT, component) ||
				   component->ec_data > mds.all.domains);
	}
	fuzz_check(layout_is_sound(layout));
	check_arithmetic(layout);
}

static void run_layout(const uint8_t *data, size_t size)
{
	SCOPED(message)
	Sheen__Layout *layout = message_unpack(&sheen__layout__descriptor, data, size);
	SCOPED(message) Sheen__Layout *accepted = NULL;
	struct error error = { "" };

	if (!layout)
		return;
	if (layout->n_components)
		print(layout);
	if (placement_accept(&mds, layout, &accepted, &error)) {
		fuzz_check(*error.text);
	} else {
		fuzz_check(layout_is_sound(accepted));
		place_all(accepted);
	}
	if (layout_is_sound(layout))
		place_all(layout);
}

static void run_flags(void *words)
{
	SCOPED(wish) struct wish wish = { 0 };
	size_t size;

	for (char *rest = words, *flag; (flag = strsep(&rest, " ")) && rest;)
		if (strlen(flag) == 2 && flag[1] != ':' && strchr(WISH_LETTERS "e", flag[1]))
			wish_take_option(&wish, flag[1], strsep(&rest, " "));

	SCOPED(heap) void *packed = wish_pack(&wish, &size);

	run_layout(packed, size);
}

static bool is_flags(const uint8_t *data, size_t size)
{
	return size && *data == '-';
}

static void run(const uint8_t *data, size_t size)
{
	SCOPED(heap) char *words = fuzz_text(data, size);

	if (is_flags(data, size))
		fuzz_try_usage(run_flags, words);
	else
		run_layout(data, size);
}

static void mutate(struct input *input)
{
	SCOPED(message)
	Sheen__Layout *layout =
		message_unpack(&sheen__layout__descriptor, input->data, input->size);

	if (!layout || is_flags(input->data, input->size) || fuzz_one_in(4)) {
		fuzz_mutate_bytes(input);
		return;
	}
	mutate_message(&layout->base);
	if (sheen__layout__get_packed_size(layout) <= input->room)
		input->size = sheen__layout__pack(layout, input->data);
}

const struct fuzz_target fuzz_target = { .prepare = prepare, .run = run, .mutate = mutate };
