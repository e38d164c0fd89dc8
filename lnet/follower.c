#include "lnet/follower.h"

#include <unistd.h>

#include "common/log.h"
#include "common/loop.h"
#include "common/record.h"

/* A daemon that starts while its MDS is silent waits this part of net.timeout for the settings. */
#define FETCH_SHARE 5
/* Those of the MDS are odd, or 0. */
#define NO_STAMP 2

bool follower_reads(const char *daemon, int index)
{
	const char *section = settings_table[index].section;

	return !strcmp(section, daemon) || !strcmp(section, "log") || !strcmp(section, "net") ||
	       (!strcmp(section, "web") && !strcmp(daemon, "mds"));
}

void follower_init(struct follower *follower, struct settings *settings, const char *daemon)
{
	*follower = (struct follower){ settings, *settings, daemon, 0 };
}

/* One value is kept for all hosts, and a daemon that cannot have its buffers does not start. */
static bool outgrows_host(const struct settings *settings, int index)
{
	uint64_t most = (uint64_t)sysconf(_SC_PHYS_PAGES) / 2 * (uint64_t)getpagesize();

	return (index == SETTING_client_cache_size && settings->client_cache_size > most) ||
	       (index == SETTING_oss_buffer_size && settings->oss_buffer_size > most);
}

/* What another release has kept may be unknown here, or out of range. */
static struct settings wanted_by(const struct follower *follower, const Sheen__Params *params)
{
	struct settings wanted = follower->own;
	struct error error;

	for (size_t i = 0; i < params->n_params; i++) {
		const Sheen__Param *param = params->params[i];
		int index = settings_find_name(param->name, NULL);

		if (index < 0 || settings_table[index].scope == SETTING_HOST ||
		    !follower_reads(follower->daemon, index))
			continue;
		if (wanted.pinned[index]) {
			log_info("%s from the MDS loses to this daemon's own option", param->name);
		} else if (settings_set(&wanted, index, param->value, &error)) {
			log_warning("a setting from the MDS is left out: %s", error.text);
		} else if (outgrows_host(&wanted, index)) {
			log_warning("%s from the MDS is left out: it is over half of this host's "
				    "memory",
				    param->name);
			settings_adopt(&wanted, &follower->own, index, false);
		}
	}
	return wanted;
}

void follower_begin(struct follower *follower, const Sheen__Params *params)
{
	struct settings wanted = wanted_by(follower, params);

	for (int i = 0; i < SETTING_COUNT; i++)
		settings_adopt(follower->settings, &wanted, i, false);
	/* So that it hears them again once it has a log, to say there what it leaves out. */
	follower->stamp = params->stamp ? NO_STAMP : 0;
}

void follower_hear(struct follower *follower, const Sheen__Params *params)
{
	struct settings wanted = wanted_by(follower, params);

	if (wanted.log_level != follower->settings->log_level)
		log_set_level(wanted.log_level);
	for (int i = 0; i < SETTING_COUNT; i++) {
		const struct setting *setting = &settings_table[i];
		bool live = setting->scope == SETTING_LIVE;

		if (settings_adopt(follower->settings, &wanted, i, !live))
			log_info("%s.%s %s", setting->section, setting->key,
				 live ? "has changed" : "changes when this daemon next starts");
	}
	follower->stamp = params->stamp;
}

struct errand {
	struct follower *follower;
	const struct nid_list *mds;
	const struct key *key;
};

/* A failure is left to the daemon's own first call, which can explain it. */
static MAY_WAIT void fetch(void *arg)
{
	const struct errand *errand = arg;
	const struct settings *own = &errand->follower->own;
	struct lnet *net =
		lnet_create(&(struct lnet_config){ .settings = own, .key = *errand->key });
	struct lnet_peer *peer = lnet_peer_new(net, errand->mds);
	Sheen__GetParams request = SHEEN__GET_PARAMS__INIT;
	uint64_t patience = min_u64(own->net_timeout / FETCH_SHARE, own->client_connect_timeout);
	struct lnet_call call = { .opcode = OP_GET_PARAMS,
				  .request = &request.base,
				  .deadline = clock_now() + patience };

	if (!lnet_peer_call(peer, &call)) {
		follower_begin(errand->follower, call.reply);
		message_free(call.reply);
	}
	lnet_peer_free(peer);
	lnet_destroy(net);
}

void follower_fetch(struct follower *follower, const struct nid_list *mds, const struct key *key)
{
	struct errand errand = { follower, mds, key };
	struct loop_thread *thread;

	if (!loop_thread_start(&thread, "sheen-settings", fetch, &errand, NULL))
		loop_thread_join(thread);
}
