/*
 * Leases: who may cache what of an inode. They live in memory, and clients claim them again after
 * a restart.
 *
 * A holder is a client that knows an inode; an inode outlives its last name until it has none. A
 * holder may also cache the attributes, read ranges and write ranges. Nobody caches attributes
 * while another client may write, and nobody reads or writes where another may write.
 *
 * A holder of a directory may cache its names. Before a name changes it is told which, and keeps
 * the rest. Its lease may also cover children that have one link and no writer, of which the MDS
 * keeps no note: before such a child changes, the directory's holders are asked whether they have
 * it, and those that do become its ordinary holders.
 *
 * Whoever makes a directory owns it and all that it makes there, and changes these through its
 * log. The first use by another client, or any claim, ends that once the log has landed. A client
 * that alone keeps changing a directory may come to own it, and then those of its files that nobody
 * else holds. Ownership is given only while no other handler is using the inode or waiting for it,
 * so taking it back needs no claim.
 *
 * A claim is a handler's own exclusive lease. Recalls and grants of ranges are made under it, and
 * nobody else is granted attributes while it lasts. Handlers claim in the order of inode numbers.
 * What a client calls to answer a recall takes no claim.
 *
 * Grants and recalls are numbered from one sequence, and a client ignores a grant that is older
 * than a recall it has seen. So the MDS may think that a client holds more than it does, never
 * less.
 */
#pragma once

#include "common/ranges.h"
#include "mds/session.h"

struct inode;

struct lease {
	struct tree_node node; /* ino */
	unsigned references;   /* holders, claims, cuts and waiters */
	struct mutex claim;
	struct list holders, cachers, writers, coverers;
	struct holder *owner;
	unsigned disowning;	/* handlers that wait for an owner's log */
	bool uncovered;		/* no directory lease covers it */
	uint64_t recalled_at;	/* when attributes were last recalled */
	unsigned recall_streak; /* and how often before, with no pause */
	uint64_t last_changer;
	uint64_t changes_in_a_row;	   /* by that one */
	uint64_t ownable_at, owning_pause; /* the pause doubles while others keep taking it back */
	uint64_t collided_at;		   /* when ranges last collided */
	bool contended;
	bool orphan;
	uint64_t truncations;
	bool tended;	       /* mds/upkeep/ is mending or migrating it */
	bool mending;	       /* and needs it to keep its objects, */
	unsigned interrupting; /* for which so many cannot wait */
	/* Evicted writers. Until the file is settled its objects may run past its size. */
	uint64_t *dead_writers;
	size_t dead_count;
	unsigned cuts;	    /* that OSTs have yet to make */
	uint64_t cloned_at; /* if no write has been granted since */
	bool cloning;	    /* one of them makes its objects */
	struct waitq cut_made;
};

struct holder {
	struct tree_node node; /* ino, client */
	struct list in_lease, in_session;
	struct list as_cacher;	/* linked while it may cache the attributes, or names */
	struct list as_coverer; /* linked once its lease on a directory has covered a child */
	struct list as_writer;	/* linked while it has a writer record */
	struct lease *lease;
	struct session *session;
	struct ranges readable, writable; /* the first includes the second */
	uint64_t sequence;		  /* of its latest grant */
	bool names;
};

/* ---- The table: mds/lease.c */

MAY_WAIT int lease_load(struct mds *mds);
void lease_wake_all(struct mds *mds);
void lease_free_all(struct mds *mds);

struct lease *lease_find(struct mds *mds, uint64_t ino);
/* Made if need be. When the last reference to an orphan's lease goes, the orphan is destroyed. */
struct lease *lease_get(struct mds *mds, uint64_t ino);
void lease_put(struct mds *mds, struct lease *lease);

struct holder *lease_find_holder(struct mds *mds, uint64_t ino, const struct session *session);
/* Made if need be. The session must not have ended. */
struct holder *lease_hold(struct mds *mds, uint64_t ino, struct session *session);
/* Adds or removes the holder's writer record, in the open batch. */
void lease_set_writer(struct mds *mds, struct holder *holder, bool writer);
void lease_set_cacher(struct holder *holder);
void lease_set_coverer(struct holder *holder);
/* Takes NULL for nobody. */
void lease_set_owner(struct lease *lease, struct holder *owner);
/* Has the file settled, as if a writer had been evicted. */
void lease_unsettle(struct mds *mds, struct lease *lease);
void lease_release(struct mds *mds, struct holder *holder);
void lease_drop_session(struct mds *mds, struct session *session, bool evicted);
/* Gives the client what it says it held before the restart. */
int lease_reclaim(struct mds *mds, struct session *session, const Sheen__Holding *holding);

