/*
 * Who may call an OST, and for what. Clients and the MDS prove tickets, which the OST checks with
 * the issuer's secret. Its heartbeats bring that secret, the revoked keys and the MDS's time, so it
 * asks nobody, stores nothing, and does not depend on its own clock being set.
 */
#include <openssl/crypto.h>

#include "common/log.h"
#include "common/offload.h"
#include "oss/ost.h"
#include "proto/volume.h"

static bool is_revoked(const struct ost *ost, uint64_t key)
{
	const struct access *access = &ost->access;

	for (size_t i = 0; i < access->revoked_count; i++)
		if (access->revoked[i] == key)
			return true;
	return false;
}

static bool has_expired(const struct ost *ost, const struct identity *who)
{
	return who->by_ticket && clock_now() + ost->access.mds_clock_offset >= who->expires;
}

static int check_ticket(const struct ost *ost, ProtobufCBinaryData name, struct identity *who,
			uint8_t *secret)
{
	int err = ost->access.has_issuer ? ticket_identify(ost->access.issuer, name, who, secret)
					 : -EAGAIN;

	if (err)
		return err;
	if (is_revoked(ost, who->key))
		return -EKEYREVOKED;
	return has_expired(ost, who) ? -EKEYEXPIRED : 0;
}

int access_identify(void *owner, ProtobufCBinaryData name, struct identity *who, uint8_t *secret)
{
	const struct ost *ost = owner;

	if (!credential_key_id(name))
		return check_ticket(ost, name, who, secret);

	int err = credential_identify_key(&ost->key, name, who, secret);

	return !err && ost->access.key_revoked ? -EKEYREVOKED : err;
}

/* A call that is not named here is the MDS's alone. */
static bool is_for_clients(enum opcode opcode)
{
	return opcode == OP_READ || opcode == OP_WRITE || opcode == OP_SEEK ||
	       opcode == OP_STATFS || opcode == OP_SHOW_TICKET;
}

static bool lies_in(const Sheen__ObjectId *object, uint32_t volume)
{
	return !object || volume_of(object->id) == volume;
}

static bool stays_in(const struct lnet_request *request, uint32_t volume)
{
	const Sheen__Write *write = request->opcode == OP_WRITE ? request->in : NULL;
	const Sheen__Read *read = request->opcode == OP_READ ? request->in : NULL;

	for (size_t i = 0; write && i < write->n_pieces; i++)
		if (!lies_in(write->pieces[i]->object, volume))
			return false;
	for (size_t i = 0; read && i < read->n_pieces; i++)
		if (!lies_in(read->pieces[i]->object, volume))
			return false;
	return request->opcode != OP_SEEK ||
	       lies_in(((const Sheen__Seek *)request->in)->object, volume);
}

int access_check(const struct ost *ost, const struct lnet_request *request)
{
	const struct identity *who = request->who;
	Sheen__Context **context = op_context(request->in);
	uint64_t client = context && *context ? (*context)->client : 0;
	enum opcode opcode = request->opcode;

	if (who->role == KEY_MDS)
		return 0;
	if (who->by_ticket ? !is_for_clients(opcode) : opcode != OP_STATFS)
		return error_set(request->error, -EPERM, "%s takes a %s call only from %s",
				 ost->name.text, op_find(opcode)->name,
				 is_for_clients(opcode) ? "a mounted client" : "the MDS");
	if (opcode == OP_SHOW_TICKET)
		return 0;
	if (has_expired(ost, who))
		return error_set(request->error, -EKEYEXPIRED, "the ticket has expired");
	/* A client that is joining again has no id, and may still ask for the space. */
	if (client != who->client && (client || opcode != OP_STATFS))
		return error_set(request->error, -ESHUTDOWN,
				 "the connection is not that of client %" PRIu64, client);
	if (who->read_only && opcode == OP_WRITE)
		return error_set(request->error, -EROFS, "the key is read-only");
	if (who->volume && !stays_in(request, who->volume))
		return error_set(request->error, -EACCES, "the key is for another volume");
	return 0;
}

MAY_WAIT int access_serve_ticket(struct ost *ost, struct lnet_request *request)
{
	const Sheen__ShowTicket *in = request->in;
	uint8_t secret[SECRET_SIZE];
	struct identity shown;
	int err = check_ticket(ost, in->name, &shown, secret);

	if (err)
		return err;
	/* Anybody may have seen a ticket's name. It only prolongs what the handshake proved. */
	if (shown.client != request->who->client || shown.key != request->who->key)
		return -EKEYREJECTED;
	request->who->expires = max_u64(request->who->expires, shown.expires);
	return lnet_reply(request, NULL);
}

static bool holds_ticket(void *ost, const struct lnet_conn *conn, const struct identity *who)
{
	return who->by_ticket;
}

static bool holds_revoked_key(void *ost, const struct lnet_conn *conn, const struct identity *who)
{
	return is_revoked(ost, who->key);
}

static bool is_anybody(void *ost, const struct lnet_conn *conn, const struct identity *who)
{
	return true;
}

int access_learn(struct ost *ost, const Sheen__RegisterReply *reply)
{
	struct access *access = &ost->access;
	uint8_t issuer[SECRET_SIZE];

	if (secret_unseal(ost->key.secret, reply->issuer, issuer))
		return -EPROTO;
	if (CRYPTO_memcmp(issuer, access->issuer, SECRET_SIZE))
		lnet_drop_if(ost->net, holds_ticket, ost, "its ticket is void");
	memcpy(access->issuer, issuer, SECRET_SIZE);
	access->has_issuer = true;
	access->key_revoked = false;
	access->mds_clock_offset = reply->time - clock_now();
	if (!reply->fence)
		return 0;

	free(access->revoked);
	access->revoked_count = reply->n_revoked;
	access->revoked = reply->n_revoked
				  ? xmemdup(reply->revoked, reply->n_revoked * sizeof(uint64_t))
				  : NULL;
	lnet_drop_if(ost->net, holds_revoked_key, ost, "its key was revoked");
	return 0;
}

void access_close(struct ost *ost)
{
	if (ost->access.key_revoked)
		return;
	log_error("%s serves nobody, for its key was revoked; put a server key in %s",
		  ost->name.text, ost->key_file);
	ost->access.key_revoked = true;
	ost->access.has_issuer = false;
	lnet_drop_if(ost->net, is_anybody, ost, "this server's key was revoked");
}

struct reloading {
	const char *path;
	struct key key;
};

static int load_key(void *arg)
{
	struct reloading *reloading = arg;

	return key_load(&reloading->key, reloading->path, NULL);
}

MAY_WAIT bool access_reload_key(struct ost *ost)
{
	struct reloading reloading = { .path = ost->key_file };
	struct credential credential;

	if (offload(load_key, &reloading) || reloading.key.role == KEY_CLIENT ||
	    !memcmp(&reloading.key, &ost->key, sizeof(ost->key)))
		return false;
	ost->key = reloading.key;
	credential_of_key(&credential, &ost->key);
	lnet_set_credential(ost->net, &credential);
	log_info("%s now uses the key " KEY_NUMBER_FORMAT, ost->name.text, key_number(ost->key.id));
	return true;
}

void access_cleanup(struct access *access)
{
	free(access->revoked);
	explicit_bzero(access, sizeof(*access));
}
