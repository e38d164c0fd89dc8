#include "mds/placement.h"

#include "common/stripe.h"

/* So that an inode, and the report of its layout, stays small enough to travel whole. */
#define MAX_STRIPES_IN_ALL 8000
/* A target's turn costs this much credit, and the emptiest targets earn as much each round. */
#define TURN 1024
/* A target with less than this share of its size left, within these bounds, counts as full. */
#define FULL_SHARE 64
#define FULL_LEAST MIB
#define FULL_MOST GIB

static const char *domain_of(const struct ost *ost)
{
	return ost->record->target->domain;
}

static int by_domain(const void *left, const void *right)
{
	const struct ost *a = *(struct ost *const *)left, *b = *(struct ost *const *)right;
	int order = strcmp(domain_of(a), domain_of(b));

	return order ? order : (int)a->by_index.key - (int)b->by_index.key;
}

/* While arranging, credit is a target's rank within its domain. */
static int by_rank(const void *left, const void *right)
{
	const struct ost *a = *(struct ost *const *)left, *b = *(struct ost *const *)right;

	return a->credit != b->credit ? (int)a->credit - (int)b->credit : by_domain(left, right);
}

void placement_arrange(struct mds *mds)
{
	size_t count = 0;
	struct tree_node *node;

	for (node = tree_first(&mds->osts_by_index); node; node = tree_next(node))
		count++;

	struct ost **all = xrealloc(mds->rotation, (count + 1) * sizeof(void *));

	mds->rotation = all;
	mds->rotation_size = 0;
	for (node = tree_first(&mds->osts_by_index); node; node = tree_next(node))
		all[mds->rotation_size++] = tree_item(node, struct ost, by_index);
	qsort(all, count, sizeof(void *), by_domain);
	for (size_t i = 0; i < count; i++) {
		bool same = i && !strcmp(domain_of(all[i]), domain_of(all[i - 1]));

		all[i]->credit = same ? all[i - 1]->credit + 1 : 0;
	}
	qsort(all, count, sizeof(void *), by_rank);
	for (size_t i = 0; i < count; i++)
		all[i]->credit = 0;
}

static int check_indexes(struct mds *mds, const Sheen__Component *wish, struct error *error)
{
	if (wish->n_indexes > STRIPE_MAX_COUNT || (wish->n_indexes > 1 && wish->stripe_count &&
						   wish->stripe_count != (int32_t)wish->n_indexes))
		return error_set(error, -EINVAL,
				 "the list of OSTs does not match the stripe count");

	for (size_t i = 0; i < wish->n_indexes; i++) {
		if (!map_find_index(mds, wish->indexes[i]))
			return error_set(error, -ENXIO, "no OST has the index %" PRIu32,
					 wish->indexes[i]);
		for (size_t j = 0; j < i; j++)
			if (wish->indexes[j] == wish->indexes[i])
				return error_set(error, -EINVAL, "an OST is listed twice");
	}
	return 0;
}

static int accept_component(struct mds *mds, const Sheen__Component *wish, uint64_t start,
			    Sheen__Component *out, struct error *error)
{
	sheen__component__init(out);
	out->end = wish->end;
	out->stripe_size = wish->stripe_size ? wish->stripe_size : INODE_STRIPE_SIZE;
	out->stripe_count = wish->stripe_count;
	if (!out->stripe_count)
		out->stripe_count = (int32_t)max_u64(min_u64(wish->n_indexes, INT32_MAX), 1);
	out->indexes = wish->indexes;
	out->n_indexes = wish->n_indexes;

	if (out->stripe_size % STRIPE_ALIGN || out->stripe_size > STRIPE_MAX_SIZE)
		return error_set(error, -EINVAL, "a stripe size is a multiple of 64K, up to 4G");
	if (out->stripe_count < -1 || out->stripe_count > STRIPE_MAX_COUNT)
		return error_set(error, -EINVAL, "a stripe count is -1, or at most %d",
				 STRIPE_MAX_COUNT);
	if (out->end <= start || (out->end != STRIPE_EOF && out->end % STRIPE_ALIGN))
		return error_set(error, -EINVAL, "ends must rise, in multiples of 64K");
	if (wish->pool[0] || wish->copies > 1 || wish->ec_data || wish->ec_parity)
		return error_set(error, -EINVAL, "this MDS has no pools, copies or erasure codes");
	return check_indexes(mds, wish, error);
}

