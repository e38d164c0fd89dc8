/*
 * Which rule a file falls to, and when. Three things keep it from bouncing between pools: no move
 * is made that an earlier rule would undo; each rule moves a file once at most until somebody reads
 * or changes it; and a move for having been read needs a read since the last move, and a rest.
 */
#include <fnmatch.h>
#include <sys/stat.h>

#include "mds/path.h"
#include "mds/policy/state.h"
#include "mds/usage.h"
#include "proto/volume.h"

/* Later than any clock, and so early that any age can be added. */
#define FAR_FUTURE (NEVER / 2)

MAY_WAIT int subject_read(struct subject *subject, struct mds *mds, uint64_t ino)
{
	int err = ino_is_in_view(ino) ? -ENOENT
				      : journal_get(&mds->journal, record_key(ino, TAG_INODE),
						    &sheen__inode__descriptor, &subject->record);

	if (err)
		return err;

	const Sheen__Inode *record = subject->record;

	if (!inode_is_sound(record) || record->ino != ino)
		return -EIO;
	return S_ISREG(record->mode) && record->nlink && record->n_links ? 0 : -ENOENT;
}

static void forget_paths(struct subject *subject)
{
	for (size_t i = 0; subject->paths && i < subject->record->n_links; i++)
		free(subject->paths[i]);
	free(subject->paths);
	subject->paths = NULL;
}

static MAY_WAIT int subject_find_paths(struct subject *subject, struct mds *mds)
{
	const Sheen__Inode *record = subject->record;
	int err = 0;

	if (subject->paths)
		return 0;
	subject->paths = xcalloc(record->n_links, sizeof(*subject->paths));
	for (size_t i = 0; !err && i < record->n_links; i++) {
		err = path_below(mds, INODE_ROOT, record->links[i], &subject->paths[i]);
		/* It has lost its start, which may be what exempts it. */
		if (!err && subject->paths[i][0] != '/')
			err = -ENAMETOOLONG;
	}
	if (err)
		forget_paths(subject);
	return err;
}

void subject_cleanup(struct subject *subject)
{
	forget_paths(subject);
	message_free(subject->record);
	subject->record = NULL;
}

/* ---- Times */

static uint64_t nanoseconds_of(const Sheen__Time *time)
{
	if (time->seconds < 0)
		return 0;
	return (uint64_t)time->seconds >= FAR_FUTURE / SEC
		       ? FAR_FUTURE
		       : (uint64_t)time->seconds * SEC + time->nanoseconds;
}

uint64_t policy_last_read(const Sheen__Inode *record)
{
	return min_u64(record->read_at, FAR_FUTURE);
}

/* The change time counts too, for a copy that keeps its original's times is new all the same. */
uint64_t policy_last_use(const Sheen__Inode *record)
{
	uint64_t read = max_u64(policy_last_read(record), nanoseconds_of(record->atime));

	return max_u64(max_u64(read, min_u64(record->atime_since, FAR_FUTURE)),
		       max_u64(nanoseconds_of(record->mtime), nanoseconds_of(record->ctime)));
}

/*
 * The latest that a read can have been which left no trace: within a grain of the last that did, or
 * within the day of relatime for as long as only access times told of reads.
 */
static uint64_t last_possible_use(const struct policy *policy, const Sheen__Inode *record)
{
	uint64_t known = policy_last_use(record);

	return max_u64(known + policy->record.grain,
		       min_u64(known + POLICY_DAY, policy->record.watched_since));
}

/* ---- Layouts */

static bool has_data_in(const Sheen__Inode *record, const char *pool)
{
	const Sheen__Layout *layout = record->layout;

	for (size_t i = 0; i < layout->n_components; i++)
		if ((!i || layout->components[i - 1]->end < record->size) &&
		    !strcmp(layout->components[i]->pool, pool))
			return true;
	return false;
}

uint64_t judge_bytes_in(const Sheen__Inode *record, const char *pool)
{
	uint64_t blocks = 0;

	for (size_t i = 0; i < record->layout->n_components; i++) {
		const Sheen__Component *component = record->layout->components[i];

		if (strcmp(component->pool, pool) != 0)
			continue;
		for (uint32_t shard = 0; shard < component->n_targets; shard++)
			blocks += usage_blocks(record, component, shard);
	}
	return blocks * OPS_PIECE_ALIGN;
}

