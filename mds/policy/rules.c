/* A policy's life, and whether it makes sense as a whole. */
#include "mds/policy/rules.h"

#include "common/record.h"
#include "mds/placement.h"

/* A read is known to within this share of the shortest age that the policy asks about. */
#define GRAINS_PER_AGE 8
#define COARSEST_GRAIN (3600 * SEC)
/* By default a full pool is relieved by this share of its threshold. */
#define RELIEF_SHARE 8

struct policy *policy_get(struct policy *policy)
{
	if (policy)
		policy->references++;
	return policy;
}

static void free_words(struct words *words)
{
	for (size_t i = 0; i < words->count; i++)
		free(words->at[i]);
	free(words->at);
}

static void free_conditions(struct conditions *conditions)
{
	free_words(&conditions->paths);
	free_words(&conditions->names);
	free(conditions->users.at);
	free(conditions->groups.at);
}

void policy_cleanup(struct policy **policy)
{
	if (!*policy || --(*policy)->references)
		return;
	policy_for_each_rule(rule, *policy) {
		free_conditions(&rule->when);
		free_conditions(&rule->unless);
		for (struct tree_node *node; (node = tree_first(&rule->pressure.coldest));) {
			tree_remove(&rule->pressure.coldest, node);
			free(node);
		}
	}
	free((*policy)->record.text.data);
	free(*policy);
}

const char *policy_spill_of(const struct policy *policy, const char *pool)
{
	for (size_t i = 0; i < policy->spill_count; i++)
		if (!strcmp(policy->spills[i].from.text, pool))
			return policy->spills[i].to.text;
	return NULL;
}

uint64_t policy_grain_of(struct policy *policy)
{
	uint64_t shortest = NEVER;

	policy_for_each_rule(rule, policy) {
		const uint64_t ages[] = { rule->when.unused_for, rule->when.read_within,
					  rule->purges ? policy->grace : 0,
					  rule->when.fuller_than ? COARSEST_GRAIN : 0 };

		for (size_t i = 0; i < ARRAY_SIZE(ages); i++)
			shortest = min_u64(shortest, ages[i] ? ages[i] : NEVER);
	}
	return shortest == NEVER ? 0 : min_u64(shortest / GRAINS_PER_AGE, COARSEST_GRAIN);
}

/* Whether one may lie in the other. From its first wildcard on, a pattern may be anything. */
static bool may_nest(const char *one, const char *other)
{
	static const char wildcards[] = "*?[\\";

	for (; *one && *one == *other && !strchr(wildcards, *one); one++)
		other++;
	if (!*one || !*other)
		return strchr("/*", *one ? *one : *other) != NULL;
	return strchr(wildcards, *one) || strchr(wildcards, *other);
}

static bool exemptions_can_apply(const struct rule *rule)
{
	const struct words *taken = &rule->when.paths, *exempt = &rule->unless.paths;

	for (size_t i = 0; taken->count && i < exempt->count; i++) {
		bool nests = false;

		for (size_t j = 0; j < taken->count; j++)
			nests |= may_nest(exempt->at[i], taken->at[j]);
		if (!nests)
			return false;
	}
	return true;
}

/* NULL if there is none. */
static const char *mistake_in(const struct rule *rule)
{
	const struct conditions *when = &rule->when;
	const struct destination *to = &rule->to;

	if (!rule->name[0])
		return "the rule needs a 'name'";
	if (rule->purges == (to->pool.text[0] != 0))
		return "a rule has either 'move' or 'purge'";
	if (rule->purges && !when->unused_for && !when->unchanged_for)
		return "a purge needs a condition on age: put 'unused_for' or 'unchanged_for' "
		       "under "
		       "'when'";
	if (rule->purges && !exemptions_can_apply(rule))
		return "a path under 'unless' lies outside those under 'when', and would exempt "
		       "nothing; both start at the file system's root";
	if (rule->purges && when->read_within)
		return "a purge takes no file that was lately read; remove 'read_within'";
	if (when->read_within && when->read_within <= when->unused_for)
		return "no file fits both 'read_within' and 'unused_for'";
	if (when->smaller_than && when->smaller_than - 1 <= when->larger_than)
		return "no file fits both 'larger_than' and 'smaller_than'";
	if (when->fuller_than && !when->pool.text[0])
		return "'fuller_than' needs the 'pool' that is meant";
	if (when->fuller_than && !strcmp(when->pool.text, to->pool.text))
		return "a full pool is not relieved by a move to itself";
	if (when->down_to && when->down_to >= when->fuller_than)
		return "'down_to' needs a 'fuller_than' above it";
	if (to->code.data && (to->copies || to->stripe_count))
		return "'ec' sets the stripes and copies itself; remove 'copies' and "
		       "'stripe_count'";
	return NULL;
}

