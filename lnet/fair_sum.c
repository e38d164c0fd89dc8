/* Adding up reports of activity. */
#include "common/record.h"
#include "lnet/fair.h"

/* To rank jobs, a call or an operation counts as so many bytes. */
#define CALL_BYTES (64 * KIB)

struct summed {
	struct flow flow;
	Sheen__Activity activity;
};

void fair_sum_init(struct fair_sum *sum)
{
	flows_init(&sum->flows, sizeof(struct summed));
	sheen__activity__init(&sum->others);
	sum->others.others = true;
}

static void add_figures(Sheen__Activity *to, const Sheen__Activity *from)
{
	to->read += from->read;
	to->written += from->written;
	to->calls += from->calls;
	to->operations += from->operations;
	to->queued += from->queued;
	to->capped |= from->capped;
}

void fair_sum_add(struct fair_sum *sum, const Sheen__Activity *activity)
{
	struct flow_name name = flow_name(activity->user, activity->job, activity->volume, false);
	struct summed *summed = activity->others ? NULL : flows_get(&sum->flows, &name);

	if (!summed || &summed->flow == sum->flows.others) {
		add_figures(&sum->others, activity);
		return;
	}
	if (!summed->flow.pins) {
		summed->flow.pins = 1;
		sheen__activity__init(&summed->activity);
		summed->activity.job = summed->flow.name.job;
		summed->activity.user = name.uid;
		summed->activity.volume = name.volume;
	}
	add_figures(&summed->activity, activity);
}

static uint64_t load_of(const Sheen__Activity *activity)
{
	return activity->read + activity->written +
	       (activity->calls + activity->operations) * CALL_BYTES;
}

static int busiest_first(const void *a, const void *b)
{
	uint64_t first = load_of(*(void *const *)a), second = load_of(*(void *const *)b);

	return (first < second) - (first > second);
}

Sheen__Activities *fair_sum_finish(struct fair_sum *sum, size_t most)
{
	SCOPED(heap) Sheen__Activity **jobs = xcalloc(sum->flows.count + 1, sizeof(void *));
	Sheen__Activities report = SHEEN__ACTIVITIES__INIT;

	report.jobs = jobs;
	list_for_each(summed, &sum->flows.all, struct summed, flow.in_table)
		if (summed->flow.pins)
			jobs[report.n_jobs++] = &summed->activity;
	qsort(jobs, report.n_jobs, sizeof(void *), busiest_first);
	while (report.n_jobs > most)
		add_figures(&sum->others, jobs[--report.n_jobs]);
	if (load_of(&sum->others))
		jobs[report.n_jobs++] = &sum->others;

	Sheen__Activities *copy = message_copy(&report.base);

	flows_cleanup(&sum->flows);
	return copy;
}
