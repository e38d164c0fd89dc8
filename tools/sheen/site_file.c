/* Reads a cluster file. Nothing here looks at the host, so every host judges a file alike. */
#include <ctype.h>
#include <fnmatch.h>

#include "common/events.h"
#include "common/file.h"
#include "common/text.h"
#include "lnet/nid.h"
#include "mds/store/store.h"
#include "oss/format.h"
#include "tools/files.h"
#include "tools/sheen/site.h"

#define MAX_FILE_SIZE MIB
#define MAX_PARTS 4096
#define MAX_VALUE 4096
#define MAX_NAME 64
#define MAX_POOL_NAME 15

/* The mappings in which a key may stand. */
#define IN(kind) (1U << (kind))
#define IN_TOP IN(PART_KINDS)
#define IN_MDS (IN(PART_MDT) | IN(PART_STANDBY))
#define IN_TARGET (IN_MDS | IN(PART_OST))

struct reader {
	struct events in;
	struct site *site;
	struct error *error;
};

struct field {
	const char *name;
	unsigned places;
	/* For a value: where it goes in the site or the part, and what each item must be. */
	size_t offset;
	int (*check)(const char *text, struct error *error);
	bool is_list;
	/* For anything else. It is called at the first event of the value. */
	int (*read)(struct reader *reader);
};

static bool is_made_of(const char *text, const char *others, size_t most)
{
	size_t length = 0;

	while (text[length] &&
	       (isalnum((unsigned char)text[length]) || strchr(others, text[length])))
		length++;
	return length && length <= most && !text[length];
}

static int check_name(const char *text, struct error *error)
{
	if (is_made_of(text, "-_.", MAX_NAME))
		return 0;
	return error_set(error, -EINVAL,
			 "'%.100s' is not a name; use 1 to %d letters, digits, '-', '_' and '.'",
			 text, MAX_NAME);
}

static int check_patterns(const char *text, struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(text);

	for (char *rest = copy; rest;) {
		const char *pattern = strsep(&rest, ",");
		const char *open = strrchr(pattern, '[');

		if (!is_made_of(pattern, "-_.*?[]!", MAX_VALUE) || (open && !strchr(open, ']')))
			return error_set(error, -EINVAL,
					 "'%.100s' is not a host or a pattern; write one such as "
					 "gpu1, gpu* or gpu[1-8]",
					 pattern);
		/* Slurm's ranges look like the shell's, and would match other hosts. */
		for (open = strchr(pattern, '['); open; open = strchr(open + 1, '[')) {
			SCOPED(heap) char *set = xasprintf("%.*s", (int)strcspn(open, "]"), open);

			if (fnmatch("*[0-9][0-9]*", set, 0) == 0 && strchr(set, '-'))
				return error_set(error, -EINVAL,
						 "in '%.100s' brackets stand for one character; "
						 "for 01 to 16 write gpu0[1-9], gpu1[0-6]",
						 pattern);
		}
	}
	return 0;
}

static int check_path(const char *text, struct error *error)
{
	SCOPED(heap) char *closed = xasprintf("%s/", text);

	if (text[0] == '/' && text[1] && !strchr(text, '"') && !strstr(closed, "/../") &&
	    !strstr(closed, "/./") && !strstr(text, "//"))
		return 0;
	return error_set(error, -EINVAL,
			 "'%.200s' is not a full path; start it with '/', and use no '.', '..', "
			 "'//' or double quote",
			 text);
}

static int check_index(const char *text, struct error *error)
{
	uint64_t index;

	if (text_parse_number(text, &index) == 0 && index <= TARGET_MAX_INDEX)
		return 0;
	return error_set(error, -EINVAL, "an index is a number from 0 to %d, not '%.100s'",
			 TARGET_MAX_INDEX, text);
}

static int check_size(const char *text, struct error *error)
{
	uint64_t size;

	if (text_parse_size(text, &size) == 0 && size >= OSS_MIN_SIZE && size <= 1024 * TIB)
		return 0;
	return error_set(error, -EINVAL,
			 "a size is a whole number of M, G or T from 16M to 1024T, not '%.100s'",
			 text);
}

