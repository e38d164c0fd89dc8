/* The checks of a host that 'sheen up' and 'sheen doctor' share, and their report. */
#pragma once

#include <jansson.h>

#include "proto/mds.pb-c.h"
#include "tools/sheen/site.h"

enum check_result {
	CHECK_OK,
	CHECK_WARNING,
	CHECK_FAILED
};

/* Starts zeroed, but for @json. Without that, each line is printed as it is added. */
struct checkup {
	bool json;
	json_t *checks;
	size_t failures;
	struct error first_failure;
};

/* The text says what was found and, unless that is fine, after "; " how to mend it. */
void checkup_add(struct checkup *checkup, enum check_result result, const char *name,
		 const char *format, ...) PRINTF(4, 5);
/* Prints the JSON, with @extra (which it frees, or NULL), and gives the exit status. */
int checkup_finish(struct checkup *checkup, const struct site *site, json_t *extra);
/* For a failure before any check. */
int checkup_abandon(const struct checkup *checkup, int err, const struct error *error);

/*
 * The kernel, io_uring, FUSE, RDMA, locked memory, settings and ports, as far as the surveyed parts
 * need them. A part that could not start for one of these is marked as broken.
 */
void checkup_host(struct checkup *checkup, struct site *site);

/* Where the surveyed parts and the mounts differ; and just the mounts that the file lacks. */
void checkup_mounts(struct checkup *checkup, const struct site *site);
void checkup_strays(struct checkup *checkup, const struct site *site);

/*
 * The key of @part, and whether its MDS answers and accepts that. Silence gives @if_silent. Sets
 * *status, which the caller frees, if it could be had. Returns false if trying later is of no use.
 */
bool checkup_mds(struct checkup *checkup, const struct part *part, enum check_result if_silent,
		 Sheen__StatusReply **status);
/* The same question, with no report. */
int checkup_ask_mds(const struct part *part, Sheen__StatusReply **status, struct error *error);
/* Whether a server answers at one of these NIDs. Needs no key. */
int checkup_probe(const char *nids, struct error *error);
/* Whether the MDS of @part, which has answered, serves HTTP. Only an admin key can tell. */
void checkup_web(struct checkup *checkup, const struct part *part);
/* Whether every OST is up, and can be reached from here. */
void checkup_osts(struct checkup *checkup, const Sheen__StatusReply *status);
