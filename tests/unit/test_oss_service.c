/* A whole OST, over TCP on loopback, between a stand-in for the MDS and a caller. */
#include "common/checksum.h"
#include "common/fault.h"
#include "oss/ost.h"
#include "tests/unit/support_oss.h"

#define TARGET_ID 7
#define CLIENT 100

static uint8_t fs_uuid[16] = "one file system";

struct cluster {
	struct rig rig;
	struct daemon_options options;
	struct buf_pool *pool;
	struct lnet *net; /* is the MDS, and makes the calls */
	struct lnet_peer *peer;

	struct key key;
	uint8_t issuer[SECRET_SIZE];
	uint64_t time; /* by the MDS's clock, which is not this host's */
	int refusal;
	Sheen__Fence fence;
	Sheen__Register *heard;

	struct ost ost;
	bool started, expelled;
	char *failure;
	struct waitq changed;
};

static MAY_WAIT int serve_register(struct lnet_request *request)
{
	struct cluster *cluster = request->owner;
	const Sheen__Register *in = request->in;
	Sheen__RegisterReply reply = SHEEN__REGISTER_REPLY__INIT;
	uint8_t sealed[SECRET_SEALED_SIZE];

	if (cluster->refusal)
		return error_set(request->error, cluster->refusal, "not welcome");
	message_free(cluster->heard);
	cluster->heard = message_copy(&in->base);
	waitq_wake_all(&cluster->changed);
	reply.fs_uuid = (ProtobufCBinaryData){ sizeof(fs_uuid), fs_uuid };
	reply.id = TARGET_ID;
	reply.issuer = secret_seal(cluster->key.secret, cluster->issuer, sealed);
	reply.time = cluster->time;
	reply.fence = in->fence_map != cluster->fence.map ? &cluster->fence : NULL;
	return lnet_reply(request, &reply.base);
}

static void on_started(struct ost *ost, const char *failure)
{
	struct cluster *cluster = container_of(ost, struct cluster, ost);

	cluster->started = true;
	cluster->failure = failure ? xstrdup(failure) : NULL;
	waitq_wake_all(&cluster->changed);
}

static void on_expelled(struct ost *ost)
{
	struct cluster *cluster = container_of(ost, struct cluster, ost);

	cluster->expelled = true;
	waitq_wake_all(&cluster->changed);
}

static MAY_WAIT void await_change(struct cluster *cluster)
{
	assert_int_equal(waitq_wait(&cluster->changed, clock_now() + 60 * SEC), 0);
}

static MAY_WAIT void set_up(struct cluster *cluster, const char *dir)
{
	SCOPED(heap) char *key_file = xasprintf("%s/key", dir);
	SCOPED(heap) char *label_file = xasprintf("%s/%s", dir, TARGET_LABEL_FILE);
	struct lnet_config config = { .owner = cluster, .serve = serve_register };
	struct nid nid;

	*cluster = (struct cluster){ .fence = SHEEN__FENCE__INIT };
	cluster->fence.map = 1;
	waitq_init(&cluster->changed);
	settings_defaults(&cluster->options.settings);
	assert_int_equal(key_create(&config.key, key_file, NULL), 0);
	assert_int_equal(buf_pool_create(&cluster->pool, BUF_MAX_SIZE, NULL), 0);
	cluster->key = config.key;
	random_bytes(cluster->issuer, sizeof(cluster->issuer));
	config.settings = &cluster->options.settings;
	config.pool = cluster->pool;
	cluster->net = lnet_create(&config);
	assert_int_equal(nid_parse(&nid, "127.0.0.1:0@tcp0", NULL), 0);
	assert_int_equal(lnet_listen(cluster->net, &nid, NULL), 0);

	SCOPED(heap) char *mgsnode = nid_format(&nid);

	rig_format(&cluster->rig, dir, 16 * MIB, true);
	cluster->rig.label.fsname = "test";
	cluster->rig.label.key_file = key_file;
	cluster->rig.label.mgsnode = mgsnode;
	assert_int_equal(record_write_file(label_file, &cluster->rig.label.base, NULL), 0);
}

