/* Reading a StatusReply that has every target: states, drives, health, and all of it as JSON. */
#pragma once

#include "common/target.h"
#include "proto/report.h"

/* "up", "down", "failed", "draining", "drained", "removed" or "replaced". */
const char *status_target_state(const Sheen__Target *target);
bool status_target_is_up(const Sheen__Target *target);
/* With "" for @pool, whether it is in the file system at all. */
bool status_target_is_in(const Sheen__Target *target, const char *pool);
/* The bytes of the OSTs that are in it and up, and for "" the files of the MDT. */
Sheen__Space status_space(const Sheen__StatusReply *status, const char *pool);
json_t *status_pool_report(const Sheen__StatusReply *status, const char *pool);
/* "up" or "recovering". */
const char *status_mds_state(const Sheen__StatusReply *status);

struct drive_row {
	struct target_name name;
	const Sheen__Target *ost;  /* NULL for the MDT */
	const Sheen__Drive *drive; /* blank if its server has not reported */
};

/* The MDT and then the OSTs that are in the file system. They point into the status. */
struct drive_rows {
	struct drive_row *at;
	size_t count;
};

struct drive_rows status_drives(const Sheen__StatusReply *status);
void drive_rows_cleanup(struct drive_rows *rows);
/* "ok", "warning", "failing" or "unknown". */
const char *drive_row_health(const struct drive_row *row);
/* It is failing, and holds anything. */
bool drive_row_endangers_data(const struct drive_row *row);

/* Fails, and says what to do, unless the file system is healthy. */
int status_check(const Sheen__StatusReply *status, struct error *error);
/* Whether the files of a lost OST are still being looked for, and so are not all counted yet. */
bool status_awaits_search(const Sheen__StatusReply *status);
json_t *status_ost_report(const Sheen__StatusReply *status, const Sheen__Target *ost);
json_t *status_report(const Sheen__StatusReply *status, bool healthy);
/* An array with every figure of each drive. */
json_t *status_drives_report(const Sheen__StatusReply *status);
