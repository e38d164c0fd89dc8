/* The flags that describe a layout, and the layout that they wish for. */
#pragma once

#include "common/stripe.h"
#include "proto/inode.h"
#include "tools/cli.h"

#define WISH_LETTERS "c:S:i:o:E:N:p:"
/* --ec has no letter of its own. */
#define WISH_CODE 'e'
/* clang-format off */
#define WISH_OPTIONS \
	{ "stripe-count", required_argument, NULL, 'c' }, \
	{ "stripe-size", required_argument, NULL, 'S' }, \
	{ "stripe-index", required_argument, NULL, 'i' }, \
	{ "ost", required_argument, NULL, 'o' }, \
	{ "ost-list", required_argument, NULL, 'o' }, \
	{ "mirror-count", required_argument, NULL, 'N' }, \
	{ "pool", required_argument, NULL, 'p' }, \
	{ "ec", required_argument, NULL, WISH_CODE }, \
	{ "component-end", required_argument, NULL, 'E' }, \
	{ "comp-end", required_argument, NULL, 'E' }
#define WISH_HELP \
	"  -c, --stripe-count COUNT  how many OSTs; -1 is all (default: 1)\n" \
	"  -S, --stripe-size SIZE    bytes on one OST before the next: a multiple of 64K\n" \
	"                            (default: 1M)\n" \
	"  -i, --stripe-index INDEX  the first OST; -1 lets the MDS pick (default)\n" \
	"  -o, --ost INDEX,...       each stripe's OST, in order; 4-7 is a range\n" \
	"  -N, --mirror-count N      keep N copies of each stripe, up to 5 (default: 1)\n" \
	"      --ec K+M              K stripes, and parity that outlasts the loss of any M\n" \
	"                            OSTs; K is 2 to 16, and M 1 to 4\n" \
	"  -p, --pool POOL           take the OSTs from this pool; 'none' is all (default)\n" \
	"  -E, --component-end END   start a component that reaches END, with the count, size,\n" \
	"                            protection and pool of the one before; the last END is -1\n"
/* clang-format on */

struct wish_part {
	Sheen__Component component;
	bool has_count, has_first, has_protection;
	uint32_t first; /* from -i; the component's indexes are from -o */
};

/* A zeroed wish is empty. */
struct wish {
	struct wish_part parts[STRIPE_MAX_COMPONENTS];
	size_t count;
	bool progressive;
	bool placed; /* some flag was given that belongs to one component alone */
};

/* Both exit on wrong usage. */
void wish_take_option(struct wish *wish, int letter, const char *value);
/* Checks the whole, and gives it as a packed Layout, which the caller frees. */
void *wish_pack(struct wish *wish, size_t *size);

/* Words for what a mount said to the wish, while trying to do @what to @path. */
int wish_explain(const struct wish *wish, int err, const char *what, const char *path,
		 struct error *error);
void wish_cleanup(struct wish *wish);
