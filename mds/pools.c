#include "mds/pools.h"

#include "common/target.h"
#include "mds/placement.h"
#include "mds/policy/policy.h"

#define ACTION(name) SHEEN__POOL_ACTION__POOL_ACTION_##name
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

/* `setstripe -p none` stands for no pool. */
static bool is_valid(const char *name)
{
	size_t length = strspn(name, NAME_CHARACTERS);

	return length && length <= POOL_MAX_NAME && !name[length] && name[0] != '-' &&
	       strcmp(name, "none") != 0;
}

static void add_pool(struct mds *mds, const char *name)
{
	mds->pools = xrealloc(mds->pools, (mds->pool_count + 1) * sizeof(*mds->pools));

	struct pool *pool = &mds->pools[mds->pool_count++];

	memset(pool, 0, sizeof(*pool));
	memcpy(pool->name, name, strlen(name));
}

MAY_WAIT int pools_load(struct mds *mds)
{
	SCOPED(message) Sheen__PoolsRecord *record = NULL;
	int err = journal_get(&mds->journal, record_key(0, TAG_POOLS),
			      &sheen__pools_record__descriptor, &record);

	if (err)
		return err == -ENOENT ? 0 : err;
	for (size_t i = 0; i < record->n_names; i++) {
		if (i == POOLS_MAX || !is_valid(record->names[i]))
			return -EUCLEAN;
		add_pool(mds, record->names[i]);
	}
	return 0;
}

void pools_free(struct mds *mds)
{
	for (size_t i = 0; i < mds->pool_count; i++)
		free(mds->pools[i].rotation.osts);
	free(mds->pools);
}

static void save_names(struct mds *mds)
{
	Sheen__PoolsRecord record = SHEEN__POOLS_RECORD__INIT;
	char *names[POOLS_MAX];

	for (; record.n_names < mds->pool_count; record.n_names++)
		names[record.n_names] = mds->pools[record.n_names].name;
	record.names = names;
	journal_put(&mds->journal, record_key(0, TAG_POOLS), &record.base);
}

static void join(struct mds *mds, struct ost *ost, const char *name)
{
	Sheen__Target *target = ost->record->target;

	if (ost_is_in_pool(ost, name))
		return;
	target->pools = xrealloc(target->pools, (target->n_pools + 1) * sizeof(char *));
	target->pools[target->n_pools++] = xstrdup(name);
	map_save(mds, ost);
}

static void leave(struct mds *mds, struct ost *ost, const char *name)
{
	Sheen__Target *target = ost->record->target;

	for (size_t i = 0; i < target->n_pools; i++) {
		if (strcmp(target->pools[i], name) != 0)
			continue;
		free(target->pools[i]);
		target->pools[i] = target->pools[--target->n_pools];
		map_save(mds, ost);
		return;
	}
}

static void destroy(struct mds *mds, struct pool *pool)
{
	for (struct tree_node *node = tree_first(&mds->osts); node; node = tree_next(node))
		leave(mds, tree_item(node, struct ost, node), pool->name);
	free(pool->rotation.osts);
	memmove(pool, pool + 1, (mds->pools + --mds->pool_count - pool) * sizeof(*pool));
}

static int check_name(struct mds *mds, const Sheen__ChangePool *in, struct error *error)
{
	bool exists = pools_find(mds, in->name);

	if (exists && in->action == ACTION(DESTROY) && policy_names_pool(mds, in->name))
		return error_set(error, -EBUSY, "the policy names %s; set one that does not",
				 in->name);
	if (in->action != ACTION(NEW))
		return exists ? 0
			      : error_set(error, -ESRCH,
					  "there is no pool '%.64s'; 'sheen pool list' shows them",
					  in->name);
	if (!is_valid(in->name))
		return error_set(error, -EINVAL,
				 "a pool's name is up to %d letters, digits, '_' and '-', does not "
				 "start with '-', and is not 'none'",
				 POOL_MAX_NAME);
	if (exists)
		return error_set(error, -EEXIST, "the pool %s exists", in->name);
	if (mds->pool_count == POOLS_MAX)
		return error_set(error, -EDQUOT, "there are %d pools; destroy one", POOLS_MAX);
	return 0;
}

static int check_member(struct mds *mds, const Sheen__ChangePool *in, uint32_t index,
			struct error *error)
{
	const struct ost *ost = map_find_index(mds, index);
	struct target_name name = target_name(mds->label->fsname, false, index);

	if (!ost)
		return error_set(error, -ENXIO,
				 "no OST has the index %" PRIu32 "; 'sheen status' lists them",
				 index);
	if (ost_is_in_pool(ost, in->name))
		return 0;
	if (in->action == ACTION(REMOVE))
		return error_set(error, -ENOENT, "%s is not in the pool %s", name.text, in->name);
	if (ost->record->target->n_pools >= POOLS_MAX_OF_ONE_OST)
		return error_set(error, -EDQUOT, "%s is in %d pools; remove it from one", name.text,
				 POOLS_MAX_OF_ONE_OST);
	return 0;
}

int pools_change(struct mds *mds, const Sheen__ChangePool *in, struct error *error)
{
	if ((unsigned)in->action > ACTION(DESTROY) || in->n_indexes > TARGET_MAX_INDEX + 1 ||
	    (in->action == ACTION(DESTROY) && in->n_indexes))
		return -EINVAL;

	int err = check_name(mds, in, error);

	for (size_t i = 0; !err && i < in->n_indexes; i++)
		err = check_member(mds, in, in->indexes[i], error);
	if (err)
		return err;

	if (in->action == ACTION(NEW))
		add_pool(mds, in->name);
	if (in->action == ACTION(DESTROY))
		destroy(mds, pools_find(mds, in->name));
	for (size_t i = 0; i < in->n_indexes; i++)
		(in->action == ACTION(REMOVE) ? leave : join)(
			mds, map_find_index(mds, in->indexes[i]), in->name);
	save_names(mds);
	placement_arrange(mds);
	map_add_up_space(mds);
	return 0;
}
