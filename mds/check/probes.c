#include "mds/check/probes.h"

#include "mds/map.h"
#include "mds/upkeep/health.h"
#include "mds/usage.h"

#define TARGETS_AT_ONCE 256
#define CALL_TIME (60 * SEC)
#define RETRY_PAUSE (100 * MSEC)
#define BLOCK ((uint64_t)OPS_PIECE_ALIGN)

struct silent {
	struct tree_node node; /* the target's id */
	uint64_t since;
};

void probes_add(struct probes *probes, struct probe probe)
{
	if (probes->count == probes->capacity) {
		probes->capacity = probes->capacity * 2 + 16;
		probes->at = xrealloc(probes->at, probes->capacity * sizeof(probe));
	}
	probes->at[probes->count++] = probe;
}

void probes_add_file(struct mds *mds, struct probes *probes, const Sheen__Inode *file)
{
	const struct lease *lease = lease_find(mds, file->ino);
	Sheen__Version since = SHEEN__VERSION__INIT;
	uint64_t start = 0;

	/* Its objects are yet to be made, of blocks that are checked as another inode's. */
	if (lease && lease->cloning)
		return;
	if (file->last_cut) {
		since.epoch = file->last_cut->epoch;
		since.grant = file->last_cut->grant;
		since.counter = file->last_cut->counter;
	}
	for (size_t i = 0; i < file->layout->n_components; i++) {
		const Sheen__Component *component = file->layout->components[i];
		for (uint32_t shard = 0; shard < component->n_targets; shard++) {
			struct shard_shape shape = shard_shape(component, start, shard);

			if (!shard_is_current(component, shard))
				continue;
			probes_add(probes,
				   (struct probe){
					   .ino = file->ino,
					   .object = component->object,
					   .shard = shard,
					   .target = component->targets[shard],
					   .shape = shape,
					   .written = component_shard_written(component, shard),
					   .recorded_blocks = usage_blocks(file, component, shard),
					   .since = since,
					   .restored = file->restored,
					   .gone = file->n_gone > 0,
					   .offset = shard_size(&shape, file->size),
				   });
		}
		start = component->end;
	}
}

void probes_cleanup(struct probes *probes)
{
	free(probes->at);
	*probes = (struct probes){ 0 };
}

void probes_forget(struct check *check)
{
	for (struct tree_node *node; (node = tree_first(&check->silent));) {
		tree_remove(&check->silent, node);
		free(tree_item(node, struct silent, node));
	}
}

static struct silent *find_silent(struct check *check, uint32_t target)
{
	return tree_item(tree_find(&check->silent, target, 0), struct silent, node);
}

static MAY_WAIT void give_up(struct check *check, uint32_t target, const char *why)
{
	struct silent *silent = find_silent(check, target);

	if (silent) {
		silent->since = clock_now();
		return;
	}
	silent = xmalloc(sizeof(*silent));
	*silent = (struct silent){ .node.key = target, .since = clock_now() };
	tree_insert(&check->silent, &silent->node);
	check_report(check, (struct finding){ .kind = FINDING_UNCHECKED, .target = target },
		     "the target was not checked: %s", why);
}

/* @limit bounds each try, unless it is 0. */
static MAY_WAIT int call_target(struct check *check, uint32_t target, struct lnet_call *call,
				uint64_t limit)
{
	struct mds *mds = check->mds;
	struct ost *ost = map_find(mds, target);
	const struct silent *silent = find_silent(check, target);

	uint64_t deadline = clock_now() + check->patience;
	int err;

	if (silent && ost->heard < silent->since)
		return -EHOSTDOWN;

	do {
		call->deadline = limit ? clock_now() + limit : 0;
		err = map_call(mds, ost, call);
	} while (err && err != -EIO && clock_now() < deadline && mds_pause(mds, RETRY_PAUSE));

	if (err && !mds->stopping)
		give_up(check, target, call->error.text);
	return err;
}

MAY_WAIT int probes_list(struct check *check, uint32_t target, Sheen__ListObjects *request,
			 Sheen__ListObjectsReply **reply)
{
	struct lnet_call call = { .opcode = OP_LIST_OBJECTS, .request = &request->base };
	int err = call_target(check, target, &call, request->audit ? 0 : CALL_TIME);

	*reply = err ? NULL : call.reply;
	return err;
}

/* The probes of one OST. */
struct share {
	struct check *check;
	struct probe *first, *end;
	uint64_t budget; /* 0 to look up */
	struct effort *effort;
};

struct places {
	size_t count;
	struct probe *probes[OPS_MAX_PIECES];
	Sheen__ObjectId ids[OPS_MAX_PIECES];
	Sheen__ObjectPlace at[OPS_MAX_PIECES], *listed[OPS_MAX_PIECES];
};

