/* sheen-mds: serves the metadata of one file system. */
#include <unistd.h>

#include "common/daemon.h"
#include "common/log.h"
#include "common/loop.h"
#include "common/target.h"
#include "common/text.h"
#include "mds/keyring.h"
#include "mds/tenure.h"
#include "mds/web/web.h"

static const char usage[] =
	"usage: sheen-mds [FLAG...] DIR\n"
	"Serves the metadata target in DIR, which mkfs.sheen made. mount.sheen runs it for you.\n"
	"Example: sheen-mds --listen 10.0.0.1@tcp0 /srv/mdt0\n";

struct server {
	struct daemon_options options;
	struct mds mds;
	uint64_t named_key; /* the number of the one given by --key, or 0 */
	bool ready;	    /* whoever started it has been told so */
	struct error error;
	int err;
};

/* Every address, over TCP and, where there is a device, over RDMA. */
static MAY_WAIT int listen_by_default(struct lnet *net, struct nid_list *nids, struct error *error)
{
	static const char *const choices[][2] = { { "[::]@tcp0", "0.0.0.0@tcp0" },
						  { "[::]@o2ib0", "0.0.0.0@o2ib0" } };
	struct nid device;
	size_t kinds = lnet_first_verbs_nid(&device, NULL) ? 1 : 2;

	for (nids->count = 0; nids->count < kinds; nids->count++) {
		struct nid *nid = &nids->at[nids->count];
		int err = -EINVAL;

		for (size_t i = 0; err && i < ARRAY_SIZE(choices[0]); i++) {
			err = nid_parse(nid, choices[nids->count][i], error);
			if (!err)
				err = lnet_listen(net, nid, error);
		}
		if (err)
			return err;
	}
	return 0;
}

static MAY_WAIT int start_listening(struct mds *mds, struct lnet *net, struct error *error)
{
	const char *wanted = mds->settings->net_listen;
	struct nid_list nids;
	int err = wanted[0] ? nid_list_parse(&nids, wanted, error)
			    : listen_by_default(net, &nids, error);

	for (size_t i = 0; !err && wanted[0] && i < nids.count; i++)
		err = lnet_listen(net, &nids.at[i], error);
	if (!err) {
		free(mds->nids);
		mds->nids = nid_list_format(&nids);
	}
	return err;
}

static int report_ready(struct server *server)
{
	int err = server->ready ? 0 : daemon_ready(&server->options, &server->error);

	server->ready = true;
	return err;
}

static int refuse_all(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret)
{
	return -EAGAIN;
}

/* A standby does not listen, but an address that it could not use is found out now. */
static MAY_WAIT int stand_by(void *arg)
{
	struct server *server = arg;
	struct mds trial = { .settings = server->mds.settings };
	struct lnet *net = lnet_create(
		&(struct lnet_config){ .settings = trial.settings, .identify = refuse_all });
	int err = start_listening(&trial, net, &server->error);

	lnet_destroy(net);
	free(trial.nids);
	return err ? err : report_ready(server);
}

static MAY_WAIT int take_store(struct server *server, struct store **store)
{
	const struct settings *settings = server->mds.settings;
	struct store_place place = store_place_of(server->mds.dir, server->mds.label);

	if (place.database[0] && settings->mds_database[0])
		place.database = settings->mds_database;
	place.cache_size = settings->mds_store_cache_size;
	place.tenure = settings->mds_failover_time;

	int err = store_attach(store, &place, &server->error);

	if (err)
		return err;
	err = tenure_await(*store, stand_by, server, &server->error);
	if (err)
		(*store)->close(*store);
	return err;
}

static void run(void *arg)
{
	struct server *server = arg;
	struct mds *mds = &server->mds;
	struct store *store;
	int err = take_store(server, &store);

	if (err) {
		server->err = err == -ECANCELED ? 0 : err;
		return;
	}
	err = mds_open(mds, store, &server->error);
	loop_set_polling(loop_current(), mds->settings->net_polling);
	if (!err)
		err = start_listening(mds, mds->net, &server->error);
	if (!err)
		err = report_ready(server);
	if (!err) {
		log_info("serving %s at %s, epoch %" PRIu64,
			 target_name(mds->label->fsname, true, 0).text, mds->nids, mds->epoch);
		if (server->named_key && !keyring_secret(mds, server->named_key))
			log_warning("%s is revoked, or is not a key of this file system",
				    server->options.key_file);
		mds_start(mds);
		web_start(mds);
		daemon_wait_for_stop();
		log_info("stopping");
	}
	mds_close(mds);
	server->err = err;
}

/* The MDS has its keys in its store, and needs no file. One that is named must still be a key. */
static int read_named_key(struct server *server)
{
	struct key key;

	if (!server->options.key_file)
		return 0;

	int err = key_load(&key, server->options.key_file, &server->error);

	if (!err)
		server->named_key = key_number(key.id);
	return err;
}

static int serve(struct server *server)
{
	struct daemon_options *options = &server->options;
	struct error *error = &server->error;
	SCOPED(heap) char *dir = realpath(options->targets[0], NULL);
	SCOPED(message) Sheen__TargetLabel *label = NULL;
	SCOPED(fd) int lock = -1;
	struct loop *loop;

	if (!dir)
		return error_set(error, -errno, "%s: %m; name a target that mkfs.sheen made",
				 options->targets[0]);

	int err = daemon_start(options, error);

	if (!err)
		err = target_open(dir, &sheen__target_label__descriptor, &label, &lock, error);
	if (err)
		return err;
	if (!label->is_mdt)
		return error_set(error, -EINVAL, "%s is an OST; serve it with sheen-oss", dir);

	err = read_named_key(server);
	if (!err)
		err = loop_create(&loop, error);
	if (err)
		return err;
	server->mds = (struct mds){ .settings = &options->settings, .dir = dir, .label = label };
	loop_run(loop, run, server);
	loop_destroy(loop);
	return server->err;
}

int main(int argc, char **argv)
{
	static struct server server;

	daemon_parse(&server.options, argc, argv, usage);
	if (server.options.target_count != 1) {
		text_complain("one process serves one MDT; see sheen-mds --help");
		return 2;
	}
	if (serve(&server)) {
		text_complain("%s", server.error.text);
		return 1;
	}
	return 0;
}
