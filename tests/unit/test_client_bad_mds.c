/* A client whose MDS gives answers that are well formed, and wrong. */
#include "client-fuse/core/core.h"
#include "common/record.h"
#include "proto/change.h"
#include "tests/unit/support.h"

static const struct caller root;
static struct key key;
static uint64_t timeout;
static unsigned renewals;
/* What every call about an inode is answered with. */
static Sheen__InodeState answer;
static Sheen__Grant void_grant = SHEEN__GRANT__INIT;

static MAY_WAIT int serve_mount(struct lnet_request *request)
{
	Sheen__MountReply reply = SHEEN__MOUNT_REPLY__INIT;
	Sheen__Rights rights = SHEEN__RIGHTS__INIT;
	Sheen__SealedTicket ticket = SHEEN__SEALED_TICKET__INIT;
	uint8_t sealed[SECRET_SEALED_SIZE];

	ticket.name = (ProtobufCBinaryData){ sizeof(key.id), key.id };
	ticket.secret = secret_seal(key.secret, key.secret, sealed);
	reply.client = reply.epoch = 1;
	reply.root = INODE_ROOT;
	reply.timeout = timeout;
	reply.fs_uuid = ticket.name;
	reply.rights = &rights;
	reply.ticket = &ticket;
	return lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve_readdir(struct lnet_request *request)
{
	Sheen__ReaddirReply reply = SHEEN__READDIR_REPLY__INIT;
	Sheen__Grant grant = SHEEN__GRANT__INIT;

	grant.sequence = 1;
	grant.attributes = true;
	reply.grant = &grant;
	return lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve(struct lnet_request *request)
{
	Sheen__InodeReply reply = SHEEN__INODE_REPLY__INIT;
	Sheen__InodeState *first = &answer;

	if (request->opcode == OP_MOUNT)
		return serve_mount(request);
	if (request->opcode == OP_READDIR)
		return serve_readdir(request);
	renewals += request->opcode == OP_RENEW;
	reply.inodes = &first;
	reply.n_inodes = 1;
	return lnet_reply(request, request->opcode == OP_GETATTR ? &reply.base : NULL);
}

static MAY_WAIT int stat_root(struct core *core, uint64_t ino, mode_t mode, uint64_t pending_size)
{
	SCOPED(message) Sheen__Inode *inode = change_new_record(ino, mode, 0);
	struct attributes attributes;

	sheen__inode_state__init(&answer);
	answer.inode = inode;
	answer.grant = &void_grant;
	answer.pending_size = pending_size;
	return core_getattr(core, &root, INODE_ROOT, &attributes);
}

struct trial {
	MAY_WAIT void (*check)(struct core *core);
	struct core *core;
};

static MAY_WAIT void join_and_check(void *arg)
{
	struct trial *trial = arg;
	static struct settings settings;
	struct core_config config = { &settings, .fsname = "fs", .subdir = "", .name = "client" };

	settings_defaults(&settings);
	key_generate(&key, KEY_ADMIN);
	config.key = key;

	struct lnet *net =
		lnet_create(&(struct lnet_config){ &settings, .key = key, .serve = serve });

	assert_int_equal(nid_list_parse(&config.mds, "127.0.0.1:0@tcp0", NULL), 0);
	assert_int_equal(lnet_listen(net, &config.mds.at[0], NULL), 0);

	struct core *core = trial->core = core_create(&config);

	core_open_lane(core);
	assert_int_equal(core_join(core, NULL), 0);
	trial->check(core);
	core_leave(core);
	core_close_lane(core);
	lnet_destroy(net);
}

static void run_trial(uint64_t given_timeout, void (*check)(struct core *core))
{
	struct trial trial = { .check = check };

	timeout = given_timeout;
	support_run_in_loop(join_and_check, &trial);
	core_destroy(trial.core);
}

static MAY_WAIT void ask_for_inodes(struct core *core)
{
	assert_int_equal(stat_root(core, INODE_ROOT + 1, S_IFDIR, 0), -EIO);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, 0), 0);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFIFO, 0), -EIO);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, UINT64_MAX), -EIO);

	/* Callers ask until they get a grant that holds, so the client has to slow them down. */
	uint64_t began = clock_now();

	for (int i = 0; i < 300; i++)
		assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, 0), 0);
	assert_true(clock_now() - began >= 400 * MSEC);
}

static void wrong_inodes_are_errors_and_void_grants_slow_the_client(void **state)
{
	run_trial(3600 * SEC, ask_for_inodes);
}

static MAY_WAIT void list_and_stat(struct core *core)
{
	SCOPED(message) Sheen__ReaddirReply *page = NULL;

	assert_int_equal(core_readdir(core, &root, INODE_ROOT, 0, &page), 0);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, 0), 0);
}

static void attributes_that_never_came_are_not_leased(void **state)
{
	run_trial(3600 * SEC, list_and_stat);
}

static MAY_WAIT void count_renewals(struct core *core)
{
	uint64_t began = clock_now();

	renewals = 0;
	while (renewals < 10)
		fiber_sleep(MSEC);
	/* The first may have been on its way, and the second due. */
	assert_true(clock_now() - began >= 300 * MSEC);
}

static void a_tiny_timeout_does_not_make_the_client_spin(void **state)
{
	run_trial(1, count_renewals);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(wrong_inodes_are_errors_and_void_grants_slow_the_client),
		cmocka_unit_test(attributes_that_never_came_are_not_leased),
		cmocka_unit_test(a_tiny_timeout_does_not_make_the_client_spin),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
