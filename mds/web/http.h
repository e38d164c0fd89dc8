/*
 * The HTTP server. It has a thread of its own, which parses requests, checks the token and serves
 * the assets, so that a stranger never costs the MDS's loop anything. A request to the API is put
 * aside while its handler runs in a fiber there.
 */
#pragma once

#include "mds/mds.h"

#define HTTP_TOKEN_SIZE 20
#define HTTP_TOKEN_LENGTH ((size_t)2 * HTTP_TOKEN_SIZE)

struct http;

struct http_config {
	int fd;				       /* listening; it is taken over, whatever happens */
	const char *certificate, *private_key; /* PEM, or NULL for no TLS */
	const char *token;
};

/* All on the MDS's loop. */
MAY_WAIT int http_start(struct http **out, struct mds *mds, const struct http_config *config,
			struct error *error);
void http_set_token(struct http *http, const char *token);
/* No more handlers start after this. Those that run are tasks of the MDS. */
MAY_WAIT void http_close(struct http *http);
/* Once those have ended. */
MAY_WAIT void http_free(struct http *http);
