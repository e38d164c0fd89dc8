/* What the HTTP server offers to whoever has the token. assets/openapi.json describes it. */
#pragma once

#include "mds/web/inquiry.h"

/* Sets *rest. NULL if there is no such route. */
inquiry_handler *api_find(const char *path, const char **rest);

/* api_status.c */
inquiry_handler api_status, api_history;
/* api_lists.c */
inquiry_handler api_jobs, api_clients, api_volumes, api_quotas, api_params;
/* api_layout.c */
inquiry_handler api_layout;
/* api_metrics.c */
inquiry_handler api_metrics, api_metrics_targets, api_metrics_ost, api_metrics_client;