static int check_nids(const char *text, struct error *error)
{
	struct nid_list nids;
	int err = nid_list_parse(&nids, text, error);

	for (size_t i = 1; !err && i < nids.count; i++)
		if (nids.starts_standby[i])
			return error_set(
				error, -EINVAL,
				"these are one server's NIDs; put another under 'standbys:'");
	return err;
}

static int check_pools(const char *text, struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(text);

	for (char *rest = copy; rest;)
		if (!is_made_of(strsep(&rest, ","), "-_", MAX_POOL_NAME))
			return error_set(error, -EINVAL,
					 "'%.100s' cannot name a pool; use 1 to %d letters, "
					 "digits, '-' and '_'",
					 text, MAX_POOL_NAME);
	return 0;
}

static int check_options(const char *text, struct error *error)
{
	struct settings trial;

	settings_defaults(&trial);
	return site_apply_options(&trial, NULL, text, error);
}

static int read_mds(struct reader *reader);
static int read_standbys(struct reader *reader);
static int read_osts(struct reader *reader);
static int read_clients(struct reader *reader);
static int read_settings(struct reader *reader);

#define SITE(member) offsetof(struct site, member)
#define PART(member) offsetof(struct part, member)

static const struct field fields[] = {
	{ "fsname", IN_TOP, SITE(fsname), .check = target_check_fsname },
	{ "key", IN_TOP, SITE(key), .check = check_path },
	{ "database", IN_TOP, SITE(database), .check = store_check_database },
	{ "mds", IN_TOP, .read = read_mds },
	{ "standbys", IN_TOP, .read = read_standbys },
	{ "osts", IN_TOP, .read = read_osts },
	{ "clients", IN_TOP, .read = read_clients },
	{ "settings", IN_TOP, .read = read_settings },
	{ "host", IN_TARGET, PART(hosts), .check = check_name },
	{ "hosts", IN(PART_CLIENT), PART(hosts), .check = check_patterns, .is_list = true },
	{ "index", IN(PART_OST), PART(index_text), .check = check_index },
	{ "device", IN_TARGET, PART(device), .check = check_path },
	{ "directory", IN_TARGET, PART(directory), .check = check_path },
	{ "mount", IN_TARGET | IN(PART_CLIENT), PART(mount), .check = check_path },
	{ "nids", IN_MDS, PART(nids), .check = check_nids, .is_list = true },
	{ "domain", IN(PART_OST), PART(domain), .check = check_name },
	{ "size", IN(PART_OST), PART(size), .check = check_size },
	{ "pools", IN(PART_OST), PART(pools), .check = check_pools, .is_list = true },
	{ "subdir", IN(PART_CLIENT), PART(subdir), .check = NULL },
	{ "options", IN_TARGET | IN(PART_CLIENT), PART(options), .check = check_options,
	  .is_list = true },
};

static int refuse_key(struct reader *reader, unsigned place)
{
	SCOPED(heap) char *known = NULL;

	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i].places & place)
			text_append(&known, ", ", fields[i].name);
	return error_set(reader->error, -EINVAL, "unknown key '%.100s'; here there are %s",
			 events_scalar(&reader->in), known);
}

/* Takes off what people leave after a comma in a list, and at the end of a path. */
static void tidy_value(char *text, const struct field *field)
{
	char *out = text;

	for (const char *at = text; *at; at++)
		if (!field->is_list || *at != ' ' || out == text || out[-1] != ',')
			*out++ = *at;
	while (field->check == check_path && out > text + 1 && out[-1] == '/')
		out--;
	*out = '\0';
}

