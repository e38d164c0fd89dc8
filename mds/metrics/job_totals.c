#include "mds/metrics/job_totals.h"

/* Its flow is pinned while it has a place. */
struct job {
	struct flow flow;
	struct list link;
	uint64_t active_at;
	struct job_total total;
};

void job_totals_init(struct job_totals *totals)
{
	*totals = (struct job_totals){ .others.others = true };
	flows_init(&totals->flows, sizeof(struct job));
	list_init(&totals->placed);
}

void job_totals_cleanup(struct job_totals *totals)
{
	flows_cleanup(&totals->flows);
}

static bool forget_one(struct job_totals *totals, uint64_t idle_for, uint64_t now)
{
	if (!totals->count)
		return false;

	struct job *job = container_of(totals->placed.next, struct job, link);

	if (now < job->active_at + idle_for)
		return false;
	list_remove(&job->link);
	job->flow.pins = 0;
	totals->count--;
	return true;
}

static struct job_total *total_for(struct job_totals *totals, const Sheen__Activity *activity,
				   size_t most, uint64_t now)
{
	struct flow_name name = flow_name(activity->user, activity->job, activity->volume, false);
	struct job *job = activity->others ? NULL : flows_get(&totals->flows, &name);

	if (!job || &job->flow == totals->flows.others)
		return &totals->others;
	if (job->flow.pins) {
		list_remove(&job->link);
	} else if (totals->count < most || forget_one(totals, JOB_TOTALS_GRACE, now)) {
		job->flow.pins = 1;
		job->total = (struct job_total){ .name = name };
		totals->count++;
	} else {
		return &totals->others;
	}
	list_append(&totals->placed, &job->link);
	job->active_at = now;
	return &job->total;
}

void job_totals_add(struct job_totals *totals, const Sheen__Activities *report, size_t most,
		    uint64_t now)
{
	double seconds = (double)report->duration / SEC;

	for (size_t i = 0; i < report->n_jobs; i++) {
		const Sheen__Activity *activity = report->jobs[i];
		struct job_total *total = total_for(totals, activity, most, now);

		total->read += (double)activity->read * seconds;
		total->written += (double)activity->written * seconds;
		total->calls += (double)activity->calls * seconds;
		total->operations += (double)activity->operations * seconds;
		total->queued += (double)activity->queued * seconds;
	}
}

void job_totals_trim(struct job_totals *totals, size_t most, uint64_t now)
{
	while (forget_one(totals, totals->count > most ? 0 : JOB_TOTALS_LIFETIME, now))
		continue;
}

struct job_total *job_totals_list(const struct job_totals *totals, size_t *count)
{
	struct job_total *listed = xcalloc(totals->count + 1, sizeof(*listed));

	*count = 0;
	list_for_each(job, &totals->placed, struct job, link)
		listed[(*count)++] = job->total;
	listed[(*count)++] = totals->others;
	return listed;
}
