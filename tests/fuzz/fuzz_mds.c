/* The calls that an MDS serves, and the answers of its clients and OSTs, on a real store. */
#include "mds/format.h"
#include "mds/keyring.h"
#include "proto/inode.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/tickets.h"

#define MDS_PORT 10
#define OST_PORTS 2

#define CLUSTER                                                                                    \
	"2 REGISTER fsname=fs uuid=first-ost-uuid-0 nids=ost:1@tcp state=1 "                       \
	"space.available_bytes=0x40000000\n"                                                       \
	"2 REGISTER fsname=fs uuid=other-ost-uuid-1 index=1 nids=ost:2@tcp domain=rack state=1 "   \
	"space.available_bytes=0x10000000\n"                                                       \
	"0 MOUNT fsname=fs name=first instance=0\n"                                                \
	"1 MOUNT fsname=fs name=second instance=1\n"
/* The directory is @ino0, the root @ino1, and the file @ino2. */
#define TREE                                                                                       \
	CLUSTER "0 CREATE parent=1 name=d mode=040755\n"                                           \
		"0 CREATE parent=@ino0 name=f mode=0106755 write=1\n"                              \
		"0 COMMIT ino=@ino2 size=0x500000 mtime.seconds=1 written.object.id=@object0 "     \
		"written.blocks=9 written.stamp=1\n"
#define ACL                                                                                        \
	"%02%00%00%00%01%00%07%00....%02%00%05%00user%04%00%05%00....%10%00%07%00....%20%00%00%"   \
	"00...."
#define LOCK_F "lock.ino=@ino2 lock.owner=1 lock.kind=1 lock.process=7 lock.pid=7 "

#define TOUCH_D "1 SETATTR ino=@ino0 set_mode=1 mode=0777\n"
#define FOUR(step) step step step step

