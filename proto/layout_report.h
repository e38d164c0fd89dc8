/* Reading a LayoutReport, whose components name OSTs by their indexes. */
#pragma once

#include "proto/mount.pb-c.h"
#include "proto/report.h"

/* A component with what it leaves to defaults filled in. */
struct layout_part {
	const Sheen__Component *component;
	uint64_t start, size;
	int count, offset;
	bool has_objects;
	size_t ost_count; /* of component->indexes, if they name every stripe's OST */
};

struct layout_part layout_part_of(const Sheen__Layout *layout, size_t index);
/* "copy", "overlay", "data" or "parity". */
const char *layout_part_role(const struct layout_part *part, size_t shard);
/* "current", "damaged", "rebuilding", "stale" or "lost". */
const char *layout_part_state(const struct layout_part *part, size_t shard);

json_t *layout_report(const char *path, bool is_directory, const Sheen__LayoutReport *report);