int placement_accept(struct mds *mds, const Sheen__Layout *wish, Sheen__Layout **out,
		     struct error *error)
{
	Sheen__Component components[STRIPE_MAX_COMPONENTS], *pointers[STRIPE_MAX_COMPONENTS];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;
	uint64_t start = 0, stripes = 0;

	if (wish->n_components > STRIPE_MAX_COMPONENTS)
		return error_set(error, -EINVAL, "a layout has at most %d components",
				 STRIPE_MAX_COMPONENTS);
	for (size_t i = 0; i < wish->n_components; i++) {
		int err = accept_component(mds, wish->components[i], start, &components[i], error);

		if (err)
			return err;
		pointers[i] = &components[i];
		start = components[i].end;
		stripes += max_u64(components[i].n_indexes, abs(components[i].stripe_count));
	}
	if (start != STRIPE_EOF)
		return error_set(error, -EINVAL, "the last component must reach the end of file");
	if (stripes > MAX_STRIPES_IN_ALL)
		return error_set(error, -EINVAL, "a layout has at most %d stripes in all",
				 MAX_STRIPES_IN_ALL);
	layout.components = pointers;
	layout.n_components = wish->n_components;
	*out = message_copy(&layout.base);
	return 0;
}

Sheen__Layout *placement_default(const Sheen__Layout *directory, const Sheen__Layout *root)
{
	static const struct {
		uint64_t end;
		int32_t count;
	} built_in[] = { { 4 * MIB, 1 }, { GIB, 4 }, { STRIPE_EOF, -1 } };
	Sheen__Component components[ARRAY_SIZE(built_in)], *pointers[ARRAY_SIZE(built_in)];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	if (directory || root)
		return message_copy(directory ? &directory->base : &root->base);
	for (size_t i = 0; i < ARRAY_SIZE(built_in); i++) {
		sheen__component__init(&components[i]);
		components[i].end = built_in[i].end;
		components[i].stripe_size = INODE_STRIPE_SIZE;
		components[i].stripe_count = built_in[i].count;
		pointers[i] = &components[i];
	}
	layout.components = pointers;
	layout.n_components = ARRAY_SIZE(built_in);
	return message_copy(&layout.base);
}

/* From the most choosy to the least. The last three are used only if nothing else was found. */
enum pass {
	PASS_WEIGHTED,
	PASS_WITH_ROOM,
	PASS_NEARLY_FULL,
	PASS_UP,
	PASS_ANY,
	PASS_COUNT
};

/* A target within a fifth of the emptiest never misses its turn; fuller ones do in proportion. */
static bool has_earned_turn(const struct mds *mds, struct ost *ost)
{
	uint64_t available = ost->record->target->space->available_bytes;
	uint64_t per_credit = mds->most_available / 5 * 4 / TURN + 1;

	ost->credit += min_u64(available / per_credit, TURN);
	if (ost->credit < TURN)
		return false;
	ost->credit -= TURN;
	return true;
}

bool placement_has_room(const struct ost *ost)
{
	const Sheen__Space *space = ost->record->target->space;

	return space->available_bytes >=
	       min_u64(max_u64(space->total_bytes / FULL_SHARE, FULL_LEAST), FULL_MOST);
}

static bool suits(const struct mds *mds, struct ost *ost, enum pass pass)
{
	const Sheen__Target *target = ost->record->target;

	if (pass == PASS_ANY)
		return true;
	if (target->state != SHEEN__TARGET_STATE__TARGET_STATE_UP)
		return false;
	if (pass == PASS_UP)
		return true;
	if (pass == PASS_NEARLY_FULL)
		return target->space->available_bytes >= FULL_LEAST;
	return placement_has_room(ost) && (pass == PASS_WITH_ROOM || has_earned_turn(mds, ost));
}

static bool is_chosen(const Sheen__Component *component, const struct ost *ost)
{
	for (size_t i = 0; i < component->n_targets; i++)
		if (component->targets[i] == ost->node.key)
			return true;
	return false;
}

