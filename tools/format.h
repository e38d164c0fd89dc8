/*
 * Making a target in a directory or on a block device. Every check comes before the first change,
 * and the label is written last, so that an interrupted format is never taken for a target.
 */
#pragma once

#include "common/base.h"
#include "proto/label.pb-c.h"

struct format {
	const char *path;
	Sheen__TargetLabel *label;
	bool reformat;	 /* erase what is there */
	bool thin_given; /* if not, label->thin follows from the kind of target */

	/* The last of the checks. */
	int (*prepare)(void *arg, struct error *error);
	/* Makes all but the label in the empty directory @dir. */
	int (*fill)(void *arg, const char *dir, struct error *error);
	void *arg;
};

int format_target(const struct format *format, struct error *error);
