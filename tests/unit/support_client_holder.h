/* Callers that keep none of a mount's rules. */
#pragma once

#include "common/record.h"
#include "tests/unit/support_client.h"

/* The holder of a key, with lines to the MDS and to one OST. */
struct holder {
	const struct site *site;
	struct key key;
	struct lnet *net;
	struct lnet_peer *mds, *ost;
	Sheen__Context context;
	Sheen__Address address;
	uint8_t fs_uuid[16];
	struct credential ticket;
	uint64_t root;
};

struct holder *holder_of(const struct site *site, const struct key *key);
MAY_WAIT void holder_cleanup(struct holder **holder);
MAY_WAIT int holder_ask(struct holder *holder, struct lnet_peer *peer, enum opcode opcode,
			void *request, void *reply);
/* A call with nothing in it but its context. */
MAY_WAIT int holder_ask_blank(struct holder *holder, struct lnet_peer *peer, enum opcode opcode);
MAY_WAIT int holder_ask_space(struct holder *holder);
/* Makes the next call to the OST on a new connection, with that credential. */
MAY_WAIT void holder_dial_ost(struct holder *holder, const struct credential *credential);
/* Every holder mounts under one name, and as one instance. */
MAY_WAIT void holder_join(struct holder *holder);
/* Of a new key. One that can mount has. */
MAY_WAIT struct holder *new_holder(const struct site *site, struct identity who);
MAY_WAIT struct holder *new_client(const struct site *site);
MAY_WAIT int holder_create(struct holder *holder, uint64_t parent, const char *name, uint32_t mode,
			   Sheen__InodeReply **reply);
MAY_WAIT uint64_t holder_make(struct holder *holder, uint64_t parent, const char *name,
			      uint32_t mode);
MAY_WAIT int holder_acquire(struct holder *holder, uint64_t ino, bool write);
