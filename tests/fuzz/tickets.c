#include "tests/fuzz/tickets.h"

#include "common/record.h"

#define LIFETIME (3600 * SEC)

uint8_t tickets_issuer[SECRET_SIZE] = "signs tickets";

struct credential tickets_issue(uint64_t client)
{
	struct identity who = { .role = client ? KEY_CLIENT : KEY_MDS,
				.key = client,
				.client = client,
				.expires = clock_wall() + LIFETIME };
	struct credential ticket;

	ticket_issue(&ticket, tickets_issuer, &who);
	return ticket;
}

Sheen__SealedTicket *tickets_seal(uint64_t client)
{
	struct credential ticket = tickets_issue(client);
	Sheen__SealedTicket sealed = SHEEN__SEALED_TICKET__INIT;
	uint8_t secret[SECRET_SEALED_SIZE];

	sealed.name = credential_name(&ticket);
	sealed.secret = secret_seal(world_key()->secret, ticket.secret, secret);
	return message_copy(&sealed.base);
}

int tickets_identify(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret)
{
	return credential_key_id(name) ? credential_identify_key(world_key(), name, who, secret)
				       : ticket_identify(tickets_issuer, name, who, secret);
}
