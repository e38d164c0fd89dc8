#include "client-fuse/core/spread.h"

#include "client-fuse/core/flush.h"
#include "client-fuse/core/lease.h"
#include "client-fuse/core/room.h"
#include "client-fuse/core/rows.h"
#include "client-fuse/core/target.h"
#include "client-fuse/core/transfer.h"
#include "client-fuse/core/trouble.h"
#include "common/log.h"

#define RETRY (50 * MSEC)
#define GRANT_POLL (20 * MSEC)

const Sheen__Component *spread_component(const struct chunk *chunk, uint64_t *start)
{
	const struct node *node = chunk->node;
	const Sheen__Component *component =
		layout_component_at(node->record->layout, chunk->start, start);

	if (chunk->client != node->core->client || node->core->stopping ||
	    component->object != chunk->place.object || !component_is_protected(component) ||
	    chunk->place.shard >= component_stripes(component))
		return NULL;
	return component;
}

/* ---- Grants */

/* Charges all targets or none, and sets *lacking to the first that has too little. */
static int try_charge(struct chunk *chunk, uint64_t charge, struct target **lacking)
{
	struct target *targets[PROTECTION_MAX_COPIES] = { 0 };
	uint64_t start;
	const Sheen__Component *component = spread_component(chunk, &start);
	int err = -EIO;

	if (!component)
		return -EIO;

	struct shard_group group = component_group(component, chunk->place.shard);

	for (uint32_t copy = 0; copy < group.count; copy++) {
		uint32_t shard = group_shard(group, copy);
		struct target *target = target_get(chunk->node->core, component->targets[shard]);

		if (!shard_takes_writes(component, shard) || target->replaced)
			continue;
		if (target_is_shunned(target)) {
			err = err ? -EHOSTDOWN : 0;
			continue;
		}
		if (!target_has_grant(target, charge) ||
		    (job_must_leave_grant(chunk, target) && transfer_is_writing_parts(target))) {
			*lacking = target;
			return -ENOSPC;
		}
		targets[copy] = target;
		err = 0;
	}
	for (uint32_t copy = 0; copy < group.count; copy++)
		if (targets[copy] && target_charge(targets[copy], charge))
			chunk->charged[copy] = targets[copy];
	chunk->charge = err ? 0 : charge;
	return err;
}

/* Tells whether the grant may be enough now, or later. */
static MAY_WAIT bool seek_grant(struct node *node, struct target *target, uint64_t charge,
				struct room_search *search)
{
	struct core *core = node->core;

	/* Every answer to a write renews it. */
	if (!transfer_is_writing_parts(target)) {
		target_ask_for_grant(target, charge);
		if (target_has_grant(target, charge) || target_is_shunned(target))
			return true;
		if (target->settled == target->charged)
			return room_seek(search, core, target->node.key);
		flush_seal(node);
		rows_release(node, false);
	}
	waitq_wait(&core->cleaned, clock_now() + GRANT_POLL);
	return true;
}

MAY_WAIT int spread_charge(struct chunk *chunk, const struct pin *pin)
{
	struct persistence persistence = { 0 };
	struct room_search search = { 0 };
	uint64_t charge = op_piece_charge(chunk->capacity);

	while (lease_pin_holds(pin)) {
		struct target *lacking = NULL;
		int err = try_charge(chunk, charge, &lacking);

		if (!err)
			return 0;
		if (lacking && !seek_grant(chunk->node, lacking, charge, &search))
			return -ENOSPC;
		if (!lacking && !trouble_persist(&persistence, chunk->node, chunk->client, err))
			break;
	}
	return -EIO;
}

/* ---- Bundles */

static struct chunk *first_chunk(const struct bundle *bundle)
{
	return container_of(bundle->chunks.next, struct chunk, in_queue);
}

struct bundle *bundle_new(struct chunk *first)
{
	struct bundle *bundle = xcalloc(1, sizeof(*bundle));

	bundle->node = node_ref(first->node);
	list_init(&bundle->in_node);
	list_init(&bundle->chunks);
	list_init(&bundle->parts);
	list_append(&bundle->chunks, &first->in_queue);
	return bundle;
}

void bundle_end(struct bundle *bundle, int err)
{
	SCOPED(node) struct node *node = bundle->node;

	list_for_each(part, &bundle->parts, struct chunk, in_list)
		chunk_put(part);
	bundle->ended(bundle, err);
	buf_put(bundle->parity);
	free(bundle);
	waitq_wake_all(&node->changed);
}

/* The members of a bundle's group, as bits. */
struct outcome {
	uint32_t current, failed, away;
	bool undecided; /* a target may just be restarting */
	bool full;
	struct shard_list missed;
};

static struct outcome outcome_of(const struct bundle *bundle, const Sheen__Component *component,
				 struct shard_group group)
{
	struct outcome outcome = { 0 };

	for (uint32_t i = 0; i < group.count; i++)
		outcome.current |= shard_is_current(component, group_shard(group, i)) << i;
	list_for_each(part, &bundle->parts, struct chunk, in_list) {
		uint32_t shard = part->place.shard, member = (shard - group.first) / group.step;

		if (!part->err || member >= group.count || !shard_takes_writes(component, shard))
			continue;
		if (!(outcome.failed & 1U << member))
			outcome.missed.at[outcome.missed.count++] = shard;
		outcome.failed |= 1U << member;
		outcome.full |= part->err == -ENOSPC;
		if (part->err == -EHOSTDOWN && !part->target->replaced) {
			outcome.away |= 1U << member;
			outcome.undecided |= !target_is_gone(part->target);
		}
	}
	return outcome;
}

