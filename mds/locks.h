/* File locks. */
#pragma once

#include "mds/session.h"

struct lock_table *locks_create(void);
void locks_drop_session(struct mds *mds, struct session *session);
void locks_free_all(struct mds *mds);