static void choose_in_rotation(struct mds *mds, Sheen__Component *component, size_t count)
{
	size_t size = mds->rotation_size;

	for (enum pass pass = 0; pass < PASS_COUNT; pass++) {
		if (pass >= PASS_NEARLY_FULL && component->n_targets)
			break;
		for (size_t i = 0; i < size && component->n_targets < count; i++) {
			struct ost *ost = mds->rotation[mds->rotation_cursor++ % size];

			if (!is_chosen(component, ost) && suits(mds, ost, pass))
				component->targets[component->n_targets++] = ost->node.key;
		}
	}
	/* After a whole round the next file would start on the same target. */
	if (component->n_targets == size && size > 1)
		mds->rotation_cursor++;
}

/* The OSTs that were asked for, up or not; after a lone one, those that follow it by index. */
static void choose_as_wished(struct mds *mds, Sheen__Component *component, size_t count)
{
	struct ost *ost = NULL;

	for (size_t i = 0; i < component->n_indexes && component->n_targets < count; i++) {
		ost = map_find_index(mds, component->indexes[i]);
		if (ost)
			component->targets[component->n_targets++] = ost->node.key;
	}
	for (size_t i = 1; ost && i < mds->rotation_size && component->n_targets < count; i++) {
		struct tree_node *next = tree_next(&ost->by_index);

		ost = tree_item(next ? next : tree_first(&mds->osts_by_index), struct ost,
				by_index);
		if (!is_chosen(component, ost) && suits(mds, ost, PASS_WITH_ROOM))
			component->targets[component->n_targets++] = ost->node.key;
	}
}

static size_t stripes_wanted(const struct mds *mds, const Sheen__Component *component)
{
	return min_u64(component->stripe_count > 0 ? component->stripe_count : STRIPE_MAX_COUNT,
		       mds->rotation_size);
}

bool placement_is_cramped(const struct mds *mds, const Sheen__Component *component)
{
	size_t missing = stripes_wanted(mds, component);
	bool met_full = false;

	if (component->n_indexes >= missing)
		return false;
	for (size_t i = 0; i < mds->rotation_size && missing; i++) {
		const struct ost *ost =
			mds->rotation[(mds->rotation_cursor + i) % mds->rotation_size];

		if (ost->record->target->state != SHEEN__TARGET_STATE__TARGET_STATE_UP)
			continue;
		if (placement_has_room(ost))
			missing--;
		else
			met_full = true;
	}
	return missing && met_full;
}

/* @first is 0, or the OST of the first stripe. */
static int place(struct mds *mds, Sheen__Component *component, uint32_t first)
{
	size_t count = stripes_wanted(mds, component);

	if (!count)
		return -ENOSPC;

	component->targets = xcalloc(count, sizeof(*component->targets));
	choose_as_wished(mds, component, count);
	bool wished = component->n_targets;

	if (!wished && first)
		component->targets[component->n_targets++] = first;
	if (!wished)
		choose_in_rotation(mds, component, count);

	free(component->indexes);
	component->indexes = NULL;
	component->n_indexes = 0;
	component->stripe_count = (int32_t)component->n_targets;
	component->object = mds_new_id(mds);
	component->written.len = (component->n_targets + 7) / 8;
	component->written.data = xcalloc(component->written.len, 1);
	return 0;
}

int placement_force(struct mds *mds, Sheen__Component *component)
{
	return place(mds, component, 0);
}

void placement_start_on(struct mds *mds, Sheen__Component *component, uint32_t first)
{
	place(mds, component, map_find(mds, first) ? first : 0);
}

/* None once an OST is full, for then the first write to a file may have to wait for removals. */
size_t placement_offer(struct mds *mds, uint32_t *targets)
{
	size_t size = mds->rotation_size, count = 0;

	for (size_t i = 0; i < size && count < OPS_MAX_OFFERED; i++) {
		struct ost *ost = mds->rotation[mds->rotation_cursor++ % size];

		if (suits(mds, ost, PASS_UP) && !placement_has_room(ost)) {
			mds->rotation_cursor -= i + 1;
			return 0;
		}
		if (suits(mds, ost, PASS_WEIGHTED))
			targets[count++] = ost->node.key;
	}
	return count;
}

void placement_assign(struct mds *mds, Sheen__Component *component)
{
	if (!placement_is_cramped(mds, component))
		placement_force(mds, component);
}
