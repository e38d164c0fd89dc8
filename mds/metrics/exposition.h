/*
 * A page in Prometheus's text format. Samples may come in any order: each is filed under its
 * metric, and a metric with none is left out.
 */
#pragma once

#include <stdio.h>

#include "common/list.h"
#include "proto/metrics.pb-c.h"

struct exposition {
	struct list families;
};

void exposition_init(struct exposition *page);
/* Frees it, and gives its text, which the caller frees. */
char *exposition_finish(struct exposition *page);

/* Pairs of name and value, and then NULL. A value may be any bytes. */
#define LABELS(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* @name gets "sheen_" in front, and is a counter if it ends in "_total". @labels may be NULL. */
void exposition_add(struct exposition *page, const char *name, const char *help,
		    const char *const *labels, double value);
/*
 * Adds the counters that such a @daemon ("mds", "oss" or "client") uses, and its latencies as one
 * histogram with that @name. What this release does not know is left out.
 */
void exposition_add_daemon(struct exposition *page, const char *daemon, const char *name,
			   const char *help, const Sheen__Metrics *metrics);
