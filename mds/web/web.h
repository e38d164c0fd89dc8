/*
 * Where the MDS serves metrics, the REST API and the dashboard, and with which token. Nothing that
 * goes wrong here stops the MDS: it is logged, and told to whoever asks for the address.
 */
#pragma once

#include "mds/service.h"

/* After mds_start. */
void web_start(struct mds *mds);
/* Before the MDS waits for its tasks, and after that. */
MAY_WAIT void web_close(struct mds *mds);
MAY_WAIT void web_free(struct mds *mds);

/* What can be told of a setting's value without using it. */
int web_check_setting(int index, const char *value, struct error *error);

service_handler mds_web_access;
