/* What an OST has served. */
#pragma once

#include "oss/ost.h"

/* For a heartbeat; NULL if the last was just now. The caller frees it. */
Sheen__Traffic *traffic_report(struct ost *ost);
/* A task that keeps the states of its rails current. */
MAY_WAIT int traffic_watch_rails(void *ost);
