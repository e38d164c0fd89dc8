#include "lnet/credential.h"

#include <openssl/crypto.h>

#include "common/record.h"

/* A name's first byte says how to read the rest. */
enum name_kind {
	NAME_KEY = 1,	/* the key's id */
	NAME_TICKET = 2 /* a Ticket, and the signature of all before it */
};

void credential_of_key(struct credential *credential, const struct key *key)
{
	*credential = (struct credential){ .name_size = 1 + KEY_ID_SIZE, .name = { NAME_KEY } };
	memcpy(credential->name + 1, key->id, KEY_ID_SIZE);
	memcpy(credential->secret, key->secret, SECRET_SIZE);
}

const uint8_t *credential_key_id(ProtobufCBinaryData name)
{
	return name.len == 1 + KEY_ID_SIZE && name.data[0] == NAME_KEY ? name.data + 1 : NULL;
}

int credential_identify_key(const struct key *key, ProtobufCBinaryData name, struct identity *who,
			    uint8_t *secret)
{
	const uint8_t *id = credential_key_id(name);

	if (!id || memcmp(id, key->id, KEY_ID_SIZE) != 0)
		return -EKEYREJECTED;
	*who = (struct identity){ .role = key->role, .key = key_number(id) };
	memcpy(secret, key->secret, SECRET_SIZE);
	return 0;
}

void ticket_issue(struct credential *ticket, const uint8_t *issuer, const struct identity *who)
{
	Sheen__Ticket body = SHEEN__TICKET__INIT;

	body.role = who->role;
	body.read_only = who->read_only;
	body.root_squash = who->root_squash;
	body.volume = who->volume;
	body.key = who->key;
	body.client = who->client;
	body.expires = who->expires;

	size_t size = 1 + sheen__ticket__get_packed_size(&body);

	assert(size + SECRET_SIZE <= CREDENTIAL_MAX_NAME);
	*ticket = (struct credential){ .client = who->client,
				       .name_size = size + SECRET_SIZE,
				       .name = { NAME_TICKET } };
	sheen__ticket__pack(&body, ticket->name + 1);
	secret_derive(issuer, USE_TICKET_SIGNATURE, ticket->name, size, ticket->name + size);
	secret_derive(issuer, USE_TICKET_SECRET, ticket->name, size, ticket->secret);
}

int ticket_identify(const uint8_t *issuer, ProtobufCBinaryData name, struct identity *who,
		    uint8_t *secret)
{
	uint8_t signature[SECRET_SIZE];

	if (name.len <= SECRET_SIZE || name.len > CREDENTIAL_MAX_NAME ||
	    name.data[0] != NAME_TICKET)
		return -EKEYREJECTED;

	size_t size = name.len - SECRET_SIZE;

	secret_derive(issuer, USE_TICKET_SIGNATURE, name.data, size, signature);
	if (CRYPTO_memcmp(signature, name.data + size, SECRET_SIZE))
		return -EKEYREJECTED;

	SCOPED(message) Sheen__Ticket *body = sheen__ticket__unpack(NULL, size - 1, name.data + 1);

	if (!body || body->role > KEY_MDS)
		return -EKEYREJECTED;
	*who = (struct identity){ .role = (enum key_role)body->role,
				  .read_only = body->read_only,
				  .root_squash = body->root_squash,
				  .volume = body->volume,
				  .key = body->key,
				  .by_ticket = true,
				  .client = body->client,
				  .expires = body->expires };
	secret_derive(issuer, USE_TICKET_SECRET, name.data, size, secret);
	return 0;
}

int ticket_receive(struct credential *ticket, const struct key *key, uint64_t client,
		   const Sheen__SealedTicket *sealed)
{
	if (!sealed || !sealed->name.len || sealed->name.len > CREDENTIAL_MAX_NAME ||
	    secret_unseal(key->secret, sealed->secret, ticket->secret))
		return -EBADMSG;
	ticket->client = client;
	ticket->name_size = sealed->name.len;
	memcpy(ticket->name, sealed->name.data, sealed->name.len);
	return 0;
}
