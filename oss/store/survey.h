/* Finds the windows of a long object, a bounded number at a time, without holding up the committer.
 */
#pragma once

#include "oss/store/state.h"

/* Up to this many windows are simply tried. */
#define SURVEY_NEEDLESS 32
#define SURVEY_LIMIT 1024

struct survey {
	uint64_t windows[SURVEY_LIMIT]; /* in order; some may have no record */
	size_t count;
	bool blind;	/* damage kept it from seeing any, so all are guesses */
	bool cut_short; /* it could not even guess, as the object's own record is damaged too */
};

/* Lists the first windows of @id among @numbers. Gives -ECANCELED, or -EIO as commit does. */
MAY_WAIT int survey_take(struct store *store, struct object_id id, struct range numbers,
			 struct survey *survey);

static inline bool survey_is_last(const struct survey *survey)
{
	return survey->count < SURVEY_LIMIT;
}
