#include "mds/map.h"

#include "common/log.h"
#include "common/target.h"
#include "mds/jobs.h"
#include "mds/numbers.h"
#include "mds/placement.h"
#include "mds/pools.h"

/* An OST beats once a second. */
#define SILENCE (5 * SEC)
#define UUID_SIZE 16
#define MAX_DOMAIN 255

struct ost *map_find(struct mds *mds, uint64_t id)
{
	return tree_item(tree_find(&mds->osts, id, 0), struct ost, node);
}

struct ost *map_find_index(struct mds *mds, uint32_t index)
{
	return tree_item(tree_find(&mds->osts_by_index, index, 0), struct ost, by_index);
}

struct ost *map_find_latest(struct mds *mds, uint32_t index)
{
	struct ost *ost = map_find_index(mds, index);

	for (struct tree_node *node = tree_last(&mds->osts); node && !ost; node = tree_prev(node))
		if (tree_item(node, struct ost, node)->record->target->index == index)
			ost = tree_item(node, struct ost, node);
	return ost;
}

static struct target_name name_of(const struct mds *mds, uint32_t index)
{
	return target_name(mds->label->fsname, false, index);
}

static bool same_uuid(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
	return a.len == UUID_SIZE && b.len == UUID_SIZE && !memcmp(a.data, b.data, UUID_SIZE);
}

static struct ost *add_ost(struct mds *mds, Sheen__TargetRecord *record,
			   const struct nid_list *nids)
{
	struct ost *ost = xcalloc(1, sizeof(*ost));

	ost->node.key = record->target->id;
	ost->by_index.key = record->target->index;
	ost->record = record;
	ost->absent = record->absent;
	ost->heard = ost->down_since = clock_now();
	ost->peer = lnet_peer_new(mds->net, nids);
	list_init(&ost->cuts);
	tree_insert(&mds->osts, &ost->node);
	mds->ost_count++;
	if (!record->target->replaced)
		tree_insert(&mds->osts_by_index, &ost->by_index);
	return ost;
}

void map_save(struct mds *mds, struct ost *ost)
{
	ost->record->absent = ost->absent;
	journal_put(&mds->journal, record_key_1(TAG_TARGET, ost->node.key), &ost->record->base);
	mds->super->map++;
	mds_save_superblock(mds);
	upkeep_notice(mds);
}

static void add_up_space(struct rotation *rotation)
{
	Sheen__Space *total = &rotation->total;

	sheen__space__init(total);
	rotation->most_available = 0;
	for (size_t i = 0; i < rotation->size; i++) {
		const Sheen__Space *space = rotation->osts[i]->record->target->space;

		total->total_bytes += space->total_bytes;
		total->used_bytes += space->used_bytes;
		total->used_files += space->used_files;
		if (!ost_is_up(rotation->osts[i]) || ost_is_departing(rotation->osts[i]))
			continue;
		total->available_bytes += space->available_bytes;
		rotation->most_available =
			max_u64(rotation->most_available, space->available_bytes);
	}
}

void map_add_up_space(struct mds *mds)
{
	add_up_space(&mds->all);
	for (size_t i = 0; i < mds->pool_count; i++)
		add_up_space(&mds->pools[i].rotation);
}

void map_tick(struct mds *mds)
{
	uint64_t now = clock_now();
	bool given_up = false;

	for (size_t i = 0; i < mds->all.size; i++) {
		struct ost *ost = mds->all.osts[i];
		Sheen__Target *target = ost->record->target;

		if (ost_is_up(ost)) {
			ost->down_since = now;
		} else if (!ost->absent &&
			   now >= ost->down_since + mds->settings->mds_rebuild_delay) {
			log_warning("%s has stayed away; protected data is rebuilt without it",
				    name_of(mds, target->index).text);
			ost->absent = given_up = true;
			map_save(mds, ost);
			upkeep_survey(mds);
		}
		if (target->state != SHEEN__TARGET_STATE__TARGET_STATE_UP ||
		    now < ost->heard + SILENCE)
			continue;
		log_warning("%s is silent; no new objects go to it",
			    name_of(mds, target->index).text);
		target->state = SHEEN__TARGET_STATE__TARGET_STATE_DOWN;
		map_save(mds, ost);
	}
	if (given_up)
		placement_arrange(mds);
	map_add_up_space(mds);
}

