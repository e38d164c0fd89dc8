/* How far a rebuild is, in words. */
#pragma once

#include "proto/types.pb-c.h"
#include "tools/sheen/report.h"

/* The caller frees it. */
char *rebuild_describe(const Sheen__Rebuild *rebuild);
