/* Jobs, clients, volumes, quotas and settings. Each answer has a bound. */
#include "mds/accounts/ledger.h"
#include "mds/condition.h"
#include "mds/fair.h"
#include "mds/params.h"
#include "mds/web/api.h"

#define PAGE 100
#define ACCOUNTS_PER_TURN 1024

MAY_WAIT int api_jobs(struct inquiry *inquiry)
{
	SCOPED(message) Sheen__Activities *top = fair_top(inquiry->mds, PAGE);
	json_t *jobs = json_array();

	for (size_t i = 0; i < top->n_jobs; i++)
		json_array_append_new(jobs, report_job(top->jobs[i]));
	inquiry->json = json_pack("{s:o}", "jobs", jobs);
	return 0;
}

static json_t *page_report(const char *name, json_t *items, const struct tree_node *next)
{
	return json_pack("{s:o, s:o}", name, items, "next",
			 next ? report_number(next->key) : json_null());
}

MAY_WAIT int api_clients(struct inquiry *inquiry)
{
	uint64_t first = 0;
	int err = inquiry_number(inquiry, "first", INT64_MAX, &first);

	if (err)
		return err;

	struct tree_node *node = tree_ceil(&inquiry->mds->sessions, first, 0);
	json_t *clients = json_array();

	for (; node && json_array_size(clients) < PAGE; node = tree_next(node)) {
		Sheen__ClientReport client =
			condition_of_client(container_of(node, struct session, node));

		json_array_append_new(clients, report_client(&client));
	}
	inquiry->json = page_report("clients", clients, node);
	return 0;
}

MAY_WAIT int api_volumes(struct inquiry *inquiry)
{
	uint64_t first = 0;
	int err = inquiry_number(inquiry, "first", UINT16_MAX, &first);

	if (err)
		return err;

	struct volume *volume = volume_from(inquiry->mds, first);
	json_t *volumes = json_array();

	while (volume && json_array_size(volumes) < PAGE) {
		SCOPED(message)
		Sheen__VolumeReport *report = condition_of_volume(inquiry->mds, volume);

		json_array_append_new(volumes, report_volume(report));
		volume = volume_from(inquiry->mds, report->number + 1);
	}
	inquiry->json = page_report("volumes", volumes, volume ? &volume->node : NULL);
	return 0;
}

struct quota {
	uint32_t volume, id;
	enum account_kind kind;
	Sheen__Gauge gauges[MEASURES];
	double fullness; /* against the nearest of its limits; negative if it has none */
};

static struct quota read_quota(struct mds *mds, const struct account *account)
{
	struct quota quota = { account_volume(account), account->node.subkey, account_kind(account),
			       .fullness = -1 };

	for (enum measure measure = 0; measure < MEASURES; measure++) {
		Sheen__Gauge *gauge = &quota.gauges[measure];

		*gauge = ledger_read(mds, quota.volume, quota.kind, quota.id, measure);

		uint64_t limit = gauge->soft ? gauge->soft : gauge->hard;

		if (limit && (double)gauge->used / (double)limit > quota.fullness)
			quota.fullness = (double)gauge->used / (double)limit;
	}
	return quota;
}

static int fullest_first(const void *a, const void *b)
{
	const struct quota *first = a, *second = b;

	if (first->fullness != second->fullness)
		return first->fullness < second->fullness ? 1 : -1;
	return (first->id > second->id) - (first->id < second->id);
}

static size_t keep_fullest(struct quota *quotas, size_t count)
{
	qsort(quotas, count, sizeof(*quotas), fullest_first);
	return min_u64(count, PAGE);
}

static json_t *quota_report(const struct quota *quota)
{
	return json_pack("{s:o, s:s, s:o, s:o, s:o}", "volume", report_number(quota->volume),
			 "kind", account_kind_name(quota->kind), "id", report_number(quota->id),
			 "bytes", report_gauge(&quota->gauges[MEASURE_BYTES], clock_wall()),
			 "files", report_gauge(&quota->gauges[MEASURE_FILES], clock_wall()));
}

MAY_WAIT int api_quotas(struct inquiry *inquiry)
{
	struct mds *mds = inquiry->mds;
	SCOPED(heap) struct quota *quotas = xcalloc(PAGE + PAGE, sizeof(*quotas));
	struct tree_node *node = tree_first(&mds->accounts->all);
	size_t kept = 0, total = 0;

	for (size_t seen = 1; node; seen++) {
		struct quota quota = read_quota(mds, container_of(node, struct account, node));
		uint64_t key = node->key, id = node->subkey;

		if (quota.kind != ACCOUNT_VOLUME && quota.fullness >= 0) {
			quotas[kept++] = quota;
			total++;
		}
		if (kept == PAGE + PAGE)
			kept = keep_fullest(quotas, kept);
		if (seen % ACCOUNTS_PER_TURN == 0)
			fiber_yield();
		node = tree_ceil(&mds->accounts->all, key, id + 1);
	}
	kept = keep_fullest(quotas, kept);

	json_t *listed = json_array();

	for (size_t i = 0; i < kept; i++)
		json_array_append_new(listed, quota_report(&quotas[i]));
	inquiry->json = json_pack("{s:o, s:o}", "quotas", listed, "total", report_number(total));
	return 0;
}

MAY_WAIT int api_params(struct inquiry *inquiry)
{
	inquiry->json = report_params(params_kept(inquiry->mds), NULL);
	return 0;
}
