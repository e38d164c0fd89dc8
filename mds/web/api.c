#include "mds/web/api.h"

static const struct {
	const char *path;
	inquiry_handler *handle;
} routes[] = {
	{ "/api/v1/status", api_status },     { "/api/v1/history", api_history },
	{ "/api/v1/jobs", api_jobs },	      { "/api/v1/clients", api_clients },
	{ "/api/v1/volumes", api_volumes },   { "/api/v1/quotas", api_quotas },
	{ "/api/v1/params", api_params },     { "/api/v1/layout", api_layout },
	{ "/metrics", api_metrics },	      { "/metrics/targets", api_metrics_targets },
	{ "/metrics/ost/", api_metrics_ost }, { "/metrics/client/", api_metrics_client },
};

inquiry_handler *api_find(const char *path, const char **rest)
{
	for (size_t i = 0; i < ARRAY_SIZE(routes); i++) {
		size_t length = strlen(routes[i].path);

		if (strncmp(path, routes[i].path, length) != 0 ||
		    (path[length] && routes[i].path[length - 1] != '/'))
			continue;
		*rest = path + length;
		return routes[i].handle;
	}
	return NULL;
}