static struct ost *find_uuid(struct mds *mds, const Sheen__Register *in)
{
	struct ost *ost = map_find_index(mds, in->index);

	if (ost && same_uuid(ost->record->uuid, in->uuid))
		return ost;
	for (struct tree_node *node = tree_first(&mds->osts); node; node = tree_next(node)) {
		ost = tree_item(node, struct ost, node);
		if (same_uuid(ost->record->uuid, in->uuid))
			return ost;
	}
	return NULL;
}

/* Whether an unknown target joined this file system after the backup that it was restored from. */
static bool was_forgotten(struct mds *mds, const Sheen__Register *in)
{
	return in->fs_uuid.len && in->id && in->id < mds->super->restored_targets &&
	       !map_find(mds, in->id);
}

static int check_registration(struct mds *mds, const Sheen__Register *in, const struct ost *known,
			      struct error *error)
{
	const char *fsname = mds->label->fsname;

	if (in->uuid.len != UUID_SIZE || in->index > TARGET_MAX_INDEX ||
	    strlen(in->domain) > MAX_DOMAIN)
		return error_set(error, -EINVAL, "the target's label is malformed");
	if (strcmp(in->fsname, fsname) != 0)
		return error_set(error, -EXDEV,
				 "the MDS serves the file system %s, not %.64s; check --fsname and "
				 "--mgsnode",
				 fsname, in->fsname);
	if (in->fs_uuid.len &&
	    ((!known && !was_forgotten(mds, in)) || !same_uuid(in->fs_uuid, mds->label->uuid)))
		return error_set(error, -EXDEV,
				 "the target belongs to another file system named %s; point it at "
				 "its own MDS, or erase it with mkfs.sheen --reformat",
				 fsname);
	if (known && known->record->target->replaced)
		return error_set(error, -EIDRM,
				 "%s was %s; erase this one with mkfs.sheen --reformat",
				 name_of(mds, in->index).text,
				 known->record->target->removed ? "taken out of the file system"
								: "replaced by another target");

	const struct ost *other = map_find_index(mds, in->index);

	if (known || !other)
		return 0;
	/* It took the other's place once already. */
	if (was_forgotten(mds, in) && in->replace && in->id > other->node.key)
		return 0;
	if (!in->replace || was_forgotten(mds, in))
		return error_set(error, -EEXIST,
				 "index %" PRIu32
				 " is taken by %s; choose another --index, or pass "
				 "--replace if that target is lost",
				 in->index, name_of(mds, in->index).text);
	if (other->record->target->state == SHEEN__TARGET_STATE__TARGET_STATE_UP)
		return error_set(error, -EEXIST,
				 "%s is still running; stop it before replacing it, or choose "
				 "another --index",
				 name_of(mds, in->index).text);
	return 0;
}

static void retire(struct mds *mds, struct ost *ost)
{
	Sheen__Target *target = ost->record->target;

	log_warning("%s is %s, and what only it held is lost", name_of(mds, target->index).text,
		    target->removed ? "removed" : "replaced");
	target->replaced = true;
	target->state = SHEEN__TARGET_STATE__TARGET_STATE_FAILED;
	if (target->departure != SHEEN__DEPARTURE__DEPARTURE_DONE)
		target->departure = SHEEN__DEPARTURE__DEPARTURE_NONE;
	tree_remove(&mds->osts_by_index, &ost->by_index);
	map_save(mds, ost);
	jobs_resume(mds, ost);
	upkeep_survey(mds);
}

void map_remove(struct mds *mds, struct ost *ost)
{
	ost->record->target->removed = true;
	retire(mds, ost);
	placement_arrange(mds);
	map_add_up_space(mds);
}

void map_set_departure(struct mds *mds, struct ost *ost, Sheen__Departure departure)
{
	ost->record->target->departure = departure;
	map_save(mds, ost);
	placement_arrange(mds);
	map_add_up_space(mds);
}

MAY_WAIT int map_call(struct mds *mds, struct ost *ost, struct lnet_call *call)
{
	Sheen__Context context = SHEEN__CONTEXT__INIT;
	Sheen__Address address = SHEEN__ADDRESS__INIT;

	/* With the map number, the OST first shuts out whoever has been evicted. */
	context.epoch = mds->epoch;
	context.map = mds->super->map;
	address.fs_uuid = mds->label->uuid;
	address.target = ost->node.key;
	*op_context(call->request) = &context;
	*op_address(call->request) = &address;

	int err = lnet_peer_call(ost->peer, call);

	*op_context(call->request) = NULL;
	*op_address(call->request) = NULL;
	return err;
}

