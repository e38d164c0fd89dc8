/* The file of `sheen rules`, as docs/fairness.md describes it. */
#pragma once

#include "proto/rules.h"

/*
 * Reads all of it or fails, with the line. Users' names and volumes' paths are looked up here;
 * paths must lie on the same mount as @mount, unless that is NULL. Free *out with message_free.
 */
int rules_file_read(const char *path, const char *mount, Sheen__SetRules **out,
		    struct error *error);
/* In a form that reads back. */
void rules_file_print(const Sheen__Rules *rules);
