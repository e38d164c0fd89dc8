/* A layout in the forms that getstripe prints. */
#pragma once

#include "proto/layout_report.h"
#include "tools/sheen/report.h"

/* Bits that pick single values. */
enum layout_field {
	LAYOUT_COUNT = 1,
	LAYOUT_SIZE = 2,
	LAYOUT_OFFSET = 4,
	LAYOUT_POOL = 8
};

/* Each needs a layout with at least one component. */
void layout_print(const char *path, const Sheen__Layout *layout);
void layout_print_yaml(const char *path, const Sheen__Layout *layout);
/* Those of the last component that has objects, or else of the first. One field is printed bare. */
void layout_print_fields(const Sheen__Layout *layout, unsigned fields);
