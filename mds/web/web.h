/* The HTTP server of the MDS: metrics, the REST API and the dashboard. */
#pragma once

#include "mds/service.h"

service_handler mds_web_access;