static bool leads_back(const struct policy *policy, const char *start)
{
	const char *pool = start;

	for (size_t i = 0; i < policy->spill_count && (pool = policy_spill_of(policy, pool)); i++)
		if (!strcmp(pool, start))
			return true;
	return false;
}

int policy_check_sense(struct policy *policy, struct error *error)
{
	if (!policy->rule_count && !policy->spill_count)
		return error_set(error, -EINVAL,
				 "line 1: there are no 'rules' and no 'spill'; to have no policy, "
				 "run 'sheen policy clear'");
	policy_for_each_rule(rule, policy) {
		struct conditions *when = &rule->when;
		const char *mistake = mistake_in(rule);

		for (const struct rule *other = policy->rules; !mistake && other < rule; other++)
			if (!strcmp(other->name, rule->name))
				mistake = "an earlier rule has this name";
		if (mistake)
			return error_set(error, -EINVAL, "line %zu: %s", rule->line, mistake);
		if (!when->down_to)
			when->down_to = when->fuller_than - when->fuller_than / RELIEF_SHARE;
	}
	for (size_t i = 0; i < policy->spill_count; i++)
		if (leads_back(policy, policy->spills[i].from.text))
			return error_set(error, -EINVAL,
					 "line %zu: %s would spill back into itself",
					 policy->spills[i].from.line, policy->spills[i].from.text);
	return 0;
}

static const char *path_below(const struct words *paths, const char *mount)
{
	size_t length = strlen(mount);

	for (size_t i = 0; length && i < paths->count; i++)
		if (!strncmp(paths->at[i], mount, length) && strchr("/", paths->at[i][length]))
			return paths->at[i];
	return NULL;
}

int policy_check_paths(struct policy *policy, const char *mount, struct error *error)
{
	policy_for_each_rule(rule, policy) {
		const char *path = path_below(&rule->when.paths, mount);

		path = path ? path : path_below(&rule->unless.paths, mount);
		if (path)
			return error_set(error, -EINVAL,
					 "line %zu: %.200s starts with the mount point; write it "
					 "from the file system's root",
					 rule->line, path);
	}
	return 0;
}

static int check_pool(struct mds *mds, const struct pool_name *pool, struct error *error)
{
	if (!pool->text[0] || pools_find(mds, pool->text))
		return 0;
	return error_set(error, -EINVAL,
			 "line %zu: there is no pool '%s'; 'sheen pool list' shows them",
			 pool->line, pool->text);
}

static int check_destination(struct mds *mds, struct destination *to, struct error *error)
{
	Sheen__Component component = SHEEN__COMPONENT__INIT, *listed = &component;
	Sheen__Layout wish = SHEEN__LAYOUT__INIT;
	SCOPED(message) Sheen__Layout *layout = NULL;

	component.end = STRIPE_EOF;
	component.pool = to->pool.text;
	component.ec_data = to->code.data;
	component.ec_parity = to->code.parity;
	component.copies = (uint32_t)to->copies;
	component.stripe_count = to->stripe_count;
	component.stripe_size = to->stripe_size;
	wish.components = &listed;
	wish.n_components = 1;
	if (!placement_accept(mds, &wish, &layout, error))
		return 0;
	return error_set(error, -EINVAL, "line %zu: cannot move files to %s: %s", to->pool.line,
			 to->pool.text, error->text);
}

int policy_check_pools(struct mds *mds, struct policy *policy, struct error *error)
{
	for (size_t i = 0; i < policy->spill_count; i++)
		if (check_pool(mds, &policy->spills[i].from, error) ||
		    check_pool(mds, &policy->spills[i].to, error))
			return -EINVAL;
	policy_for_each_rule(rule, policy) {
		if (check_pool(mds, &rule->when.pool, error) ||
		    check_pool(mds, &rule->to.pool, error) ||
		    (!rule->purges && check_destination(mds, &rule->to, error)))
			return -EINVAL;
	}
	return 0;
}
