#include "lnet/secret.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "common/log.h"

static _Noreturn void lacks(const char *algorithm)
{
	log_fatal("libcrypto cannot compute %s; check OpenSSL's configuration", algorithm);
}

void secret_derive(const uint8_t *secret, enum secret_use use, const void *data, size_t size,
		   uint8_t *out)
{
	SCOPED(heap) uint8_t *input = xmalloc(1 + size);

	input[0] = (uint8_t)use;
	memcpy(input + 1, data, size);
	if (!HMAC(EVP_sha256(), secret, SECRET_SIZE, input, 1 + size, out, NULL))
		lacks("HMAC-SHA256");
	explicit_bzero(input, 1 + size);
}

/* The AES key wrap of RFC 3394, either way. */
static bool wrap(const uint8_t *under, bool sealing, const uint8_t *in, uint8_t *out)
{
	EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
	uint8_t key[SECRET_SIZE];
	int size;

	secret_derive(under, USE_SEAL, "", 0, key);
	if (!context || !EVP_CipherInit_ex(context, EVP_aes_256_wrap(), NULL, key, NULL, sealing))
		lacks("the AES key wrap");

	bool done = EVP_CipherUpdate(context, out, &size, in,
				     sealing ? SECRET_SIZE : SECRET_SEALED_SIZE) > 0 &&
		    size == (sealing ? SECRET_SEALED_SIZE : SECRET_SIZE);

	EVP_CIPHER_CTX_free(context);
	explicit_bzero(key, sizeof(key));
	return done;
}

ProtobufCBinaryData secret_seal(const uint8_t *under, const uint8_t *secret,
				uint8_t sealed[SECRET_SEALED_SIZE])
{
	if (!wrap(under, true, secret, sealed))
		lacks("the AES key wrap");
	return (ProtobufCBinaryData){ SECRET_SEALED_SIZE, sealed };
}

int secret_unseal(const uint8_t *under, ProtobufCBinaryData sealed, uint8_t *secret)
{
	/* libcrypto asks for room for its input and one block more. */
	uint8_t opened[SECRET_SEALED_SIZE + 8];

	if (sealed.len != SECRET_SEALED_SIZE || !wrap(under, false, sealed.data, opened))
		return -EBADMSG;
	memcpy(secret, opened, SECRET_SIZE);
	explicit_bzero(opened, sizeof(opened));
	return 0;
}

struct exchange exchange_begin(void)
{
	struct exchange exchange = { .own = EVP_PKEY_Q_keygen(NULL, NULL, "X25519") };
	size_t size = sizeof(exchange.share);

	if (!exchange.own || !EVP_PKEY_get_raw_public_key(exchange.own, exchange.share, &size))
		lacks("X25519");
	return exchange;
}

int exchange_finish(const struct exchange *exchange, ProtobufCBinaryData share, const uint8_t *old,
		    uint8_t *secret)
{
	if (share.len != SECRET_SHARE_SIZE)
		return -EBADMSG;

	EVP_PKEY *other = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, share.data, share.len);
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new(exchange->own, NULL);
	uint8_t shared[SECRET_SHARE_SIZE];
	size_t size = sizeof(shared);
	bool agreed = other && context && EVP_PKEY_derive_init(context) > 0 &&
		      EVP_PKEY_derive_set_peer(context, other) > 0 &&
		      EVP_PKEY_derive(context, shared, &size) > 0;

	if (agreed)
		secret_derive(old, USE_NEW_KEY, shared, size, secret);
	explicit_bzero(shared, sizeof(shared));
	EVP_PKEY_CTX_free(context);
	EVP_PKEY_free(other);
	return agreed ? 0 : -EBADMSG;
}

void exchange_cleanup(struct exchange *exchange)
{
	EVP_PKEY_free(exchange->own);
}
