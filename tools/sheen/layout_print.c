#include "tools/sheen/layout_print.h"

#include "common/stripe.h"
#include "common/text.h"
#include "proto/protection.h"

/* The pieces of a code are listed before its overlay. */
static size_t listed_shard(const struct layout_part *part, size_t place)
{
	return (place + (size_t)part->component->ec_data * component_copies(part->component)) %
	       part->ost_count;
}

static void print_field(const struct layout_part *part, enum layout_field field, int indent,
			bool bare)
{
	static const char *const names[] = {
		[LAYOUT_COUNT] = "lmm_stripe_count:",
		[LAYOUT_SIZE] = "lmm_stripe_size:",
		[LAYOUT_OFFSET] = "lmm_stripe_offset:",
		[LAYOUT_POOL] = "lmm_pool:",
	};
	SCOPED(heap) char *pool = text_escape(part->component->pool);

	if (!bare)
		printf("%*s%-19s", indent, "", names[field]);
	if (field == LAYOUT_SIZE)
		printf("%" PRIu64 "\n", part->size);
	else if (field == LAYOUT_POOL)
		puts(pool);
	else
		printf("%d\n", field == LAYOUT_COUNT ? part->count : part->offset);
}

void layout_print_fields(const Sheen__Layout *layout, unsigned fields)
{
	size_t index = layout->n_components - 1;

	while (index > 0 && !layout->components[index]->object)
		index--;
	struct layout_part part = layout_part_of(layout, index);

	for (unsigned field = LAYOUT_COUNT; field <= LAYOUT_POOL; field <<= 1)
		if (fields & field)
			print_field(&part, field, 0, fields == field);
}

static void print_striping(const struct layout_part *part, int indent)
{
	print_field(part, LAYOUT_COUNT, indent, false);
	print_field(part, LAYOUT_SIZE, indent, false);
	printf("%*slmm_pattern:       raid0\n", indent, "");
	if (component_is_coded(part->component))
		printf("%*slmm_ec:            %u+%u\n", indent, "", part->component->ec_data,
		       part->component->ec_parity);
	else if (component_is_protected(part->component))
		printf("%*slcm_mirror_count:  %u\n", indent, "", part->component->copies);
	print_field(part, LAYOUT_OFFSET, indent, false);
	if (part->component->pool[0])
		print_field(part, LAYOUT_POOL, indent, false);
	if (part->has_objects || part->ost_count < 2)
		return;
	printf("%*slmm_ost_list:      [", indent, "");
	for (size_t i = 0; i < part->ost_count; i++)
		printf("%s%u", i ? ", " : "", part->component->indexes[i]);
	puts("]");
}

static void print_extent(const struct layout_part *part, int indent)
{
	printf("%*slcme_flags:          %s\n", indent, "", part->has_objects ? "init" : "0");
	printf("%*slcme_extent.e_start: %" PRIu64 "\n", indent, "", part->start);
	if (part->component->end == STRIPE_EOF)
		printf("%*slcme_extent.e_end:   EOF\n", indent, "");
	else
		printf("%*slcme_extent.e_end:   %" PRIu64 "\n", indent, "", part->component->end);
}

static void print_object_table(const struct layout_part *part)
{
	uint64_t object = part->component->object;

	if (part->has_objects)
		puts("\tobdidx\t\t objid\t\t objid\t\t shard");
	for (size_t i = 0; part->has_objects && i < part->ost_count; i++) {
		size_t shard = listed_shard(part, i);

		printf("\t%6d\t%14" PRIu64 "\t%#14" PRIx64 "\t%14zu",
		       (int)part->component->indexes[shard], object, object, shard);
		if (component_is_protected(part->component))
			printf("\t%s, %s", layout_part_role(part, shard),
			       layout_part_state(part, shard));
		putchar('\n');
	}
}

void layout_print(const char *path, const Sheen__Layout *layout)
{
	SCOPED(heap) char *name = text_escape(path);
	bool progressive = layout->n_components > 1;

	puts(name);
	if (progressive)
		printf("  lcm_entry_count:   %zu\n", layout->n_components);
	for (size_t i = 0; i < layout->n_components; i++) {
		struct layout_part part = layout_part_of(layout, i);

		if (progressive) {
			printf("    lcme_id:             %zu\n", i + 1);
			print_extent(&part, 4);
		}
		print_striping(&part, progressive ? 6 : 0);
		print_object_table(&part);
		putchar('\n');
	}
}

static void print_object_list(const struct layout_part *part, int indent)
{
	if (part->has_objects)
		printf("%*slmm_objects:\n", indent, "");
	for (size_t i = 0; part->has_objects && i < part->ost_count; i++) {
		size_t shard = listed_shard(part, i);

		printf("%*s  - { l_ost_idx: %d, l_object: %" PRIu64 ", l_shard: %zu", indent, "",
		       (int)part->component->indexes[shard], part->component->object, shard);
		if (component_is_protected(part->component))
			printf(", l_role: %s, l_state: %s", layout_part_role(part, shard),
			       layout_part_state(part, shard));
		puts(" }");
	}
}

void layout_print_yaml(const char *path, const Sheen__Layout *layout)
{
	SCOPED(report) json_t *name = report_text(path);
	/* A string in JSON is one in YAML too. */
	SCOPED(heap) char *quoted = json_dumps(name, JSON_ENCODE_ANY);
	bool progressive = layout->n_components > 1;

	printf("---\npath: %s\n", quoted);
	if (progressive)
		printf("lcm_entry_count: %zu\n", layout->n_components);
	for (size_t i = 0; i < layout->n_components; i++) {
		struct layout_part part = layout_part_of(layout, i);

		if (progressive) {
			printf("component%zu:\n  lcme_id:             %zu\n", i, i + 1);
			print_extent(&part, 2);
			puts("  sub_layout:");
		}
		print_striping(&part, progressive ? 4 : 0);
		print_object_list(&part, progressive ? 4 : 0);
	}
}