static int read_item(struct reader *reader, const struct field *field, char **value)
{
	struct events *in = &reader->in;

	if (!events_at(in, YAML_SCALAR_EVENT))
		return error_set(reader->error, -EINVAL, "'%s' takes %s", field->name,
				 field->is_list ? "a value or a list of values" : "one value");
	if (events_at_null(in) || !*events_scalar(in))
		return error_set(reader->error, -EINVAL,
				 "'%s' has no value; give one, or remove it", field->name);
	SCOPED(heap) char *item = xstrdup(events_scalar(in));

	for (const char *at = item; *at; at++)
		if (iscntrl((unsigned char)*at))
			return error_set(reader->error, -EINVAL,
					 "'%s' has a line break or a control character; remove it",
					 field->name);
	tidy_value(item, field);
	text_append(value, ",", item);
	if (strlen(*value) > MAX_VALUE)
		return error_set(reader->error, -EINVAL, "'%s' is longer than %d bytes; shorten it",
				 field->name, MAX_VALUE);
	return field->check ? field->check(item, reader->error) : 0;
}

static int read_value(struct reader *reader, const struct field *field, char **value)
{
	int err;

	if (!field->is_list || !events_at(&reader->in, YAML_SEQUENCE_START_EVENT))
		return read_item(reader, field, value);
	do
		err = events_advance(&reader->in);
	while (!err && !events_at(&reader->in, YAML_SEQUENCE_END_EVENT) &&
	       !(err = read_item(reader, field, value)));
	return err;
}

/* Goes to the next key of a mapping, and gives false at its end or at a failure. */
static bool next_key(struct reader *reader, int *err)
{
	if (*err || (*err = events_advance(&reader->in)) ||
	    events_at(&reader->in, YAML_MAPPING_END_EVENT))
		return false;
	if (!events_at(&reader->in, YAML_SCALAR_EVENT))
		*err = error_set(reader->error, -EINVAL, "expected a key");
	return !*err;
}

static int expect_mapping(struct reader *reader, const char *example)
{
	if (events_at(&reader->in, YAML_MAPPING_START_EVENT))
		return 0;
	return error_set(reader->error, -EINVAL, "expected 'key: value' lines, such as '%s'",
			 example);
}

static int read_fields(struct reader *reader, unsigned place, void *record)
{
	size_t lines[ARRAY_SIZE(fields)] = { 0 };
	int err = expect_mapping(reader, place == IN_TOP	    ? "fsname: scratch"
					 : place == IN(PART_CLIENT) ? "hosts: gpu*"
								    : "host: server1");

	while (next_key(reader, &err)) {
		size_t i = 0;

		while (i < ARRAY_SIZE(fields) &&
		       (!(fields[i].places & place) ||
			strcmp(fields[i].name, events_scalar(&reader->in)) != 0))
			i++;
		if (i == ARRAY_SIZE(fields))
			return refuse_key(reader, place);
		const struct field *field = &fields[i];

		if (lines[i])
			return error_set(reader->error, -EINVAL,
					 "duplicate '%s', first given on line %zu; keep one",
					 field->name, lines[i]);
		lines[i] = reader->in.line;
		err = events_advance(&reader->in);
		if (!err && field->read)
			err = field->read(reader);
		else if (!err)
			err = read_value(reader, field, (char **)((char *)record + field->offset));
	}
	return err;
}

static const char *what_it_lacks(const struct part *part)
{
	if (!part->hosts)
		return part->kind == PART_CLIENT ? "'hosts:'" : "'host:'";
	if (part->kind == PART_OST && !part->index_text)
		return "'index:'";
	if (part->kind != PART_CLIENT && !part->device == !part->directory)
		return "either 'device:' or 'directory:'";
	return NULL;
}

static int read_part(struct reader *reader, enum part_kind kind)
{
	if (reader->site->count == MAX_PARTS)
		return error_set(reader->error, -EINVAL, "a file has at most %d entries",
				 MAX_PARTS);
	struct part *part = site_add(reader->site, kind);

	part->line = reader->in.line;
	int err = read_fields(reader, IN(kind), part);

	if (err || !what_it_lacks(part))
		return err;
	reader->in.line = part->line;
	return error_set(reader->error, -EINVAL, "this entry needs %s", what_it_lacks(part));
}

