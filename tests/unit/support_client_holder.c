#include "tests/unit/support_client_holder.h"

#include "proto/xattrs.h"

/* It caches nothing, so every recall is answered at once. */
static MAY_WAIT int agree(struct lnet_request *request)
{
	return lnet_reply(request, NULL);
}

struct holder *holder_of(const struct site *site, const struct key *key)
{
	struct holder *holder = xcalloc(1, sizeof(*holder));

	holder->site = site;
	holder->key = *key;
	holder->net = lnet_create(
		&(struct lnet_config){ .settings = &site->settings, .key = *key, .serve = agree });
	holder->mds = lnet_peer_new(holder->net, &site->config.mds);
	sheen__context__init(&holder->context);
	return holder;
}

MAY_WAIT void holder_cleanup(struct holder **holder)
{
	lnet_peer_free((*holder)->mds);
	lnet_peer_free((*holder)->ost);
	lnet_destroy((*holder)->net);
	free(*holder);
}

MAY_WAIT int holder_ask(struct holder *holder, struct lnet_peer *peer, enum opcode opcode,
			void *request, void *reply)
{
	struct lnet_call call = { .opcode = opcode, .request = request };

	holder->context.number++;
	*op_context(request) = &holder->context;

	int err = lnet_peer_call(peer, &call);

	if (reply)
		memcpy(reply, &call.reply, sizeof(call.reply));
	else
		message_free(call.reply);
	return err;
}

MAY_WAIT int holder_ask_blank(struct holder *holder, struct lnet_peer *peer, enum opcode opcode)
{
	const ProtobufCMessageDescriptor *type = op_find(opcode)->request;
	SCOPED(heap) void *request = xmalloc(type->sizeof_message);

	protobuf_c_message_init(type, request);
	return holder_ask(holder, peer, opcode, request, NULL);
}

MAY_WAIT int holder_ask_space(struct holder *holder)
{
	Sheen__Statfs request = SHEEN__STATFS__INIT;

	request.address = &holder->address;
	return holder_ask(holder, holder->ost, OP_STATFS, &request, NULL);
}

MAY_WAIT void holder_dial_ost(struct holder *holder, const struct credential *credential)
{
	SCOPED(holder) struct holder *admin = holder_of(holder->site, &holder->site->config.key);
	SCOPED(message) Sheen__StatusReply *status = NULL;
	Sheen__Status request = SHEEN__STATUS__INIT;
	struct nid_list nids;

	assert_int_equal(holder_ask(admin, admin->mds, OP_STATUS, &request, &status), 0);
	assert_int_equal(nid_list_parse(&nids, status->map->targets[0]->nids, NULL), 0);
	sheen__address__init(&holder->address);
	holder->address.target = status->map->targets[0]->id;
	holder->address.fs_uuid = (ProtobufCBinaryData){ sizeof(holder->fs_uuid), holder->fs_uuid };
	lnet_peer_free(holder->ost);
	holder->ost = lnet_peer_new(holder->net, &nids);
	lnet_peer_set_credential(holder->ost, credential);
}

MAY_WAIT void holder_join(struct holder *holder)
{
	SCOPED(message) Sheen__MountReply *reply = NULL;
	Sheen__Mount request = SHEEN__MOUNT__INIT;

	request.fsname = "sheen";
	request.name = "host:/mnt";
	request.instance = (ProtobufCBinaryData){ 1, (uint8_t *)"i" };
	assert_int_equal(holder_ask(holder, holder->mds, OP_MOUNT, &request, &reply), 0);
	assert_int_equal(
		ticket_receive(&holder->ticket, &holder->key, reply->client, reply->ticket), 0);
	holder->root = reply->root;
	holder->context.client = reply->client;
	holder->context.epoch = reply->epoch;
	memcpy(holder->fs_uuid, reply->fs_uuid.data, sizeof(holder->fs_uuid));
	holder_dial_ost(holder, &holder->ticket);
}

MAY_WAIT struct holder *new_holder(const struct site *site, struct identity who)
{
	SCOPED(holder) struct holder *admin = holder_of(site, &site->config.key);
	SCOPED(exchange) struct exchange exchange = exchange_begin();
	SCOPED(message) Sheen__AddKeyReply *reply = NULL;
	Sheen__AddKey request = SHEEN__ADD_KEY__INIT;
	Sheen__Rights rights = SHEEN__RIGHTS__INIT;
	/* Whatever a key's file says of its role counts for nothing. */
	struct key key = { .role = KEY_ADMIN };

	rights.role = who.role;
	rights.read_only = who.read_only;
	rights.root_squash = who.root_squash;
	rights.volume = who.volume;
	request.rights = &rights;
	request.share = (ProtobufCBinaryData){ sizeof(exchange.share), exchange.share };
	assert_int_equal(holder_ask(admin, admin->mds, OP_ADD_KEY, &request, &reply), 0);
	assert_int_equal(exchange_finish(&exchange, reply->share, admin->key.secret, key.secret),
			 0);
	memcpy(key.id, reply->id.data, KEY_ID_SIZE);

	struct holder *holder = holder_of(site, &key);

	if (who.role != KEY_SERVER)
		holder_join(holder);
	return holder;
}

MAY_WAIT struct holder *new_client(const struct site *site)
{
	return new_holder(site, (struct identity){ .role = KEY_CLIENT });
}

MAY_WAIT int holder_create(struct holder *holder, uint64_t parent, const char *name, uint32_t mode,
			   Sheen__InodeReply **reply)
{
	Sheen__Create request = SHEEN__CREATE__INIT;

	request.parent = parent;
	request.name = xattrs_name(name);
	request.mode = mode;
	return holder_ask(holder, holder->mds, OP_CREATE, &request, reply);
}

MAY_WAIT uint64_t holder_make(struct holder *holder, uint64_t parent, const char *name,
			      uint32_t mode)
{
	SCOPED(message) Sheen__InodeReply *reply = NULL;

	assert_int_equal(holder_create(holder, parent, name, mode, &reply), 0);
	return reply->inodes[0]->inode->ino;
}

MAY_WAIT int holder_acquire(struct holder *holder, uint64_t ino, bool write)
{
	Sheen__Acquire request = SHEEN__ACQUIRE__INIT;

	request.ino = ino;
	request.end = 1;
	request.write = write;
	return holder_ask(holder, holder->mds, OP_ACQUIRE, &request, NULL);
}
