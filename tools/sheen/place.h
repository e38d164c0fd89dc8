/*
 * A directory that an administrator names: by its path on a mount, or with --mgsnode and --key by
 * its path from the root of the file system.
 */
#pragma once

#include "tools/sheen/admin.h"

#define PLACE_HELP                                                                                 \
	"  --mgsnode NIDS  ask this MDS; the path then starts at the file system's root\n"         \
	"  --key FILE      an admin key, for --mgsnode\n"                                          \
	"  --json          as JSON\n"

/* Takes the arguments, which are the directory and @count more. Exits if there are not so many. */
char **place_arguments(struct admin *admin, int argc, char **argv, int count, const char *what);
/* It points to @path, as may @admin afterwards. */
int place_find(Sheen__Place *place, struct admin *admin, const char *path, struct error *error);
/* For a failed command: puts "cannot @what @path" before the reason. */
int place_explain(int err, const char *what, const char *path, struct error *error);
