/* Messages as JSON, the same for --json and for the REST API. */
#pragma once

#include <jansson.h>

#include "proto/ops.h"

/* Any bytes as a string, escaped as by text_escape. */
json_t *report_text(const char *text);
/* null for NULL and for "". */
json_t *report_text_or_null(const char *text);
json_t *report_number(uint64_t number);
/* Takes NULL, for all zeros. */
json_t *report_space(const Sheen__Space *space);
json_t *report_counters(Sheen__Counter *const *counters, size_t count);
/* Takes NULL. */
json_t *report_rebuild(const Sheen__Rebuild *rebuild);
json_t *report_job(const Sheen__Activity *job);
/* The mean time that a call or an operation has spent in a server's queue. */
double report_queued_ms(const Sheen__Activity *job);
/* The settings that are @chosen by their index, or with NULL all. */
json_t *report_params(const Sheen__Params *kept, const bool *chosen);
/* NULL if the MDS keeps none for that setting. */
const char *report_kept_value(const Sheen__Params *kept, int index);
json_t *report_volume(const Sheen__VolumeReport *volume);
/* @now is in nanoseconds since 1970. */
json_t *report_gauge(const Sheen__Gauge *gauge, uint64_t now);
json_t *report_client(const Sheen__ClientReport *client);
/* "connected", "away" or "awaited". */
const char *report_client_state(const Sheen__ClientReport *client);

void report_cleanup(json_t **report);
