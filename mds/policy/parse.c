/* Reads the text of a policy. Each mapping is a table of keys. */
#include "common/events.h"
#include "common/text.h"
#include "mds/policy/rules.h"

#define MAX_LIST 256
#define MAX_PATTERN 1024
#define MAX_AT_ONCE 64
#define MAX_DURATION (36500 * POLICY_DAY)
#define MAX_KEYS 16
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"

struct reader {
	struct events in;
	struct policy *policy;
	const char *key; /* whose value is being read */
	struct error *error;
};

/* Each begins at the first event of a value, and ends at its last. */
typedef int read_value(struct reader *reader, void *out);

struct key_reader {
	const char *name;
	read_value *read;
	size_t offset;
};

#define refuse(reader, ...) error_set((reader)->error, -EINVAL, __VA_ARGS__)

static int expected(struct reader *reader, const char *what)
{
	if (!*events_scalar(&reader->in))
		return refuse(reader, "'%s' takes %s", reader->key, what);
	return refuse(reader, "'%s' takes %s, not '%.64s'", reader->key, what,
		      events_scalar(&reader->in));
}

static int advance(struct reader *reader)
{
	int err = events_advance(&reader->in);

	if (err || !events_at(&reader->in, YAML_SCALAR_EVENT))
		return err;
	/* The items of a list whose dashes were forgotten would run together. */
	if (reader->in.event.end_mark.line != reader->in.event.start_mark.line &&
	    *events_scalar(&reader->in))
		return refuse(reader,
			      "a value goes on over several lines; start each item with '- '");
	/* "name: !keep*" would otherwise lose its start. */
	if (reader->in.event.data.scalar.tag || reader->in.event.data.scalar.anchor)
		return refuse(reader, "tags and anchors are not read; put quotes around the value");
	return 0;
}

static int refuse_key(struct reader *reader, const struct key_reader *keys, size_t count)
{
	char known[MAX_KEYS * 16], *end = known;

	for (size_t i = 0; i < count; i++)
		end = stpcpy(stpcpy(end, i ? ", " : ""), keys[i].name);
	return refuse(reader, "'%.64s' is not known here; there are %s", events_scalar(&reader->in),
		      known);
}

static int read_keys(struct reader *reader, const struct key_reader *keys, size_t count, void *out)
{
	size_t lines[MAX_KEYS] = { 0 };
	int err;

	if (!events_at(&reader->in, YAML_MAPPING_START_EVENT))
		return expected(reader, "'key: value' lines");
	while (!(err = advance(reader)) && !events_at(&reader->in, YAML_MAPPING_END_EVENT)) {
		size_t i = 0;

		while (i < count && strcmp(keys[i].name, events_scalar(&reader->in)) != 0)
			i++;
		if (i == count)
			return refuse_key(reader, keys, count);
		if (lines[i])
			return refuse(reader, "duplicate '%s', first given on line %zu; keep one",
				      keys[i].name, lines[i]);
		lines[i] = reader->in.line;
		reader->key = keys[i].name;
		if ((err = advance(reader)) ||
		    (err = keys[i].read(reader, (char *)out + keys[i].offset)))
			return err;
	}
	return err;
}

/* One value, or a list of them. An empty list would turn into a condition that always holds. */
static int read_list(struct reader *reader, read_value *read, void *out, size_t most)
{
	const char *key = reader->key;
	size_t count = 0;
	int err;

	if (!events_at(&reader->in, YAML_SEQUENCE_START_EVENT))
		return read(reader, out);
	while (!(err = advance(reader)) && !events_at(&reader->in, YAML_SEQUENCE_END_EVENT)) {
		reader->key = key;
		if (count++ == most)
			return refuse(reader, "'%s' takes at most %zu", key, most);
		if ((err = read(reader, out)))
			return err;
	}
	return err || count ? err : refuse(reader, "the list of '%s' is empty; leave it out", key);
}

/* ---- Values */

