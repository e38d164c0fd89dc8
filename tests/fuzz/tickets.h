/* Tickets, for the peers that stand around a fuzzed service. */
#pragma once

#include "tests/fuzz/world.h"

/* The secret that signs them. A target that has a real MDS puts that one's here. */
extern uint8_t tickets_issuer[SECRET_SIZE];

/* It lasts for an hour. Client 0 is the MDS. */
struct credential tickets_issue(uint64_t client);
/* As the MDS sends it to a holder of world_key, for message_free. */
Sheen__SealedTicket *tickets_seal(uint64_t client);
/* For lnet_config: takes those tickets, and world_key. */
int tickets_identify(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret);
