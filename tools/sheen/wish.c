#include "tools/sheen/wish.h"

#include "common/record.h"
#include "common/target.h"
#include "common/text.h"
#include "proto/protection.h"

static bool is_minus_one(const char *text)
{
	return strcmp(text, "-1") == 0;
}

/* As in Lustre, a component starts with the size and count of the one before. */
static void add_part(struct wish *wish, uint64_t end)
{
	if (wish->count == STRIPE_MAX_COMPONENTS)
		cli_usage_error("a layout has at most %d components", STRIPE_MAX_COMPONENTS);
	Sheen__Component *component = &wish->parts[wish->count].component;

	sheen__component__init(component);
	component->end = end;
	if (wish->count) {
		const Sheen__Component *before = &wish->parts[wish->count - 1].component;

		component->pool = before->pool;
		component->copies = before->copies;
		component->ec_data = before->ec_data;
		component->ec_parity = before->ec_parity;
		component->stripe_size = before->stripe_size;
		component->stripe_count =
			before->n_indexes ? (int32_t)before->n_indexes : before->stripe_count;
	}
	wish->count++;
}

static void take_end(struct wish *wish, const char *text)
{
	/* As in Lustre, protection and the pool may come before the first -E. */
	bool only_protection = wish->count && !wish->progressive && !wish->placed;
	uint64_t before =
		wish->count && !only_protection ? wish->parts[wish->count - 1].component.end : 0;
	uint64_t end = STRIPE_EOF;

	if (wish->count && !wish->progressive && !only_protection)
		cli_usage_error("put -E before the flags of its component");
	if (!is_minus_one(text) && strcasecmp(text, "eof") != 0 &&
	    (text_parse_size(text, &end) || end == 0 || end > STRIPE_MAX_FILE_SIZE))
		cli_usage_error(
			"-E takes a size such as 4M, or -1 for the end of the file, not '%s'",
			text);
	if (end <= before)
		cli_usage_error("-E %s does not lie past the component before it", text);
	wish->progressive = true;
	if (only_protection)
		wish->parts[0].component.end = end;
	else
		add_part(wish, end);
}

static int32_t parse_count(const char *text)
{
	uint64_t count;

	if (is_minus_one(text))
		return -1;
	if (text_parse_number(text, &count) || count > STRIPE_MAX_COUNT)
		cli_usage_error("-c takes a count up to %d, or -1 for every OST, not '%s'",
				STRIPE_MAX_COUNT, text);
	return (int32_t)count;
}

static uint64_t parse_size(const char *text)
{
	uint64_t size;

	if (text_parse_size(text, &size) || size % STRIPE_ALIGN || size > STRIPE_MAX_SIZE)
		cli_usage_error("-S takes a multiple of %s up to %s, not '%s'",
				text_exact_size(STRIPE_ALIGN).text,
				text_exact_size(STRIPE_MAX_SIZE).text, text);
	return size;
}

static void add_index(Sheen__Component *component, uint32_t index)
{
	for (size_t i = 0; i < component->n_indexes; i++)
		if (component->indexes[i] == index)
			cli_usage_error("-o names OST %u twice", index);
	if (component->n_indexes == STRIPE_MAX_COUNT)
		cli_usage_error("-o names more than %d OSTs", STRIPE_MAX_COUNT);
	component->indexes =
		xrealloc(component->indexes, (component->n_indexes + 1) * sizeof(uint32_t));
	component->indexes[component->n_indexes++] = index;
}

static void take_list(Sheen__Component *component, const char *text)
{
	size_t count;
	SCOPED(heap) uint32_t *indexes = cli_indexes("-o", text, &count);

	for (size_t i = 0; i < count; i++)
		add_index(component, indexes[i]);
}

static struct erasure parse_code(const char *text)
{
	SCOPED(heap) char *copy = xstrdup(text);
	char *second = copy;
	const char *first = strsep(&second, "+");
	uint64_t data = 0, parity = 0;

	if (!second || text_parse_number(first, &data) || text_parse_number(second, &parity) ||
	    !erasure_is_valid(
		    (struct erasure){ min_u64(data, UINT8_MAX), min_u64(parity, UINT8_MAX) }))
		cli_usage_error("--ec takes K+M, such as 8+2, with K from %d to %d and M from 1 to "
				"%d, not '%s'",
				ERASURE_MIN_DATA, ERASURE_MAX_DATA, ERASURE_MAX_PARITY, text);
	return (struct erasure){ data, parity };
}