static MAY_WAIT void start_ost(struct cluster *cluster)
{
	struct nid_list nids;

	assert_int_equal(ost_prepare(&cluster->ost, cluster->rig.dir, &cluster->options, NULL), 0);
	cluster->ost.started = on_started;
	cluster->ost.expelled = on_expelled;
	cluster->started = false;
	ost_start(&cluster->ost);
	while (!cluster->started)
		await_change(cluster);
	assert_int_equal(nid_list_parse(&nids, cluster->ost.nids, NULL), 0);
	cluster->peer = lnet_peer_new(cluster->net, &nids);
}

static MAY_WAIT void stop_ost(struct cluster *cluster)
{
	lnet_peer_free(cluster->peer);
	ost_stop(&cluster->ost);
	ost_release(&cluster->ost);
	free(cluster->failure);
}

static MAY_WAIT void tear_down(struct cluster *cluster)
{
	stop_ost(cluster);
	lnet_destroy(cluster->net);
	buf_pool_destroy(cluster->pool);
	message_free(cluster->heard);
}

struct caller {
	Sheen__Context context;
	Sheen__Address address;
	Sheen__GrantState grant;
	bool charged;
};

static struct caller caller_of(uint64_t client)
{
	struct caller caller = { SHEEN__CONTEXT__INIT, SHEEN__ADDRESS__INIT,
				 SHEEN__GRANT_STATE__INIT, false };

	caller.context.client = client;
	caller.address.fs_uuid = (ProtobufCBinaryData){ sizeof(fs_uuid), fs_uuid };
	caller.address.target = TARGET_ID;
	return caller;
}

/* Client 0 is a tool with the OST's own key. */
static struct lnet_peer *peer_as(struct cluster *cluster, const struct caller *caller)
{
	struct identity who = { KEY_CLIENT, .client = caller->context.client, .expires = NEVER };
	struct credential credential;

	if (who.client)
		ticket_issue(&credential, cluster->issuer, &who);
	else
		credential_of_key(&credential, &cluster->key);
	lnet_peer_set_credential(cluster->peer, &credential);
	return cluster->peer;
}

static MAY_WAIT int call_statfs(struct cluster *cluster, struct caller *caller, uint64_t deadline)
{
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	struct lnet_call call = { .opcode = OP_STATFS,
				  .request = &request.base,
				  .deadline = deadline };

	request.context = &caller->context;
	request.address = &caller->address;
	int err = lnet_peer_call(peer_as(cluster, caller), &call);
	if (!err)
		message_free(call.reply);
	return err;
}

/* Writes @length times 'w' to @object, and notes the limit that comes back. */
static MAY_WAIT int call_write(struct cluster *cluster, struct caller *caller, uint64_t object,
			       size_t length)
{
	SCOPED(buf) struct buf *buf = buf_try_alloc(cluster->pool, length);
	SCOPED(parcel) struct parcel parcel = { 0 };
	Sheen__Write request = SHEEN__WRITE__INIT;
	struct iovec bulk = { memset(buf->data, 'w', length), length };
	struct lnet_call call = { OP_WRITE, &request.base, .send = &bulk, .send_count = 1 };

	parcel_add(&parcel, object, 0, buf->data, length, 1);
	request.context = &caller->context;
	request.address = &caller->address;
	request.n_pieces = 1;
	request.pieces = parcel.listed;
	request.grant = &caller->grant;
	request.charged = caller->charged;
	int err = lnet_peer_call(peer_as(cluster, caller), &call);
	if (err)
		return err;
	caller->grant.limit = ((Sheen__WriteReply *)call.reply)->grant_limit;
	message_free(call.reply);
	return 0;
}

LOOP_TEST(it_joins_keeps_its_identity_and_says_when_it_stops)
{
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	assert_null(cluster.failure);
	assert_int_equal(cluster.heard->state, SHEEN__TARGET_STATE__TARGET_STATE_UP);
	assert_int_equal(cluster.heard->space->available_bytes, 16 * MIB);
	stop_ost(&cluster);
	assert_int_equal(cluster.heard->state, SHEEN__TARGET_STATE__TARGET_STATE_DOWN);
	start_ost(&cluster);
	assert_memory_equal(cluster.heard->fs_uuid.data, fs_uuid, sizeof(fs_uuid));
	tear_down(&cluster);
}

