#include "mds/find_tests.h"

#include <fnmatch.h>
#include <sys/stat.h>

#include "mds/map.h"
#include "mds/policy/policy.h"
#include "mds/upkeep/health.h"
#include "proto/mount.h"

#define FIELD(name) SHEEN__FIND_FIELD__FIND_FIELD_##name

static int check_test(struct mds *mds, const Sheen__FindTest *test)
{
	if ((unsigned)test->field > FIELD(READ) || test->text.len > FIND_MAX_TEXT ||
	    test->n_indexes > FIND_MAX_INDEXES)
		return -EINVAL;
	if (test->text.len && memchr(test->text.data, 0, test->text.len))
		return -EINVAL;
	for (size_t i = 0; i < test->n_indexes; i++) {
		if (i && test->indexes[i] < test->indexes[i - 1])
			return -EINVAL;
		if (!map_find_index(mds, test->indexes[i]))
			return -ENXIO;
	}
	return 0;
}

int find_tests_check(struct mds *mds, const Sheen__FindQuery *query)
{
	int err = query->n_tests > FIND_MAX_TESTS ? -EINVAL : 0;

	for (size_t i = 0; !err && i < query->n_tests; i++)
		err = check_test(mds, query->tests[i]);
	return err;
}

static bool looks_at_entry(const Sheen__FindTest *test)
{
	return test->field == FIELD(NAME) || test->field == FIELD(TYPE);
}

bool find_tests_need_inode(const Sheen__FindQuery *query)
{
	for (size_t i = 0; i < query->n_tests; i++)
		if (!looks_at_entry(query->tests[i]))
			return true;
	return query->details;
}

bool find_tests_need_writers(const Sheen__FindQuery *query)
{
	for (size_t i = 0; i < query->n_tests; i++) {
		Sheen__FindField field = query->tests[i]->field;

		if (field == FIELD(SIZE) || field == FIELD(MTIME) || field == FIELD(CTIME) ||
		    field == FIELD(USED))
			return true;
	}
	return query->details;
}

static bool is_within(const Sheen__FindTest *test, int64_t number)
{
	return test->least <= number && number <= test->most;
}

static bool name_matches(ProtobufCBinaryData pattern, ProtobufCBinaryData name)
{
	char pattern_text[FIND_MAX_TEXT + 1], name_text[INODE_MAX_NAME + 1];

	snprintf(pattern_text, sizeof(pattern_text), "%.*s", (int)pattern.len,
		 pattern.len ? (char *)pattern.data : "");
	snprintf(name_text, sizeof(name_text), "%.*s", (int)name.len,
		 name.len ? (char *)name.data : "");
	return !fnmatch(pattern_text, name_text, 0);
}

bool find_tests_pass_entry(const Sheen__FindQuery *query, ProtobufCBinaryData name, uint32_t type)
{
	for (size_t i = 0; i < query->n_tests; i++) {
		const Sheen__FindTest *test = query->tests[i];

		if (!looks_at_entry(test))
			continue;

		bool holds = test->field == FIELD(NAME) ? name_matches(test->text, name)
							: is_within(test, type);

		if (holds == !!test->negated)
			return false;
	}
	return true;
}

static int compare_indexes(const void *a, const void *b)
{
	uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;

	return (first > second) - (first < second);
}

static bool holds_of_component(struct mds *mds, const Sheen__FindTest *test,
			       const Sheen__Component *component)
{
	if (test->field == FIELD(POOL))
		return strlen(component->pool) == test->text.len &&
		       (!test->text.len ||
			!memcmp(component->pool, test->text.data, test->text.len));

	for (uint32_t shard = 0; shard < component->n_targets; shard++) {
		const struct ost *ost = map_find(mds, component->targets[shard]);
		const Sheen__Target *target = ost ? ost->record->target : NULL;

		if (test->field == FIELD(LOST) && component_shard_written(component, shard) &&
		    health_is_ruined(mds, component, component_group_of(component, shard)))
			return true;
		if (test->field == FIELD(OST) && target && test->n_indexes &&
		    bsearch(&target->index, test->indexes, test->n_indexes, sizeof(uint32_t),
			    compare_indexes))
			return true;
	}
	return false;
}

static bool holds_of_layout(struct mds *mds, const Sheen__FindTest *test,
			    const Sheen__Layout *layout)
{
	size_t last = layout->n_components - 1;

	while (last && !component_has_objects(layout->components[last]))
		last--;

	const Sheen__Component *reached = layout->components[last];

	if (test->field == FIELD(STRIPE_SIZE))
		return is_within(test, (int64_t)reached->stripe_size);
	if (test->field == FIELD(STRIPE_COUNT))
		return is_within(test, component_has_objects(reached)
					       ? (int64_t)component_stripes(reached)
					       : reached->stripe_count);
	for (size_t i = 0; i < layout->n_components; i++)
		if (holds_of_component(mds, test, layout->components[i]))
			return true;
	return false;
}

static bool passes(struct mds *mds, const Sheen__FindTest *test, const Sheen__Inode *inode)
{
	const int64_t numbers[] = {
		[FIELD(SIZE)] = (int64_t)inode->size,
		[FIELD(USER)] = inode->uid,
		[FIELD(GROUP)] = inode->gid,
		[FIELD(ATIME)] = inode->atime->seconds,
		[FIELD(MTIME)] = inode->mtime->seconds,
		[FIELD(CTIME)] = inode->ctime->seconds,
		[FIELD(LINKS)] = inode->nlink,
	};

	if (test->field == FIELD(USED) || test->field == FIELD(READ)) {
		uint64_t time =
			(test->field == FIELD(USED) ? policy_last_use : policy_last_read)(inode);

		return is_within(test, (int64_t)(time / SEC)) != !!test->negated;
	}
	if (test->field < ARRAY_SIZE(numbers))
		return is_within(test, numbers[test->field]) != !!test->negated;
	return S_ISREG(inode->mode) && holds_of_layout(mds, test, inode->layout) != !!test->negated;
}

bool find_tests_pass_inode(struct mds *mds, const Sheen__FindQuery *query,
			   const Sheen__Inode *inode)
{
	for (size_t i = 0; i < query->n_tests; i++)
		if (!looks_at_entry(query->tests[i]) && !passes(mds, query->tests[i], inode))
			return false;
	return true;
}
