/* The drives in a status, for the commands that show them. */
#pragma once

#include <jansson.h>

#include "common/base.h"
#include "proto/mds.pb-c.h"

/* Fails, and says what to do, while a failing drive holds anything. */
int drives_check(const Sheen__StatusReply *status, struct error *error);
/* A line for each drive that is failing or has a warning. */
void drives_print_troubles(const Sheen__StatusReply *status);
/* An array with every figure of each. */
json_t *drives_report(const Sheen__StatusReply *status);
