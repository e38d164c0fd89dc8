/* Adds up the whole index as of one moment, in constant memory, while the store is in use. */
#pragma once

#include "oss/store/state.h"

/* Fills in @audit, which is blank. With @repair it then puts the totals right. */
MAY_WAIT int audit_run(struct store *store, bool repair, Sheen__Audit *audit, struct error *error);
