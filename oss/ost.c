#include "oss/ost.h"

#include "common/file.h"
#include "oss/room.h"
#include "oss/traffic.h"
#include "oss/turns.h"

/* A target that has joined before waits this long for the MDS, and then starts without it. */
#define SHORT_TRY (500 * MSEC)
/* Freed space is reported after this long, together with any that is freed meanwhile. */
#define REPORT_DELAY (20 * MSEC)
#define HOUSEKEEPING_INTERVAL (60 * SEC)

static int check_label(const struct ost *ost, const char *dir, struct error *error)
{
	const Sheen__TargetLabel *label = ost->label;

	if (label->is_mdt)
		return error_set(error, -EINVAL, "%s is an MDT; serve it with sheen-mds", dir);
	if (target_check_fsname(label->fsname, NULL) || !label->uuid.len ||
	    label->fs_uuid.len != (label->id ? label->uuid.len : 0))
		return error_set(error, -EUCLEAN, "the label of %s is damaged; replace the target",
				 dir);
	return 0;
}

static int load_key(struct ost *ost, const struct daemon_options *options, struct error *error)
{
	SCOPED(heap) char *usual = key_default_path(ost->label->fsname);
	const char *path = *ost->label->key_file ? ost->label->key_file : usual;

	ost->key_file = file_absolute_path(options->key_file ? options->key_file : path);
	return key_load(&ost->key, ost->key_file, error);
}

int ost_prepare(struct ost *ost, const char *dir, const struct daemon_options *options,
		struct error *error)
{
	*ost = (struct ost){ .settings = &ost->own_settings,
			     .own_settings = options->settings,
			     .lock_fd = -1,
			     .beat_due = NEVER };
	follower_init(&ost->follower, &ost->own_settings, "oss");
	waitq_init(&ost->stopped);
	waitq_init(&ost->beat_wanted);
	waitq_init(&ost->admission);
	list_init(&ost->writes);
	mutex_init(&ost->last_room);
	worker_init(&ost->worker);
	turns_init(ost);

	int err = target_open(dir, &sheen__target_label__descriptor, &ost->label, &ost->lock_fd,
			      error);
	if (!err)
		err = check_label(ost, dir, error);
	if (err)
		return err;
	ost->name = target_name(ost->label->fsname, false, ost->label->index);

	/* A daemon leaves the directory in which it was started. */
	ost->dir = realpath(dir, NULL);
	if (!ost->dir)
		return error_set(error, -errno, "cannot find %s: %s", dir, strerror(errno));
	ost->drive = drive_watch_new(ost->dir);

	const char *mgsnode = options->mgsnode ? options->mgsnode : ost->label->mgsnode;

	if (!*mgsnode)
		return error_set(error, -EINVAL, "%s names no MDS; pass --mgsnode", dir);
	err = nid_list_parse(&ost->mgs_nids, mgsnode, error);
	if (!err && *ost->settings->net_listen)
		err = nid_list_parse(&ost->listen_nids, ost->settings->net_listen, error);
	if (!err)
		err = load_key(ost, options, error);
	if (!err)
		err = buf_pool_create(&ost->pool, ost->settings->oss_buffer_size, error);
	return err;
}

int ost_fetch_settings(struct ost *ost, struct error *error)
{
	uint64_t buffer_size = ost->settings->oss_buffer_size;

	follower_fetch(&ost->follower, &ost->mgs_nids, &ost->key);
	if (ost->settings->oss_buffer_size == buffer_size)
		return 0;
	buf_pool_destroy(ost->pool);
	ost->pool = NULL;
	return buf_pool_create(&ost->pool, ost->settings->oss_buffer_size, error);
}

void ost_release(struct ost *ost)
{
	drive_watch_free(ost->drive);
	if (ost->pool)
		buf_pool_destroy(ost->pool);
	explicit_bzero(&ost->key, sizeof(ost->key));
	fair_cleanup(&ost->queue);
	access_cleanup(&ost->access);
	free(ost->key_file);
	message_free(ost->fence);
	message_free(ost->label);
	free(ost->nids);
	free(ost->dir);
	fd_cleanup(&ost->lock_fd);
}

static void on_store_changed(void *owner)
{
	membership_hurry(owner, REPORT_DELAY);
}

