/* The health of the drive under an OST. */
#pragma once

#include "oss/ost.h"

/* For a heartbeat. The caller frees it. */
Sheen__Drive *drive_report(struct ost *ost);