/* It needs a unit: "30" is more likely meant as days than as seconds. */
static int read_duration(struct reader *reader, void *out)
{
	static const struct {
		const char *name;
		uint64_t length;
	} units[] = { { "s", SEC },	   { "m", 60 * SEC },	    { "h", 3600 * SEC },
		      { "d", POLICY_DAY }, { "w", 7 * POLICY_DAY }, { "y", 365 * POLICY_DAY } };
	const char *text = events_scalar(&reader->in), *unit = text + strspn(text, "0123456789");
	uint64_t count = unit > text ? strtoull(text, NULL, 10) : 0;

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (strcmp(unit, units[i].name) != 0 || !count ||
		    count > MAX_DURATION / units[i].length)
			continue;
		*(uint64_t *)out = count * units[i].length;
		return 0;
	}
	return expected(reader, "a time from 1s to 100y, such as 90s, 10m, 12h or 30d");
}

static int read_size(struct reader *reader, void *out)
{
	uint64_t *size = out;

	return text_parse_size(events_scalar(&reader->in), size) || !*size
		       ? expected(reader, "a size above 0, such as 64M")
		       : 0;
}

static int read_percent(struct reader *reader, void *out)
{
	const char *text = events_scalar(&reader->in), *sign = text + strspn(text, "0123456789");
	uint64_t *percent = out;

	*percent = sign > text ? strtoull(text, NULL, 10) : 0;
	return strcmp(sign, "%") != 0 || !*percent || *percent > 99 ? expected(reader, "1% to 99%")
								    : 0;
}

static int read_count(struct reader *reader, uint64_t *count, uint64_t most)
{
	char range[32];

	snprintf(range, sizeof(range), "1 to %" PRIu64, most);
	return text_parse_number(events_scalar(&reader->in), count) || !*count || *count > most
		       ? expected(reader, range)
		       : 0;
}

static int read_at_once(struct reader *reader, void *out)
{
	return read_count(reader, out, MAX_AT_ONCE);
}

static int read_copies(struct reader *reader, void *out)
{
	return read_count(reader, out, PROTECTION_MAX_COPIES);
}

static int read_stripe_count(struct reader *reader, void *out)
{
	bool all = !strcmp(events_scalar(&reader->in), "-1");
	uint64_t count = 0;
	int err = all ? 0 : read_count(reader, &count, STRIPE_MAX_COUNT);

	*(int32_t *)out = all ? -1 : (int32_t)count;
	return err;
}

static int read_code(struct reader *reader, void *out)
{
	SCOPED(heap) char *copy = xstrdup(events_scalar(&reader->in));
	char *second = copy;
	const char *first = strsep(&second, "+");
	struct erasure *code = out;
	uint64_t data, parity;

	if (second && !text_parse_number(first, &data) && !text_parse_number(second, &parity))
		*code = (struct erasure){ min_u64(data, UINT8_MAX), min_u64(parity, UINT8_MAX) };
	return erasure_is_valid(*code)
		       ? 0
		       : expected(reader,
				  "K+M, such as 8+2, with K from 2 to 16 and M from 1 to 4");
}

static bool take_name(const struct reader *reader, char *out, size_t most)
{
	size_t length = strspn(events_scalar(&reader->in), NAME_CHARACTERS);

	if (!length || length > most || length != strlen(events_scalar(&reader->in)))
		return false;
	memcpy(out, events_scalar(&reader->in), length + 1);
	return true;
}

static int read_rule_name(struct reader *reader, void *out)
{
	return take_name(reader, out, RULE_MAX_NAME)
		       ? 0
		       : expected(reader, "up to 32 letters, digits, '_' and '-'");
}

static int read_pool(struct reader *reader, void *out)
{
	struct pool_name *pool = out;

	pool->line = reader->in.line;
	return take_name(reader, pool->text, POOL_MAX_NAME) ? 0 : expected(reader, "a pool's name");
}

static int read_true(struct reader *reader, void *out)
{
	*(bool *)out = true;
	return strcmp(events_scalar(&reader->in), "true") != 0 ? expected(reader, "only 'true'")
							       : 0;
}

static char *add_word(struct words *words, const char *text)
{
	words->at = xrealloc(words->at, (words->count + 1) * sizeof(*words->at));
	return words->at[words->count++] = xstrdup(text);
}

