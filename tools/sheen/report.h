/* Printing the reports of --json. */
#pragma once

#include "proto/report.h"

/* Frees the report. */
void report_print(json_t *report);
