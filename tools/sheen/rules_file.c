#include "tools/sheen/rules_file.h"

#include <pwd.h>
#include <sys/stat.h>

#include "common/events.h"
#include "common/file.h"
#include "common/text.h"
#include "proto/volume.h"
#include "tools/sheen/query.h"

#define MAX_FILE_SIZE MIB

struct reader {
	struct events in;
	const char *mount;
	Sheen__SetRules *rules;
	struct error *error;
};

static int read_job(struct reader *reader, Sheen__Rule *rule)
{
	rule->job = xstrdup(events_scalar(&reader->in));
	return 0;
}

static int read_user(struct reader *reader, Sheen__Rule *rule)
{
	uint64_t number;

	if (text_parse_number(events_scalar(&reader->in), &number) || number >= UINT32_MAX) {
		const struct passwd *user = getpwnam(events_scalar(&reader->in));

		if (!user)
			return error_set(reader->error, -EINVAL,
					 "there is no user '%.64s'; give a name or a number",
					 events_scalar(&reader->in));
		number = user->pw_uid;
	}
	rule->has_user = true;
	rule->user = number;
	return 0;
}

static int find_volume(struct reader *reader, uint64_t *volume)
{
	const char *path = events_scalar(&reader->in);
	struct stat found, mount;

	if (stat(path, &found))
		return error_set(reader->error, -EINVAL, "cannot find %s: %s", path,
				 strerror(errno));
	if (query_check_mount(path, reader->error))
		return -EINVAL;
	if (reader->mount && (stat(reader->mount, &mount) || mount.st_dev != found.st_dev))
		return error_set(reader->error, -EINVAL, "%s is not on the mount %s", path,
				 reader->mount);
	if (!ino_is_volume_root(found.st_ino) || ino_is_in_view(found.st_ino))
		return error_set(reader->error, -EINVAL,
				 "%s is not the top of a volume; a rule is for a whole one", path);
	*volume = volume_of(found.st_ino);
	return 0;
}

static int read_volume(struct reader *reader, Sheen__Rule *rule)
{
	uint64_t number = 0;
	int err = 0;

	if (*events_scalar(&reader->in) == '/')
		err = find_volume(reader, &number);
	else if (text_parse_number(events_scalar(&reader->in), &number) ||
		 number >= VOLUME_FIRST_VIEW)
		err = error_set(reader->error, -EINVAL,
				"a volume is its number or its absolute path, not '%.64s'",
				events_scalar(&reader->in));
	rule->has_volume = true;
	rule->volume = number;
	return err;
}

static int read_count(struct reader *reader, const char *what, uint64_t most, uint64_t *out)
{
	if (!text_parse_number(events_scalar(&reader->in), out) && *out && *out <= most)
		return 0;
	return error_set(reader->error, -EINVAL,
			 "%s is a number from 1 to %" PRIu64 ", not '%.64s'", what, most,
			 events_scalar(&reader->in));
}

static int read_weight(struct reader *reader, Sheen__Rule *rule)
{
	uint64_t weight = 0;
	int err = read_count(reader, "a weight", RULES_MAX_WEIGHT, &weight);

	rule->weight = weight;
	return err;
}

static int read_operations(struct reader *reader, Sheen__Rule *rule)
{
	return read_count(reader, "a cap on operations", RULES_MAX_OPERATIONS, &rule->operations);
}

static int read_bandwidth(struct reader *reader, Sheen__Rule *rule)
{
	if (!text_parse_size(events_scalar(&reader->in), &rule->bandwidth) &&
	    rule->bandwidth >= RULES_LEAST_BANDWIDTH && rule->bandwidth <= RULES_MAX_BANDWIDTH)
		return 0;
	return error_set(reader->error, -EINVAL,
			 "a bandwidth is the size for a second, from %s to %s, not '%.64s'",
			 text_exact_size(RULES_LEAST_BANDWIDTH).text,
			 text_exact_size(RULES_MAX_BANDWIDTH).text, events_scalar(&reader->in));
}

static const struct {
	const char *name;
	int (*read)(struct reader *reader, Sheen__Rule *rule);
} keys[] = {
	{ "job", read_job },
	{ "user", read_user },
	{ "volume", read_volume },
	{ "weight", read_weight },
	{ "bandwidth", read_bandwidth },
	{ "operations", read_operations },
};

static int read_key(struct reader *reader, Sheen__Rule *rule, bool *given)
{
	size_t key = 0;

	while (events_at(&reader->in, YAML_SCALAR_EVENT) && key < ARRAY_SIZE(keys) &&
	       strcmp(keys[key].name, events_scalar(&reader->in)) != 0)
		key++;
	if (!events_at(&reader->in, YAML_SCALAR_EVENT) || key == ARRAY_SIZE(keys))
		return error_set(reader->error, -EINVAL,
				 "expected job, user, volume, weight, bandwidth or operations");
	if (given[key])
		return error_set(reader->error, -EINVAL,
				 "the rule has '%s' twice; start the next rule with '-'",
				 keys[key].name);
	given[key] = true;

	size_t line = reader->in.line;
	int err = events_expect(&reader->in, YAML_SCALAR_EVENT,
				"one value, not a list or nested keys");

	if (err || *events_scalar(&reader->in))
		return err ? err : keys[key].read(reader, rule);
	reader->in.line = line;
	return error_set(reader->error, -EINVAL, "'%s' has no value", keys[key].name);
}

