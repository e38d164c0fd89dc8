/*
 * Group commit. A change goes into the open batch at once and is seen by journal_get; one fiber
 * commits batch after batch. What a fiber changes without waiting in between lands in one batch,
 * and so is atomic. Batches are numbered, and nobody outside may be shown an effect until
 * journal_wait has returned for its position.
 *
 * If a commit fails, memory is ahead of the disk and the process ends.
 */
#pragma once

#include "common/drive.h"
#include "common/fiber.h"
#include "common/record.h"
#include "common/tree.h"
#include "mds/keys.h"
#include "mds/store/store.h"

struct journal {
	struct store *store;
	struct tree pending; /* changes that are not yet durable, by the hash of their key */
	struct list open;
	size_t open_count;
	uint64_t serial, sealed, durable;
	uint64_t not_before; /* no batch is committed before this clock_now time */
	bool committing, renewing;
	struct waitq committed;
	struct drive_counts drive;
};

void journal_init(struct journal *journal, struct store *store);
/* Waits until all is durable. */
MAY_WAIT void journal_drain(struct journal *journal);

void journal_put(struct journal *journal, struct record_key key, ProtobufCMessage *record);
/*
 * The same for a record that may change again before its batch is sealed, and is packed only then.
 * It must last until the batch is durable, or until its key is next put or deleted.
 */
void journal_put_live(struct journal *journal, struct record_key key, ProtobufCMessage *record);
/* Takes over what record_pack gave. */
void journal_put_packed(struct journal *journal, struct record_key key, void *value, size_t size);
void journal_put_mark(struct journal *journal, struct record_key key);
void journal_delete(struct journal *journal, struct record_key key);

/* Has a batch committed soon, even an empty one. */
void journal_renew(struct journal *journal);

/* The batch that holds the latest change. */
uint64_t journal_position(const struct journal *journal);
/* It also waits while the store's tenure has lapsed, since another MDS may have it. */
MAY_WAIT void journal_wait(struct journal *journal, uint64_t position);

/* Sets the message pointer at @out. -ENOENT if absent; -EIO, logged, if unreadable. */
MAY_WAIT int journal_get(struct journal *journal, struct record_key key,
			 const ProtobufCMessageDescriptor *type, void *out);

struct row {
	struct slice key;
	void *record; /* set it to NULL to keep it */
};

struct rows {
	struct row *at;
	size_t count;
};

/* Reads up to @limit durable records from @from on, as long as its inode and tag last. */
MAY_WAIT int journal_scan(struct journal *journal, struct record_key from,
			  const ProtobufCMessageDescriptor *type, size_t limit, struct rows *rows);
/* Moves a row to the end of @rows, which nothing but this call has added to. */
void rows_take(struct rows *rows, struct row *row);
void rows_cleanup(struct rows *rows);
