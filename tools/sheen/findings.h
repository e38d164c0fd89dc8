/* Shows what sheen fsck and sheen scrub have found: a line each at once, or all as JSON. */
#pragma once

#include "tools/sheen/admin.h"
#include "tools/sheen/report.h"

struct findings {
	const struct admin *admin;
	json_t *listed;
	char *prefix; /* of paths; NULL until one is needed */
	uint64_t damaged, repaired, unchecked;
	bool progress_shown;
};

struct findings findings_begin(const struct admin *admin);
void findings_cleanup(struct findings *findings);

void findings_add(struct findings *findings, Sheen__Finding *const *found, size_t count);
/* On a terminal, a line that the next output replaces. NULL clears it. */
void findings_progress(struct findings *findings, const char *text);
/* Prints @summary, or else @report, which it frees, with the findings added. */
void findings_finish(struct findings *findings, const char *summary, json_t *report);
/* -EUCLEAN, with the reason, if damage remains or something was not checked. */
int findings_verdict(const struct findings *findings, const char *advice, struct error *error);
