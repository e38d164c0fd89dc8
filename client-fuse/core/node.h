/*
 * The inodes that this client knows. A node lives while it has references, and then for as long
 * as idle.h says. When it goes, the MDS is told that the client no longer holds it.
 */
#pragma once

#include "client-fuse/core/directory.h"
#include "client-fuse/core/usage.h"

struct chunk;

struct node {
	struct tree_node node; /* ino */
	struct core *core;
	unsigned references;
	uint64_t lookups, looked_up_at;
	uint64_t found_in; /* where the user last found this directory */
	char *found_as;
	unsigned opens, write_opens;
	/* The newest seen, or NULL. It may be replaced at any wait. */
	Sheen__Inode *record;
	struct waitq changed; /* a pin went, or a chunk arrived or was written */

	uint64_t named_until;	   /* the user may keep a name of it */
	uint64_t introduced_until; /* and attributes that came with a name */
	uint64_t newborn_until;	   /* it may yet apply those that came with the creation */

	/* The size that the user should have, and the last that was less than the one before it. */
	uint64_t user_size, shrunk_size, shrunk_until;

	/* places.c: the parent, or 0, and the sum of the name */
	struct tree_node place;

	/* idle.c */
	struct list in_idle;
	bool idle, handing_over;

	/* lease.c */
	bool held;	    /* the MDS surely knows that this client has it */
	bool registered;    /* the MDS may think so, and is to be told when it no longer does */
	bool owned;	    /* it may be changed through the log */
	struct node *cover; /* the directory whose lease covers it, with a reference */
	struct list in_cover;
	bool was_covered, foraged_around;
	bool attributes; /* the record is current */
	bool unlinked, expiring;
	uint64_t sequence, recalled; /* of the latest grant and recall */
	struct ranges readable, writable;
	struct ranges recalled_readable, recalled_writable; /* still to be flushed and dropped */
	uint64_t write_epoch, write_grant;
	struct list pins;
	uint64_t pins_taken;
	bool recalling;
	bool user_cached; /* the core's user may have its bytes */
	bool user_read;	  /* and has fetched some since it last wrote through its cache */

	/* directory.c */
	struct directory directory;
	struct list names; /* that lead to it */

	/* log.c: the last entry that touches it, and the last that sets its modification time */
	uint64_t logged, logged_mtime;

	/* unborn.c: the entry that creates it, and where its start is to lie */
	uint64_t born, first_unit;
	uint32_t first_target;

	/* access.c */
	uint64_t read_at;

	/* uses.c */
	uint64_t used_at;
	bool unreported;

	/* file.c */
	uint64_t bytes_streamed;

	/* cache.c */
	struct tree views;

	/* write.c and flush.c */
	struct mutex resizing;	 /* appends and truncations take turns */
	struct list write_backs; /* of stores, while they are under way */
	bool truncating;
	struct list dirty;  /* chunks, oldest first */
	struct chunk *tail; /* the newest, while it may still grow */
	uint64_t writes, committed_writes;
	uint64_t written_size; /* these two hold while there are uncommitted writes */
	Sheen__Time written_at;
	struct list in_uncommitted;
	uint64_t flush_due, uncommitted_since;
	bool flushing;
	bool closing; /* a descriptor was closed and nothing has been written since */
	struct mutex committing;
	int error; /* the latest lost write's */
	uint64_t errors, errors_reported;
	/* Until a loss has been reported the node is kept, and the file does not grow past it. */
	struct list in_losses;
	uint64_t lost_from;

	struct usage usage;

	/* rows.c and spread.c */
	struct list gathering_rows, troubled; /* of bundles */
	bool recovering;
	bool diverged; /* a write has failed that some copies may have, and the MDS is to hear of it
			*/
	struct ranges coding;	       /* rows that are on their way */
	struct ranges coded, overlaid; /* what has yet to be committed of the record's two sets */
};

/* Both take a reference. The first makes the node if need be; the second needs a record. */
struct node *node_get(struct core *core, uint64_t ino);
int node_get_known(struct core *core, uint64_t ino, struct node **out);
struct node *node_ref(struct node *node);
void node_put(struct node *node);
void node_cleanup(struct node **node);

/* Releases and frees a node that nobody else refers to. */
void node_discard(struct node *node);
/* These take none. */
struct node *node_find(struct core *core, uint64_t ino);
struct node *node_after(struct core *core, uint64_t ino);

/* A call that an InodeReply answers. Its inodes and its grant are taken in. */
struct node_call {
	enum opcode opcode;
	void *request;
	unsigned flags;		       /* of session_call */
	struct attributes *attributes; /* if not NULL, gets the first inode's */
	bool counts_lookup;	       /* of the first inode */
	bool existed;		       /* from the reply */
	/* Of a lookup: the parent, whether the answer is leased, and the child with a reference. */
	struct node *dir;
	bool named;
	struct node *found;
};
MAY_WAIT int node_call(struct core *core, const struct caller *caller, struct node_call *call);

/* Takes in the inode of an entry whose page is leased. Gives it, with a reference, or NULL. */
struct node *node_take_listed(struct node *dir, Sheen__DirectoryEntry *entry);
/* For one whose page is not. */
void node_decline_listed(struct node *dir, const Sheen__DirectoryEntry *entry);

/* As this client knows it. */
void node_describe(struct node *node, struct attributes *out);
void node_count_lookup(struct node *node);
/* From the cache if the lease allows, and otherwise from the MDS. */
MAY_WAIT int node_getattr(struct node *node, const struct caller *caller, struct attributes *out);
/* What is known without asking: the record's, or more if this client wrote past it. */
uint64_t node_size(const struct node *node);

/* Whether the MDS would ask this client before destroying the inode. */
static inline bool node_is_held(const struct node *node)
{
	return node->held || node->cover;
}

static inline bool node_is_uncommitted(const struct node *node)
{
	return node->writes != node->committed_writes;
}

/* The last name is gone: lets the MDS destroy the inode once it is not in use here. */
void node_mark_unlinked(struct node *node);
void node_closed(struct node *node);

/* A restarted MDS numbers from the start. */
void node_restart_sequences(struct core *core);
void node_free_all(struct core *core);
