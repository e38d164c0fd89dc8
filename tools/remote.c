#include "tools/remote.h"

#include <signal.h>

#include "common/loop.h"

struct run {
	struct lnet_config config;
	int (*step)(struct lnet *, void *, struct error *);
	void *arg;
	struct error *error;
	int err;
};

static void run_in_fiber(void *arg)
{
	struct run *run = arg;
	struct lnet *net = lnet_create(&run->config);

	run->err = run->step(net, run->arg, run->error);
	lnet_destroy(net);
}

int remote_run(const struct key *key, int (*step)(struct lnet *, void *, struct error *), void *arg,
	       struct error *error)
{
	return remote_run_bulk(key, NULL, step, arg, error);
}

int remote_run_bulk(const struct key *key, struct buf_pool *pool,
		    int (*step)(struct lnet *, void *, struct error *), void *arg,
		    struct error *error)
{
	struct settings settings;
	struct run run = { .config = { .settings = &settings, .pool = pool },
			   .step = step,
			   .arg = arg,
			   .error = error };
	struct loop *loop;

	settings_defaults(&settings);
	int err = settings_load(&settings, NULL, error);
	if (!err)
		err = loop_create(&loop, error);
	if (err)
		return err;
	if (key)
		run.config.key = *key;

	sighandler_t on_broken_pipe = signal(SIGPIPE, SIG_IGN);
	loop_run(loop, run_in_fiber, &run);
	loop_destroy(loop);
	signal(SIGPIPE, on_broken_pipe);
	return run.err;
}

struct errand {
	const struct nid_list *nids;
	struct lnet_call *call;
};

static MAY_WAIT int call_once(struct lnet *net, void *arg, struct error *error)
{
	const struct errand *errand = arg;
	struct lnet_peer *peer = lnet_peer_new(net, errand->nids);
	int err = lnet_peer_call(peer, errand->call);

	lnet_peer_free(peer);
	return err;
}

int remote_call(const struct nid_list *nids, const struct key *key, struct lnet_call *call)
{
	struct errand errand = { nids, call };

	return remote_run(key, call_once, &errand, &call->error);
}