static void on_conn_closed(void *owner, struct lnet_conn *conn)
{
	struct ost *ost = owner;

	grants_conn_closed(&ost->grants, conn);
}

static MAY_WAIT int open_store(struct ost *ost, struct error *error)
{
	struct store_config config = {
		.dir = ost->dir,
		.label = ost->label,
		.cache_size = ost->settings->oss_index_cache_size,
		.changed = on_store_changed,
		.owner = ost,
	};
	struct store *store = NULL;
	int err = store_open(&store, &config, error);

	if (!err)
		err = room_open(ost, store, error);
	if (!err)
		ost->store = store;
	else if (store)
		store_close(store);
	waitq_wake_all(&ost->admission);
	return err;
}

static int explain_join(const struct ost *ost, int err, struct error *error)
{
	if (err == -EAGAIN)
		return error_set(error, err, "%s cannot reach its MDS: %s", ost->name.text,
				 error->text);
	return error_set(error, err, "%s cannot join: %s", ost->name.text, error->text);
}

/* The MDS is asked before the store is opened, so that a refused target stays as it was. */
static MAY_WAIT int come_up(struct ost *ost, struct error *error)
{
	bool optional = membership_has_joined(ost);
	uint64_t patience = optional ? SHORT_TRY : ost->settings->client_connect_timeout;
	int err = membership_check(ost, clock_now() + patience, error);
	bool away = optional && err == -EAGAIN;

	if (err && !away)
		return explain_join(ost, err, error);
	err = open_store(ost, error);
	if (err || away)
		return err;
	err = membership_join(ost, clock_now() + patience, error);
	if (err && !(optional && err == -EAGAIN))
		return explain_join(ost, err, error);
	return 0;
}

static MAY_WAIT int run_membership(void *arg)
{
	struct ost *ost = arg;
	struct error error;
	int err = come_up(ost, &error);

	if (ost->stopping)
		err = error_set(&error, -ECANCELED, "%s was stopped as it started", ost->name.text);
	ost->started(ost, err ? error.text : NULL);
	if (!err)
		membership_run(ost);
	return 0;
}

static uint64_t ago(uint64_t now, uint64_t duration)
{
	return now > duration ? now - duration : 0;
}

static MAY_WAIT int run_housekeeping(void *arg)
{
	struct ost *ost = arg;
	const struct settings *settings = ost->settings;
	uint64_t interval = min_u64(HOUSEKEEPING_INTERVAL, settings->oss_grant_timeout);

	while (!ost->stopping) {
		if (ost->store) {
			grants_expire(&ost->grants, ago(clock_now(), settings->oss_grant_timeout));
			store_trim(ost->store, ago(clock_wall(), settings->oss_tombstone_time));
		}
		if (!ost->stopping)
			waitq_wait(&ost->stopped, clock_now() + interval);
	}
	return 0;
}

MAY_WAIT void ost_stop(struct ost *ost)
{
	ost->stopping = true;
	waitq_wake_all(&ost->stopped);
	waitq_wake_all(&ost->beat_wanted);
	membership_leave(ost);

	/* The network goes first, so that callers see a lost connection and not an error. */
	lnet_shutdown(ost->net);
	waitq_wake_all(&ost->admission);
	if (ost->store)
		store_interrupt(ost->store);
	group_join(&ost->tasks);
	worker_stop(&ost->worker);
	lnet_peer_free(ost->mds);
	lnet_destroy(ost->net);
	if (ost->store)
		store_close(ost->store);
	grants_cleanup(&ost->grants);
}

MAY_WAIT void ost_start(struct ost *ost)
{
	struct lnet_config config = {
		.settings = ost->settings,
		.key = ost->key,
		.pool = ost->pool,
		.owner = ost,
		.serve = service_serve,
		.defers_bulk = turns_defer_bulk,
		.identify = access_identify,
		.closed = on_conn_closed,
	};

	ost->net = lnet_create(&config);
	ost->mds = lnet_peer_new(ost->net, &ost->mgs_nids);
	group_init(&ost->tasks, 0);
	group_spawn(&ost->tasks, run_membership, ost);
	group_spawn(&ost->tasks, run_housekeeping, ost);
	group_spawn(&ost->tasks, traffic_watch_rails, ost);
}
