#include "mds/metrics/metrics.h"

void metrics_start(struct mds *mds)
{
}

void metrics_free(struct mds *mds)
{
}

void metrics_hear(struct mds *mds, uint32_t id, const Sheen__Register *in)
{
}

const Sheen__Traffic *metrics_traffic(struct mds *mds, uint32_t id)
{
	return NULL;
}

struct metrics_totals metrics_totals(struct mds *mds)
{
	return (struct metrics_totals){ 0 };
}

MAY_WAIT int metrics_write_mds(struct mds *mds, FILE *out)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int metrics_write_ost(struct mds *mds, uint32_t index, FILE *out)
{
	return -EOPNOTSUPP;
}

MAY_WAIT int metrics_write_client(struct mds *mds, uint64_t client, FILE *out)
{
	return -EOPNOTSUPP;
}
