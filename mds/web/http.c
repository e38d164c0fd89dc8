#include "mds/web/http.h"

#include <microhttpd.h>
#include <openssl/crypto.h>
#include <pthread.h>
#include <stdio.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/offload.h"
#include "mds/web/api.h"
#include "mds/web/assets.h"

#define MOST_CONNECTIONS 256u
#define IDLE_SECONDS 10u
/* For a request's line and headers, and the buffers of its connection. */
#define CONNECTION_MEMORY ((size_t)32 * KIB)

struct http {
	struct mds *mds;
	struct loop *loop;
	struct MHD_Daemon *daemon;
	const struct http_config *config; /* while it starts */

	pthread_mutex_t lock;
	char token[HTTP_TOKEN_LENGTH + 1];
	bool closed;
	unsigned posted;	/* requests on their way to the loop */
	struct error complaint; /* the library's first */
};

struct request {
	struct inquiry inquiry;
	struct http *http;
	struct loop_task task;
	inquiry_handler *handle; /* NULL for an asset */
	bool handled;
	int err;
};

/* Frees @response. */
static enum MHD_Result respond(struct MHD_Connection *connection, unsigned status, const char *type,
			       struct MHD_Response *response)
{
	static const char *const headers[][2] = {
		{ "Cache-Control", "no-store" },
		{ "X-Content-Type-Options", "nosniff" },
		{ "Referrer-Policy", "no-referrer" },
		{ "Content-Security-Policy",
		  "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
		  "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors "
		  "'none'" },
	};

	if (!response)
		return MHD_NO;
	for (size_t i = 0; i < ARRAY_SIZE(headers); i++)
		MHD_add_response_header(response, headers[i][0], headers[i][1]);
	MHD_add_response_header(response, "Content-Type", type);
	if (status == MHD_HTTP_UNAUTHORIZED)
		MHD_add_response_header(response, "WWW-Authenticate", "Bearer realm=\"Sheen\"");
	if (status == MHD_HTTP_METHOD_NOT_ALLOWED)
		MHD_add_response_header(response, "Allow", "GET, HEAD");

	enum MHD_Result result = MHD_queue_response(connection, status, response);

	MHD_destroy_response(response);
	return result;
}

/* Takes @text, which may be NULL. */
static struct MHD_Response *response_of(char *text)
{
	return text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_FREE)
		    : NULL;
}

static enum MHD_Result respond_with_json(struct MHD_Connection *connection, unsigned status,
					 const json_t *json)
{
	return respond(connection, status, "application/json",
		       response_of(json_dumps(json, JSON_COMPACT | JSON_REAL_PRECISION(15))));
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status, const char *why)
{
	SCOPED(report) json_t *json = json_pack("{s:o}", "error", report_text(why));

	return respond_with_json(connection, status, json);
}

static unsigned status_for(int err)
{
	return err == -EINVAL			     ? MHD_HTTP_BAD_REQUEST
	       : err == -ENOENT			     ? MHD_HTTP_NOT_FOUND
	       : err == -EHOSTDOWN		     ? MHD_HTTP_BAD_GATEWAY
	       : err == -EAGAIN || err == -ECANCELED ? MHD_HTTP_SERVICE_UNAVAILABLE
						     : MHD_HTTP_INTERNAL_SERVER_ERROR;
}

static enum MHD_Result send_answer(struct request *request)
{
	struct inquiry *inquiry = &request->inquiry;

	if (request->err)
		return refuse(inquiry->connection, status_for(request->err),
			      *inquiry->error.text ? inquiry->error.text : strerror(-request->err));
	if (inquiry->json)
		return respond_with_json(inquiry->connection, MHD_HTTP_OK, inquiry->json);

	struct MHD_Response *response = response_of(inquiry->metrics);

	inquiry->metrics = NULL;
	/* Prometheus would keep a connection open for each OST and client. */
	if (response)
		MHD_add_response_header(response, "Connection", "close");
	return respond(inquiry->connection, MHD_HTTP_OK, "text/plain; version=0.0.4; charset=utf-8",
		       response);
}

static MAY_WAIT void run_handler(void *arg)
{
	struct request *request = arg;
	struct journal *journal = &request->inquiry.mds->journal;

	request->err = request->handle(&request->inquiry);
	journal_wait(journal, journal_position(journal));
	request->handled = true;
	MHD_resume_connection(request->inquiry.connection);
}

static void arrive(struct loop_task *task)
{
	struct request *request = container_of(task, struct request, task);
	struct http *http = request->http;

	mds_spawn_always(http->mds, run_handler, request);
	pthread_mutex_lock(&http->lock);
	http->posted--;
	pthread_mutex_unlock(&http->lock);
}

static enum MHD_Result hand_to_loop(struct request *request)
{
	struct http *http = request->http;

	pthread_mutex_lock(&http->lock);
	bool closed = http->closed;
	http->posted += !closed;
	pthread_mutex_unlock(&http->lock);
	if (closed)
		return refuse(request->inquiry.connection, MHD_HTTP_SERVICE_UNAVAILABLE,
			      "the MDS is stopping");
	MHD_suspend_connection(request->inquiry.connection);
	request->task.run = arrive;
	loop_post(http->loop, &request->task);
	return MHD_YES;
}

static const char *header(struct MHD_Connection *connection, const char *name)
{
	return MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
}

static bool has_token(struct http *http, struct MHD_Connection *connection)
{
	static const char scheme[] = "Bearer ";
	const char *given = header(connection, "Authorization");

	if (!given || strncasecmp(given, scheme, strlen(scheme)) != 0 ||
	    strlen(given) != strlen(scheme) + HTTP_TOKEN_LENGTH)
		return false;
	pthread_mutex_lock(&http->lock);
	bool same = !CRYPTO_memcmp(given + strlen(scheme), http->token, HTTP_TOKEN_LENGTH);
	pthread_mutex_unlock(&http->lock);
	return same;
}

