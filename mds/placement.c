#include "mds/placement.h"

#include "mds/policy/policy.h"
#include "mds/pools.h"
#include "proto/protection.h"
#include "proto/volume.h"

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

static bool serves_pool(const struct ost *ost, const char *pool)
{
	return !pool || (ost_is_in_pool(ost, pool) && !ost->absent);
}

/* Takes the OSTs of @pool that have not stayed away, or all if that is NULL. */
static void arrange(struct mds *mds, struct rotation *rotation, const char *pool)
{
	struct ost **osts = xrealloc(rotation->osts, (mds->ost_count + 1) * sizeof(void *));
	size_t count = 0;

	for (struct tree_node *node = tree_first(&mds->osts_by_index); node; node = tree_next(node))
		if (serves_pool(tree_item(node, struct ost, by_index), pool))
			osts[count++] = tree_item(node, struct ost, by_index);
	rotation->osts = osts;
	rotation->size = count;
	qsort(osts, count, sizeof(void *), by_domain);
	for (size_t i = 0; i < count; i++) {
		bool same = i && !strcmp(domain_of(osts[i]), domain_of(osts[i - 1]));

		osts[i]->credit = same ? osts[i - 1]->credit + 1 : 0;
	}
	rotation->domains = rotation->departing = 0;
	for (size_t i = 0, last = 0; i < count; i++) {
		if (ost_is_departing(osts[i])) {
			rotation->departing++;
			continue;
		}
		rotation->domains += !rotation->domains ||
				     strcmp(domain_of(osts[i]), domain_of(osts[last])) != 0;
		last = i;
	}
	qsort(osts, count, sizeof(void *), by_rank);
	for (size_t i = 0; i < count; i++)
		osts[i]->credit = 0;
}

