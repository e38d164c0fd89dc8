/* Reads a settings file: one YAML document, a mapping of sections, each a mapping of scalars. */
#include <unistd.h>

#include "common/events.h"
#include "common/file.h"
#include "common/settings.h"
#include "common/text.h"

#define MAX_FILE_SIZE (64 * KIB)

struct reader {
	struct events in;
	struct settings settings;
	/* The line on which each was given, or 0. A section goes by its first setting. */
	size_t section_lines[SETTING_COUNT], setting_lines[SETTING_COUNT];
	struct error *error;
};

static int note_given(struct reader *reader, size_t *first_line)
{
	if (*first_line)
		return error_set(reader->error, -EINVAL,
				 "duplicate '%s', first given on line %zu; keep one",
				 events_scalar(&reader->in), *first_line);
	*first_line = reader->in.line;
	return 0;
}

/* Reads the next node, which is a mapping or empty, and calls @read_entry at each of its keys. */
static int read_mapping(struct reader *reader, const char *section,
			int (*read_entry)(struct reader *reader, const char *section))
{
	int err = events_advance(&reader->in);
	if (err || events_at_null(&reader->in))
		return err;

	if (events_at(&reader->in, YAML_MAPPING_START_EVENT)) {
		while (!(err = events_advance(&reader->in)) &&
		       events_at(&reader->in, YAML_SCALAR_EVENT)) {
			err = read_entry(reader, section);
			if (err)
				return err;
		}
		if (err || events_at(&reader->in, YAML_MAPPING_END_EVENT))
			return err;
	}
	if (section)
		return error_set(reader->error, -EINVAL,
				 "expected indented 'key: value' lines under '%s:'", section);
	return error_set(reader->error, -EINVAL, "expected a section, such as 'client:'");
}

static int read_setting(struct reader *reader, const char *section)
{
	int index = settings_find(section, events_scalar(&reader->in), reader->error);
	if (index < 0)
		return -EINVAL;

	int err = note_given(reader, &reader->setting_lines[index]);
	if (!err)
		err = events_advance(&reader->in);
	if (err)
		return err;
	if (!events_at(&reader->in, YAML_SCALAR_EVENT))
		return error_set(reader->error, -EINVAL,
				 "a setting takes one value, not a list or nested keys");
	return settings_set(&reader->settings, index,
			    events_at_null(&reader->in) ? "" : events_scalar(&reader->in),
			    reader->error);
}

static int read_section(struct reader *reader, const char *outer)
{
	SCOPED(heap) char *section = xstrdup(events_scalar(&reader->in));

	int index = settings_find_section(section, reader->error);
	if (index < 0)
		return -EINVAL;

	int err = note_given(reader, &reader->section_lines[index]);
	return err ? err : read_mapping(reader, section, read_setting);
}

static int read_document(void *reader)
{
	return read_mapping(reader, NULL, read_section);
}

static int apply_text(struct settings *settings, const char *path, const char *text, size_t size,
		      struct error *error)
{
	struct reader reader = { .settings = *settings, .error = error };

	events_init(&reader.in, text, size, error);

	int err = events_refuse_tabs(&reader.in);
	if (!err)
		err = events_read_document(&reader.in, read_document, &reader);
	events_cleanup(&reader.in);

	if (!err)
		*settings = reader.settings;
	else if (error)
		error_format(error, "%s, line %zu: %s", path, reader.in.line, error->text);
	return err;
}

static const char *default_path(void)
{
	const char *named = secure_getenv(SETTINGS_FILE_VARIABLE);

	if (named && *named)
		return named;
	return access(SETTINGS_DEFAULT_FILE, F_OK) == 0 ? SETTINGS_DEFAULT_FILE : NULL;
}

int settings_load(struct settings *settings, const char *path, struct error *error)
{
	SCOPED(heap) char *text = NULL;
	size_t size;

	if (!path)
		path = default_path();
	if (!path)
		return 0;

	int err = file_read(path, MAX_FILE_SIZE, &text, &size);
	if (err == -EFBIG)
		return error_set(error, err, "%s is larger than %s; is it a settings file?", path,
				 text_exact_size(MAX_FILE_SIZE).text);
	if (err)
		return error_set(error, err, "cannot read the settings file %s: %s", path,
				 strerror(-err));
	return apply_text(settings, path, text, size, error);
}