LOOP_TEST(a_refused_target_never_opens_its_store)
{
	struct cluster cluster;

	set_up(&cluster, state);
	cluster.refusal = -EEXIST;
	start_ost(&cluster);
	assert_contains(cluster.failure, "not welcome");
	assert_null(cluster.ost.store);
	tear_down(&cluster);
}

LOOP_TEST(a_read_returns_each_piece_in_its_place)
{
	Sheen__ReadPiece pieces[] = { SHEEN__READ_PIECE__INIT, SHEEN__READ_PIECE__INIT };
	Sheen__ObjectId ids[] = { SHEEN__OBJECT_ID__INIT, SHEEN__OBJECT_ID__INIT };
	Sheen__ReadPiece *listed[] = { &pieces[0], &pieces[1] };
	Sheen__Read request = SHEEN__READ__INIT;
	struct caller caller = caller_of(CLIENT);
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	assert_int_equal(call_write(&cluster, &caller, 1, 100000), 0);

	struct buf *buf = buf_try_alloc(cluster.pool, MIB);
	struct iovec room = { buf->data, 4096 + 100000 };
	struct lnet_call call = { OP_READ, &request.base, .receive = &room, .receive_count = 1 };

	for (size_t i = 0; i < 2; i++) {
		ids[i].id = i;
		pieces[i].object = &ids[i];
		pieces[i].length = i ? 100000 : 10;
	}
	request.context = &caller.context;
	request.address = &caller.address;
	request.n_pieces = 2;
	request.pieces = listed;
	assert_int_equal(lnet_peer_call(cluster.peer, &call), 0);

	SCOPED(message) Sheen__ReadReply *reply = call.reply;

	assert_int_equal(call.received, room.iov_len);
	assert_true(reply->results[0]->missing);
	assert_int_equal(buf->data[4096], 'w');
	assert_true(checksum_verify(buf->data + 4096, 0, 100000, reply->results[1]->checksums));

	pieces[1].length++;
	assert_int_equal(lnet_peer_call(cluster.peer, &call), -EINVAL);
	pieces[1].length--;
	pieces[1].object = NULL;
	assert_int_equal(lnet_peer_call(cluster.peer, &call), -EINVAL);
	buf_put(buf);
	tear_down(&cluster);
}

LOOP_TEST(a_call_for_another_target_is_refused)
{
	struct caller caller = caller_of(0);
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	caller.address.target++;
	assert_int_equal(call_statfs(&cluster, &caller, 0), -ENXIO);
	caller.address.target--;
	caller.address.fs_uuid.len--;
	assert_int_equal(call_statfs(&cluster, &caller, 0), -ENXIO);
	tear_down(&cluster);
}

LOOP_TEST(granted_space_is_kept_until_its_client_is_evicted)
{
	struct caller holder = caller_of(CLIENT), other = caller_of(CLIENT + 1);
	uint64_t evicted[] = { CLIENT + 9, CLIENT };
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	holder.grant.wanted = 3 * MIB;
	assert_int_equal(call_write(&cluster, &holder, 1, MIB), 0);
	assert_int_equal(holder.grant.limit, 3 * MIB);
	assert_int_equal(call_write(&cluster, &other, 2, 12 * MIB), 0);
	assert_int_equal(call_write(&cluster, &other, 3, MIB), -ENOSPC);
	holder.charged = true;
	assert_int_equal(call_write(&cluster, &holder, 3, MIB), 0);

	cluster.fence.map = other.context.map = 2;
	cluster.fence.n_evicted = ARRAY_SIZE(evicted);
	cluster.fence.evicted = evicted;
	assert_int_equal(call_write(&cluster, &other, 4, MIB), 0);
	assert_int_equal(call_write(&cluster, &holder, 5, MIB), -ESHUTDOWN);
	tear_down(&cluster);
}

LOOP_TEST(without_the_mds_it_starts_again_but_clients_wait)
{
	struct caller tool = caller_of(0), client = caller_of(CLIENT);
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	stop_ost(&cluster);
	cluster.refusal = -EAGAIN;
	start_ost(&cluster);
	assert_null(cluster.failure);
	assert_int_equal(call_statfs(&cluster, &tool, 0), 0);
	assert_int_equal(call_statfs(&cluster, &client, 0), -ECONNREFUSED);
	cluster.refusal = 0;
	while (!cluster.ost.registered)
		waitq_wait(&cluster.ost.admission, NEVER);
	assert_int_equal(call_statfs(&cluster, &client, 0), 0);
	tear_down(&cluster);
}