/* A shell would expand them, and here they would match nothing. */
static int check_braces(struct reader *reader)
{
	const char *text = events_scalar(&reader->in), *open = strchr(text, '{');
	const char *comma = open ? strchr(open, ',') : NULL;

	return comma && strchr(comma, '}') && (open == text || open[-1] != '\\')
		       ? refuse(reader, "braces are not expanded; list each pattern, or write \\{")
		       : 0;
}

static int read_name(struct reader *reader, void *out)
{
	const char *text = events_scalar(&reader->in);

	if (check_braces(reader))
		return -EINVAL;
	if (!*text || strlen(text) > MAX_PATTERN || strchr(text, '/'))
		return expected(reader, "a pattern with no '/', such as \"*.pt\"");
	add_word(out, text);
	return 0;
}

/* It is kept with no slash at its end, so the root is empty. One that can match nothing is refused.
 */
static int read_path(struct reader *reader, void *out)
{
	SCOPED(heap) char *closed = xasprintf("%s/", events_scalar(&reader->in));
	const char *text = events_scalar(&reader->in);

	if (check_braces(reader))
		return -EINVAL;
	if (text[0] != '/' || strlen(text) > MAX_PATTERN || strstr(text, "//") ||
	    strstr(closed, "/./") || strstr(closed, "/../"))
		return expected(reader, "a plain path from the file system's root, such as /tmp");

	char *last = strchr(add_word(out, text), 0) - 1;

	if (*last == '/')
		*last = 0;
	return 0;
}

static int read_id(struct reader *reader, void *out)
{
	struct ids *ids = out;
	uint64_t id;

	if (text_parse_number(events_scalar(&reader->in), &id) || id > UINT32_MAX)
		return expected(reader, "a number, as 'id' prints it");
	ids->at = xrealloc(ids->at, (ids->count + 1) * sizeof(*ids->at));
	ids->at[ids->count++] = (uint32_t)id;
	return 0;
}

static int read_names(struct reader *reader, void *out)
{
	return read_list(reader, read_name, out, MAX_LIST);
}

static int read_paths(struct reader *reader, void *out)
{
	return read_list(reader, read_path, out, MAX_LIST);
}

static int read_ids(struct reader *reader, void *out)
{
	return read_list(reader, read_id, out, MAX_LIST);
}

/* ---- Mappings */

/* So many of them, from the first, may stand under "unless". */
#define EXEMPTIONS 6

static const struct key_reader condition_keys[] = {
	{ "path", read_paths, offsetof(struct conditions, paths) },
	{ "name", read_names, offsetof(struct conditions, names) },
	{ "uid", read_ids, offsetof(struct conditions, users) },
	{ "gid", read_ids, offsetof(struct conditions, groups) },
	{ "larger_than", read_size, offsetof(struct conditions, larger_than) },
	{ "smaller_than", read_size, offsetof(struct conditions, smaller_than) },
	{ "unchanged_for", read_duration, offsetof(struct conditions, unchanged_for) },
	{ "unused_for", read_duration, offsetof(struct conditions, unused_for) },
	{ "read_within", read_duration, offsetof(struct conditions, read_within) },
	{ "pool", read_pool, offsetof(struct conditions, pool) },
	{ "fuller_than", read_percent, offsetof(struct conditions, fuller_than) },
	{ "down_to", read_percent, offsetof(struct conditions, down_to) },
};

static int read_when(struct reader *reader, void *out)
{
	return read_keys(reader, condition_keys, ARRAY_SIZE(condition_keys), out);
}

static int read_unless(struct reader *reader, void *out)
{
	return read_keys(reader, condition_keys, EXEMPTIONS, out);
}

static int read_move(struct reader *reader, void *out)
{
	static const struct key_reader keys[] = {
		{ "pool", read_pool, offsetof(struct destination, pool) },
		{ "ec", read_code, offsetof(struct destination, code) },
		{ "copies", read_copies, offsetof(struct destination, copies) },
		{ "stripe_count", read_stripe_count, offsetof(struct destination, stripe_count) },
		{ "stripe_size", read_size, offsetof(struct destination, stripe_size) },
	};
	const struct destination *to = out;
	size_t line = reader->in.line;
	int err = read_keys(reader, keys, ARRAY_SIZE(keys), out);

	if (err || to->pool.text[0])
		return err;
	reader->in.line = line;
	return refuse(reader, "'move' needs a 'pool'");
}

