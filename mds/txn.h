/*
 * One request's hold on the namespace: its claims, its pinned inodes and its reply. The service
 * makes it, runs the handler, and finishes it; a handler that fails must have changed nothing.
 *
 * The same handlers apply the entries of a client's log. There a claim waits for nothing, and fails
 * with -ENOLCK unless the client owns the inode.
 */
#pragma once

#include "mds/inode.h"
#include "mds/lease.h"

#define TXN_MAX_CLAIMS 4
#define TXN_MAX_PINS 8

struct txn {
	struct mds *mds;
	struct lnet_request *request;
	const Sheen__Context *context;
	struct session *session;      /* NULL for calls outside a session */
	uint64_t position;	      /* what the journal must reach before the reply */
	const Sheen__LogEntry *entry; /* that is being applied, or NULL */

	struct lease *claims[TXN_MAX_CLAIMS];
	size_t claim_count;
	struct inode *pins[TXN_MAX_PINS];
	size_t pin_count;
	bool moving_directory;

	/* The reply: a message of its own, from message_copy; or else these inodes. */
	void *reply;
	struct inode *reported[TXN_MAX_CLAIMS];
	size_t reported_count;
	bool existed;
	Sheen__Grant directory; /* of a lookup */
	/* For the first of the inodes. */
	Sheen__Grant grant;
	uint64_t pending_size;
	Sheen__Time pending_mtime;
};

/* A name, and what txn_claim_names found. */
struct name {
	uint64_t parent;
	ProtobufCBinaryData text;
	struct inode *dir;
	struct inode *child; /* NULL if the name is free */
};

/* Nanoseconds since 1970. */
uint64_t txn_time(const struct txn *txn);

/* Pins until the transaction ends, once its owner's log has landed. -ESTALE if there is no such
 * inode. */
MAY_WAIT int txn_pin(struct txn *txn, uint64_t ino, struct inode **out);
MAY_WAIT int txn_pin_directory(struct txn *txn, uint64_t ino, struct inode **out);
/* Sets *child to NULL if the name is absent. */
MAY_WAIT int txn_pin_child(struct txn *txn, uint64_t dir, ProtobufCBinaryData name,
			   struct inode **child);
/* The directory that @path leads to from @dir. It follows no link, and no "..". */
MAY_WAIT int txn_pin_path(struct txn *txn, uint64_t dir, ProtobufCBinaryData path,
			  struct inode **out);
struct inode *txn_create_inode(struct txn *txn, uint32_t volume, uint32_t mode);

/* Claims one inode, and recalls nothing. -EROFS if it belongs to a snapshot. The second pins it. */
MAY_WAIT int txn_claim_lease(struct txn *txn, uint64_t ino, struct lease **out);
MAY_WAIT int txn_claim(struct txn *txn, uint64_t ino, struct lease **lease, struct inode **inode);
/*
 * Claims one or two names: their directories, with @children what they lead to as well, and @extra
 * unless it is 0. Others' attributes of all these are recalled.
 */
MAY_WAIT int txn_claim_names(struct txn *txn, struct name *names, size_t count, bool children,
			     uint64_t extra);
/* Keeps every directory under its present parent until the claims go. Take it before them. */
MAY_WAIT void txn_freeze_ancestry(struct txn *txn);
/* Fails once the client is evicted. Call it after the last wait, before changing anything. */
int txn_check(const struct txn *txn);

/* Sets the change time, and with @modified the other, saves the inode and reports it. */
void txn_save(struct txn *txn, struct inode *inode, bool modified);
/* Puts the inode in the reply. The client becomes a holder of the first. */
void txn_report(struct txn *txn, struct inode *inode);
void txn_reply(struct txn *txn, const ProtobufCMessage *reply);
/*
 * Adds to a long reply without copying, and returns how many bytes that takes. @one is of the
 * reply's type and has nothing but one message, in a repeated field whose number is below 16.
 */
size_t txn_append_to_reply(struct txn *txn, const ProtobufCMessage *one);
void txn_reply_with_inodes(struct txn *txn, struct inode *const *inodes, size_t count);
/* Makes the reply wait for every change so far. */
void txn_await_journal(struct txn *txn);

/* For the service. */
struct txn txn_begin(struct lnet_request *request, const Sheen__Context *context);
Sheen__InodeReply *txn_build_reply(struct txn *txn);
void txn_add_grants(struct txn *txn, Sheen__InodeReply *reply);
void txn_release(struct txn *txn);
