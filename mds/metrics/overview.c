#include "mds/metrics/overview.h"

#include "lnet/tally.h"
#include "mds/condition.h"
#include "mds/drives.h"

static void add_targets(struct overview *overview, struct mds *mds)
{
	const Sheen__StatusReply *status = overview->status;

	overview->targets = xcalloc(status->map->n_targets + 1, sizeof(*overview->targets));
	overview->targets[overview->target_count++] =
		(struct target_overview){ .name = target_name(status->fsname, true, 0),
					  .traffic = tally_rails(mds->net) };
	for (size_t i = 0; i < status->map->n_targets; i++) {
		const Sheen__Target *ost = status->map->targets[i];
		const struct ost_traffic *last = metrics_traffic(mds, ost->id);

		if (ost->replaced)
			continue;

		struct target_overview *target = &overview->targets[overview->target_count++];

		target->name = target_name(status->fsname, false, ost->index);
		target->ost = ost;
		if (last && status_target_is_up(ost)) {
			target->traffic = message_copy(last->heard.report);
			target->load = last->load;
		}
	}
}

static void add_pool(struct overview *overview, struct mds *mds, const char *name,
		     const struct rotation *rotation)
{
	struct pool_overview *pool = &overview->pools[overview->pool_count++];
	const struct trend *trend = metrics_trend(mds, name);

	pool->name = name;
	pool->space = rotation->total;
	pool->has_trend = trend && trend_slope(trend, &pool->growth);
	pool->span = trend ? trend_span(trend) : 0;
}

MAY_WAIT int overview_take(struct overview *overview, struct mds *mds)
{
	int err = condition_report(mds, 0, 0, &overview->status);

	if (err)
		return err;
	drives_add_to_status(mds, overview->status);
	add_targets(overview, mds);
	add_pool(overview, mds, "", &mds->all);
	for (size_t i = 0; i < mds->pool_count; i++)
		add_pool(overview, mds, overview->status->pools[i], &mds->pools[i].rotation);
	return 0;
}

void overview_cleanup(struct overview *overview)
{
	for (size_t i = 0; i < overview->target_count; i++)
		message_free(overview->targets[i].traffic);
	free(overview->targets);
	message_free(overview->status);
}

double pool_seconds_until_full(const struct pool_overview *pool)
{
	return pool->has_trend && pool->growth >= 1
		       ? (double)pool->space.available_bytes / pool->growth
		       : -1;
}