static void take_protection(struct wish_part *part, int letter, const char *value)
{
	struct erasure code = letter == WISH_CODE ? parse_code(value) : (struct erasure){ 0 };
	uint32_t copies = letter == 'N' ? cli_number("-N", value, 1, PROTECTION_MAX_COPIES) : 0;

	if (part->has_protection)
		cli_usage_error("a component takes one -N or one --ec");
	part->has_protection = true;
	part->component.copies = copies > 1 ? copies : 0;
	part->component.ec_data = code.data;
	part->component.ec_parity = code.parity;
}

void wish_take_option(struct wish *wish, int letter, const char *value)
{
	if (letter == 'E') {
		take_end(wish, value);
		return;
	}
	if (!wish->count)
		add_part(wish, STRIPE_EOF);
	struct wish_part *part = &wish->parts[wish->count - 1];

	wish->placed |= letter != 'N' && letter != WISH_CODE && letter != 'p';
	if (letter == 'N' || letter == WISH_CODE) {
		take_protection(part, letter, value);
	} else if (letter == 'c') {
		part->component.stripe_count = parse_count(value);
		part->has_count = part->component.stripe_count != 0;
	} else if (letter == 'S') {
		part->component.stripe_size = parse_size(value);
	} else if (letter == 'p') {
		part->component.pool = (char *)(strcmp(value, "none") != 0 ? value : "");
	} else if (letter == 'o') {
		take_list(&part->component, value);
	} else {
		part->has_first = !is_minus_one(value);
		if (part->has_first)
			part->first = (uint32_t)cli_number("-i", value, 0, TARGET_MAX_INDEX);
	}
}

/* Turns the list so that it starts at the OST that -i names. */
static void rotate_list(struct wish_part *part)
{
	uint32_t *indexes = part->component.indexes;
	size_t count = part->component.n_indexes;
	SCOPED(heap) uint32_t *old = xmemdup(indexes, count * sizeof(*old));
	size_t start = 0;

	while (start < count && old[start] != part->first)
		start++;
	if (start == count)
		cli_usage_error("-i %u is not among the OSTs of -o", part->first);
	for (size_t i = 0; i < count; i++)
		indexes[i] = old[(start + i) % count];
}

static void check_protection(struct wish_part *part, uint64_t size)
{
	Sheen__Component *component = &part->component;

	if (!component_is_coded(component)) {
		if (max_u64(component->n_indexes, abs(component->stripe_count)) *
			    component_copies(component) >
		    STRIPE_MAX_COUNT)
			cli_usage_error("the stripes of a component may have %d copies in all",
					STRIPE_MAX_COUNT);
		return;
	}
	if (component->n_indexes ||
	    (part->has_count && component->stripe_count != (int32_t)component->ec_data))
		cli_usage_error("--ec sets the stripes itself: leave -c and -o out");
	if (size > PROTECTION_MAX_CODED_UNIT)
		cli_usage_error("with --ec the stripe size is at most %s",
				text_exact_size(PROTECTION_MAX_CODED_UNIT).text);
	component->stripe_count = 0;
}

static void finish_part(struct wish_part *part)
{
	Sheen__Component *component = &part->component;
	uint64_t size = component->stripe_size ? component->stripe_size : INODE_STRIPE_SIZE;

	if (component->end != STRIPE_EOF && component->end % size)
		cli_usage_error("-E %s is not a multiple of its stripe size, %s",
				text_exact_size(component->end).text, text_exact_size(size).text);
	check_protection(part, size);
	if (!component->n_indexes) {
		if (part->has_first)
			add_index(component, part->first);
		return;
	}
	if (part->has_count && component->stripe_count != (int32_t)component->n_indexes)
		cli_usage_error("-c %d differs from the %zu OSTs of -o: leave -c out",
				component->stripe_count, component->n_indexes);
	component->stripe_count = (int32_t)component->n_indexes;
	if (part->has_first)
		rotate_list(part);
}

void *wish_pack(struct wish *wish, size_t *size)
{
	Sheen__Component *components[STRIPE_MAX_COMPONENTS];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	if (!wish->count)
		cli_usage_error("expected a layout, such as -c 4");
	if (wish->parts[wish->count - 1].component.end != STRIPE_EOF)
		cli_usage_error("the last component must reach the end of the file: add -E -1");
	for (size_t i = 0; i < wish->count; i++) {
		finish_part(&wish->parts[i]);
		components[i] = &wish->parts[i].component;
	}
	layout.components = components;
	layout.n_components = wish->count;
	return message_pack(&layout.base, size);
}

void wish_cleanup(struct wish *wish)
{
	for (size_t i = 0; i < wish->count; i++)
		free(wish->parts[i].component.indexes);
}
