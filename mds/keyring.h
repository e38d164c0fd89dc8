/*
 * The keys that the MDS accepts, and the secret with which it signs tickets. All are KeyRecords in
 * the store, and in memory. A revoked key loses its secret but keeps its record, so that its holder
 * can be told why it is refused.
 */
#pragma once

#include "mds/mds.h"

/* The record of this number is no key: it holds the issuer's secret. */
#define KEYRING_ISSUER 0
#define KEYRING_MAX_KEYS 65536
#define KEYRING_MAX_NAME 64

struct known_key {
	struct tree_node node; /* its number */
	Sheen__KeyRecord *record;
	uint64_t position; /* of its last change in the journal */
};

MAY_WAIT int keyring_load(struct mds *mds);
void keyring_free(struct mds *mds);

/* Each gives NULL if there is none. Revoked keys are among them. */
struct known_key *keyring_find(struct mds *mds, uint64_t number);
struct known_key *keyring_after(struct mds *mds, uint64_t number);
/* The secret of a key, or NULL if it is revoked or unknown. It lasts until the caller waits. */
const uint8_t *keyring_secret(struct mds *mds, uint64_t number);

/* The record that a new key gets, for message_free. */
Sheen__KeyRecord *keyring_new_record(const struct key *key, const Sheen__Rights *rights,
				     const char *name);
/* The number must be free. -EDQUOT if there are too many keys. */
int keyring_add(struct mds *mds, const struct key *key, const Sheen__Rights *rights,
		const char *name);
/* Leaves its sessions and connections to the caller. */
void keyring_revoke(struct mds *mds, struct known_key *key);
/* The revoked keys whose tickets may not all have expired. The caller frees the numbers. */
uint64_t *keyring_list_revoked(struct mds *mds, size_t *count);

/* For lnet_config. */
int keyring_identify(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret);

/* The issuer's secret, for an OST that holds the key @number. That must not be revoked. */
ProtobufCBinaryData keyring_seal_issuer(struct mds *mds, uint64_t number,
					uint8_t sealed[SECRET_SEALED_SIZE]);
/* A fresh ticket for @client, for message_free. The key of @holder must not be revoked. */
Sheen__SealedTicket *keyring_issue(struct mds *mds, const struct identity *holder, uint64_t client);
