/*
 * A policy in memory. docs/policies.md has its language. Times are nanoseconds since 1970, and a
 * condition that is 0 or empty was not given.
 */
#pragma once

#include "common/tree.h"
#include "mds/pools.h"

/* Inode.moved_by has a bit for each. */
#define POLICY_MAX_RULES 64
#define POLICY_MAX_TEXT (64 * KIB)
#define RULE_MAX_NAME 32
#define RULE_MAX_FAILURE 160
#define POLICY_DAY (24 * 3600 * SEC)

struct words {
	char **at;
	size_t count;
};

struct ids {
	uint32_t *at;
	size_t count;
};

/* A pool as the text names it. It need not exist any more. */
struct pool_name {
	char text[POOL_MAX_NAME + 1];
	size_t line;
};

struct conditions {
	struct words paths, names;
	struct ids users, groups;
	uint64_t larger_than, smaller_than;
	uint64_t unchanged_for, unused_for, read_within;
	struct pool_name pool;
	uint64_t fuller_than, down_to; /* percent */
};

/* What is 0 stays as the file has it. */
struct destination {
	struct pool_name pool;
	struct erasure code;
	uint64_t copies, stripe_size;
	int32_t stripe_count;
};

/* Of a rule that goes by how full its pool is: mds/policy/pressure.c */
struct pressure {
	struct tree coldest; /* files that it could take, by their last use */
	size_t count;
	bool pressed;
	uint64_t excess; /* bytes that have yet to leave */
	unsigned leaving;
	uint64_t settles_at; /* by clock_now: until then the pool's figures lag behind */
};

struct rule {
	char name[RULE_MAX_NAME + 1];
	size_t line;
	struct conditions when, unless;
	bool purges;
	struct destination to;

	struct pressure pressure;
	uint64_t files, bytes, failures;
	char last_failure[RULE_MAX_FAILURE];
};

struct spill {
	struct pool_name from, to;
};

struct policy {
	unsigned references;
	Sheen__PolicyRecord record;
	uint64_t interval, grace, rest, at_once;
	struct spill spills[POOLS_MAX];
	size_t spill_count;
	struct rule rules[POLICY_MAX_RULES];
	size_t rule_count;
	bool dry; /* it is never set, and nothing is done on its word */
};

#define policy_for_each_rule(rule, policy)                                                         \
	for (struct rule *rule = (policy)->rules; rule < (policy)->rules + (policy)->rule_count;   \
	     rule++)

/* All of it, with one reference, or -EINVAL and an error that starts with the line. */
int policy_parse(ProtobufCBinaryData text, struct policy **out, struct error *error);
/* These take NULL. */
struct policy *policy_get(struct policy *policy);
void policy_cleanup(struct policy **policy);

/* The mistakes that no one line shows. Likewise. */
int policy_check_sense(struct policy *policy, struct error *error);
/* That no path was written as a node sees it, below @mount, which may be empty. Likewise. */
int policy_check_paths(struct policy *policy, const char *mount, struct error *error);
/* That its pools are there, and can take what it sends them. Likewise. */
int policy_check_pools(struct mds *mds, struct policy *policy, struct error *error);

/* Where @pool spills to, or NULL. */
const char *policy_spill_of(const struct policy *policy, const char *pool);
/* How exactly the time of a file's last read has to be known; 0 if no rule looks at it. */
uint64_t policy_grain_of(struct policy *policy);
