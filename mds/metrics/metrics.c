#include "mds/metrics/metrics.h"

#include "lnet/fair.h"
#include "lnet/tally.h"

#define REPORT_LIFETIME (5 * SEC)

struct metrics *metrics_create(void)
{
	struct metrics *metrics = xcalloc(1, sizeof(*metrics));

	job_totals_init(&metrics->jobs);
	return metrics;
}

void metrics_destroy(struct metrics *metrics)
{
	heard_forget(&metrics->osts, 0);
	job_totals_cleanup(&metrics->jobs);
	free(metrics);
}

const struct ost_traffic *metrics_traffic(const struct mds *mds, uint32_t id)
{
	return tree_item(tree_find(&mds->metrics->osts, id, 0), struct ost_traffic, heard.node);
}

static struct load load_between(const Sheen__Traffic *old, const Sheen__Traffic *new)
{
	if (!old || old->run != new->run || old->time >= new->time)
		return (struct load){ 0 };

	double seconds = (double)(new->time - old->time) / SEC;

#define RATE(name) .name = (double)(new->name - min_u64(old->name, new->name)) / seconds
	return (struct load){ RATE(read_bytes), RATE(written_bytes), RATE(reads),
			      RATE(writes),	RATE(read_time),     RATE(write_time) };
#undef RATE
}

void metrics_hear(struct mds *mds, uint32_t id, const Sheen__Register *in)
{
	if (in->activities && in->activities->n_jobs <= FAIR_MAX_REPORTED + 1)
		job_totals_add(&mds->metrics->jobs, in->activities, mds->settings->web_job_series,
			       clock_now());
	if (!in->traffic || in->traffic->n_rails > NID_LIST_MAX)
		return;

	const struct ost_traffic *old = metrics_traffic(mds, id);
	struct load load = load_between(old ? old->heard.report : NULL, in->traffic);
	struct ost_traffic *ost =
		heard_keep(&mds->metrics->osts, id, sizeof(*ost), &in->traffic->base);

	ost->load = load;
}

/* Just the calls that programs wait for, and that wait for no person and no long work. */
static struct load own_load(struct mds *mds, const Sheen__Activities *own)
{
	static const enum opcode timed[] = {
		OP_LOOKUP,    OP_GETATTR, OP_CREATE,	  OP_REMOVE,   OP_LINK,
		OP_RENAME,    OP_SETATTR, OP_READDIR,	  OP_ACQUIRE,  OP_LOG,
		OP_SET_XATTR, OP_COMMIT,  OP_COMMIT_MANY, OP_TRUNCATE,
	};
	struct metrics *metrics = mds->metrics;
	double seconds = (double)own->duration / SEC;
	uint64_t calls = 0, time = 0;

	for (size_t i = 0; i < ARRAY_SIZE(timed); i++) {
		calls += histogram_count(tally_calls(mds->net, timed[i]));
		time += tally_calls(mds->net, timed[i])->sum;
	}

	struct load load = { .calls = (double)(calls - metrics->calls) / seconds,
			     .call_time = (double)(time - metrics->call_time) / seconds };

	for (size_t i = 0; i < own->n_jobs; i++)
		load.operations += (double)own->jobs[i]->operations;
	metrics->calls = calls;
	metrics->call_time = time;
	return load;
}

static struct pool_trend *find_trend(struct metrics *metrics, const char *name)
{
	for (size_t i = 0; i < metrics->pool_count; i++)
		if (!strcmp(metrics->pools[i].name, name))
			return &metrics->pools[i];
	return NULL;
}

const struct trend *metrics_trend(const struct mds *mds, const char *pool)
{
	const struct pool_trend *found = find_trend(mds->metrics, pool);

	return found ? &found->used : NULL;
}

static void follow(struct metrics *metrics, const char *name, const struct rotation *rotation)
{
	struct pool_trend *pool = find_trend(metrics, name);
	bool is_new = !pool;

	if (is_new)
		pool = &metrics->pools[metrics->pool_count++];
	/* What an OST brings or takes along is no growth. */
	if (is_new || pool->osts != rotation->size) {
		*pool = (struct pool_trend){ .osts = rotation->size };
		snprintf(pool->name, sizeof(pool->name), "%s", name);
	}
	trend_add(&pool->used, clock_now(), rotation->total.used_bytes);
}

static void follow_pools(struct mds *mds)
{
	struct metrics *metrics = mds->metrics;

	for (size_t i = metrics->pool_count; i-- > 1;)
		if (!pools_find(mds, metrics->pools[i].name) && i < --metrics->pool_count)
			metrics->pools[i] = metrics->pools[metrics->pool_count];
	follow(metrics, "", &mds->all);
	for (size_t i = 0; i < mds->pool_count; i++)
		follow(metrics, mds->pools[i].name, &mds->pools[i].rotation);
}

void metrics_tick(struct mds *mds, const Sheen__Activities *own)
{
	struct metrics *metrics = mds->metrics;
	struct sample sample = { clock_wall(), own_load(mds, own) };
	uint64_t now = clock_now(), most = mds->settings->web_job_series;

	heard_forget(&metrics->osts, REPORT_LIFETIME);
	for (struct tree_node *node = tree_first(&metrics->osts); node; node = tree_next(node))
		load_add(&sample.load, &container_of(node, struct ost_traffic, heard.node)->load,
			 1);
	timeline_add(&metrics->timeline, &sample);
	job_totals_add(&metrics->jobs, own, most, now);
	job_totals_trim(&metrics->jobs, most, now);
	follow_pools(mds);
}

MAY_WAIT void metrics_watch_rails(struct mds *mds, uint64_t unused)
{
	do
		tally_look_at_links(mds->net);
	while (mds_pause(mds, TALLY_LOOK_INTERVAL));
}
