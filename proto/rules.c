#include "proto/rules.h"

#include <stdio.h>

#include "common/text.h"
#include "proto/volume.h"

static bool name_the_same(const Sheen__Rule *a, const Sheen__Rule *b)
{
	return !strcmp(a->job, b->job) && a->has_user == b->has_user &&
	       a->has_volume == b->has_volume && (!a->has_user || a->user == b->user) &&
	       (!a->has_volume || a->volume == b->volume);
}

/* Escaping changes nothing in such text but its backslashes. */
static bool is_printable(const char *text)
{
	SCOPED(heap) char *escaped = text_escape(text);

	for (const char *at = escaped; (at = strchr(at, '\\')); at += 2)
		if (at[1] != '\\')
			return false;
	return true;
}

static int check_limits(const Sheen__Rule *rule, struct error *error)
{
	if (!rule->weight && !rule->bandwidth && !rule->operations)
		return error_set(
			error, -EINVAL,
			"the rule does nothing; give it a weight, bandwidth or operations");
	if (rule->weight > RULES_MAX_WEIGHT || rule->bandwidth > RULES_MAX_BANDWIDTH ||
	    (rule->bandwidth && rule->bandwidth < RULES_LEAST_BANDWIDTH) ||
	    rule->operations > RULES_MAX_OPERATIONS)
		return error_set(error, -EINVAL, "a weight or a cap is out of range");
	return 0;
}

int rules_check(Sheen__Rule *const *rules, size_t index, struct error *error)
{
	const Sheen__Rule *rule = rules[index];

	if (index >= RULES_MAX)
		return error_set(error, -EINVAL, "there are more than %d rules; remove some",
				 RULES_MAX);
	if (!*rule->job && !rule->has_user && !rule->has_volume)
		return error_set(error, -EINVAL,
				 "the rule is for nobody; give it a job, user or volume");
	if (strlen(rule->job) >= FLOW_MAX_JOB || !is_printable(rule->job))
		return error_set(error, -EINVAL, "a job's name is up to %d bytes of printable text",
				 FLOW_MAX_JOB - 1);
	if (rule->has_volume && rule->volume >= VOLUME_FIRST_VIEW)
		return error_set(error, -EINVAL, "that is no volume's number");
	for (size_t i = 0; i < index; i++)
		if (name_the_same(rules[i], rule))
			return error_set(
				error, -EINVAL,
				"rule %zu is for the same job, user and volume; join the two",
				i + 1);
	return check_limits(rule, error);
}

bool rule_matches(const Sheen__Rule *rule, const struct flow_name *name)
{
	return (rule->has_volume ? rule->volume == name->volume : !name->confined) &&
	       (!rule->has_user || rule->user == name->uid) &&
	       (!*rule->job || !strcmp(rule->job, name->job));
}

char *rule_describe(const Sheen__Rule *rule)
{
	char whom[FLOW_MAX_JOB + 64] = "", what[128] = "";
	int at = 0;

	if (*rule->job)
		at += sprintf(whom + at, ", job %.*s", FLOW_MAX_JOB, rule->job);
	if (rule->has_user)
		at += sprintf(whom + at, ", user %" PRIu32, rule->user);
	if (rule->has_volume)
		sprintf(whom + at, ", volume %" PRIu32, rule->volume);
	at = 0;
	if (rule->weight)
		at += sprintf(what + at, ", weight %" PRIu32, rule->weight);
	if (rule->bandwidth)
		at += sprintf(what + at, ", bandwidth %s", text_exact_size(rule->bandwidth).text);
	if (rule->operations)
		sprintf(what + at, ", operations %" PRIu64, rule->operations);
	return xasprintf("%s: %s", whom + 2, what + 2);
}

size_t rules_seek_share(const Sheen__Rules *rules, uint32_t volume)
{
	size_t low = 0, high = rules->n_shares;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (rules->shares[middle]->volume < volume)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static unsigned rank_of(const Sheen__Rule *rule)
{
	return (*rule->job ? 4 : 0) + (rule->has_user ? 2 : 0) + (rule->has_volume ? 1 : 0);
}

uint32_t rules_weight(const Sheen__Rules *rules, const struct flow_name *name, size_t *party)
{
	size_t share = rules_seek_share(rules, name->volume);
	uint32_t weight = RULES_DEFAULT_WEIGHT;
	unsigned best = 0;

	*party = 0;
	if (share < rules->n_shares && rules->shares[share]->volume == name->volume) {
		*party = rules->n_rules + share + 1;
		weight = rules->shares[share]->weight;
	}
	for (size_t i = 0; i < rules->n_rules; i++) {
		const Sheen__Rule *rule = rules->rules[i];

		if (!rule->weight || rank_of(rule) <= best || !rule_matches(rule, name))
			continue;
		best = rank_of(rule);
		*party = i + 1;
		weight = rule->weight;
	}
	return weight ? weight : RULES_DEFAULT_WEIGHT;
}

uint64_t rules_subject(enum opcode opcode, const void *request)
{
	static const uint8_t offsets[OP_LIMIT] = {
		[OP_ACQUIRE] = offsetof(Sheen__Acquire, ino),
		[OP_LOOKUP] = offsetof(Sheen__Lookup, parent),
		[OP_GETATTR] = offsetof(Sheen__Getattr, ino),
		[OP_SYNC] = offsetof(Sheen__Getattr, ino),
		[OP_CREATE] = offsetof(Sheen__Create, parent),
		[OP_REMOVE] = offsetof(Sheen__Remove, parent),
		[OP_LINK] = offsetof(Sheen__AddLink, parent),
		[OP_RENAME] = offsetof(Sheen__Rename, parent),
		[OP_SETATTR] = offsetof(Sheen__Setattr, ino),
		[OP_READDIR] = offsetof(Sheen__Readdir, ino),
		[OP_TRUNCATE] = offsetof(Sheen__Truncate, ino),
		[OP_PUNCH] = offsetof(Sheen__Punch, ino),
		[OP_SET_LAYOUT] = offsetof(Sheen__SetLayout, ino),
		[OP_SET_XATTR] = offsetof(Sheen__SetXattr, ino),
		[OP_FIND] = offsetof(Sheen__Find, ino),
	};

	if (opcode >= OP_LIMIT || !offsets[opcode])
		return 0;
	return *(const uint64_t *)((const char *)request + offsets[opcode]);
}

uint64_t rules_subject_of_entry(const Sheen__LogEntry *entry)
{
	if (entry->create)
		return entry->create->parent;
	if (entry->remove)
		return entry->remove->parent;
	if (entry->rename)
		return entry->rename->parent;
	return entry->setattr ? entry->setattr->ino : 0;
}