static int read_rule(struct reader *reader, void *out)
{
	static const struct key_reader keys[] = {
		{ "name", read_rule_name, offsetof(struct rule, name) },
		{ "when", read_when, offsetof(struct rule, when) },
		{ "unless", read_unless, offsetof(struct rule, unless) },
		{ "move", read_move, offsetof(struct rule, to) },
		{ "purge", read_true, offsetof(struct rule, purges) },
	};
	struct policy *policy = out;
	struct rule *rule = &policy->rules[policy->rule_count++];

	rule->line = reader->in.line;
	return read_keys(reader, keys, ARRAY_SIZE(keys), rule);
}

static int read_rules(struct reader *reader, void *out)
{
	return read_list(reader, read_rule, out, POLICY_MAX_RULES);
}

static int read_spills(struct reader *reader, void *out)
{
	struct policy *policy = out;
	int err;

	if (!events_at(&reader->in, YAML_MAPPING_START_EVENT))
		return expected(reader, "'POOL: POOL' lines");
	while (!(err = advance(reader)) && !events_at(&reader->in, YAML_MAPPING_END_EVENT)) {
		if (policy->spill_count == POOLS_MAX)
			return refuse(reader, "'spill' takes at most %d pools", POOLS_MAX);
		if (policy_spill_of(policy, events_scalar(&reader->in)))
			return refuse(reader, "duplicate '%s'; keep one",
				      events_scalar(&reader->in));

		struct spill *spill = &policy->spills[policy->spill_count++];

		if ((err = read_pool(reader, &spill->from)) || (err = advance(reader)) ||
		    (err = read_pool(reader, &spill->to)))
			return err;
	}
	return err;
}

static int read_document(void *arg)
{
	static const struct key_reader keys[] = {
		{ "rules", read_rules, 0 },
		{ "spill", read_spills, 0 },
		{ "interval", read_duration, offsetof(struct policy, interval) },
		{ "grace", read_duration, offsetof(struct policy, grace) },
		{ "rest", read_duration, offsetof(struct policy, rest) },
		{ "at_once", read_at_once, offsetof(struct policy, at_once) },
	};
	struct reader *reader = arg;
	int err = advance(reader);

	if (err)
		return err;
	if (!events_at(&reader->in, YAML_MAPPING_START_EVENT))
		return refuse(reader, "expected 'rules:' or 'spill:'");
	return read_keys(reader, keys, ARRAY_SIZE(keys), reader->policy);
}

int policy_parse(ProtobufCBinaryData text, struct policy **out, struct error *error)
{
	SCOPED(policy) struct policy *policy = xcalloc(1, sizeof(*policy));
	struct reader reader = { .policy = policy, .error = error };

	policy->references = 1;
	policy->interval = 3600 * SEC;
	policy->grace = POLICY_DAY;
	policy->rest = 300 * SEC;
	policy->at_once = 4;
	sheen__policy_record__init(&policy->record);
	if (!text.len || text.len > POLICY_MAX_TEXT)
		return error_set(error, -EINVAL, "line 1: a policy is not empty, and at most %s",
				 text_exact_size(POLICY_MAX_TEXT).text);
	policy->record.text = (ProtobufCBinaryData){ text.len, xmemdup(text.data, text.len) };
	events_init(&reader.in, (const char *)text.data, text.len, error);
	yaml_parser_set_encoding(&reader.in.parser, YAML_UTF8_ENCODING);

	int err = events_read_document(&reader.in, read_document, &reader);

	events_cleanup(&reader.in);
	if (err)
		return error_set(error, err, "line %zu: %s", reader.in.line, error->text);
	err = policy_check_sense(policy, error);
	if (!err)
		*out = policy_get(policy);
	return err;
}