/* It is in the pools of @before, which has had its index, or is NULL. */
static Sheen__TargetRecord *record_of(const Sheen__Register *in, uint64_t key, uint32_t id,
				      const struct ost *before)
{
	Sheen__TargetRecord record = SHEEN__TARGET_RECORD__INIT;
	Sheen__Target target = SHEEN__TARGET__INIT;

	target.id = id;
	target.index = in->index;
	target.nids = in->nids;
	target.domain = in->domain;
	target.state = in->state;
	target.space = in->space;
	if (before) {
		target.pools = before->record->target->pools;
		target.n_pools = before->record->target->n_pools;
	}
	record.uuid = in->uuid;
	record.target = &target;
	record.key = key;
	return message_copy(&record.base);
}

static const char *state_words(Sheen__TargetState state)
{
	if (state == SHEEN__TARGET_STATE__TARGET_STATE_UP)
		return "is up";
	return state == SHEEN__TARGET_STATE__TARGET_STATE_DOWN ? "is down" : "has failed";
}

int map_register(struct mds *mds, const Sheen__Register *in, uint64_t key, uint32_t *id,
		 struct error *error)
{
	struct ost *ost = find_uuid(mds, in);
	struct nid_list nids;
	int err = check_registration(mds, in, ost, error);

	*id = ost ? ost->node.key : 0;
	if (err || in->check_only)
		return err;
	if (!in->space || (ost && ost->record->target->index != in->index))
		return -EINVAL;
	err = nid_list_parse(&nids, in->nids, error);
	if (err)
		return err;

	bool changed = true, forgotten = was_forgotten(mds, in);

	if (!ost && !forgotten && !numbers_allow_target(mds))
		return error_set(error, -EAGAIN, "just after a restore, two targets join a second");

	if (ost) {
		const Sheen__Target *old = ost->record->target;

		changed = old->state != in->state || strcmp(old->nids, in->nids) != 0 ||
			  strcmp(old->domain, in->domain) != 0 || ost->record->key != key;
		SCOPED(message) Sheen__TargetRecord *before = ost->record;

		ost->record = record_of(in, key, *id, ost);
		ost->record->target->departure = before->target->departure;
		ost->record->drive_action = before->drive_action;
		ost->heard = clock_now();
		lnet_peer_set_nids(ost->peer, &nids);
	} else {
		struct ost *before = in->replace ? map_find_latest(mds, in->index) : NULL;

		if (!ost_is_lost(before))
			retire(mds, before);
		*id = forgotten ? in->id : mds->super->next_target++;
		ost = add_ost(mds, record_of(in, key, *id, before), &nids);
	}
	if (ost_is_up(ost)) {
		ost->down_since = clock_now();
		ost->absent = false;
		jobs_resume(mds, ost);
	}
	if (changed) {
		log_info("%s %s at %s", name_of(mds, in->index).text, state_words(in->state),
			 in->nids);
		map_save(mds, ost);
		placement_arrange(mds);
		map_add_up_space(mds);
	}
	return 0;
}

MAY_WAIT int map_load(struct mds *mds)
{
	SCOPED(rows) struct rows rows = { 0 };
	int err = journal_scan(&mds->journal, record_key(0, TAG_TARGET),
			       &sheen__target_record__descriptor, SIZE_MAX, &rows);

	for (size_t i = 0; !err && i < rows.count; i++) {
		Sheen__TargetRecord *record = rows.at[i].record;
		struct nid_list nids;

		if (!record->target || !record->target->space ||
		    nid_list_parse(&nids, record->target->nids, NULL))
			return -EUCLEAN;
		add_ost(mds, record, &nids);
		rows.at[i].record = NULL;
	}
	placement_arrange(mds);
	map_add_up_space(mds);
	return err;
}

MAY_WAIT void map_free(struct mds *mds)
{
	struct ost *ost;

	while ((ost = tree_item(tree_first(&mds->osts), struct ost, node))) {
		tree_remove(&mds->osts, &ost->node);
		lnet_peer_free(ost->peer);
		message_free(ost->record);
		message_free(ost->drive);
		free(ost);
	}
	free(mds->all.osts);
}