static const char *const seeds[] = {
	TREE "0 COMMIT_MANY commits.ino=@ino2 commits.size=0x600000\n"
	     "0 RELEASE inos=@ino2 sequences=-1\n"
	     "0 READDIR ino=@ino0 inodes=1\n" FOUR(
		     FOUR(TOUCH_D)) "1 OWN ino=@ino0\n"
				    "1 READDIR ino=@ino0 inodes=1 own=1\n"
				    "1 LOOKUP parent=@ino0 name=f own=1\n"
				    "1 RESERVE\n"
				    "1 LOG first=1 entries.caller.uid=1 "
				    "entries.remove.parent=@ino0 entries.remove.name=f "
				    "entries.release=1 +entries.caller.uid=1 "
				    "entries.new_ino=@start0 entries.target=2 "
				    "entries.create.parent=@ino0 entries.create.name=g "
				    "entries.create.mode=0100600\n",
	TREE "1 LOOKUP parent=1 name=d\n"
	     "1 LOOKUP parent=@ino0 name=f hold=1\n",
	TREE "1 READDIR ino=@ino0\n"
	     "0 CREATE parent=1 name=e mode=042775 umask=022\n"
	     "1 CREATE parent=@ino3 name=s mode=0120777 symlink=../d/f exclusive=1\n"
	     "1 LINK parent=@ino3 name=l ino=@ino2\n"
	     "1 LOOKUP parent=@ino3 name=s\n"
	     "0 RENAME parent=@ino3 name=s new_parent=1 new_name=d exchange=1\n"
	     "0 RENAME parent=@ino3 name=s new_parent=1 new_name=moved no_replace=1\n"
	     "1 RENAME parent=1 name=d new_parent=@ino3 new_name=l\n"
	     "1 READDIR ino=1 cookie=@cookie0\n"
	     "1 REMOVE parent=@ino0 name=f context.number=100\n"
	     "1 REMOVE parent=@ino0 name=f context.number=100\n"
	     "0 REMOVE parent=1 name=moved directory=1\n"
	     "0 RELEASE inos=@ino2 sequences=-1\n"
	     "1 UNMOUNT\n"
	     "2 MOUNT fsname=fs name=third instance=2 subdir=/e/\n",
	TREE "0 EXTEND ino=@ino2 offset=0x400000\n"
	     "0 =GLIMPSE size=0x600000 mtime.seconds=2\n"
	     "1 GETATTR ino=@ino2\n"
	     "0 =CUT usages.blocks=1 usages.stamp=2\n"
	     "0 PUNCH ino=@ino2 start=0x1000 end=0x410000 version.epoch=1 extend=1\n"
	     "0 TRUNCATE ino=@ino2 size=5 version.grant=@sequence1\n"
	     "0& =RECALL\n"
	     "1& ACQUIRE ino=@ino2 start=0x1000 end=0x2000 write=1\n"
	     "0 COMMIT ino=@ino2 size=9 lost=1\n"
	     "1 SYNC ino=@ino2\n"
	     "0 ACQUIRE ino=@ino2 end=-1\n"
	     "1 ACCESS inos=@ino2 times=0x1800000000000000\n"
	     "2 EVICT client=@client1\n"
	     "0 RENEW\n",
	TREE
	"0 SET_XATTR ino=@ino0 name=system.posix_acl_default value=" ACL "\n"
	"1 SET_XATTR ino=@ino2 name=system.posix_acl_access value=" ACL " drop_setgid=1\n"
	"1 SET_XATTR ino=@ino2 name=security.capability value=x create=1 as_owner=1\n"
	"0 SET_XATTR ino=@ino0 name=user.x value=y\n"
	"0 SET_XATTR ino=@ino0 name=user.x remove=1\n"
	"0 SETATTR ino=@ino2 set_mode=1 mode=04700 set_uid=1 uid=5 atime.seconds=-1\n"
	"1 SETATTR ino=@ino2 drop_privileges=1 drop_capability=1 mtime.nanoseconds=1\n"
	"0 SET_LAYOUT ino=1 layout.components.end=0x10000 layout.components.indexes=1 "
	"layout.+components.end=-1 layout.components.stripe_count=-1\n"
	"1 DEFAULT_LAYOUT\n"
	"1 CREATE parent=@ino0 name=g mode=0100666\n"
	"1 SET_LAYOUT ino=@ino3 layout.components.end=-1 layout.components.stripe_size=0x20000\n",
	TREE
	"0 CREATE parent=1 name=own mode=040755\n"
	"0 RESERVE\n"
	"0 LOG first=1 entries.time=1 entries.caller.uid=1 entries.new_ino=@start0 "
	"entries.inos=@start0 entries.create.parent=@ino3 entries.create.name=a "
	"entries.create.mode=040700 "
	"+entries.caller.uid=1 entries.new_ino=@start0+1 entries.create.parent=@start0 "
	"entries.create.name=b entries.create.mode=0100600 entries.create.write=1\n"
	"0 LOG first=3 entries.caller.uid=1 entries.rename.parent=@start0 entries.rename.name=b "
	"entries.rename.new_parent=@ino3 entries.rename.new_name=c "
	"+entries.caller.uid=1 entries.setattr.ino=@start0+1 entries.setattr.set_mode=1 "
	"+entries.caller.uid=1 entries.remove.parent=@ino3 entries.remove.name=a "
	"entries.remove.directory=1\n"
	"1 LOOKUP parent=@ino3 name=c\n",
	TREE "0 LOCK slot.number=1 " LOCK_F "lock.end=-1 lock.mode=2\n"
	     "1 LOCK slot.number=1 " LOCK_F "lock.end=9 lock.mode=1 test=1\n"
	     "1 LOCK slot.number=2 " LOCK_F "lock.end=9 lock.mode=1 ticket=5\n"
	     "1 LIST_LOCKS ino=@ino2\n"
	     "0 UNLOCK slot.number=2 " LOCK_F "lock.end=20\n"
	     "1 LOCK slot.number=3 " LOCK_F "lock.end=9 lock.mode=1 ticket=5\n"
	     "1 LOCK slot.number=4 " LOCK_F "lock.start=30 lock.end=40 lock.mode=2 ticket=6\n"
	     "0? LOCK slot.number=3 " LOCK_F "lock.end=9 lock.mode=2 ticket=7\n"
	     "1 UNLOCK slot.index=1 slot.number=1 " LOCK_F "lock.end=1 ticket=6\n",
	TREE
	"0 =CUT/5\n"
	"0& =CUT/5\n"
	"0&? TRUNCATE ino=@ino2 version.epoch=1\n"
	"0 wait/1\n"
	"0 restart\n"
	"0 RECLAIM_LOCKS locks.ino=@ino2 locks.owner=1 locks.end=-1 locks.mode=1\n"
	"0 RECLAIM last=1 holdings.ino=@ino2 holdings.attributes=1 holdings.readable=0 "
	"holdings.readable=-1 holdings.writable=0 holdings.writable=0x1000 "
	"+holdings.ino=@ino0 holdings.names=1 holdings.covers=1 holdings.owned=1\n"
	"2 LIST_CLIENTS\n"
	"2 STATUS max_targets=1\n"
	"0 wait/15\n"
	"0 disconnect\n"
	"0 wait/1\n"
	"0 REMOVE parent=@ino0 name=f\n"
	"2 MOUNT fsname=fs name=second instance=3\n"
	"2 REGISTER fsname=fs uuid=other-ost-uuid-1 index=1 nids=ost:2@tcp space.used_files=1\n"
	"2 REGISTER fsname=fs uuid=third-ost-uuid-1 index=1 nids=ost:2@tcp replace=1 "
	"space.total_bytes=1\n",
	TREE "0 SETATTR ino=@ino0 set_mode=1 mode=01777\n"
	     "1 key role=2 root_squash=1\n"
	     "1 MOUNT fsname=fs name=squashed instance=2\n"
	     "1 LOOKUP parent=@ino0 name=f\n"
	     "1 CREATE parent=@ino0 name=g mode=0100644\n"
	     "1 SETATTR ino=@ino3 set_mode=1 mode=0666\n"
	     "1 SET_XATTR ino=@ino3 name=user.x value=y\n"
	     "1 LINK parent=@ino0 name=h ino=@ino3\n"
	     "1 RENAME parent=@ino0 name=h new_parent=@ino0 new_name=i\n"
	     "1 key role=2 read_only=1\n"
	     "1 MOUNT fsname=fs name=reader instance=3\n"
	     "1 ACQUIRE ino=@ino2 end=1\n"
	     "2 ADD_KEY rights.role=1 name=server share=thirty-two-bytes-of-public-share\n"
	     "2 LIST_KEYS\n"
	     "2? REVOKE_KEY number=@number0 force=1\n"
	     "2? REVOKE_KEY number=@number1\n",
	TREE
	"0 FIND ino=1 query.max_depth=9 query.details=1 query.name=top query.tests.text=*[d-f] "
	"query.+tests.field=2 query.tests.most=0x1000000 groups=5 context.uid=5\n"
	"1 FIND ino=1 privileged=1 query.max_depth=9 query.tests.field=12 query.tests.indexes=1 "
	"query.+tests.field=13 query.tests.negated=1 query.position=3\n"
	"2 BACKUP\n"
	"2 BACKUP id=@id0\n"
	"0 =TAKE_GRANTS holders.client=@client1 holders.state.limit=0x100000\n"
	"0 =GIVE_BACK grant.settled=0x100000 open=@ino2\n"
	"1 REMOVE parent=@ino0 name=f\n"
	"0 MAKE_ROOM target=1\n"
	"0 MAKE_ROOM\n"
	"0 free_mib/1\n"
	"0 wait/20\n"
	"0? CREATE parent=1 name=late mode=010644\n",
	TREE "2 POLICY action=1 text={\"grace\":\"1s\",\"rules\":[{\"name\":\"old\",\"when\":"
	     "{\"unused_for\":\"1s\"},\"purge\":\"true\"}]}\n"
	     "1 USE inos=@ino2\n"
	     "0? SPILL ino=@ino2 object=@object0\n"
	     "2 RUN_POLICY dry=1\n"
	     "0 wait/20\n"
	     "2 RUN_POLICY\n"
	     "2 POLICY action=2\n",
	TREE
	"0 SET_PROJECT ino=@ino0 project.id=7 project.inherit=1\n"
	"2 SET_QUOTA ino=1 kind=3 id=7 bytes.set_hard=1 bytes.hard=0x100000 files.set_soft=1 "
	"files.soft=1\n"
	"0 ALLOW ino=1 project=7 bytes=0x80000 spent=0 spent=0 spent=0 spent=0 spent=0 spent=0 "
	"spent=0 spent=0\n"
	"0 =END_ALLOWANCE bytes=0x1000\n"
	"1 ALLOW ino=1 project=7 bytes=0x100000 spent=0 spent=0 spent=0 spent=0 spent=0 "
	"spent=0 spent=0 spent=0\n"
	"1 CREATE parent=@ino0 name=g mode=040755\n"
	"1 GET_QUOTA ino=1 kind=3 list=1 privileged=1\n"
	"1 GET_TOTALS ino=1\n"
	"1 GET_SPACE ino=@ino0\n",
	TREE "2 FSCK\n"
	     "0 wait/12\n"
	     "2? FSCK started=1\n"
	     "0 =LIST_OBJECTS objects.object.id=@object0\n"
	     "0 =LIST_OBJECTS objects.object.id=3 objects.exists=1 next.id=4\n"
	     "1 FSCK repair=1\n"
	     "0 wait/12\n"
	     "0 =VERIFY objects.object.id=@object0 objects.exists=1 objects.damaged=1 "
	     "objects.offset=0x1000\n"
	     "2 SCRUB start=1 wait=1 rate=0x10000000\n"
	     "0 wait/12\n"
	     "2 SCRUB list=1 stop=1\n",
	NULL,
};

