/* What an OST has served. */
#pragma once

#include "oss/ost.h"

/* For a heartbeat. The caller frees it. */
Sheen__Traffic *traffic_report(struct ost *ost);
void traffic_free(struct ost *ost);
