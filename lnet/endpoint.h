/* The inside of an endpoint. */
#pragma once

#include "common/fiber.h"
#include "lnet/tally.h"

/* Accepted connections that have proved nothing yet. */
#define ENDPOINT_MAX_STRANGERS 256

struct lnet {
	struct lnet_config config;
	struct credential credential;
	bool stopping;
	struct list listeners, conns, peers;
	struct list strangers; /* oldest first */
	unsigned stranger_count;
	unsigned requests;
	struct waitq changed; /* a stranger, a connection or the last request has gone */
	uint64_t next_complaint;
	struct list registrations; /* the verbs driver's */
	struct tally tally;

	/* What the handshake tells dialers. */
	struct nid_list offered;
	uint64_t instance;

	/* For its peers' rails. */
	struct interfaces *interfaces;
	uint64_t interfaces_found_at, next_doubt;
	struct mutex finding_interfaces;
};

/* Waits until one more stranger may come in. False if the endpoint stops meanwhile. */
MAY_WAIT bool endpoint_admit(struct lnet *net);
/* Logs what others can cause at will, but at most once a second. */
void endpoint_complain(struct lnet *net, const char *text);
/* Checks bulk data against the limits, the pool and @memory if there is any, and gives its size. */
int endpoint_check_bulk(const struct lnet *net, const struct lnet_memory *memory,
			const struct iovec *iov, size_t count, size_t *size, struct error *error);
/* Sets the error for a call on an endpoint that has shut down. */
int endpoint_cancelled(struct error *error);