static bool is_as_wished(const struct destination *to, const Sheen__Component *component)
{
	if (strcmp(component->pool, to->pool.text) != 0)
		return false;
	if (to->code.data)
		return component->ec_data == to->code.data &&
		       component->ec_parity == to->code.parity;
	return !to->copies ||
	       (!component_is_coded(component) && component_copies(component) == to->copies);
}

/* Stripes alone are no reason to move a file, since a pool may not be able to give as many. */
static bool has_arrived(const struct destination *to, const Sheen__Inode *record)
{
	uint64_t start = 0;

	for (size_t i = 0; i < record->layout->n_components && start < record->size; i++) {
		if (!is_as_wished(to, record->layout->components[i]))
			return false;
		start = record->layout->components[i]->end;
	}
	return true;
}

static Sheen__Component wish_for(const struct destination *to, const Sheen__Component *old)
{
	Sheen__Component wish = SHEEN__COMPONENT__INIT;
	bool reprotected = to->code.data || to->copies;

	wish.end = old->end;
	wish.pool = (char *)to->pool.text;
	wish.copies = reprotected ? (uint32_t)to->copies : old->copies;
	wish.ec_data = reprotected ? to->code.data : old->ec_data;
	wish.ec_parity = reprotected ? to->code.parity : old->ec_parity;
	wish.stripe_size = to->code.data ? INODE_STRIPE_SIZE : old->stripe_size;
	if (to->stripe_size)
		wish.stripe_size = to->stripe_size;
	if (!wish.ec_data)
		wish.stripe_count = to->stripe_count ? to->stripe_count : old->stripe_count;
	return wish;
}

static bool are_alike(const Sheen__Component *a, const Sheen__Component *b)
{
	return a->stripe_size == b->stripe_size && a->stripe_count == b->stripe_count &&
	       a->copies == b->copies && a->ec_data == b->ec_data && a->ec_parity == b->ec_parity;
}

Sheen__Layout *judge_destination(const struct rule *rule, const Sheen__Inode *record)
{
	Sheen__Component components[STRIPE_MAX_COMPONENTS], *listed[STRIPE_MAX_COMPONENTS];
	Sheen__Layout layout = SHEEN__LAYOUT__INIT;

	layout.components = listed;
	for (size_t i = 0; i < record->layout->n_components; i++) {
		Sheen__Component *last = i ? listed[layout.n_components - 1] : NULL;

		components[i] = wish_for(&rule->to, record->layout->components[i]);
		if (last && are_alike(last, &components[i]))
			last->end = components[i].end;
		else
			listed[layout.n_components++] = &components[i];
	}
	return message_copy(&layout.base);
}

/* ---- Conditions */

static bool has_id(const struct ids *ids, uint32_t id)
{
	for (size_t i = 0; i < ids->count; i++)
		if (ids->at[i] == id)
			return true;
	return false;
}

static bool attributes_fit(const struct rule *rule, const Sheen__Inode *record)
{
	const struct conditions *when = &rule->when, *unless = &rule->unless;

	if (has_id(&unless->users, record->uid) || has_id(&unless->groups, record->gid) ||
	    (unless->larger_than && record->size > unless->larger_than) ||
	    record->size < unless->smaller_than)
		return false;
	return (!when->users.count || has_id(&when->users, record->uid)) &&
	       (!when->groups.count || has_id(&when->groups, record->gid)) &&
	       (!when->larger_than || record->size > when->larger_than) &&
	       (!when->smaller_than || record->size < when->smaller_than) &&
	       (!when->pool.text[0] || has_data_in(record, when->pool.text));
}

static bool any_matches(const struct words *patterns, const char *text, int flags)
{
	for (size_t i = 0; i < patterns->count; i++)
		if (!patterns->at[i][0] || !fnmatch(patterns->at[i], text, flags))
			return true;
	return false;
}

static bool path_matches(const struct conditions *conditions, const char *path)
{
	return any_matches(&conditions->paths, path, FNM_PATHNAME | FNM_LEADING_DIR);
}

