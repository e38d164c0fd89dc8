#include "mds/web/web.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/offload.h"
#include "lnet/address.h"
#include "mds/audit.h"
#include "mds/web/http.h"

#define MAX_PEM_SIZE MIB
#define BACKLOG 1024

struct web {
	bool started; /* or it has failed to */
	struct waitq changed;
	struct http *http; /* NULL if it does not serve */
	struct error why;  /* not */
	char *url;
};

struct token {
	char text[HTTP_TOKEN_LENGTH + 1];
};

static struct token token_of(const struct mds *mds)
{
	struct token token;

	for (size_t i = 0; i < HTTP_TOKEN_SIZE; i++)
		snprintf(token.text + 2 * i, 3, "%02x", mds->super->web_token.data[i]);
	return token;
}

static MAY_WAIT void renew_token(struct mds *mds)
{
	ProtobufCBinaryData *token = &mds->super->web_token;

	free(token->data);
	*token = (ProtobufCBinaryData){ HTTP_TOKEN_SIZE, xmalloc(HTTP_TOKEN_SIZE) };
	random_bytes(token->data, token->len);
	mds_save_superblock(mds);
	journal_wait(&mds->journal, journal_position(&mds->journal));
}

/* Fills in a port of 0. */
static int listen_at(union address *address, int *out)
{
	SCOPED(fd) int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	socklen_t size = address_size(address);

	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) ||
	    bind(fd, &address->any, size) || listen(fd, BACKLOG) ||
	    getsockname(fd, &address->any, &size))
		return -errno;
	*out = fd;
	fd = -1;
	return 0;
}

static int parse_address(const char *wanted, struct nid *nid, struct error *error)
{
	const char *port = strrchr(wanted, ':');
	SCOPED(heap) char *text = xasprintf("%s@tcp0", wanted);

	if (port && !strchr(port, ']') && nid_parse(nid, text, NULL) == 0)
		return 0;
	return error_set(error, -EINVAL, "web.listen is '%.100s'; write HOST:PORT, as in %s",
			 wanted, settings_table[SETTING_web_listen].preset);
}

int web_check_setting(int index, const char *value, struct error *error)
{
	bool is_path = index == SETTING_web_certificate || index == SETTING_web_private_key;
	struct nid nid;

	if (*value && index == SETTING_web_listen)
		return parse_address(value, &nid, error);
	if (*value && is_path && *value != '/')
		return error_set(
			error, -EINVAL,
			"web.%s is a file on the MDS's host; give a path that starts with /",
			settings_table[index].key);
	return 0;
}

/* Sets the host and the port of @nid to those by which it is reached. */
static MAY_WAIT int open_port(const char *wanted, struct nid *nid, bool *is_local, int *fd,
			      struct error *error)
{
	const char *preset = settings_table[SETTING_web_listen].preset;
	struct address_list addresses;
	union address *address = addresses.at;
	int err = parse_address(wanted, nid, error);

	if (!err)
		err = address_resolve(nid, &addresses, error);
	if (err)
		return err;
	err = listen_at(address, fd);
	/* Several file systems on one host need no settings. */
	if (err == -EADDRINUSE && !strcmp(wanted, preset)) {
		address_set_port(address, 0);
		err = listen_at(address, fd);
	}
	if (err)
		return error_set(error, err, "cannot listen on %s: %s; change web.listen", wanted,
				 strerror(-err));
	nid->port = address_port(address);
	if (address_is_wildcard(address))
		gethostname(nid->host, sizeof(nid->host) - 1);
	*is_local = address_is_loopback(address);
	return 0;
}

struct pem {
	const char *path;
	char *text;
};

static void pem_cleanup(struct pem *pem)
{
	if (pem->text)
		explicit_bzero(pem->text, strlen(pem->text));
	free(pem->text);
}

static int read_pem(void *arg)
{
	struct pem *pem = arg;
	size_t size;

	return file_read(pem->path, MAX_PEM_SIZE, &pem->text, &size);
}

