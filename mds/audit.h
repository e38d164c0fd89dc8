/*
 * The audit log. A handler notes its change without waiting in between, so both land in one batch.
 * The events of a batch share a record, which never goes past a multiple of AUDIT_SPAN in their
 * numbers. So the record of any event is found from the multiple below it.
 */
#pragma once

#include "mds/txn.h"

#define AUDIT_SPAN 256

struct audit *audit_create(void);
/* After the journal has drained. */
void audit_destroy(struct audit *audit);

/* Each is called once its change is made. @to may be NULL. */
void audit_name(struct txn *txn, const char *action, const struct inode *inode,
		const struct name *name, const struct name *to);
/* @inode is NULL for a setting of the whole file system. */
void audit_setting(struct txn *txn, const char *action, const struct inode *inode,
		   const char *format, ...) PRINTF(4, 5);
/* @layout may be NULL. */
void audit_layout(struct txn *txn, const char *action, const struct inode *inode,
		  const Sheen__Layout *layout);

/* What a policy's @rule has done. A purge is noted just before its name goes. */
void audit_purge(struct mds *mds, const char *rule, const struct inode *inode,
		 const Sheen__Link *link);
void audit_move(struct mds *mds, const char *rule, const struct inode *inode,
		const Sheen__Layout *layout);

/* What the schedule of snapshots has done in the volume of @root. */
void audit_schedule(struct mds *mds, const char *action, const struct inode *root,
		    const char *name);

/* The MDS has begun to drain the OST @index, because of its drive. */
void audit_drain(struct mds *mds, uint32_t index, const char *reason);

/* A task: drops the oldest records while the log is over its size. */
MAY_WAIT void audit_trim(struct mds *mds, uint64_t unused);