static bool name_matches(const struct conditions *conditions, const char *path)
{
	return any_matches(&conditions->names, strrchr(path, '/') + 1, 0);
}

size_t judge_link(const struct rule *rule, const struct subject *subject, size_t from)
{
	const struct conditions *when = &rule->when;
	size_t count = subject->record->n_links;

	for (size_t i = 0; i < count; i++)
		if (path_matches(&rule->unless, subject->paths[i]) ||
		    name_matches(&rule->unless, subject->paths[i]))
			return count;
	for (size_t i = from; i < count; i++)
		if ((!when->paths.count || path_matches(when, subject->paths[i])) &&
		    (!when->names.count || name_matches(when, subject->paths[i])))
			return i;
	return count;
}

/* The rules that have moved the file since it was last read or changed. */
static uint64_t spent_rules(const struct policy *policy, const Sheen__Inode *record)
{
	uint64_t used = max_u64(policy_last_read(record), nanoseconds_of(record->ctime));

	return record->moved_at > max_u64(used, policy->record.set_at) ? record->moved_by : 0;
}

static uint64_t bit_of(const struct policy *policy, const struct rule *rule)
{
	return (uint64_t)1 << (rule - policy->rules);
}

void judge_note_move(const struct policy *policy, const struct rule *rule, Sheen__Inode *record)
{
	record->moved_by = spent_rules(policy, record) | bit_of(policy, rule);
	record->moved_at = clock_wall();
}

uint64_t judge_due(const struct policy *policy, const struct rule *rule, const Sheen__Inode *record)
{
	const struct conditions *when = &rule->when;
	uint64_t read = policy_last_read(record), due = 0;

	if (!attributes_fit(rule, record))
		return NEVER;
	if (when->unchanged_for)
		due = nanoseconds_of(record->mtime) + when->unchanged_for;
	if (rule->purges)
		return max_u64(due, last_possible_use(policy, record) +
					    max_u64(when->unused_for, policy->grace));

	if (has_arrived(&rule->to, record) || (spent_rules(policy, record) & bit_of(policy, rule)))
		return NEVER;
	if (when->unused_for)
		due = max_u64(due,
			      policy_last_use(record) + policy->record.grain + when->unused_for);
	if (!when->read_within)
		return due;
	if (record->moved_at)
		due = max_u64(due, record->moved_at + policy->rest);
	return read > record->moved_at && max_u64(due, clock_wall()) < read + when->read_within
		       ? due
		       : NEVER;
}

static bool would_be_undone(struct policy *policy, const struct rule *rule,
			    const struct subject *subject)
{
	SCOPED(message) Sheen__Layout *layout = judge_destination(rule, subject->record);
	Sheen__Inode moved = *subject->record;

	moved.layout = layout;
	moved.moved_at = 0;
	for (const struct rule *earlier = policy->rules; earlier < rule; earlier++)
		if (!earlier->purges && (!earlier->when.fuller_than || earlier->pressure.pressed) &&
		    judge_due(policy, earlier, &moved) <= clock_wall() &&
		    judge_link(earlier, subject, 0) < moved.n_links)
			return true;
	return false;
}

MAY_WAIT bool judge_rule(struct mds *mds, struct policy *policy, const struct rule *rule,
			 struct subject *subject)
{
	const Sheen__Inode *record = subject->record;

	if (judge_due(policy, rule, record) > clock_wall() || subject_find_paths(subject, mds) ||
	    judge_link(rule, subject, 0) == record->n_links)
		return false;
	if (rule->purges)
		return true;
	if (rule->when.read_within &&
	    pressure_would_rise(mds, policy, rule->to.pool.text, record->size))
		return false;
	return !would_be_undone(policy, rule, subject);
}

MAY_WAIT struct rule *judge_file(struct mds *mds, struct policy *policy, struct subject *subject)
{
	policy_for_each_rule(rule, policy) {
		if (!judge_rule(mds, policy, rule, subject))
			continue;
		if (!rule->when.fuller_than)
			return rule;
		pressure_offer(rule, subject->record);
	}
	return NULL;
}