static MAY_WAIT int load_pem(struct pem *pem, const char *setting, struct error *error)
{
	if (pem->path[0] != '/')
		return error_set(error, -EINVAL,
				 "TLS needs both web.certificate and web.private_key; set %s to a "
				 "path that starts with /",
				 setting);

	int err = offload(read_pem, pem);

	return err ? error_set(error, err, "%s: %s: %s", setting, pem->path, strerror(-err)) : 0;
}

static MAY_WAIT int start(struct mds *mds, struct web *web, struct error *error)
{
	const struct settings *settings = mds->settings;
	SCOPED(pem) struct pem certificate = { .path = settings->web_certificate };
	SCOPED(pem) struct pem key = { .path = settings->web_private_key };
	bool tls = certificate.path[0] || key.path[0], is_local = true;
	struct http_config config = { .fd = -1 };
	struct nid nid;
	int err = tls ? load_pem(&certificate, "web.certificate", error) : 0;

	if (!err && tls)
		err = load_pem(&key, "web.private_key", error);
	if (!err)
		err = open_port(settings->web_listen, &nid, &is_local, &config.fd, error);
	if (err)
		return err;
	if (mds->super->web_token.len != HTTP_TOKEN_SIZE)
		renew_token(mds);

	struct token token = token_of(mds);

	config = (struct http_config){ config.fd, certificate.text, key.text, token.text };
	err = http_start(&web->http, mds, &config, error);
	if (err && tls)
		return error_set(error, err,
				 "%s; check that web.certificate and web.private_key are a pair in "
				 "PEM, with no passphrase",
				 error->text);
	if (err)
		return err;
	web->url = xasprintf(strchr(nid.host, ':') ? "%s://[%s]:%u/" : "%s://%s:%u/",
			     tls ? "https" : "http", nid.host, nid.port);
	log_info("the dashboard is at %s", web->url);
	if (!tls && !is_local)
		log_warning("the dashboard's token crosses the network in clear; set "
			    "web.certificate and web.private_key");
	return 0;
}

static MAY_WAIT void run_start(void *arg)
{
	struct mds *mds = arg;
	struct web *web = mds->web;

	if (!mds->settings->web_listen[0])
		error_format(&web->why, "web.listen is empty; set it");
	else if (start(mds, web, &web->why))
		log_error("there is no dashboard, and there are no metrics: %s", web->why.text);
	web->started = true;
	waitq_wake_all(&web->changed);
}

void web_start(struct mds *mds)
{
	mds->web = xcalloc(1, sizeof(*mds->web));
	waitq_init(&mds->web->changed);
	mds_spawn_always(mds, run_start, mds);
}

static MAY_WAIT struct http *await_start(struct mds *mds)
{
	if (!mds->web)
		return NULL;
	while (!mds->web->started)
		waitq_wait(&mds->web->changed, NEVER);
	return mds->web->http;
}

MAY_WAIT void web_close(struct mds *mds)
{
	if (await_start(mds))
		http_close(mds->web->http);
}

MAY_WAIT void web_free(struct mds *mds)
{
	if (!mds->web)
		return;
	if (mds->web->http)
		http_free(mds->web->http);
	free(mds->web->url);
	free(mds->web);
}

MAY_WAIT int mds_web_access(struct txn *txn, const void *message)
{
	const Sheen__WebAccess *in = message;
	struct mds *mds = txn->mds;
	Sheen__WebAccessReply reply = SHEEN__WEB_ACCESS_REPLY__INIT;

	if (!await_start(mds))
		return error_set(txn->request->error, -ENOTCONN,
				 "the MDS has served no HTTP since it started: %s",
				 mds->web ? mds->web->why.text : "try again");
	if (in->new_token) {
		audit_setting(txn, "dashboard", NULL, "--new-token");
		renew_token(mds);
	}

	struct token token = token_of(mds);

	if (in->new_token)
		http_set_token(mds->web->http, token.text);
	reply.url = mds->web->url;
	reply.token = token.text;
	txn_reply(txn, &reply.base);
	txn_await_journal(txn);
	return 0;
}
