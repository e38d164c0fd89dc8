/* The drives in a status, for the commands that show them. */
#pragma once

#include "proto/status.h"

/* A line for each drive that is failing or has a warning. */
void drives_print_troubles(const Sheen__StatusReply *status);