struct actor {
	struct lnet_peer *peer;
	uint64_t client, changes;
};

static struct settings settings;
static Sheen__TargetLabel label;
static struct mds mds;
/* All of the MDS's peers. */
static struct lnet *net;
static struct actor actors[SCRIPT_ACTORS];

static MAY_WAIT void open_mds(void)
{
	struct store_place place = store_place_of(world_dir(), &label);
	struct store *store;
	struct error error;

	mds = (struct mds){ .settings = &settings, .dir = world_dir(), .label = &label };
	if (store_take(&store, &place, &error) || mds_open(&mds, store, &error))
		fuzz_fail("the MDS cannot load what it stored: %s", error.text);
	pipes_listen(mds.net, MDS_PORT, NID_TCP);
	mds.nids = xstrdup("mds@tcp0");
	mds_start(&mds);
}

static MAY_WAIT int restart(const struct step *step)
{
	mds_close(&mds);
	open_mds();
	return 0;
}

static MAY_WAIT void start(void)
{
	struct nid_list nids = pipes_nids(MDS_PORT, NID_TCP);
	struct error error;

	if (mds_format(world_dir(), &label, world_key(), false, &error))
		fuzz_fail("%s", error.text);
	open_mds();
	net = lnet_create(&(struct lnet_config){ .settings = &settings,
						 .key = *world_key(),
						 .serve = script_serve,
						 .identify = tickets_identify });
	for (uint16_t port = 1; port <= OST_PORTS; port++)
		pipes_listen(net, port, NID_TCP);
	for (size_t i = 0; i < SCRIPT_ACTORS; i++)
		actors[i] = (struct actor){ .peer = lnet_peer_new(net, &nids) };
}

