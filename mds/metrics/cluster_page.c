#include "mds/metrics/cluster_page.h"

#include "common/offload.h"
#include "lnet/tally.h"
#include "mds/accounts/accounts.h"
#include "mds/metrics/exposition.h"
#include "mds/metrics/overview.h"
#include "mds/volume/volumes.h"

/* Of the volumes that have a size, so many have metrics. */
#define MOST_VOLUMES 1000

/* Each function that uses it has a `page` and `labels`. */
#define ADD(name, help, value) exposition_add(page, name, help, labels, (double)(value))

struct volume_figures {
	uint32_t number;
	struct volume_usage usage;
};

struct figures {
	struct overview overview;
	Sheen__Metrics *own;
	struct job_total *jobs;
	struct volume_figures *volumes;
	size_t job_count, volume_count;
	char *text;
};

static double seconds(uint64_t duration)
{
	return (double)duration / SEC;
}

static void add_cluster(struct exposition *page, const Sheen__StatusReply *status)
{
	const Sheen__Rebuild *rebuild = status->rebuild;
	const char *const *labels = NULL;

	ADD("healthy", "Whether `sheen status` finds nothing wrong.", !status_check(status, NULL));
	ADD("mds_epoch", "Rises with each start of an MDS.", status->epoch);
	ADD("mds_recovering", "Whether the MDS awaits its clients.", status->recovering);
	if (status->shared_store)
		ADD("mds_standbys", "Standbys that could take over.", status->standbys);
	ADD("clients", "Mounted clients.", status->clients);
	ADD("background_jobs", "Deletions and cuts that OSTs have yet to make.", status->jobs);
	ADD("stopped_work", "Drains and rebuilds that cannot go on.", status->n_stopped);
	ADD("degraded_files", "Files that lack some protection.", rebuild->degraded_files);
	ADD("moving_files", "Files to be moved off an OST.", rebuild->moving_files);
	ADD("lost_files", "Files that have lost data with their OSTs.", rebuild->lost_files);
	ADD("rebuild_running", "Whether files are being rebuilt or moved.", rebuild->running);
	ADD("rebuild_remaining_bytes", "What is yet to be rebuilt or moved.", rebuild->bytes_left);
}

static void add_rail(struct exposition *page, const char *target, const Sheen__RailTraffic *rail)
{
	const char *const *labels = LABELS("target", target, "nid", rail->nid);

	ADD("rail_up", "Whether the interface has a link.", rail->up);
	ADD("rail_connections", "Open connections.", rail->connections);
	ADD("rail_received_bytes_total", "Bytes of calls.", rail->received);
	ADD("rail_sent_bytes_total", "Bytes of replies.", rail->sent);
}

static void add_target(struct exposition *page, const Sheen__StatusReply *status,
		       const struct target_overview *target)
{
	const char *const *labels = LABELS("target", target->name.text);
	const Sheen__Target *ost = target->ost;
	const Sheen__Space *space = ost ? ost->space : status->mdt;
	const Sheen__Traffic *traffic = target->traffic;

	ADD("target_up", "Whether it serves.", !ost || status_target_is_up(ost));
	ADD("target_drained", "Whether it holds nothing, and may be removed.",
	    ost && ost->departure == SHEEN__DEPARTURE__DEPARTURE_DONE);
	ADD("target_size_bytes", "Its size.", space->total_bytes);
	ADD("target_used_bytes", "What it stores.", space->used_bytes);
	ADD("target_available_bytes", "What can still be written.", space->available_bytes);
	ADD("target_files", "Objects on an OST, or inodes on the MDT.", space->used_files);
	for (size_t i = 0; traffic && i < traffic->n_rails; i++)
		add_rail(page, target->name.text, traffic->rails[i]);
	if (!ost || !traffic)
		return;
	ADD("target_read_bytes_total", "Bytes that calls have read.", traffic->read_bytes);
	ADD("target_written_bytes_total", "Bytes that calls have written.", traffic->written_bytes);
}

static void add_drive_work(struct exposition *page, const char *target, const char *operation,
			   uint64_t count, uint64_t time)
{
	const char *const *labels = LABELS("target", target, "op", operation);

	ADD("drive_operations_total", "Reads, writes and flushes of the drive.", count);
	ADD("drive_operation_seconds_total", "The time that they took.", seconds(time));
}

