/*
 * What a dialer proves: a key or a ticket. Either is a public name and a secret.
 *
 * A key's name is its id, which means something only to whoever has that key. A ticket's name says
 * who its holder is, and is signed; its secret is derived from the name. So whoever has the
 * issuer's secret can check any ticket, and keeps no list of them.
 */
#pragma once

#include "lnet/key.h"
#include "proto/lnet.pb-c.h"

#define CREDENTIAL_MAX_NAME 128

/* Who is at the other end of a connection. */
struct identity {
	enum key_role role;
	bool read_only, root_squash;
	uint32_t volume;
	uint64_t key; /* its key_number */
	/* Of a ticket. */
	bool by_ticket;
	uint64_t client;
	uint64_t expires; /* by the issuer's clock_wall() */
};

struct credential {
	uint64_t client; /* whose ticket it is, or 0 */
	size_t name_size;
	uint8_t name[CREDENTIAL_MAX_NAME];
	uint8_t secret[SECRET_SIZE];
};

static inline ProtobufCBinaryData credential_name(const struct credential *credential)
{
	return (ProtobufCBinaryData){ credential->name_size, (uint8_t *)credential->name };
}

void credential_of_key(struct credential *credential, const struct key *key);
/* The id inside a key's @name, or NULL if it is not one. */
const uint8_t *credential_key_id(ProtobufCBinaryData name);
/* As lnet_config's `identify`, for an endpoint that knows just @key. */
int credential_identify_key(const struct key *key, ProtobufCBinaryData name, struct identity *who,
			    uint8_t *secret);

void ticket_issue(struct credential *ticket, const uint8_t *issuer, const struct identity *who);
/*
 * -EKEYREJECTED unless @name is a ticket that was signed with @issuer, of which nothing is parsed
 * until then. Expiry is the caller's to check.
 */
int ticket_identify(const uint8_t *issuer, ProtobufCBinaryData name, struct identity *who,
		    uint8_t *secret);
/* Takes a ticket that came sealed under @key. -EBADMSG leaves @ticket as it was. */
int ticket_receive(struct credential *ticket, const struct key *key, uint64_t client,
		   const Sheen__SealedTicket *sealed);