static MAY_WAIT void interrupt(void)
{
	mds_close(&mds);
	lnet_shutdown(net);
}

static MAY_WAIT void stop(void)
{
	for (size_t i = 0; i < SCRIPT_ACTORS; i++)
		lnet_peer_free(actors[i].peer);
	lnet_destroy(net);
}

static void fill_context(struct actor *actor, Sheen__Context **place)
{
	if (!*place)
		*place = (void *)fields_new(&sheen__context__descriptor);

	Sheen__Context *context = *place;

	if (!context->client)
		context->client = actor->client;
	if (!context->epoch)
		context->epoch = mds.epoch;
	if (!context->number)
		context->number = ++actor->changes;
	if (!context->lowest_open)
		context->lowest_open = actor->changes / 2;
}

static void check_findings(const Sheen__FsckReply *reply)
{
	static const char *const kinds[] = { "bad-entry", "missing-entry", "nameless",
					     "link-count" };

	for (size_t i = 0; i < reply->n_findings; i++)
		for (size_t j = 0; j < ARRAY_SIZE(kinds); j++)
			if (!strcmp(reply->findings[i]->kind, kinds[j]))
				fuzz_fail("fsck finds %s: %s", kinds[j],
					  reply->findings[i]->detail);
}

/* Whatever it was sent, the MDS never stores or shows what it would itself take for damage. */
static void check_answer(const struct lnet_call *call, int err)
{
	const Sheen__InodeReply *reply = call->reply;

	fuzz_check(!call->answered || (err != -EIO && err != -EUCLEAN));
	if (!err && call->opcode == OP_FSCK)
		check_findings(call->reply);
	if (err || reply->base.descriptor != &sheen__inode_reply__descriptor)
		return;
	for (size_t i = 0; i < reply->n_inodes; i++)
		fuzz_check(inode_is_sound(reply->inodes[i]->inode));
}

