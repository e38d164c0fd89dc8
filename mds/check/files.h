/* Compares files with their objects: whether those exist, where they end and what they hold. */
#pragma once

#include "mds/check/probes.h"

/* Checks the files that were added to @probes, and empties it. */
MAY_WAIT void files_check(struct check *check, struct probes *probes);
/* Likewise, but only for bytes that were cut out of their objects since a restored backup. */
MAY_WAIT void files_check_gone(struct check *check, struct probes *probes);