static size_t gather(const struct share *share, struct places *places)
{
	size_t i = 0;

	for (struct probe *probe = share->first; probe < share->end && i < OPS_MAX_PIECES;
	     probe++) {
		if (probe->finished)
			continue;
		sheen__object_id__init(&places->ids[i]);
		places->ids[i].id = probe->object;
		places->ids[i].shard = probe->shard;
		sheen__object_place__init(&places->at[i]);
		places->at[i].object = &places->ids[i];
		places->at[i].offset = probe->offset;
		places->at[i].since = probe->restored ? &probe->since : NULL;
		places->listed[i] = &places->at[i];
		places->probes[i++] = probe;
	}
	return places->count = i;
}

static MAY_WAIT int take_states(struct check *check, const struct places *places,
				Sheen__ObjectState *const *states, size_t count)
{
	bool sound = count && count <= places->count;

	for (size_t i = 0; i < count && sound; i++) {
		struct probe *probe = places->probes[i];
		const Sheen__ObjectState *state = states[i];

		sound = state->offset <= STRIPE_MAX_FILE_SIZE &&
			(!state->more || i || state->offset > probe->offset);
		if (!sound)
			break;
		probe->finished = probe->answered = !state->more;
		probe->offset = state->offset;
		probe->exists = state->exists;
		probe->damaged = state->damaged;
		probe->blocks = state->blocks;
		probe->stamp = state->stamp;
		probe->gone |= state->n_gone > 0;
	}
	if (!sound)
		give_up(check, places->probes[0]->target, "its answer is malformed");
	return sound ? 0 : -EPROTO;
}

static MAY_WAIT int look_up(const struct share *share, struct places *places)
{
	Sheen__ListObjects request = SHEEN__LIST_OBJECTS__INIT;
	int err = 0;

	while (!err && gather(share, places)) {
		SCOPED(message) Sheen__ListObjectsReply *reply = NULL;

		request.places = places->listed;
		request.n_places = places->count;
		err = probes_list(share->check, share->first->target, &request, &reply);
		if (!err)
			err = take_states(share->check, places, reply->objects, reply->n_objects);
	}
	return err;
}

static MAY_WAIT int verify(const struct share *share, struct places *places)
{
	Sheen__Verify request = SHEEN__VERIFY__INIT;
	struct lnet_call call = { .opcode = OP_VERIFY, .request = &request.base };

	request.places = places->listed;
	request.n_places = gather(share, places);
	request.budget = share->budget;
	if (!request.n_places)
		return 0;

	int err = call_target(share->check, share->first->target, &call, CALL_TIME);

	if (err)
		return err;

	SCOPED(message) Sheen__VerifyReply *reply = call.reply;
	uint64_t bytes = min_u64(reply->bytes, share->budget + LNET_MAX_BULK);

	share->effort->bytes += bytes;
	share->effort->most =
		max_u64(share->effort->most, max_u64(bytes, reply->n_objects * BLOCK));
	return take_states(share->check, places, reply->objects, reply->n_objects);
}

static MAY_WAIT int ask_share(void *arg)
{
	SCOPED(heap) struct share *share = arg;
	SCOPED(heap) struct places *places = xmalloc(sizeof(*places));
	const struct ost *ost = map_find(share->check->mds, share->first->target);
	bool gone = !ost || ost->record->target->replaced;

	if (!gone && !(share->budget ? verify : look_up)(share, places))
		return 0;
	for (struct probe *probe = share->first; probe < share->end; probe++) {
		if (probe->finished)
			continue;
		probe->finished = true;
		probe->answered = gone;
		probe->exists = false;
		probe->offset = 0;
	}
	return 0;
}

static int by_target(const void *left, const void *right)
{
	const struct probe *a = left, *b = right;

	if (a->target != b->target)
		return a->target < b->target ? -1 : 1;
	return (a->ino > b->ino) - (a->ino < b->ino);
}

static MAY_WAIT struct effort ask(struct check *check, struct probes *probes, uint64_t budget)
{
	struct effort effort = { 0 };
	struct group group;

	if (!probes->count)
		return effort;
	qsort(probes->at, probes->count, sizeof(*probes->at), by_target);
	group_init(&group, TARGETS_AT_ONCE);
	for (struct probe *next = probes->at, *end = next + probes->count; next < end;) {
		struct share share = { check, next, next, budget, &effort };

		while (share.end < end && share.end->target == next->target)
			share.end++;
		next = share.end;
		group_spawn(&group, ask_share, xmemdup(&share, sizeof(share)));
	}
	group_join(&group);
	return effort;
}

MAY_WAIT void probes_look_up(struct check *check, struct probes *probes)
{
	ask(check, probes, 0);
}

MAY_WAIT struct effort probes_verify(struct check *check, struct probes *probes, uint64_t budget)
{
	return ask(check, probes, max_u64(budget, 1));
}

/* The component in which the file still has the probe's object, current and on that target. */
static Sheen__Component *component_of(const Sheen__Inode *file, const struct probe *probe)
{
	Sheen__Component *component = layout_component_of(file->layout, probe->object, NULL);

	return component && probe->shard < component->n_targets &&
			       component->targets[probe->shard] == probe->target &&
			       shard_is_current(component, probe->shard)
		       ? component
		       : NULL;
}