static MAY_WAIT int call_mds(const struct step *step)
{
	struct actor *actor = &actors[step->actor];
	Sheen__Context **context = op_context(step->message);
	struct lnet_call call = { 0 };

	if (context && !(step->flags & STEP_RAW))
		fill_context(actor, context);

	int err = script_call(step, actor->peer, NULL, &call);

	check_answer(&call, err);
	if (!err && call.opcode == OP_MOUNT)
		actor->client = ((const Sheen__MountReply *)call.reply)->client;
	if (!err && call.opcode == OP_REGISTER)
		secret_unseal(world_key()->secret,
			      ((const Sheen__RegisterReply *)call.reply)->issuer, tickets_issuer);
	message_free(call.reply);
	return err;
}

/* An OST has every object that it is asked for, and all is well with it. */
static void add_states(ProtobufCMessage *reply, Sheen__ObjectPlace *const *places, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		Sheen__ObjectState *state = fields_add_message(reply, "objects");

		state->object = message_copy(&places[i]->object->base);
		state->exists = true;
	}
}

static ProtobufCMessage *answer(const struct lnet_request *request)
{
	ProtobufCMessage *reply = fields_new(op_find(request->opcode)->reply);
	const Sheen__ListObjects *list = request->in;
	const Sheen__Verify *verify = request->in;

	if (request->opcode == OP_VERIFY)
		add_states(reply, verify->places, verify->n_places);
	if (request->opcode == OP_LIST_OBJECTS)
		add_states(reply, list->places, list->n_places);
	if (request->opcode == OP_LIST_OBJECTS && list->audit)
		((Sheen__Audit *)fields_add_message(reply, "audit"))->same_blocks = true;
	return reply;
}

/* The actor goes on with a new key that has these rights. */
static int change_key(const struct step *step)
{
	const Sheen__Rights *rights = (const void *)step->message;
	struct credential credential;
	struct key key;

	if (rights->role > KEY_CLIENT)
		return -EINVAL;
	key_generate(&key, rights->role);
	credential_of_key(&credential, &key);
	/* This ends the connection that it has. */
	credential.client = key_number(key.id);
	lnet_peer_set_credential(actors[step->actor].peer, &credential);
	return keyring_add(&mds, &key, rights, "key");
}

static const struct action actions[] = {
	SCRIPT_ACTIONS,
	{ "key", &sheen__rights__descriptor, change_key, true },
	{ "restart", &sheen__empty__descriptor, restart, true },
};

const struct service service = { .seeds = seeds,
				 .actions = actions,
				 .action_count = ARRAY_SIZE(actions),
				 .start = start,
				 .interrupt = interrupt,
				 .stop = stop,
				 .call = call_mds,
				 .answer = answer };

static void prepare(void)
{
	settings_defaults(&settings);
	settings.mds_client_timeout = SEC;
	/* So few that most calls have to load theirs from the store. */
	settings.mds_cached_inodes = 2;
	settings.mds_store_cache_size = MIB;
	sheen__target_label__init(&label);
	label.is_mdt = true;
	label.fsname = "fs";
	label.uuid = (ProtobufCBinaryData){ 16, (uint8_t *)"file-system-uuid" };
	script_prepare();
}

const struct fuzz_target fuzz_target = { prepare, script_run, script_mutate };
