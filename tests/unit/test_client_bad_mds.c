/* A client whose MDS answers with sound inodes that are not what it asked for. */
#include "client-fuse/core/core.h"
#include "common/record.h"
#include "proto/change.h"
#include "tests/unit/support.h"

static const struct caller root;
static struct key key;
/* What every call about an inode is answered with. */
static Sheen__InodeState answer;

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
	reply.timeout = 3600 * SEC;
	reply.fs_uuid = ticket.name;
	reply.rights = &rights;
	reply.ticket = &ticket;
	return lnet_reply(request, &reply.base);
}

static MAY_WAIT int serve(struct lnet_request *request)
{
	Sheen__InodeReply reply = SHEEN__INODE_REPLY__INIT;
	Sheen__InodeState *first = &answer;

	if (request->opcode == OP_MOUNT)
		return serve_mount(request);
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
	answer.pending_size = pending_size;
	return core_getattr(core, &root, INODE_ROOT, &attributes);
}

static MAY_WAIT void ask(void *made)
{
	static struct settings settings;
	struct core_config config = { &settings, .fsname = "fs", .subdir = "", .name = "client" };

	settings_defaults(&settings);
	key_generate(&key, KEY_ADMIN);
	config.key = key;

	struct lnet *net =
		lnet_create(&(struct lnet_config){ &settings, .key = key, .serve = serve });

	assert_int_equal(nid_list_parse(&config.mds, "127.0.0.1:0@tcp0", NULL), 0);
	assert_int_equal(lnet_listen(net, &config.mds.at[0], NULL), 0);

	struct core *core = *(struct core **)made = core_create(&config);

	core_open_lane(core);
	assert_int_equal(core_join(core, NULL), 0);
	assert_int_equal(stat_root(core, INODE_ROOT + 1, S_IFDIR, 0), -EIO);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, 0), 0);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFIFO, 0), -EIO);
	assert_int_equal(stat_root(core, INODE_ROOT, S_IFDIR, UINT64_MAX), -EIO);
	core_leave(core);
	core_close_lane(core);
	lnet_destroy(net);
}

static void another_inode_another_type_and_a_negative_size_are_errors(void **state)
{
	struct core *core = NULL;

	support_run_in_loop(ask, &core);
	core_destroy(core);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(another_inode_another_type_and_a_negative_size_are_errors),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
