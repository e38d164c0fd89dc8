/*
 * A keeper is the process that starts the daemon of a mount with the option restart again after a
 * crash; tools/mount/keep.c is its life. It is a mount.sheen that goes by the name KEEPER_NAME, and
 * whose last argument is its mount point.
 */
#pragma once

#include <signal.h>

#include "common/base.h"

#define KEEPER_NAME "sheen-keeper"
/* At this signal it kills a daemon that is still starting, leaves one that is up alone, and ends.
 */
#define KEEPER_DISMISSAL SIGUSR1

/*
 * Ends this user's keepers of @point in this mount namespace, and gives how many there were.
 * Nothing is started there afterwards. @point is absolute, with no links.
 */
int keeper_dismiss(const char *point, struct error *error);
