#include "proto/layout_report.h"

#include "proto/mount.h"
#include "proto/protection.h"

struct layout_part layout_part_of(const Sheen__Layout *layout, size_t index)
{
	const Sheen__Component *component = layout->components[index];
	struct layout_part part = {
		.component = component,
		.start = index ? layout->components[index - 1]->end : 0,
		.size = component->stripe_size ? component->stripe_size : INODE_STRIPE_SIZE,
		.count = component->stripe_count,
		.offset = component->n_indexes ? (int)component->indexes[0] : -1,
		.has_objects = component->object != 0,
	};

	if (component_is_protected(component)) {
		part.count = part.count ? part.count : 1;
		part.ost_count = part.has_objects || part.count == (int)component->n_indexes
					 ? component->n_indexes
					 : 0;
		return part;
	}
	if (part.has_objects || part.count == 0)
		part.count = (int)max_u64(component->n_indexes, 1);
	if (part.count == (int)component->n_indexes)
		part.ost_count = component->n_indexes;
	return part;
}

static bool layout_part_has_ost(const struct layout_part *part, size_t shard)
{
	return part->component->indexes[shard] != UINT32_MAX;
}

const char *layout_part_role(const struct layout_part *part, size_t shard)
{
	size_t pieces = (size_t)part->component->ec_data * component_copies(part->component);

	if (!component_is_coded(part->component))
		return "copy";
	if (shard < pieces)
		return "overlay";
	return shard < pieces + part->component->ec_data ? "data" : "parity";
}

const char *layout_part_state(const struct layout_part *part, size_t shard)
{
	static const char *const names[] = { [SHARD_CURRENT] = "current",
					     [SHARD_SUSPECT] = "damaged",
					     [SHARD_CATCHING_UP] = "rebuilding",
					     [SHARD_STALE] = "stale",
					     [SHARD_BROKEN] = "stale" };
	ProtobufCBinaryData states = part->component->states;

	if (shard < states.len && states.data[shard] == MOUNT_SHARD_LOST)
		return "lost";
	return names[shard < states.len ? min_u64(states.data[shard], SHARD_BROKEN)
					: SHARD_CURRENT];
}

static json_t *index_report(const struct layout_part *part, size_t shard)
{
	return layout_part_has_ost(part, shard) ? report_number(part->component->indexes[shard])
						: json_null();
}

static void add_protection(json_t *report, const struct layout_part *part)
{
	const Sheen__Component *component = part->component;
	json_t *shards = json_array();

	for (size_t shard = 0; part->has_objects && shard < part->ost_count; shard++)
		json_array_append_new(shards,
				      json_pack("{s:o, s:s, s:s}", "ost", index_report(part, shard),
						"role", layout_part_role(part, shard), "state",
						layout_part_state(part, shard)));
	if (component_is_coded(component))
		json_object_set_new(report, "ec",
				    json_pack("{s:o, s:o}", "data",
					      report_number(component->ec_data), "parity",
					      report_number(component->ec_parity)));
	else
		json_object_set_new(report, "copies", report_number(component->copies));
	json_object_set_new(report, "shards", shards);
}

static json_t *part_report(const struct layout_part *part)
{
	const Sheen__Component *component = part->component;
	json_t *report = json_object(), *osts = json_array();

	for (size_t i = 0; i < part->ost_count; i++)
		if (strcmp(layout_part_role(part, i), "overlay") != 0)
			json_array_append_new(osts, index_report(part, i));
	json_object_set_new(report, "start", report_number(part->start));
	json_object_set_new(report, "end",
			    component->end == STRIPE_EOF ? json_null()
							 : report_number(component->end));
	json_object_set_new(report, "stripe_count", json_integer(part->count));
	json_object_set_new(report, "stripe_size", report_number(part->size));
	json_object_set_new(report, "stripe_offset", json_integer(part->offset));
	if (component->pool[0])
		json_object_set_new(report, "pool", report_text(component->pool));
	json_object_set_new(report, "object",
			    part->has_objects ? report_number(component->object) : json_null());
	json_object_set_new(report, "osts", osts);
	if (component_is_protected(component))
		add_protection(report, part);
	return report;
}

json_t *layout_report(const char *path, bool is_directory, const Sheen__LayoutReport *report)
{
	json_t *components = json_array();

	for (size_t i = 0; i < report->layout->n_components; i++) {
		struct layout_part part = layout_part_of(report->layout, i);

		json_array_append_new(components, part_report(&part));
	}
	return json_pack("{s:o, s:s, s:b, s:o}", "path", report_text(path), "type",
			 is_directory ? "directory" : "file", "inherited", report->inherited,
			 "components", components);
}