static int read_rule(struct reader *reader)
{
	Sheen__SetRules *all = reader->rules;
	bool given[ARRAY_SIZE(keys)] = { 0 };
	size_t line = reader->in.line;
	int err;

	if (!events_at(&reader->in, YAML_MAPPING_START_EVENT))
		return error_set(reader->error, -EINVAL,
				 "expected a rule, such as '- user: alice'");

	Sheen__Rule *rule = xmalloc(sizeof(*rule));

	sheen__rule__init(rule);
	all->rules = xrealloc(all->rules, (all->n_rules + 1) * sizeof(void *));
	all->rules[all->n_rules++] = rule;
	while (!(err = events_advance(&reader->in)) &&
	       !events_at(&reader->in, YAML_MAPPING_END_EVENT)) {
		err = read_key(reader, rule, given);
		if (err)
			return err;
	}
	if (err)
		return err;
	reader->in.line = line;
	return rules_check(all->rules, all->n_rules - 1, reader->error);
}

/* An empty file is a mistake, and not a way to drop every rule. */
static int read_start(struct reader *reader)
{
	static const yaml_event_type_t start[] = { YAML_STREAM_START_EVENT,
						   YAML_DOCUMENT_START_EVENT,
						   YAML_MAPPING_START_EVENT, YAML_SCALAR_EVENT };
	int err = 0;

	for (size_t i = 0; i < ARRAY_SIZE(start) && !err; i++)
		err = events_expect(&reader->in, start[i], "'rules:'");
	if (!err && strcmp(events_scalar(&reader->in), "rules") != 0)
		err = error_set(reader->error, -EINVAL, "expected 'rules:'");
	return err ? err
		   : events_expect(&reader->in, YAML_SEQUENCE_START_EVENT,
				   "a list of rules, each starting with '-'; or [] for none");
}

static int read_stream(struct reader *reader)
{
	static const yaml_event_type_t end[] = { YAML_MAPPING_END_EVENT, YAML_DOCUMENT_END_EVENT,
						 YAML_STREAM_END_EVENT };
	int err = read_start(reader);

	while (!err && !(err = events_advance(&reader->in)) &&
	       !events_at(&reader->in, YAML_SEQUENCE_END_EVENT))
		err = read_rule(reader);
	for (size_t i = 0; i < ARRAY_SIZE(end) && !err; i++)
		err = events_expect(&reader->in, end[i],
				    "nothing after the rules; check the indentation");
	return err;
}

int rules_file_read(const char *path, const char *mount, Sheen__SetRules **out, struct error *error)
{
	SCOPED(heap) char *text = NULL;
	size_t size;
	int err = file_read(path, MAX_FILE_SIZE, &text, &size);

	if (err)
		return error_set(error, err, "cannot read %s: %s", path, strerror(-err));

	struct reader reader = { .mount = mount, .error = error };

	events_init(&reader.in, text, size, error);
	*out = reader.rules = xmalloc(sizeof(**out));
	sheen__set_rules__init(*out);
	err = read_stream(&reader);
	events_cleanup(&reader.in);
	return err ? error_set(error, err, "%s, line %zu: %s", path, reader.in.line, error->text)
		   : 0;
}

static void print_key(const char **lead, const char *key)
{
	printf("%s%s: ", *lead, key);
	*lead = "\n    ";
}

static void print_quoted(const char *text)
{
	SCOPED(heap) char *escaped = text_escape(text);

	putchar('"');
	for (const char *at = escaped; *at; at++)
		printf(*at == '"' ? "\\%c" : "%c", *at);
	putchar('"');
}

static void print_number(const char **lead, const char *key, bool given, uint64_t number)
{
	if (!given)
		return;
	print_key(lead, key);
	printf("%" PRIu64, number);
}

static void print_rule(const Sheen__Rule *rule)
{
	const char *lead = "  - ";

	if (*rule->job) {
		print_key(&lead, "job");
		print_quoted(rule->job);
	}
	print_number(&lead, "user", rule->has_user, rule->user);
	print_number(&lead, "volume", rule->has_volume, rule->volume);
	print_number(&lead, "weight", rule->weight, rule->weight);
	if (rule->bandwidth) {
		print_key(&lead, "bandwidth");
		fputs(text_exact_size(rule->bandwidth).text, stdout);
	}
	print_number(&lead, "operations", rule->operations, rule->operations);
	putchar('\n');
}

void rules_file_print(const Sheen__Rules *rules)
{
	puts(rules->n_rules ? "rules:" : "rules: []");
	for (size_t i = 0; i < rules->n_rules; i++)
		print_rule(rules->rules[i]);
	for (size_t i = 0; i < rules->n_shares; i++)
		printf("# Volume %" PRIu32 " has a share of %" PRIu32 ".\n",
		       rules->shares[i]->volume, rules->shares[i]->weight);
}