void placement_arrange(struct mds *mds)
{
	arrange(mds, &mds->all, NULL);
	for (size_t i = 0; i < mds->pool_count; i++)
		arrange(mds, &mds->pools[i].rotation, mds->pools[i].name);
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
static bool has_earned_turn(const struct rotation *rotation, struct ost *ost)
{
	uint64_t available = ost->record->target->space->available_bytes;
	uint64_t per_credit = rotation->most_available / 5 * 4 / TURN + 1;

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

static bool suits(const struct rotation *rotation, struct ost *ost, enum pass pass)
{
	const Sheen__Target *target = ost->record->target;

	if (ost_is_departing(ost))
		return false;
	if (pass == PASS_ANY)
		return true;
	if (target->state != SHEEN__TARGET_STATE__TARGET_STATE_UP)
		return false;
	if (pass == PASS_UP)
		return true;
	if (pass == PASS_NEARLY_FULL)
		return target->space->available_bytes >= FULL_LEAST;
	return placement_has_room(ost) &&
	       (pass == PASS_WITH_ROOM || has_earned_turn(rotation, ost));
}

static bool is_chosen(const Sheen__Component *component, const struct ost *ost)
{
	for (size_t i = 0; i < component->n_targets; i++)
		if (component->targets[i] == ost->node.key)
			return true;
	return false;
}

static void choose_in_rotation(struct rotation *rotation, Sheen__Component *component, size_t count)
{
	size_t size = rotation->size;

	for (enum pass pass = 0; pass < PASS_COUNT; pass++) {
		if (pass >= PASS_NEARLY_FULL && component->n_targets)
			break;
		for (size_t i = 0; i < size && component->n_targets < count; i++) {
			struct ost *ost = rotation->osts[rotation->cursor++ % size];

			if (!is_chosen(component, ost) && suits(rotation, ost, pass))
				component->targets[component->n_targets++] = ost->node.key;
		}
	}
	/* After a whole round the next file would start on the same target. */
	if (component->n_targets == size && size > 1)
		rotation->cursor++;
}

/* The OSTs that were asked for, up or not; after a lone one, those that follow it by index. */
static void choose_as_wished(struct mds *mds, Sheen__Component *component, size_t count)
{
	struct rotation *rotation = pools_rotation(mds, component);
	struct ost *ost = NULL;

	for (size_t i = 0; i < component->n_indexes && component->n_targets < count; i++) {
		ost = map_find_index(mds, component->indexes[i]);
		if (ost && !ost_is_departing(ost) && pools_admit(mds, component, ost))
			component->targets[component->n_targets++] = ost->node.key;
	}
	for (size_t i = 1; ost && i < mds->all.size && component->n_targets < count; i++) {
		struct tree_node *next = tree_next(&ost->by_index);

		ost = tree_item(next ? next : tree_first(&mds->osts_by_index), struct ost,
				by_index);
		if (!is_chosen(component, ost) && pools_admit(mds, component, ost) &&
		    suits(rotation, ost, PASS_WITH_ROOM))
			component->targets[component->n_targets++] = ost->node.key;
	}
}

static size_t stripes_wanted(const struct rotation *rotation, const Sheen__Component *component)
{
	return min_u64(
		min_u64(component->stripe_count > 0 ? component->stripe_count : STRIPE_MAX_COUNT,
			STRIPE_MAX_COUNT / component_copies(component)),
		rotation->size - rotation->departing);
}

bool placement_is_cramped(struct mds *mds, const Sheen__Component *component)
{
	struct rotation *rotation = pools_rotation(mds, component);
	size_t missing = stripes_wanted(rotation, component);
	bool met_full = false;

	if (component->n_indexes >= missing)
		return false;
	for (size_t i = 0; i < rotation->size && missing; i++) {
		const struct ost *ost = rotation->osts[(rotation->cursor + i) % rotation->size];

		if (!suits(rotation, (struct ost *)ost, PASS_UP))
			continue;
		if (placement_has_room(ost))
			missing--;
		else
			met_full = true;
	}
	return missing && met_full;
}

static bool shares_domain(struct ost *const *chosen, size_t count, const struct ost *ost)
{
	for (size_t i = 0; i < count; i++)
		if (!strcmp(domain_of(chosen[i]), domain_of(ost)))
			return true;
	return false;
}

/* Up to @wanted OSTs in different domains, with those that are up first. Returns how many. */
static size_t choose_group(struct mds *mds, const Sheen__Component *component, size_t stripe,
			   struct ost **chosen, size_t wanted)
{
	struct rotation *rotation = pools_rotation(mds, component);
	struct ost *wished = stripe < component->n_indexes
				     ? map_find_index(mds, component->indexes[stripe])
				     : NULL;
	size_t size = rotation->size, count = 0;

	if (wished && suits(rotation, wished, PASS_UP) && pools_admit(mds, component, wished))
		chosen[count++] = wished;
	for (enum pass pass = 0; pass < PASS_COUNT; pass++) {
		for (size_t i = 0; i < size && count < wanted; i++) {
			struct ost *ost = rotation->osts[rotation->cursor++ % size];

			if (!shares_domain(chosen, count, ost) && suits(rotation, ost, pass))
				chosen[count++] = ost;
		}
	}
	return count;
}

/* Those that are away start stale, unless the group would have to wait for them. */
static void give_homes(Sheen__Component *component, struct shard_group group,
		       struct ost *const *homes, size_t count)
{
	size_t up = 0;

	for (size_t i = 0; i < count; i++)
		up += ost_is_up(homes[i]);
	for (uint32_t i = 0; i < group.count; i++) {
		if (i < count)
			component->targets[group_shard(group, i)] = homes[i]->node.key;
		if (i >= count || (!ost_is_up(homes[i]) && up >= group.need))
			shard_set_state(component, group_shard(group, i), SHARD_STALE);
	}
}

static void make_shards(Sheen__Component *component, size_t count)
{
	component->n_targets = count;
	component->targets = xcalloc(count, sizeof(*component->targets));
}

static void place_copies(struct mds *mds, Sheen__Component *component, size_t stripes)
{
	struct ost *homes[PROTECTION_MAX_COPIES];

	make_shards(component, stripes * component->copies);
	for (uint32_t stripe = 0; stripe < stripes; stripe++)
		give_homes(component, component_group(component, stripe), homes,
			   choose_group(mds, component, stripe, homes, component->copies));
}

/* The overlay lies on the targets of the pieces: each stripe on that of its own, and the next. */
static int place_code(struct mds *mds, Sheen__Component *component)
{
	struct ost *homes[PROTECTION_MAX_GROUP], *overlay[PROTECTION_MAX_COPIES];
	size_t copies = component_copies(component), width = component_width(component);
	size_t found = choose_group(mds, component, 0, homes, width), ring = found;

	if (found < component->ec_data)
		return -EDOM;
	make_shards(component, component->ec_data * copies + width);
	give_homes(component, component_group(component, component->ec_data), homes, found);
	while (ring > copies && !ost_is_up(homes[ring - 1]))
		ring--;
	for (uint32_t stripe = 0; stripe < component->ec_data; stripe++) {
		for (size_t i = 0; i < min_u64(copies, ring); i++)
			overlay[i] = homes[(stripe + i) % ring];
		give_homes(component, component_group(component, stripe), overlay,
			   min_u64(copies, ring));
	}
	return 0;
}

static int place_protected(struct mds *mds, Sheen__Component *component, size_t stripes)
{
	struct rotation *rotation = pools_rotation(mds, component);
	size_t began = rotation->cursor;
	int err = 0;

	if (component_is_coded(component))
		err = place_code(mds, component);
	else
		place_copies(mds, component, stripes);
	/* After whole rounds the next file would start on the same target. */
	rotation->cursor += (rotation->cursor - began) % rotation->size == 0;
	return err;
}

static void place_stripes(struct mds *mds, Sheen__Component *component, size_t count,
			  uint32_t first)
{
	component->targets = xcalloc(count, sizeof(*component->targets));
	choose_as_wished(mds, component, count);

	bool wished = component->n_targets;

	if (!wished && first)
		component->targets[component->n_targets++] = first;
	if (!wished)
		choose_in_rotation(pools_rotation(mds, component), component, count);
}

/* @first is 0, or the OST of the first stripe. */
static int place(struct mds *mds, uint64_t ino, Sheen__Component *component, uint32_t first)
{
	struct rotation *rotation = pools_rotation(mds, component);
	size_t count = max_u64(stripes_wanted(rotation, component),
			       first && !component_is_protected(component));

	if (!count)
		return -ENOSPC;
	if (component_is_protected(component) && place_protected(mds, component, count))
		return -EDOM;
	if (!component_is_protected(component))
		place_stripes(mds, component, count, first);
	free(component->indexes);
	component->indexes = NULL;
	component->n_indexes = 0;
	component->stripe_count = (int32_t)component_stripes(component);
	component->object = volume_number(volume_of(ino), mds_new_id(mds));
	component->written.len = (component->n_targets + 7) / 8;
	component->written.data = xcalloc(component->written.len, 1);
	return 0;
}

int placement_force(struct mds *mds, uint64_t ino, Sheen__Component *component)
{
	return place(mds, ino, component, 0);
}

void placement_start_on(struct mds *mds, uint64_t ino, Sheen__Component *component, uint32_t first)
{
	place(mds, ino, component, map_find(mds, first) ? first : 0);
}

/* None once an OST is full, for then the first write to a file may have to wait for removals. */
size_t placement_offer(struct mds *mds, uint32_t *targets)
{
	struct rotation *rotation = &mds->all;
	size_t size = rotation->size, count = 0;

	for (size_t i = 0; i < size && count < OPS_MAX_OFFERED; i++) {
		struct ost *ost = rotation->osts[rotation->cursor++ % size];

		if (suits(rotation, ost, PASS_UP) && !placement_has_room(ost)) {
			rotation->cursor -= i + 1;
			return 0;
		}
		if (suits(rotation, ost, PASS_WEIGHTED))
			targets[count++] = ost->node.key;
	}
	return count;
}

void placement_assign(struct mds *mds, uint64_t ino, Sheen__Component *component)
{
	policy_spill_new(mds, component);
	if (!placement_is_cramped(mds, component))
		placement_force(mds, ino, component);
}