static MAY_WAIT bool mend(struct check *check, struct inode *file, const struct probe *probe)
{
	if (health_note_damage(check->mds, component_of(file->record, probe), probe->shard))
		inode_save(check->mds, file);

	int err = upkeep_mend(check->mds, probe->ino);
	const Sheen__Component *component =
		layout_component_of(file->record->layout, probe->object, NULL);

	return err != -EREMOTEIO &&
	       (!component || shard_state(component, probe->shard) == SHARD_CURRENT);
}

MAY_WAIT bool probe_report_loss(struct check *check, const struct probe *probe,
				enum finding_kind damage)
{
	struct finding finding = { damage, probe->ino, .target = probe->target };
	const struct ost *ost = map_find(check->mds, probe->target);
	SCOPED(pin) struct pin file = { 0 };

	if (!probe->answered || (!probe->damaged && (probe->exists || !probe->written)))
		return false;
	/* Objects are destroyed only after their inode. */
	if (pin_inode(&file, check->mds, probe->ino) ||
	    (!file.inode->record->n_links && !inode_serves_snapshots(file.inode->record)))
		return true;
	const Sheen__Component *component = component_of(file.inode->record, probe);

	if (!component)
		return true;
	if (component_is_protected(component) &&
	    !health_is_ruined(check->mds, component, component_group_of(component, probe->shard))) {
		if (ost_is_lost(ost))
			return true;
		finding.repaired = check->mends && mend(check, file.inode, probe);
	}
	if (!probe->damaged) {
		finding.kind = FINDING_MISSING_OBJECT;
		check_report(check, finding, "object %" PRIu64 ", shard %" PRIu32 ", %s",
			     probe->object, probe->shard,
			     ost && !ost->record->target->replaced
				     ? "is not on its target"
				     : "was on a target that has been replaced or removed");
	} else if (damage == FINDING_DAMAGED_DATA) {
		check_report(check, finding, "cannot be read at byte %" PRIu64,
			     shard_file_range(&probe->shape,
					      (struct range){ probe->offset, probe->offset + 1 })
				     .start);
	} else {
		check_report(check, finding,
			     "the record of object %" PRIu64 ", shard %" PRIu32 ", cannot be read",
			     probe->object, probe->shard);
	}
	return true;
}

struct errand {
	struct check *check;
	uint32_t target;
	void (*step)(struct check *check, uint32_t target, void *arg);
	void *arg;
};

static MAY_WAIT int run_errand(void *arg)
{
	SCOPED(heap) struct errand *errand = arg;

	errand->step(errand->check, errand->target, errand->arg);
	return 0;
}

MAY_WAIT void probes_each_target(struct check *check,
				 void (*step)(struct check *check, uint32_t target, void *arg),
				 void *arg)
{
	struct group group;

	group_init(&group, TARGETS_AT_ONCE);
	for (struct tree_node *node = tree_first(&check->mds->osts); node; node = tree_next(node)) {
		struct errand errand = { check, node->key, step, arg };

		const struct ost *ost = tree_item(node, struct ost, node);

		/* One that has been drained may be switched off. */
		if (!ost_is_lost(ost) &&
		    (ost_is_up(ost) ||
		     ost->record->target->departure != SHEEN__DEPARTURE__DEPARTURE_DONE))
			group_spawn(&group, run_errand, xmemdup(&errand, sizeof(errand)));
	}
	group_join(&group);
}

static MAY_WAIT void audit_target(struct check *check, uint32_t target, void *unused)
{
	struct finding finding = { .kind = FINDING_ACCOUNT, .target = target };
	Sheen__ListObjects request = SHEEN__LIST_OBJECTS__INIT;
	SCOPED(message) Sheen__ListObjectsReply *reply = NULL;

	request.audit = true;
	request.repair = check->repair;
	if (probes_list(check, target, &request, &reply))
		return;

	const Sheen__Audit *audit = reply->audit;

	if (!audit || audit->unreadable) {
		finding.kind = FINDING_DAMAGED_INDEX;
		check_report(check, finding, "part of the target's index cannot be read");
		return;
	}
	if (!audit->same_blocks)
		check_report(check, finding,
			     "objects use %" PRIu64 " blocks, which are not the %" PRIu64
			     " that are marked as used",
			     audit->used_blocks, audit->mapped_blocks);
	if (audit->miscounted_objects)
		check_report(check, finding, "%" PRIu64 " objects have a wrong count of blocks",
			     audit->miscounted_objects);
	finding.repaired = check->repair;
	if (audit->objects != audit->recorded_objects ||
	    audit->inline_blocks != audit->recorded_inline_blocks)
		check_report(check, finding,
			     "it counts %" PRIu64 " objects and %" PRIu64
			     " blocks in the index, but has %" PRIu64 " and %" PRIu64,
			     audit->recorded_objects, audit->recorded_inline_blocks, audit->objects,
			     audit->inline_blocks);
}

MAY_WAIT void probes_audit(struct check *check)
{
	probes_each_target(check, audit_target, NULL);
}
