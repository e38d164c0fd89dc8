/* What is wrong with the cluster, and what to do about it. */
#pragma once

#include "mds/metrics/overview.h"

/* An array of {severity, text, advice}, with the critical ones first. */
json_t *problems_report(const struct overview *overview);
