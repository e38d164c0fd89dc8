/*
 * An OST's copy-on-write extent store; store.c says how it works. It belongs to the loop that
 * opened it. Pieces and bulk data are as in proto/oss.proto, and are checked here, so they may
 * come straight from a peer: what is malformed gives -EINVAL and changes nothing.
 *
 * After a failed write, flush or commit the store is out of service, and every call gives -EIO.
 */
#pragma once

#include "common/drive.h"
#include "proto/check.pb-c.h"
#include "proto/label.pb-c.h"
#include "proto/oss.pb-c.h"

#define STORE_BLOCK ((uint64_t)4096)

struct store;

struct store_config {
	const char *dir;
	const Sheen__TargetLabel *label;
	size_t cache_size;
	/* Optional: space was freed, or the store has failed. Must not wait. */
	void (*changed)(void *owner);
	void *owner;
};

MAY_WAIT int store_open(struct store **out, const struct store_config *config, struct error *error);
/* Makes long cuts, clones and trims give up with -ECANCELED, from now on. */
void store_interrupt(struct store *store);
/* No call may be running. */
MAY_WAIT void store_close(struct store *store);

bool store_has_failed(const struct store *store);
/* Whether its file system refuses O_DIRECT. */
bool store_is_buffered(const struct store *store);
void store_space(struct store *store, Sheen__Space *space);
const struct drive_counts *store_drive_counts(const struct store *store);

/* Notes the most that @client may be granted; 0 forgets it. Durable with the next write to begin.
 */
void store_promise(struct store *store, uint64_t client, uint64_t bytes);
/* Makes them durable now. */
MAY_WAIT int store_keep_promises(struct store *store, struct error *error);
/* @visit runs on a helper thread, as for kv_scan. */
typedef void store_promise_visit(void *arg, uint64_t client, uint64_t bytes);
MAY_WAIT int store_list_promises(struct store *store, store_promise_visit *visit, void *arg);
/* Preallocates, if need be and it can, for grants of @bytes in all. Returns how much may be
 * granted. */
MAY_WAIT uint64_t store_back(struct store *store, uint64_t bytes);

/* How much of the last space a write may use, from the least. */
enum store_right {
	STORE_ORDINARY,
	STORE_MAPPED,
	STORE_GRANTED,
};

struct store_write {
	Sheen__WritePiece *const *pieces;
	size_t count;
	/* Aligned to STORE_BLOCK, with room up to the next multiple. Its padding is zeroed. */
	uint8_t *bulk;
	size_t bulk_size;
	uint64_t keep; /* -ENOSPC unless so many bytes would still be available */
	enum store_right right;
};

/* Returns once all of it is durable. -ENOSPC and -EBADMSG apply none of it. -EUCLEAN means that
 * damage in the index kept out some. */
MAY_WAIT int store_write(struct store *store, const struct store_write *write, struct error *error);

/* Checks the pieces, and gives the size of the bulk data that answers them. */
int store_read_size(Sheen__ReadPiece *const *pieces, size_t count, size_t *size,
		    struct error *error);
/*
 * Reads pieces that passed store_read_size into @bulk, which is as for a write. A damaged piece
 * comes back as zeros with no checksums. On success the caller frees @reply by store_reply_cleanup.
 */
MAY_WAIT int store_read(struct store *store, Sheen__ReadPiece *const *pieces, size_t count,
			uint8_t *bulk, Sheen__ReadReply *reply, struct error *error);
void store_reply_cleanup(Sheen__ReadReply *reply);

/*
 * Returns once the cuts and clones are durable, and what they freed is free. One that fails may
 * have been made in part, and is finished by repeating it. A destroy with no version removes every
 * version.
 */
MAY_WAIT int store_cut(struct store *store, Sheen__CutPiece *const *pieces, size_t count,
		       struct error *error);

/* Sets the count and the stamp of the object that @usage names. */
MAY_WAIT int store_count(struct store *store, Sheen__ObjectUsage *usage, struct error *error);
/* Fills in @reply, which is blank. It looks at a bounded number of records. */
MAY_WAIT int store_seek(struct store *store, const Sheen__Seek *seek, Sheen__SeekReply *reply,
			struct error *error);

/* -EUCLEAN if the index is damaged there. The caller frees *reply with message_free. */
MAY_WAIT int store_map(struct store *store, const Sheen__Map *map, Sheen__MapReply **reply,
		       struct error *error);

/* These answer the calls of proto/check.proto. The caller frees *reply with message_free. */
MAY_WAIT int store_list(struct store *store, const Sheen__ListObjects *in,
			Sheen__ListObjectsReply **reply, struct error *error);
MAY_WAIT int store_verify(struct store *store, const Sheen__Verify *in, Sheen__VerifyReply **reply,
			  struct error *error);

/* Forgets the objects destroyed before @before, a clock_wall time, but no copy before its source.
 */
MAY_WAIT int store_trim(struct store *store, uint64_t before);