static int read_parts(struct reader *reader, enum part_kind kind)
{
	int err;

	if (events_at_null(&reader->in))
		return 0;
	if (!events_at(&reader->in, YAML_SEQUENCE_START_EVENT))
		return error_set(reader->error, -EINVAL,
				 "expected a list; start each entry with '- '");
	do
		err = events_advance(&reader->in);
	while (!err && !events_at(&reader->in, YAML_SEQUENCE_END_EVENT) &&
	       !(err = read_part(reader, kind)));
	return err;
}

static int read_mds(struct reader *reader)
{
	return read_part(reader, PART_MDT);
}

static int read_standbys(struct reader *reader)
{
	return read_parts(reader, PART_STANDBY);
}

static int read_osts(struct reader *reader)
{
	return read_parts(reader, PART_OST);
}

static int read_clients(struct reader *reader)
{
	return read_parts(reader, PART_CLIENT);
}

static int read_setting(struct reader *reader, const char *section)
{
	struct events *in = &reader->in;
	int index = settings_find(section, events_scalar(in), reader->error);

	if (index < 0)
		return index;
	SCOPED(heap)
	char *name = xasprintf("%s.%s%s", section, events_scalar(in),
			       settings_table[index].scope == SETTING_HOST ? "=" : "?=");
	SCOPED(heap) char *given = xasprintf("\",%s\"", name);
	SCOPED(heap) char *earlier = xasprintf("\",%s", reader->site->settings ?: "");
	struct settings trial;

	if (strstr(earlier, given))
		return error_set(reader->error, -EINVAL, "duplicate '%.100s'; keep one",
				 events_scalar(in));
	int err = events_expect(in, YAML_SCALAR_EVENT, "one value, not a list or nested keys");

	if (err)
		return err;
	const char *value = events_at_null(in) ? "" : events_scalar(in);
	SCOPED(heap) char *assignment = xasprintf("%s%s", name, value);
	SCOPED(heap) char *option = xasprintf("%s\"%s\"", name, value);

	settings_defaults(&trial);
	if (strchr(value, '"'))
		return error_set(reader->error, -EINVAL,
				 "a setting here cannot hold a double quote; give it in %s",
				 SETTINGS_DEFAULT_FILE);
	text_append(&reader->site->settings, ",", option);
	return settings_assign(&trial, assignment, reader->error);
}

static int read_settings(struct reader *reader)
{
	if (events_at_null(&reader->in))
		return 0;
	int err = expect_mapping(reader, "client:");

	while (next_key(reader, &err)) {
		SCOPED(heap) char *section = xstrdup(events_scalar(&reader->in));

		err = events_advance(&reader->in);
		if (err || events_at_null(&reader->in))
			continue;
		err = expect_mapping(reader, "cache_size: 4G");
		while (next_key(reader, &err))
			err = read_setting(reader, section);
	}
	return err;
}

static int read_document(void *arg)
{
	struct reader *reader = arg;

	return events_advance(&reader->in) ?: read_fields(reader, IN_TOP, reader->site);
}

int site_read(struct site *site, const char *path, struct error *error)
{
	struct reader reader = { .site = site, .error = error };
	SCOPED(heap) char *text = NULL;
	size_t size;
	int err = file_read(path, MAX_FILE_SIZE, &text, &size);

	if (err == -EFBIG)
		return error_set(error, err, "%s is larger than %s; is it a cluster file?", path,
				 text_exact_size(MAX_FILE_SIZE).text);
	if (err)
		return error_set(error, err,
				 "cannot read the cluster file %s: %s; 'sheen up --help' shows one",
				 path, strerror(-err));

	events_init(&reader.in, text, size, error);
	err = events_refuse_tabs(&reader.in);
	if (!err)
		err = events_read_document(&reader.in, read_document, &reader);
	if (!err)
		err = site_complete(site, &reader.in.line, error);
	events_cleanup(&reader.in);
	return err ? error_set(error, err, "%s, line %zu: %s", path, reader.in.line, error->text)
		   : 0;
}
