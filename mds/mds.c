#include "mds/mds.h"

#include "common/log.h"
#include "mds/accounts/accounts.h"
#include "mds/audit.h"
#include "mds/check/scrub.h"
#include "mds/dir.h"
#include "mds/drives.h"
#include "mds/fair.h"
#include "mds/inode.h"
#include "mds/jobs.h"
#include "mds/keyring.h"
#include "mds/lease.h"
#include "mds/locks.h"
#include "mds/map.h"
#include "mds/metrics/metrics.h"
#include "mds/numbers.h"
#include "mds/orphan.h"
#include "mds/params.h"
#include "mds/policy/policy.h"
#include "mds/pools.h"
#include "mds/room.h"
#include "mds/service.h"
#include "mds/session.h"
#include "mds/tenure.h"
#include "mds/upkeep/upkeep.h"
#include "mds/volume/rollback.h"
#include "mds/volume/snapshots.h"
#include "mds/web/web.h"

struct task {
	struct mds *mds;
	void (*run)(struct mds *mds, uint64_t arg);
	uint64_t arg;
	void (*run_with)(void *state); /* in place of @run */
	void *state;
};

static void run_task(void *arg)
{
	SCOPED(heap) struct task *task = arg;

	if (task->run)
		task->run(task->mds, task->arg);
	else
		task->run_with(task->state);
	task->mds->tasks--;
	waitq_wake_all(&task->mds->task_ended);
}

static void start_task(struct task task)
{
	task.mds->tasks++;
	fiber_spawn(run_task, xmemdup(&task, sizeof(task)));
}

void mds_spawn(struct mds *mds, void (*run)(struct mds *mds, uint64_t arg), uint64_t arg)
{
	if (!mds->stopping)
		start_task((struct task){ mds, .run = run, .arg = arg });
}

void mds_spawn_always(struct mds *mds, void (*run)(void *state), void *state)
{
	start_task((struct task){ mds, .run_with = run, .state = state });
}

MAY_WAIT bool mds_pause(struct mds *mds, uint64_t duration)
{
	uint64_t deadline = clock_now() + duration;

	while (!mds->stopping && !waitq_wait(&mds->state_changed, deadline))
		continue;
	return !mds->stopping;
}

void mds_save_superblock(struct mds *mds)
{
	journal_put_live(&mds->journal, record_key(0, TAG_SUPERBLOCK), &mds->super->base);
}

uint64_t mds_new_ids(struct mds *mds, uint64_t count)
{
	uint64_t first = mds->super->next_id;

	mds->super->next_id += count;
	numbers_pace(mds);
	mds_save_superblock(mds);
	return first;
}

uint64_t mds_new_id(struct mds *mds)
{
	return mds_new_ids(mds, 1);
}

Sheen__Version mds_new_version(struct mds *mds)
{
	Sheen__Version version = SHEEN__VERSION__INIT;

	version.epoch = mds->epoch;
	version.grant = ++mds->sequence;
	return version;
}

static MAY_WAIT int load(struct mds *mds)
{
	static int (*const steps[])(struct mds *) = {
		params_load,  dir_init,	  volumes_load, keyring_load, pools_load, map_load,
		session_load, lease_load, jobs_load,	policy_load,  fair_load,
	};
	int err = journal_get(&mds->journal, record_key(0, TAG_SUPERBLOCK),
			      &sheen__superblock__descriptor, &mds->super);

	for (size_t i = 0; !err && i < ARRAY_SIZE(steps); i++)
		err = steps[i](mds);
	return err ? err : accounts_load(mds);
}

MAY_WAIT int mds_open(struct mds *mds, struct store *store, struct error *error)
{
	list_init(&mds->idle_inodes);
	waitq_init(&mds->task_ended);
	waitq_init(&mds->state_changed);
	waitq_init(&mds->check_changed);
	mutex_init(&mds->moving_directory);
	sheen__space__init(&mds->all.total);

	mds->epoch = store->epoch;
	mds->locks = locks_create();
	mds->room = room_create();
	mds->audit = audit_create();
	mds->policies = policy_create();
	mds->fair = fair_create();
	mds->metrics = metrics_create();
	mds->upkeep = upkeep_create();
	journal_init(&mds->journal, store);
	mds->net = lnet_create(&(struct lnet_config){ .settings = mds->settings,
						      .owner = mds,
						      .serve = service_serve,
						      .identify = keyring_identify });

	int err = load(mds);

	if (err)
		return error_set(error, err,
				 "%s: the metadata is damaged or from a newer release (%s); check "
				 "the disk, or upgrade Sheen",
				 mds->dir, strerror(-err));
	return mds->super->just_restored ? numbers_skip_ahead(mds, error) : 0;
}

static void tick(struct mds *mds, uint64_t unused)
{
	while (mds_pause(mds, SEC)) {
		map_tick(mds);
		session_tick(mds);
		metrics_tick(mds, fair_tick(mds));
	}
}

/* A backup does not know who has mounted since, so every lease is given the time to lapse. */
static MAY_WAIT void outlast_forgotten_clients(struct mds *mds)
{
	uint64_t timeout = max_u64(mds->settings->mds_client_timeout, mds->super->lease_time);

	log_info("restored from a backup; waiting until earlier clients trust no cache");
	if (!mds_pause(mds, timeout + timeout / 64))
		return;
	mds->super->just_restored = false;
	mds_save_superblock(mds);
}

static void recover(struct mds *mds, uint64_t unused)
{
	if (mds->super->just_restored)
		outlast_forgotten_clients(mds);
	session_await_reclaims(mds);
	lease_settle_all(mds);
	orphan_sweep(mds);
}

void mds_start(struct mds *mds)
{
	mds_spawn(mds, tenure_keep, 0);
	mds_spawn(mds, tick, 0);
	mds_spawn(mds, recover, 0);
	mds_spawn(mds, scrub_run, 0);
	mds_spawn(mds, upkeep_run, 0);
	mds_spawn(mds, upkeep_fold, 0);
	mds_spawn(mds, audit_trim, 0);
	mds_spawn(mds, snapshots_run, 0);
	rollback_resume_all(mds);
	policy_start(mds);
	accounts_start(mds);
	drives_start(mds);
	mds_spawn(mds, metrics_watch_rails, 0);
}

MAY_WAIT void mds_close(struct mds *mds)
{
	if (!mds->net)
		return;

	mds->stopping = true;
	lnet_shutdown(mds->net);
	waitq_wake_all(&mds->state_changed);
	waitq_wake_all(&mds->check_changed);
	upkeep_wake(mds);
	lease_wake_all(mds);
	volumes_wake_all(mds);
	mds->journal.store->interrupt(mds->journal.store);
	web_close(mds);
	while (mds->tasks)
		waitq_wait(&mds->task_ended, NEVER);
	web_free(mds);

	jobs_free_all(mds);
	locks_free_all(mds);
	lease_free_all(mds);
	/* The open batch may point to a session's record. */
	journal_drain(&mds->journal);
	session_free_all(mds);
	map_free(mds);
	lnet_destroy(mds->net);
	journal_drain(&mds->journal);
	inode_free_all(mds);
	accounts_free(mds);
	dir_free(mds);
	volumes_free(mds);
	keyring_free(mds);
	pools_free(mds);
	policy_free(mds);
	drives_free(mds);
	metrics_destroy(mds->metrics);
	params_free(mds);
	audit_destroy(mds->audit);
	fair_destroy(mds->fair);
	message_free(mds->super);
	mds->journal.store->close(mds->journal.store);
	free(mds->room);
	free(mds->upkeep);
	free(mds->nids);
}