static bool has_body(struct MHD_Connection *connection)
{
	const char *length = header(connection, "Content-Length");

	return header(connection, "Transfer-Encoding") || (length && strcmp(length, "0") != 0);
}

/* Once the headers have come. An answer from here ends the connection, with any body unread. */
static enum MHD_Result admit(struct http *http, struct MHD_Connection *connection, const char *path,
			     const char *method, void **state)
{
	struct request request = { .inquiry = { .mds = http->mds, .connection = connection },
				   .http = http };

	if (strcmp(method, "GET") != 0 && strcmp(method, "HEAD") != 0)
		return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED, "use GET; this only reads");
	if (has_body(connection))
		return refuse(connection, MHD_HTTP_CONTENT_TOO_LARGE, "a request has no body");
	if (!assets_find(path)) {
		request.handle = api_find(path, &request.inquiry.rest);
		if (!request.handle)
			return refuse(connection, MHD_HTTP_NOT_FOUND,
				      "there is no such page; /api/v1/openapi.json lists them");
		if (!has_token(http, connection))
			return refuse(
				connection, MHD_HTTP_UNAUTHORIZED,
				"send 'Authorization: Bearer TOKEN'; 'sheen dashboard --token "
				"MOUNT' prints the token");
	}
	*state = xmemdup(&request, sizeof(request));
	return MHD_YES;
}

/* NOLINTBEGIN(readability-non-const-parameter): the library's type */
static enum MHD_Result serve(void *http, struct MHD_Connection *connection, const char *path,
			     const char *method, const char *version, const char *body,
			     size_t *body_size, void **state)
/* NOLINTEND(readability-non-const-parameter) */
{
	struct request *request = *state;

	if (!request)
		return admit(http, connection, path, method, state);
	if (request->handle)
		return request->handled ? send_answer(request) : hand_to_loop(request);

	const struct asset *asset = assets_find(path);

	return respond(
		connection, MHD_HTTP_OK, asset->type,
		MHD_create_response_from_buffer((uintptr_t)asset->end - (uintptr_t)asset->start,
						(void *)asset->start, MHD_RESPMEM_PERSISTENT));
}

static void forget(void *unused, struct MHD_Connection *connection, void **state,
		   enum MHD_RequestTerminationCode why)
{
	struct request *request = *state;

	if (!request)
		return;
	json_decref(request->inquiry.json);
	free(request->inquiry.metrics);
	free(request);
	*state = NULL;
}

/* Anybody can make the library complain, so that is not worth a warning. */
static PRINTF(2, 0) void complain(void *arg, const char *format, va_list arguments)
{
	struct http *http = arg;
	struct error complaint;

	vsnprintf(complaint.text, sizeof(complaint.text), format, arguments);
	complaint.text[strcspn(complaint.text, "\n")] = '\0';
	log_debug("HTTP: %s", complaint.text);
	pthread_mutex_lock(&http->lock);
	if (!*http->complaint.text)
		http->complaint = complaint;
	pthread_mutex_unlock(&http->lock);
}

static int start_daemon(void *arg)
{
	struct http *http = arg;
	const struct http_config *config = http->config;
	struct MHD_OptionItem tls[] = {
		{ MHD_OPTION_HTTPS_MEM_CERT, 0, (void *)config->certificate },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, (void *)config->private_key },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-ALL:+VERS-TLS1.3:+VERS-TLS1.2" },
		{ MHD_OPTION_END, 0, NULL },
	};

	/*
	 * Its thread blocks all signals, as this one does. With epoll it would not notice a peer
	 * that sends half a request and leaves.
	 */
	http->daemon = MHD_start_daemon(
		MHD_USE_POLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME | MHD_USE_ERROR_LOG |
			(config->certificate ? MHD_USE_TLS : 0),
		0, NULL, NULL, serve, http, MHD_OPTION_EXTERNAL_LOGGER, complain, http,
		MHD_OPTION_LISTEN_SOCKET, config->fd, MHD_OPTION_NOTIFY_COMPLETED, forget, NULL,
		MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
		IDLE_SECONDS, MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_MEMORY,
		MHD_OPTION_ARRAY, config->certificate ? tls : &tls[ARRAY_SIZE(tls) - 1],
		MHD_OPTION_END);
	return http->daemon ? 0 : -EINVAL;
}

MAY_WAIT int http_start(struct http **out, struct mds *mds, const struct http_config *config,
			struct error *error)
{
	struct http *http = xcalloc(1, sizeof(*http));

	*http = (struct http){ mds, loop_current(), .config = config,
			       .lock = PTHREAD_MUTEX_INITIALIZER };
	http_set_token(http, config->token);
	if (offload(start_daemon, http)) {
		error_format(error, "%s", http->complaint.text);
		free(http);
		return -EINVAL;
	}
	*out = http;
	return 0;
}

void http_set_token(struct http *http, const char *token)
{
	pthread_mutex_lock(&http->lock);
	snprintf(http->token, sizeof(http->token), "%s", token);
	pthread_mutex_unlock(&http->lock);
}

MAY_WAIT void http_close(struct http *http)
{
	for (;;) {
		pthread_mutex_lock(&http->lock);
		http->closed = true;
		unsigned posted = http->posted;
		pthread_mutex_unlock(&http->lock);
		if (!posted)
			return;
		fiber_sleep(MSEC);
	}
}

static int stop_daemon(void *daemon)
{
	MHD_stop_daemon(daemon);
	return 0;
}

MAY_WAIT void http_free(struct http *http)
{
	offload(stop_daemon, http->daemon);
	free(http);
}