static MAY_WAIT int call_as_dialed(struct cluster *cluster, enum opcode opcode,
				   const ProtobufCMessage *request)
{
	struct lnet_call call = { .opcode = opcode, .request = request };
	int err = lnet_peer_call(cluster->peer, &call);

	assert_true(call.answered);
	message_free(call.reply);
	return err;
}

static MAY_WAIT int show_ticket(struct cluster *cluster, const uint8_t *issuer,
				const struct identity *who)
{
	Sheen__ShowTicket request = SHEEN__SHOW_TICKET__INIT;
	struct credential ticket;

	ticket_issue(&ticket, issuer, who);
	request.name = credential_name(&ticket);
	return call_as_dialed(cluster, OP_SHOW_TICKET, &request.base);
}

LOOP_TEST(a_connection_ends_with_its_ticket_unless_shown_a_later_one)
{
	const uint64_t day = 24 * 3600 * SEC;
	struct identity who = { KEY_CLIENT, .client = CLIENT, .expires = day };
	struct caller caller = caller_of(CLIENT);
	Sheen__Statfs request = SHEEN__STATFS__INIT;
	struct credential ticket;
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	ticket_issue(&ticket, cluster.issuer, &who);
	lnet_peer_set_credential(cluster.peer, &ticket);
	request.context = &caller.context;
	request.address = &caller.address;

	assert_int_equal(call_as_dialed(&cluster, OP_STATFS, &request.base), 0);
	cluster.time = 2 * day;
	membership_hurry(&cluster.ost, 0);
	for (uint64_t begun = cluster.ost.beats_begun; cluster.ost.last_answered_beat <= begun;)
		waitq_wait(&cluster.ost.admission, NEVER);
	assert_int_equal(call_as_dialed(&cluster, OP_STATFS, &request.base), -EKEYEXPIRED);
	assert_int_equal(show_ticket(&cluster, cluster.issuer, &who), -EKEYEXPIRED);

	who.expires = 3 * day;
	assert_int_equal(show_ticket(&cluster, ticket.secret, &who), -EKEYREJECTED);
	who.client++;
	assert_int_equal(show_ticket(&cluster, cluster.issuer, &who), -EKEYREJECTED);
	assert_int_equal(call_as_dialed(&cluster, OP_STATFS, &request.base), -EKEYEXPIRED);
	who.client--;
	assert_int_equal(show_ticket(&cluster, cluster.issuer, &who), 0);
	assert_int_equal(call_as_dialed(&cluster, OP_STATFS, &request.base), 0);
	tear_down(&cluster);
}

LOOP_TEST(a_disk_error_is_reported_to_the_mds)
{
	struct caller caller = caller_of(CLIENT);
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	assert_int_equal(fault_arm("oss_before_flush=errorx1", NULL), 0);
	assert_int_equal(call_write(&cluster, &caller, 1, MIB), -EIO);
	while (cluster.heard->state != SHEEN__TARGET_STATE__TARGET_STATE_FAILED)
		await_change(&cluster);
	tear_down(&cluster);
}

LOOP_TEST(a_replaced_target_serves_no_more)
{
	struct caller caller = caller_of(CLIENT);
	struct cluster cluster;

	set_up(&cluster, state);
	start_ost(&cluster);
	cluster.refusal = -EIDRM;
	caller.context.map = 2;
	assert_int_equal(call_statfs(&cluster, &caller, 0), -ENXIO);
	assert_true(cluster.expelled);
	tear_down(&cluster);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		support_test_in_dir(it_joins_keeps_its_identity_and_says_when_it_stops),
		support_test_in_dir(a_refused_target_never_opens_its_store),
		support_test_in_dir(a_read_returns_each_piece_in_its_place),
		support_test_in_dir(a_call_for_another_target_is_refused),
		support_test_in_dir(granted_space_is_kept_until_its_client_is_evicted),
		support_test_in_dir(without_the_mds_it_starts_again_but_clients_wait),
		support_test_in_dir(a_connection_ends_with_its_ticket_unless_shown_a_later_one),
		support_test_in_dir(a_disk_error_is_reported_to_the_mds),
		support_test_in_dir(a_replaced_target_serves_no_more),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
