#include "mds/condition.h"

#include "mds/accounts/accounts.h"
#include "mds/fair.h"
#include "mds/path.h"
#include "mds/pools.h"
#include "mds/room.h"
#include "proto/figures.h"

/* What an inode and its name take in the store, roughly, for the count of free inodes. */
#define BYTES_PER_INODE 512

static MAY_WAIT int measure_mdt(struct mds *mds, Sheen__Space *space, uint32_t *standbys)
{
	struct store *store = mds->journal.store;
	struct store_figures figures;
	int err = store->survey(store, &figures);

	if (err)
		return err;
	space->used_bytes = figures.disk_bytes;
	space->available_bytes = room_spare(mds);
	space->total_bytes = space->used_bytes + space->available_bytes;
	space->available_files = space->available_bytes / BYTES_PER_INODE;
	*standbys = figures.standbys;
	return 0;
}

MAY_WAIT int condition_report(struct mds *mds, uint32_t first, uint32_t most,
			      Sheen__StatusReply **out)
{
	Sheen__StatusReply reply = SHEEN__STATUS_REPLY__INIT;
	Sheen__ClusterMap map = SHEEN__CLUSTER_MAP__INIT;
	Sheen__Space mdt = SHEEN__SPACE__INIT;
	struct counter_list counters;
	struct upkeep_stops stops;

	int err = measure_mdt(mds, &mdt, &reply.standbys);

	if (err)
		return err;
	mdt.used_files = mds->super->inodes;

	Sheen__Rebuild rebuild = upkeep_progress(mds);
	size_t limit = min_u64(most ? most : UINT32_MAX, mds->ost_count);
	SCOPED(heap) Sheen__Target **targets = xcalloc(limit + 1, sizeof(void *));
	struct tree_node *node = tree_ceil(&mds->osts, first, 0);

	for (; node && map.n_targets < limit; node = tree_next(node))
		targets[map.n_targets++] = tree_item(node, struct ost, node)->record->target;
	map.targets = targets;
	map.number = mds->super->map;

	char *pools[POOLS_MAX];

	for (; reply.n_pools < mds->pool_count; reply.n_pools++)
		pools[reply.n_pools] = mds->pools[reply.n_pools].name;
	reply.pools = pools;
	/* It goes over all targets, so not for a client that looks up one. */
	if (most != 1)
		reply.n_stopped = upkeep_list_stops(mds, &stops);
	reply.stopped = stops.lines;
	reply.fsname = mds->label->fsname;
	reply.epoch = mds->epoch;
	reply.nids = mds->nids;
	reply.recovering = mds->recovering;
	reply.mdt = &mdt;
	reply.total = &mds->all.total;
	reply.map = &map;
	reply.more_targets = node != NULL;
	reply.clients = mds->session_count;
	reply.jobs = mds->job_count;
	reply.rebuild = &rebuild;
	reply.shared_store = mds->journal.store->tenure != 0;
	reply.counters = figures_list_counters(&counters);
	reply.n_counters = COUNTER_COUNT;
	*out = message_copy(&reply.base);
	return 0;
}

MAY_WAIT Sheen__VolumeReport *condition_of_volume(struct mds *mds, const struct volume *volume)
{
	Sheen__VolumeReport report = SHEEN__VOLUME_REPORT__INIT;
	SCOPED(heap) char *path = NULL;

	if (!path_of(mds, volume_root(volume->node.key), &path))
		report.path = path;

	struct volume_usage usage = accounts_of_volume(mds, volume->node.key);

	report.size = usage.size;
	report.used_bytes = usage.bytes;
	report.used_files = usage.files;
	report.share = fair_share(mds, volume->node.key);
	report.number = volume->node.key;
	report.snapshots = volume_count_snapshots(volume);
	report.restoring = volume->record->restoring;
	return message_copy(&report.base);
}

Sheen__ClientReport condition_of_client(const struct session *session)
{
	Sheen__ClientReport report = SHEEN__CLIENT_REPORT__INIT;

	report.id = session->node.key;
	report.name = session->record->name;
	if (session->conn && lnet_conn_is_open(session->conn))
		report.nid = (char *)lnet_conn_name(session->conn);
	report.silent = clock_now() - session->heard;
	report.absent = session->absent;
	return report;
}
