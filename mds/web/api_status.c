/* The state of the cluster, and its load over time. */
#include <math.h>

#include "common/offload.h"
#include "mds/web/api.h"
#include "mds/web/problems.h"

static json_t *rate(double value)
{
	return json_real(round(value * 10) / 10);
}

static json_t *mean_ms(double time, double count)
{
	return count > 0 ? json_real(round(time / count / USEC) / 1000) : json_null();
}

static json_t *load_report(const struct load *load)
{
	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o}", "read_bytes", rate(load->read_bytes),
			 "written_bytes", rate(load->written_bytes), "reads", rate(load->reads),
			 "writes", rate(load->writes), "read_ms",
			 mean_ms(load->read_time, load->reads), "write_ms",
			 mean_ms(load->write_time, load->writes));
}

static json_t *rails_report(const Sheen__Traffic *traffic)
{
	json_t *rails = json_array();

	for (size_t i = 0; traffic && i < traffic->n_rails; i++) {
		const Sheen__RailTraffic *rail = traffic->rails[i];

		json_array_append_new(rails,
				      json_pack("{s:o, s:b, s:o, s:o, s:o}", "nid",
						report_text(rail->nid), "up", rail->up,
						"connections", report_number(rail->connections),
						"received_bytes", report_number(rail->received),
						"sent_bytes", report_number(rail->sent)));
	}
	return rails;
}

static json_t *ost_report(const Sheen__StatusReply *status, const struct target_overview *target)
{
	json_t *report = status_ost_report(status, target->ost), *pools = json_array();

	for (size_t i = 0; i < target->ost->n_pools; i++)
		json_array_append_new(pools, report_text(target->ost->pools[i]));
	json_object_del(report, "counters");
	json_object_set_new(report, "pools", pools);
	json_object_set_new(report, "load", load_report(&target->load));
	json_object_set_new(report, "rails", rails_report(target->traffic));
	return report;
}

static json_t *pool_report(const struct pool_overview *pool)
{
	double left = pool_seconds_until_full(pool);

	return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "name",
			 pool->name[0] ? report_text(pool->name) : json_null(), "total_bytes",
			 report_number(pool->space.total_bytes), "used_bytes",
			 report_number(pool->space.used_bytes), "available_bytes",
			 report_number(pool->space.available_bytes), "growth_bytes",
			 pool->has_trend ? rate(pool->growth) : json_null(), "observed_seconds",
			 report_number(pool->span / SEC), "seconds_until_full",
			 left < 0 ? json_null() : report_number((uint64_t)left));
}

struct rendering {
	struct overview overview;
	json_t *json;
};

static int render(void *arg)
{
	struct rendering *rendering = arg;
	const struct overview *overview = &rendering->overview;
	const Sheen__StatusReply *status = overview->status;
	json_t *report = status_report(status, !status_check(status, NULL));
	json_t *osts = json_array(), *pools = json_array();

	for (size_t i = 1; i < overview->target_count; i++)
		json_array_append_new(osts, ost_report(status, &overview->targets[i]));
	for (size_t i = 0; i < overview->pool_count; i++)
		json_array_append_new(pools, pool_report(&overview->pools[i]));
	json_object_set_new(json_object_get(report, "mdt"), "rails",
			    rails_report(overview->targets[0].traffic));
	json_object_set_new(report, "osts", osts);
	json_object_set_new(report, "pools", pools);
	json_object_set_new(report, "problems", problems_report(overview));
	json_object_set_new(report, "version", json_string(SHEEN_VERSION));
	rendering->json = report;
	return 0;
}

MAY_WAIT int api_status(struct inquiry *inquiry)
{
	struct rendering rendering = { 0 };
	int err = overview_take(&rendering.overview, inquiry->mds);

	if (!err)
		offload(render, &rendering);
	overview_cleanup(&rendering.overview);
	inquiry->json = rendering.json;
	return err;
}

struct listing {
	struct sample *samples;
	size_t count;
	uint64_t after;
	json_t *json;
};

static int list_samples(void *arg)
{
	struct listing *listing = arg;

	listing->json = json_array();
	for (size_t i = 0; i < listing->count; i++) {
		const struct sample *sample = &listing->samples[i];
		const struct load *load = &sample->load;

		if (sample->time / MSEC <= listing->after)
			continue;

		json_t *report = load_report(load);

		json_object_set_new(report, "time_ms", report_number(sample->time / MSEC));
		json_object_set_new(report, "operations", rate(load->operations));
		json_object_set_new(report, "metadata_ms", mean_ms(load->call_time, load->calls));
		json_array_append_new(listing->json, report);
	}
	return 0;
}

MAY_WAIT int api_history(struct inquiry *inquiry)
{
	struct listing listing = { 0 };
	uint64_t step = 1;
	int err = inquiry_number(inquiry, "after", INT64_MAX, &listing.after);

	if (err)
		return err;
	if (inquiry_number(inquiry, "step", 60, &step) || (step != 1 && step != 60))
		return error_set(&inquiry->error, -EINVAL, "'step' is 1 or 60");
	listing.samples =
		timeline_list(&inquiry->mds->metrics->timeline, step == 60, &listing.count);
	offload(list_samples, &listing);
	free(listing.samples);
	inquiry->json =
		json_pack("{s:o, s:o}", "step", report_number(step), "samples", listing.json);
	return 0;
}