static void add_drive(struct exposition *page, const struct drive_row *row)
{
	const char *const *labels = LABELS("target", row->name.text);
	const Sheen__Drive *drive = row->drive;
	const Sheen__Smart *smart = drive->smart;

	ADD("drive_failing", "Whether the drive is taken to be failing.", drive->failing[0] != 0);
	ADD("drive_warning", "Whether something else is amiss with it.", drive->warning[0] != 0);
	ADD("drive_io_errors_total", "Reads, writes and flushes that failed.", drive->io_errors);
	ADD("drive_checksum_errors_total", "Blocks read back damaged.", drive->checksum_errors);
	add_drive_work(page, row->name.text, "read", drive->reads, drive->read_time);
	add_drive_work(page, row->name.text, "write", drive->writes, drive->write_time);
	add_drive_work(page, row->name.text, "flush", drive->flushes, drive->flush_time);
	if (!smart)
		return;
	ADD("drive_critical_warning", "The bits of SMART's warning.", smart->critical_warning);
	ADD("drive_temperature_celsius", "Its temperature.", smart->temperature);
	ADD("drive_spare_ratio", "Spare blocks that are left.", smart->available_spare / 100.0);
	ADD("drive_wear_ratio", "Rated life that is used.", smart->percentage_used / 100.0);
	ADD("drive_media_errors_total", "Errors that it could not correct.", smart->media_errors);
}

static void add_pool(struct exposition *page, const struct pool_overview *pool)
{
	/* No pool can have this name. */
	const char *const *labels = LABELS("pool", pool->name[0] ? pool->name : "(all)");

	ADD("pool_size_bytes", "The size of its OSTs.", pool->space.total_bytes);
	ADD("pool_used_bytes", "What they store.", pool->space.used_bytes);
	ADD("pool_available_bytes", "What can be written now.", pool->space.available_bytes);
}

static void add_volume(struct exposition *page, const struct volume_figures *volume)
{
	SCOPED(heap) char *number = xasprintf("%" PRIu32, volume->number);
	const char *const *labels = LABELS("volume", number);

	ADD("volume_size_bytes", "The most that it may hold.", volume->usage.size);
	ADD("volume_used_bytes", "What it holds.", volume->usage.bytes);
}

static void add_job(struct exposition *page, const struct job_total *job)
{
	SCOPED(heap) char *uid = xasprintf("%" PRIu32, job->name.uid);
	SCOPED(heap) char *volume = xasprintf("%u", job->name.volume);
	SCOPED(heap) char *name = xasprintf("%.*s", FLOW_MAX_JOB, job->name.job);
	const char *const *labels = job->others
					    ? LABELS("uid", "others")
					    : LABELS("job_id", name, "uid", uid, "volume", volume);

	ADD("job_read_bytes_total", "Bytes read from OSTs.", (uint64_t)job->read);
	ADD("job_written_bytes_total", "Bytes written to OSTs.", (uint64_t)job->written);
	ADD("job_calls_total", "Reads and writes sent to OSTs.", (uint64_t)job->calls);
	ADD("job_operations_total", "Operations on metadata.", (uint64_t)job->operations);
	ADD("job_queued_seconds_total", "Time spent in servers' queues.", job->queued / SEC);
}

static int render(void *arg)
{
	struct figures *figures = arg;
	const struct overview *overview = &figures->overview;
	SCOPED(drive_rows) struct drive_rows drives = status_drives(overview->status);
	struct exposition page;

	exposition_init(&page);
	add_cluster(&page, overview->status);
	for (size_t i = 0; i < overview->target_count; i++)
		add_target(&page, overview->status, &overview->targets[i]);
	for (size_t i = 0; i < drives.count; i++)
		add_drive(&page, &drives.at[i]);
	for (size_t i = 0; i < overview->pool_count; i++)
		add_pool(&page, &overview->pools[i]);
	for (size_t i = 0; i < figures->volume_count; i++)
		add_volume(&page, &figures->volumes[i]);
	for (size_t i = 0; i < figures->job_count; i++)
		add_job(&page, &figures->jobs[i]);
	exposition_add_daemon(&page, "mds", "mds_call_seconds", "How long the MDS took over calls.",
			      figures->own);
	figures->text = exposition_finish(&page);
	return 0;
}

static void list_volumes(struct mds *mds, struct figures *figures)
{
	figures->volumes = xcalloc(MOST_VOLUMES, sizeof(*figures->volumes));
	for (const struct volume *volume = volume_from(mds, 0);
	     volume && figures->volume_count < MOST_VOLUMES;
	     volume = volume_from(mds, volume->node.key + 1)) {
		struct volume_usage usage = accounts_of_volume(mds, volume->node.key);

		if (usage.size)
			figures->volumes[figures->volume_count++] =
				(struct volume_figures){ volume->node.key, usage };
	}
}

MAY_WAIT int cluster_page_write(struct mds *mds, char **text)
{
	struct figures figures = { .own = tally_metrics(mds->net) };

	figures.jobs = job_totals_list(&mds->metrics->jobs, &figures.job_count);
	list_volumes(mds, &figures);

	int err = overview_take(&figures.overview, mds);

	if (!err)
		offload(render, &figures);
	*text = figures.text;
	overview_cleanup(&figures.overview);
	message_free(figures.own);
	free(figures.jobs);
	free(figures.volumes);
	return err;
}
