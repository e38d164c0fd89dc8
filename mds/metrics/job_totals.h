/*
 * What each job has done, added up from the servers' reports. Only so many jobs have totals of
 * their own, and the rest share one. A job that has been idle for a while gives its place up.
 */
#pragma once

#include "common/flows.h"
#include "proto/fair.pb-c.h"

/* After this a job loses its place to a new one; it has been scraped by then. */
#define JOB_TOTALS_GRACE (SEC * 120)
#define JOB_TOTALS_LIFETIME (SEC * 900)

struct job_total {
	struct flow_name name;
	bool others;
	double read, written, calls, operations, queued;
};

struct job_totals {
	struct flows flows;
	struct list placed; /* the one that was active last is at the end */
	size_t count;
	struct job_total others;
};

void job_totals_init(struct job_totals *totals);
void job_totals_cleanup(struct job_totals *totals);
/* @most is below FLOWS_MAX. */
void job_totals_add(struct job_totals *totals, const Sheen__Activities *report, size_t most,
		    uint64_t now);
/* Forgets the idle, and those past @most. */
void job_totals_trim(struct job_totals *totals, size_t most, uint64_t now);
/* The shared one comes last. The caller frees them. */
struct job_total *job_totals_list(const struct job_totals *totals, size_t *count);
