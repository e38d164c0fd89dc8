/* What the files of this folder share. */
#pragma once

#include "mds/check/check.h"
#include "mds/policy/policy.h"
#include "mds/policy/rules.h"

#define POLICY_TICK (100 * MSEC)
/* Runs that administrators have asked for. One more takes the place of the idlest. */
#define POLICY_MAX_RUNS 4

struct scan {
	struct check check;
	struct walk walk;
};

struct run {
	uint64_t id, asked_at;
	struct policy *policy;
	struct scan scan;
	size_t taken; /* of the scan's page */
	bool busy, relieving;
};

struct policies {
	struct policy *current; /* or NULL */
	uint64_t grain;

	/* act.c */
	unsigned working;
	struct mutex line;
	struct waitq turn;

	/* due.c */
	struct tree queued, by_due;
	size_t queue_size;
	uint64_t
		unloaded_from; /* the first inode that may be queued in the store alone, or NEVER */

	/* scan.c */
	uint64_t position, scanned_at; /* as in a PolicyProgress */
	uint64_t scan_began, scan_took, sequence_seen;
	bool surveyed; /* a scan of this policy has ended since the MDS started */
	bool hurried;
	bool progressed; /* since it was stored */

	struct run *runs[POLICY_MAX_RUNS];
};

/* ---- policy.c */

/* Takes NULL for none. The change is made in the open batch. */
void policy_install(struct mds *mds, struct policy *policy);
/* For message_free. */
Sheen__PolicyProgress *policy_progress(const struct mds *mds);
void policy_save_progress(struct mds *mds);
/* A task's pause, which lasts for as long as there are no rules. Tells whether to go on. */
MAY_WAIT bool policy_pause(struct mds *mds);
/* Whether work on its word may go on. */
bool policy_holds(const struct mds *mds, const struct policy *policy);

/* ---- judge.c */

/* A copy of a file's inode, and the path of each of its links. Starts zeroed. */
struct subject {
	Sheen__Inode *record;
	char **paths; /* once they are needed */
};

/* -ENOENT unless it is a regular file with a name. It leaves the cache of inodes alone. */
MAY_WAIT int subject_read(struct subject *subject, struct mds *mds, uint64_t ino);
void subject_cleanup(struct subject *subject);

/* From when the rule holds of the file, but for its names and its pool's fullness; or NEVER. */
uint64_t judge_due(const struct policy *policy, const struct rule *rule,
		   const Sheen__Inode *record);
/* The first of the links from @from on to which the rule applies, or their count. Needs the paths.
 */
size_t judge_link(const struct rule *rule, const struct subject *subject, size_t from);
/* Whether the rule is to be carried out now, but for its pool's fullness. */
MAY_WAIT bool judge_rule(struct mds *mds, struct policy *policy, const struct rule *rule,
			 struct subject *subject);
/* The first rule that is, or NULL. Those that go by fullness only get the file on their lists. */
MAY_WAIT struct rule *judge_file(struct mds *mds, struct policy *policy, struct subject *subject);
/* The layout that a rule wishes for, for message_free. */
Sheen__Layout *judge_destination(const struct rule *rule, const Sheen__Inode *record);
/* What the file takes in @pool, with its protection. */
uint64_t judge_bytes_in(const Sheen__Inode *record, const char *pool);
/* Notes in the record that the rule has just moved it. */
void judge_note_move(const struct policy *policy, const struct rule *rule, Sheen__Inode *record);

/* ---- act.c */

/*
 * Waits its turn, judges the file again, and does what the rule says. It adds a deed to @report
 * unless that is NULL. -EBUSY if the file is in use, and -ESTALE if the rule no longer applies.
 */
MAY_WAIT int act_on(struct mds *mds, struct policy *policy, struct rule *rule, uint64_t ino,
		    Sheen__RunPolicyReply *report);

/* ---- purge.c */

/* When the policy has watched reads for long enough to purge; 0 if it has, or never purges. */
uint64_t purge_begins(struct policy *policy);
/* Removes the names to which the rule applies. -EAGAIN while no purge can be trusted. */
MAY_WAIT int purge_file(struct mds *mds, struct policy *policy, const struct rule *rule,
			struct subject *subject);

/* ---- uses.c */

/* Asks the file's writers, or all its holders. -EBUSY if one is writing it, or using it. */
MAY_WAIT int uses_ask(struct mds *mds, uint64_t ino, bool writers_only);

/* ---- due.c */

MAY_WAIT void due_run(struct mds *mds, uint64_t unused);
/* For a file that a scan could not see to: it is tried again, at growing intervals. */
void due_retry(struct mds *mds, uint64_t ino);
void due_free(struct policies *policies);

/* ---- scan.c */

MAY_WAIT void scan_run(struct mds *mds, uint64_t unused);
/* Has the next scan begin early, unless the last has only just ended. */
void scan_hurry(struct mds *mds);
/* It takes a reference. For run_free. */
struct run *run_new(struct mds *mds, struct policy *policy);
/* Tells whether there is more. */
MAY_WAIT bool run_step(struct mds *mds, struct run *run, Sheen__RunPolicyReply *report);
void run_free(struct run *run);

/* ---- pressure.c */

MAY_WAIT void pressure_run(struct mds *mds, uint64_t unused);
/* Puts a file on the rule's list, if it is among the coldest. */
void pressure_offer(struct rule *rule, const Sheen__Inode *record);
/* Whether @bytes more would make @pool full for some rule. */
bool pressure_would_rise(struct mds *mds, struct policy *policy, const char *pool, uint64_t bytes);
void pressure_measure(struct mds *mds, struct policy *policy);
/* Takes a few of the coldest files from each pool that is too full. Tells whether there were any.
 */
MAY_WAIT bool pressure_relieve(struct mds *mds, struct policy *policy,
			       Sheen__RunPolicyReply *report);
