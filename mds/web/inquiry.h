/* One request to the API and its answer, as a handler on the MDS's loop sees them. */
#pragma once

#include "mds/mds.h"
#include "proto/report.h"

struct MHD_Connection;

struct inquiry {
	struct mds *mds;
	struct MHD_Connection *connection;
	const char *rest; /* of the path, after a route that ends in '/' */

	/* The answer is one of these two, which are freed later. */
	json_t *json;
	char *metrics;
	struct error error;
};

/*
 * A failure becomes a status: -EINVAL 400, -ENOENT 404, -EHOSTDOWN 502, -EAGAIN 503, and any other
 * 500. The answer is sent once all that it may show is durable.
 */
typedef MAY_WAIT int inquiry_handler(struct inquiry *inquiry);

/* Sets *value to NULL if the query lacks it. -EINVAL if it holds a NUL. */
int inquiry_text(struct inquiry *inquiry, const char *name, const char **value);
/* Leaves *value as it is if the query lacks it. */
int inquiry_number(struct inquiry *inquiry, const char *name, uint64_t most, uint64_t *value);
/* By which the caller has reached this server, or NULL. */
const char *inquiry_host(const struct inquiry *inquiry);
