#include "common/events.h"

#include "common/log.h"

void events_init(struct events *events, const char *text, size_t size, struct error *error)
{
	*events = (struct events){ .text = text, .size = size, .line = 1, .error = error };
	if (!yaml_parser_initialize(&events->parser))
		log_fatal("out of memory");
	yaml_parser_set_input_string(&events->parser, (const unsigned char *)text, size);
}

void events_cleanup(struct events *events)
{
	yaml_event_delete(&events->event);
	yaml_parser_delete(&events->parser);
}

static size_t line_at(const struct events *events, size_t offset)
{
	size_t line = 1;

	for (size_t i = 0; i < min_u64(offset, events->size); i++)
		line += events->text[i] == '\n';
	return line;
}

/* A no-break space where YAML wants a blank, as in text that is copied from a web page. */
static bool is_false_space(const struct events *events, size_t at)
{
	return at + 2 <= events->size && memcmp(events->text + at, "\xc2\xa0", 2) == 0 &&
	       (at == 0 || strchr(":,- \n", events->text[at - 1]));
}

int events_refuse_tabs(struct events *events)
{
	bool in_comment = false;

	for (size_t i = 0; i < events->size; i++) {
		char byte = events->text[i];

		in_comment = byte == '#' || (in_comment && byte != '\n');
		if (byte == '\t' && !in_comment) {
			events->line = line_at(events, i);
			return error_set(events->error, -EINVAL, "there is a tab; use spaces");
		}
		if (!in_comment && is_false_space(events, i)) {
			events->line = line_at(events, i);
			return error_set(events->error, -EINVAL,
					 "there is a no-break space; type a plain space there");
		}
	}
	return 0;
}

static int refuse_syntax(struct events *events)
{
	const yaml_parser_t *parser = &events->parser;

	if (parser->error == YAML_READER_ERROR) {
		events->line = line_at(events, parser->problem_offset);
		return error_set(events->error, -EINVAL, "%s; save the file as UTF-8 text",
				 parser->problem);
	}
	/* The scanner notices an open quote or a missing colon only on a later line. */
	bool noticed_late = parser->error == YAML_SCANNER_ERROR && parser->context;

	events->line = (noticed_late ? parser->context_mark : parser->problem_mark).line + 1;
	return error_set(events->error, -EINVAL,
			 "not valid YAML: %s; check the indentation, colons and quotes",
			 parser->problem ? parser->problem : "out of memory");
}

int events_advance(struct events *events)
{
	yaml_event_delete(&events->event);
	if (!yaml_parser_parse(&events->parser, &events->event))
		return refuse_syntax(events);

	events->line = events->event.start_mark.line + 1;
	if (events_at(events, YAML_ALIAS_EVENT))
		return error_set(events->error, -EINVAL,
				 "aliases are not read; write the value out, and put quotes around "
				 "one that starts with '*'");
	if (events_at(events, YAML_SCALAR_EVENT) &&
	    strlen(events_scalar(events)) != events->event.data.scalar.length)
		return error_set(events->error, -EINVAL, "there is a NUL character; remove it");
	return 0;
}

int events_expect(struct events *events, yaml_event_type_t type, const char *what)
{
	int err = events_advance(events);

	if (err || events_at(events, type))
		return err;
	return error_set(events->error, -EINVAL, "expected %s", what);
}

bool events_at_null(const struct events *events)
{
	const char *text = events_scalar(events);

	return events_at(events, YAML_SCALAR_EVENT) &&
	       events->event.data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
	       (!*text || strcmp(text, "~") == 0 || strcasecmp(text, "null") == 0);
}

int events_read_document(struct events *events, int (*read)(void *arg), void *arg)
{
	for (unsigned documents = 0;;) {
		int err = events_advance(events);

		if (err || events_at(events, YAML_STREAM_END_EVENT))
			return err;
		if (!events_at(events, YAML_DOCUMENT_START_EVENT))
			continue;
		if (documents++)
			return error_set(events->error, -EINVAL,
					 "a second document starts; remove the '---'");
		err = read(arg);
		if (err)
			return err;
	}
}
