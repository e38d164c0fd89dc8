/* Finding a setting, and checking a value against its type and bounds. */
#include "common/settings.h"

#include "common/log.h"
#include "common/text.h"

struct setting_type {
	const char *name;
	const char *spelling;
	int (*parse)(const char *text, uint64_t *out); /* for the types that have bounds */
};

static const struct setting_type number_type = { "number", "digits only, such as 64",
						 text_parse_number };
static const struct setting_type size_type = { "size",
					       "a whole number with K, M, G or T, such as 64M",
					       text_parse_size };
static const struct setting_type duration_type = {
	"duration", "a whole number with us, ms, s, m or h, such as 10s", text_parse_duration
};
static const struct setting_type level_type = { "level", "error, warning, info or debug", NULL };
static const struct setting_type text_type = { "text", NULL, NULL };

const struct setting settings_table[SETTING_COUNT] = {
#define X(section, key, type, scope, ...)                                                          \
	{ #section,	   #key,       &type##_type, offsetof(struct settings, section##_##key),   \
	  SETTING_##scope, __VA_ARGS__ },
	SETTINGS(X)
#undef X
};

static int first_of_section(const char *section)
{
	for (int i = 0; i < SETTING_COUNT; i++)
		if (strcmp(settings_table[i].section, section) == 0)
			return i;
	return -ENOENT;
}

static void add_choice(struct error *error, bool first, const char *choice)
{
	if (error)
		error_format(error, "%s%s %s", error->text, first ? "" : ",", choice);
}

int settings_find_section(const char *section, struct error *error)
{
	int first = first_of_section(section);
	if (first >= 0)
		return first;

	error_format(error, "unknown section '%.100s'; the sections are", section);
	for (int i = 0; i < SETTING_COUNT; i++)
		if (first_of_section(settings_table[i].section) == i)
			add_choice(error, i == 0, settings_table[i].section);
	return -ENOENT;
}

int settings_find(const char *section, const char *key, struct error *error)
{
	int first = settings_find_section(section, error);
	if (first < 0)
		return first;
	for (int i = first; i < SETTING_COUNT; i++)
		if (strcmp(settings_table[i].section, section) == 0 &&
		    strcmp(settings_table[i].key, key) == 0)
			return i;

	error_format(error, "unknown setting '%s.%.100s'; %s has", section, key, section);
	for (int i = first; i < SETTING_COUNT; i++)
		if (strcmp(settings_table[i].section, section) == 0)
			add_choice(error, i == first, settings_table[i].key);
	return -ENOENT;
}

static int refuse_spelling(const struct setting *setting, const char *value, struct error *error)
{
	return error_set(error, -EINVAL, "%s.%s: '%.100s' is not a %s; write %s", setting->section,
			 setting->key, value, setting->type->name, setting->type->spelling);
}

static int set_bounded(const struct setting *setting, setting_number *field, const char *value,
		       struct error *error)
{
	uint64_t number = 0, least = 0, most = UINT64_MAX;

	int err = setting->type->parse(value, &number);
	if (err == -EINVAL)
		return refuse_spelling(setting, value, error);

	setting->type->parse(setting->least, &least);
	setting->type->parse(setting->most, &most);
	if (err || number < least || number > most)
		return error_set(error, -ERANGE, "%s.%s: %.100s is out of range; give %s to %s",
				 setting->section, setting->key, value, setting->least,
				 setting->most);
	*field = number;
	return 0;
}

static int set_level(const struct setting *setting, setting_level *field, const char *value,
		     struct error *error)
{
	for (int level = LOG_LEVEL_ERROR; level <= LOG_LEVEL_DEBUG; level++) {
		if (strcasecmp(log_level_name(level), value) == 0) {
			*field = level;
			return 0;
		}
	}
	return refuse_spelling(setting, value, error);
}

static int set_text(const struct setting *setting, char *field, const char *value,
		    struct error *error)
{
	size_t length = strlen(value);

	if (length >= sizeof(setting_text))
		return error_set(error, -ERANGE, "%s.%s is too long; give at most %zu bytes",
				 setting->section, setting->key, sizeof(setting_text) - 1);
	memset(mempcpy(field, value, length), 0, sizeof(setting_text) - length);
	return 0;
}

int settings_set(struct settings *settings, int index, const char *value, struct error *error)
{
	const struct setting *setting = &settings_table[index];
	void *field = (char *)settings + setting->offset;

	if (setting->type == &text_type)
		return set_text(setting, field, value, error);
	if (setting->type == &level_type)
		return set_level(setting, field, value, error);
	return set_bounded(setting, field, value, error);
}

void settings_defaults(struct settings *settings)
{
	struct error error;

	memset(settings, 0, sizeof(*settings));
	for (int i = 0; i < SETTING_COUNT; i++)
		if (settings_set(settings, i, settings_table[i].preset, &error))
			log_fatal("a default is wrong: %s", error.text);
}

bool settings_adopt(struct settings *to, const struct settings *from, int index, bool only_compare)
{
	const struct setting *setting = &settings_table[index];
	void *field = (char *)to + setting->offset;
	const void *wanted = (const char *)from + setting->offset;
	size_t size = setting->type == &text_type    ? sizeof(setting_text)
		      : setting->type == &level_type ? sizeof(setting_level)
						     : sizeof(setting_number);
	bool differs = memcmp(field, wanted, size) != 0;

	if (only_compare || !differs)
		return differs;
	if (setting->type == &text_type)
		memcpy(field, wanted, size);
	else if (setting->type == &level_type)
		*(setting_level *)field = *(const setting_level *)wanted;
	else
		*(setting_number *)field = *(const setting_number *)wanted;
	return true;
}

int settings_find_name(const char *name, struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(name);
	char *key = copy;
	const char *section = strsep(&key, ".");

	if (!key)
		return error_set(error, -ENOENT,
				 "unknown setting '%.100s'; write SECTION.KEY=VALUE, such as "
				 "log.level=debug",
				 section);
	return settings_find(section, key, error);
}

int settings_assign(struct settings *settings, const char *assignment, struct error *error)
{
	SCOPED(heap) char *copy = xstrdup(assignment);
	char *value = copy;
	char *name = strsep(&value, "=");
	bool yields = *name && name[strlen(name) - 1] == '?';

	name[strlen(name) - yields] = '\0';

	int index = settings_find_name(name, error);

	if (index < 0)
		return index;
	if (!value)
		return error_set(error, -EINVAL, "%s has no value; write %s=VALUE", assignment,
				 assignment);

	int err = settings_set(settings, index, value, error);

	settings->pinned[index] |= !err && !yields;
	return err;
}

const char *setting_scope_name(enum setting_scope scope)
{
	static const char *const names[] = {
		[SETTING_LIVE] = "live", [SETTING_START] = "start", [SETTING_HOST] = "host"
	};

	return names[scope];
}

void settings_print_reference(FILE *out)
{
	fputs("| setting | type | default | range | applies | meaning "
	      "|\n|---|---|---|---|---|---|\n",
	      out);
	for (const struct setting *setting = settings_table;
	     setting < settings_table + SETTING_COUNT; setting++) {
		fprintf(out, "| `%s.%s` | %s | ", setting->section, setting->key,
			setting->type->name);
		if (*setting->preset)
			fprintf(out, "`%s` ", setting->preset);
		fputs("| ", out);
		if (*setting->most)
			fprintf(out, "`%s` to `%s` ", setting->least, setting->most);
		fprintf(out, "| %s | %s |\n", setting_scope_name(setting->scope), setting->help);
	}
}