/* -EAGAIN if its failed parts are to be sent again. */
static MAY_WAIT int judge(struct bundle *bundle)
{
	const struct chunk *first = first_chunk(bundle);

	for (bool reported = false;; reported = true) {
		uint64_t start;
		const Sheen__Component *component = spread_component(first, &start);

		if (!component)
			return -EIO;

		struct shard_group group = component_group(
			component, bundle->parity ? component->ec_data : first->place.shard);
		struct outcome outcome = outcome_of(bundle, component, group);
		uint32_t good = outcome.current & ~outcome.failed;

		if (!outcome.failed)
			return 0;
		if (outcome.full && bundle->parity)
			return -ENOSPC;
		if ((uint32_t)__builtin_popcount(good | (outcome.current & outcome.away)) <
		    group.need)
			return -EIO;
		if (reported || outcome.undecided ||
		    (uint32_t)__builtin_popcount(good) < group.need)
			return outcome.away ? -EAGAIN : -EIO;
		if (trouble_report_miss(bundle->node, component->object, &outcome.missed))
			return -EIO;
	}
}

static void take_all(struct list *from, struct list *to)
{
	list_for_each(bundle, from, struct bundle, in_node) {
		list_remove(&bundle->in_node);
		list_append(to, &bundle->in_node);
	}
}

/* One fiber for each file sees to the bundles that have failed somewhere. */
static void recover(void *arg)
{
	CORE_ENTER(((struct node *)arg)->core);
	SCOPED(node) struct node *node = arg;
	struct list judged, again;
	struct bundle *bundle;

	list_init(&judged);
	list_init(&again);
	while (!list_empty(&node->troubled)) {
		take_all(&node->troubled, &judged);
		if (node->core->client && !node->core->mds_away)
			trouble_refresh(node);
		while ((bundle = list_first(&judged, struct bundle, in_node))) {
			int err = judge(bundle);

			list_remove(&bundle->in_node);
			if (err == -EAGAIN)
				list_append(&again, &bundle->in_node);
			else
				bundle_end(bundle, err);
		}
		if (!list_empty(&again))
			core_pause(node->core, RETRY);
		while ((bundle = list_first(&again, struct bundle, in_node))) {
			list_remove(&bundle->in_node);
			bundle_send(bundle);
		}
	}
	node->recovering = false;
}

static void conclude(struct bundle *bundle)
{
	struct node *node = bundle->node;
	bool failed = false;

	list_for_each(part, &bundle->parts, struct chunk, in_list)
		failed |= part->err != 0;
	if (!failed) {
		bundle_end(bundle, list_empty(&bundle->parts) ? -EIO : 0);
		return;
	}
	list_append(&node->troubled, &bundle->in_node);
	if (!node->recovering)
		fiber_spawn(recover, node_ref(node));
	node->recovering = true;
}

static void part_ended(struct chunk *part, const Sheen__ObjectUsage *count)
{
	struct bundle *bundle = part->whole;

	if (count && part->client == part->node->core->client)
		usage_note_count(part->node, part->place.object, part->place.shard, count);
	if (!--bundle->pending)
		conclude(bundle);
}

struct chunk *bundle_add(struct bundle *bundle, const struct chunk *like, uint32_t shard,
			 struct range bytes, uint8_t *data)
{
	uint64_t start;
	const Sheen__Component *component = spread_component(like, &start);

	if (!component || shard >= component->n_targets || !shard_takes_writes(component, shard))
		return NULL;

	struct chunk *part = chunk_new_part(like, component, shard, bytes, data);

	part->ended = part_ended;
	part->whole = bundle;
	part->err = -EAGAIN;
	list_append(&bundle->parts, &part->in_list);
	return part;
}

void bundle_send(struct bundle *bundle)
{
	list_for_each(part, &bundle->parts, struct chunk, in_list) {
		if (!part->err)
			continue;
		bundle->pending++;
		transfer_queue(part);
	}
	if (!bundle->pending)
		conclude(bundle);
}

static void end_copies(struct bundle *bundle, int err)
{
	struct chunk *chunk = first_chunk(bundle);
	struct core *core = bundle->node->core;

	bundle->node->diverged |= err && chunk->client == core->client;
	if (err && chunk->client == core->client && !core->stopping)
		log_error("cannot write inode %" PRIu64 " at %" PRIu64 ": no copy has taken it",
			  bundle->node->node.key, chunk->start);
	list_remove(&chunk->in_queue);
	flush_chunk_ended(chunk, err, NULL);
}

void spread_copies(struct chunk *chunk)
{

	struct bundle *bundle = bundle_new(chunk);
	struct range bytes = { chunk->place.offset, chunk->place.offset + chunk->length };
	uint64_t start;
	const Sheen__Component *component = spread_component(chunk, &start);

	bundle->ended = end_copies;
	if (component && component_is_coded(component))
		ranges_add(&chunk->node->overlaid,
			   (struct range){ chunk->start, chunk->start + chunk->length });
	for (uint32_t copy = 0; component && copy < component_copies(component); copy++) {
		struct chunk *part = bundle_add(
			bundle, chunk,
			group_shard(component_group(component, chunk->place.shard), copy), bytes,
			chunk->data);

		if (part && chunk->charged[copy])
			part->charge = chunk->charge;
	}
	bundle_send(bundle);
}