/* ---- Claims, recalls and grants: mds/recall.c. The calls that wait fail only on stopping. */

MAY_WAIT struct lease *lease_claim(struct mds *mds, uint64_t ino);
void lease_unclaim(struct mds *mds, struct lease *lease);

/* These need the claim, and spare what @asker holds. */
MAY_WAIT int lease_recall_attributes(struct mds *mds, struct lease *lease, struct session *asker);
/* The same, and says what is about to change. */
struct impending {
	ProtobufCBinaryData *names; /* of a directory */
	size_t name_count;
	bool only_adding, new_owner; /* as in a Recall */
};
MAY_WAIT int lease_recall_for(struct mds *mds, struct lease *lease, struct session *asker,
			      struct impending change);
MAY_WAIT int lease_recall_writers(struct mds *mds, struct lease *lease, struct session *asker);
/* Takes all from every holder, and has kernels look at its owner again. */
MAY_WAIT int lease_recall_all(struct mds *mds, struct lease *lease);
/* Adds the recall of every holder's ranges to a group with no limit. */
void lease_start_recalling_ranges(struct mds *mds, struct group *group, struct lease *lease);
/* Takes the range from others, and waits until the file is settled and cut. */
MAY_WAIT int lease_make_way(struct mds *mds, struct lease *lease, struct session *asker,
			    struct range range, bool write);

/* Grants @range, for which way has been made, and as much around it as nobody else wants. */
void lease_grant_range(struct mds *mds, struct holder *holder, struct range range, bool write,
		       Sheen__Grant *grant);
/* Numbers the grant, and adds the attributes if it can. @claimed: the caller has the claim. */
void lease_grant(struct mds *mds, struct holder *holder, bool claimed, Sheen__Grant *grant);

/* Whether clients keep changing it, so that a lease on its attributes, or names, would not last. */
bool lease_was_just_recalled(const struct lease *lease);
bool lease_is_fought_over(const struct lease *lease);

/* Asks the other writers for the size and time that they have yet to commit. Needs no claim. */
MAY_WAIT int lease_glimpse(struct mds *mds, uint64_t ino, struct session *asker, uint64_t *size,
			   Sheen__Time *mtime);
MAY_WAIT int lease_await_cuts(struct mds *mds, uint64_t ino);

/* Tasks for mds_spawn: settle a file; tell an orphan's holders that it has lost its last name. */
MAY_WAIT void lease_settle(struct mds *mds, uint64_t ino);
MAY_WAIT void lease_announce_orphan(struct mds *mds, uint64_t ino);
/* Starts settling every file that needs it. */
void lease_settle_all(struct mds *mds);

/* ---- Directory leases and ownership: mds/lease_names.c */

/* Grants the directory's names as they are now, unless they may be about to change. */
bool lease_grant_names(struct mds *mds, uint64_t dir, struct session *session, Sheen__Grant *grant);
/* Has the names that were just granted cover @child too, if they can. */
bool lease_cover(struct mds *mds, uint64_t dir, struct session *session, const Sheen__Inode *child);
/* Makes ordinary holders of those whose directory lease covers the inode. Needs the claim. */
MAY_WAIT int lease_uncover(struct mds *mds, struct lease *lease);

/* For an inode that was just made. */
void lease_grant_ownership(struct holder *holder, bool directory);
/* Has the owner of @dir own @child too, if it can. The caller has pinned that once. */
bool lease_own_child(struct mds *mds, uint64_t dir, struct session *session,
		     const struct inode *child, Sheen__Grant *grant);
/* Takes a directory from all others for @session, if that is worth it. Needs its claim. */
MAY_WAIT bool lease_take_over(struct mds *mds, struct lease *lease, const struct inode *dir,
			      struct session *session);
bool lease_is_owned_by(struct mds *mds, uint64_t ino, const struct session *session);
/* Ends the ownership of anybody but @spared, which may be NULL. */
MAY_WAIT int lease_disown(struct mds *mds, uint64_t ino, const struct session *spared);
/* Has one owner, or every one, send what it has logged so far. */
MAY_WAIT int lease_collect_log(struct mds *mds, struct session *owner);
MAY_WAIT int lease_collect_logs(struct mds *mds);
