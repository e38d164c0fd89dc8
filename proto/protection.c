#include "proto/protection.h"

#include "common/record.h"

#include <stdlib.h>

static bool states_are_sound(const Sheen__Component *component)
{
	for (size_t i = 0; i < component->states.len; i++)
		if (component->states.data[i] > SHARD_BROKEN)
			return false;
	return !component->states.len ||
	       (component->states.len == component->n_targets && component_is_protected(component));
}

bool component_protection_is_sound(const Sheen__Component *component)
{
	if (!states_are_sound(component) || component->copies > PROTECTION_MAX_COPIES)
		return false;
	if (!component->ec_data && !component->ec_parity)
		return component->n_targets % component_copies(component) == 0;
	if (!erasure_is_valid(component_code(component)) || component->copies > 1 ||
	    component->stripe_size > PROTECTION_MAX_CODED_UNIT)
		return false;
	return !component_has_objects(component) ||
	       component->n_targets == component->ec_data * component_copies(component) +
					       component_width(component);
}

bool layout_is_protected(const Sheen__Layout *layout)
{
	for (size_t i = 0; i < layout->n_components; i++)
		if (component_is_protected(layout->components[i]))
			return true;
	return false;
}

Sheen__Component *layout_component_of(const Sheen__Layout *layout, uint64_t object, uint64_t *start)
{
	for (size_t i = 0; layout && i < layout->n_components; i++) {
		if (layout->components[i]->object != object ||
		    !component_has_objects(layout->components[i]))
			continue;
		if (start)
			*start = i ? layout->components[i - 1]->end : 0;
		return layout->components[i];
	}
	return NULL;
}

uint32_t component_stripes(const Sheen__Component *component)
{
	return component_is_coded(component) ? component->ec_data
					     : component->n_targets / component_copies(component);
}

struct striping component_striping(const Sheen__Component *component, uint64_t start)
{
	return (struct striping){ start, component->end, component->stripe_size,
				  component_stripes(component) };
}

struct range component_row(const Sheen__Component *component, uint64_t start, uint64_t offset)
{
	uint64_t size = component->stripe_size * component_stripes(component);
	uint64_t first = start + round_down(offset - start, size);

	return (struct range){ first, first + min_u64(size, component->end - first) };
}

bool component_is_worth_coding(const Sheen__Component *component, uint64_t bytes, uint64_t length)
{
	return bytes * component_copies(component) > length * component_width(component);
}

uint32_t component_groups(const Sheen__Component *component)
{
	return component_has_objects(component)
		       ? component_stripes(component) + component_is_coded(component)
		       : 0;
}

struct shard_group component_group(const Sheen__Component *component, uint32_t number)
{
	uint32_t stripes = component_stripes(component), copies = component_copies(component);

	if (number < stripes)
		return (struct shard_group){ number, stripes, copies, 1 };
	return (struct shard_group){ stripes * copies, 1, component_width(component), stripes };
}

static bool is_piece(const Sheen__Component *component, uint32_t shard)
{
	return shard >= component_stripes(component) * component_copies(component);
}

struct shard_group component_group_of(const Sheen__Component *component, uint32_t shard)
{
	uint32_t stripes = (uint32_t)max_u64(component_stripes(component), 1);

	return component_group(component, is_piece(component, shard) ? stripes : shard % stripes);
}

bool group_is_blank(const Sheen__Component *component, struct shard_group group)
{
	for (uint32_t i = 0; i < group.count; i++)
		if (component_shard_written(component, group_shard(group, i)))
			return false;
	return true;
}

void shard_set_state(Sheen__Component *component, uint32_t shard, enum shard_state state)
{
	ProtobufCBinaryData *states = &component->states;

	if (!states->len)
		*states = (ProtobufCBinaryData){ component->n_targets,
						 xcalloc(component->n_targets, 1) };
	states->data[shard] = state;
	for (size_t i = 0; i < states->len; i++)
		if (states->data[i] != SHARD_CURRENT)
			return;
	free(states->data);
	*states = (ProtobufCBinaryData){ 0 };
}

struct shard_shape shard_shape(const Sheen__Component *component, uint64_t start, uint32_t shard)
{
	bool piece = is_piece(component, shard);

	return (struct shard_shape){ component_striping(component, start),
				     piece ? 0 : component_group_of(component, shard).first,
				     piece };
}

uint64_t shard_size(const struct shard_shape *shape, uint64_t file_size)
{
	uint64_t size = stripe_object_size(&shape->striping, shape->stripe, file_size);

	return shape->is_piece ? round_up(size, shape->striping.size) : size;
}

struct range shard_file_range(const struct shard_shape *shape, struct range bytes)
{
	const struct striping *striping = &shape->striping;

	if (!shape->is_piece)
		return (struct range){ stripe_file_offset(striping, shape->stripe, bytes.start),
				       stripe_file_offset(striping, shape->stripe, bytes.end - 1) +
					       1 };
	return (struct range){
		stripe_file_offset(striping, 0, round_down(bytes.start, striping->size)),
		min_u64(stripe_file_offset(striping, 0, round_up(bytes.end, striping->size)),
			striping->end)
	};
}

static void set_coding(Sheen__Inode *inode, struct ranges coded, struct ranges overlaid)
{
	ranges_coarsen(&overlaid, PROTECTION_MAX_OVERLAID);
	ranges_to_pairs(coded, &inode->coded, &inode->n_coded);
	ranges_to_pairs(overlaid, &inode->overlaid, &inode->n_overlaid);
}

void inode_add_coding(Sheen__Inode *inode, struct ranges coded, struct ranges overlaid)
{
	struct ranges all_coded = inode_coded(inode), all_overlaid = inode_overlaid(inode);

	ranges_add_all(&all_coded, coded);
	ranges_add_all(&all_overlaid, overlaid);
	set_coding(inode, all_coded, all_overlaid);
}

struct range inode_cut_coding(Sheen__Inode *inode, struct range range)
{
	struct ranges coded = inode_coded(inode), overlaid = inode_overlaid(inode);

	ranges_remove(&coded, range);
	ranges_remove(&overlaid, range);

	size_t next = ranges_seek(&coded, range.start);
	struct range gap = { next ? coded.at[next - 1].end : 0,
			     next < coded.count ? coded.at[next].start : RANGE_END };

	set_coding(inode, coded, overlaid);
	return gap;
}

Sheen__Layout *layout_without_objects(const Sheen__Layout *old)
{
	Sheen__Component components[STRIPE_MAX_COMPONENTS], *listed[STRIPE_MAX_COMPONENTS];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	for (size_t i = 0; i < old->n_components; i++) {
		components[i] = *old->components[i];
		components[i].object = components[i].n_targets = 0;
		components[i].written = components[i].states = (ProtobufCBinaryData){ 0 };
		listed[i] = &components[i];
	}
	layout.components = listed;
	layout.n_components = old->n_components;
	return message_copy(&layout.base);
}
