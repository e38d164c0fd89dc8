/* What is done with secrets, all of it by libcrypto. A secret is SECRET_SIZE random bytes. */
#pragma once

#include <openssl/types.h>
#include <protobuf-c/protobuf-c.h>

#include "common/base.h"

#define SECRET_SIZE 32
#define SECRET_SEALED_SIZE (SECRET_SIZE + 8)
#define SECRET_SHARE_SIZE 32

/* Every use of a secret starts with one of these, so that no result can stand in for another. */
enum secret_use {
	USE_DIALER_PROOF = 'D',
	USE_LISTENER_PROOF = 'L',
	USE_NEW_KEY = 'N',
	USE_TICKET_SECRET = 'S',
	USE_TICKET_SIGNATURE = 'T',
	USE_SEAL = 'W',
};

/* Sets the SECRET_SIZE bytes at @out to the HMAC-SHA256 of the byte @use and @data. */
void secret_derive(const uint8_t *secret, enum secret_use use, const void *data, size_t size,
		   uint8_t *out);

/* Wraps @secret so that only a holder of @under can read it. The result points to @sealed. */
ProtobufCBinaryData secret_seal(const uint8_t *under, const uint8_t *secret,
				uint8_t sealed[SECRET_SEALED_SIZE]);
/* -EBADMSG, and @secret stays as it was, unless that is what secret_seal made. */
int secret_unseal(const uint8_t *under, ProtobufCBinaryData sealed, uint8_t *secret);

/*
 * Two holders of one secret make a new one, by X25519. Each sends the other its share. Whoever
 * records that learns nothing, even with the old secret.
 */
struct exchange {
	EVP_PKEY *own;
	uint8_t share[SECRET_SHARE_SIZE];
};

struct exchange exchange_begin(void);
/* -EBADMSG if the other's @share is none. */
int exchange_finish(const struct exchange *exchange, ProtobufCBinaryData share, const uint8_t *old,
		    uint8_t *secret);
void exchange_cleanup(struct exchange *exchange);
