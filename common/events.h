/*
 * Reads YAML one event at a time. A reader stops at the first event that does not fit, so nesting
 * and aliases are never expanded. An error does not name its line; that is in @line.
 */
#pragma once

#include <yaml.h>

#include "common/base.h"

struct events {
	const char *text;
	size_t size;
	yaml_parser_t parser;
	yaml_event_t event;
	size_t line; /* of the event, or of the failure */
	struct error *error;
};

/* @text is borrowed until events_cleanup. */
void events_init(struct events *events, const char *text, size_t size, struct error *error);
void events_cleanup(struct events *events);

/* Takes the next event. Refuses bad syntax, aliases and NUL characters with -EINVAL. */
int events_advance(struct events *events);

/* The same, and refuses an event of another type with "expected @what". */
int events_expect(struct events *events, yaml_event_type_t type, const char *what);

/* Takes all events. It calls @read at the start of the document, if any, and refuses a second. */
int events_read_document(struct events *events, int (*read)(void *arg), void *arg);

/*
 * YAML forbids a tab in some places and keeps it as text in others; only a comment may have one.
 * It also refuses a no-break space that stands for a blank.
 */
int events_refuse_tabs(struct events *events);

static inline bool events_at(const struct events *events, yaml_event_type_t type)
{
	return events->event.type == type;
}

/* Empty for any event but a scalar. */
static inline const char *events_scalar(const struct events *events)
{
	return events_at(events, YAML_SCALAR_EVENT) ? (const char *)events->event.data.scalar.value
						    : "";
}

/* No value, "~" or "null". */
bool events_at_null(const struct events *events);
