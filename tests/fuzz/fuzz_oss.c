/* The calls that an OST serves, and the answers of its MDS, on a real store. */
#include "common/checksum.h"
#include "oss/format.h"
#include "oss/ost.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/tickets.h"

#define MDS_PORT 10
#define OST_PORT 1
#define FS_UUID "file-system-uuid"
#define FIRST_CLIENT 10
#define MAX_BULK (2 * MIB)

#define PIECE "+pieces.object.id=5 "
#define WRITTEN                                                                                    \
	"0 WRITE " PIECE "pieces.length=0x9000 pieces.version.grant=2 " PIECE                      \
	"pieces.object.shard=1 pieces.offset=100 pieces.length=5000 pieces.version.grant=2 "       \
	"grant.wanted=0x100000\n"                                                                  \
	"1 WRITE " PIECE "pieces.offset=0x8ff0 pieces.length=40 pieces.version.grant=3\n"
#define READ_BACK                                                                                  \
	"2 READ " PIECE "pieces.length=0xb000 " PIECE                                              \
	"pieces.object.shard=1 pieces.offset=9 pieces.length=9000\n"

static const char *const seeds[] = {
	WRITTEN READ_BACK,
	WRITTEN
	"0& WRITE " PIECE "pieces.offset=0x1800 pieces.length=0x3000 pieces.version.grant=1 "
	"charged=1 grant.settled=0x1000 grant.limit=0x100000\n"
	"1& WRITE " PIECE "pieces.offset=0x2001 pieces.length=0x2000 pieces.version.epoch=1\n"
	"2 CUT " PIECE "pieces.offset=0x1100 pieces.end=0x5100 pieces.version.grant=9\n"
	"2 SEEK object.id=5 offset=0x10 end=0x20000 hole=1\n"
	"2 SEEK object.id=5 offset=0x5000 end=0x7fffffffffffffff\n"
	"2 CUT " PIECE "pieces.offset=0x8ff8 pieces.version.grant=9\n" READ_BACK "2 CUT " PIECE
	"pieces.destroy=1 pieces.version.epoch=2\n"
	"2 STATFS\n"
	"2 LIST_OBJECTS from.id=1\n"
	"2 LIST_OBJECTS places.object.id=5 places.offset=0x6000 places.since.grant=1\n"
	"2 LIST_OBJECTS audit=1 repair=1\n"
	"2 VERIFY places.object.id=5 +places.object.id=5 places.object.shard=1 budget=0x100000\n"
	"1 show_ticket\n"
	"2 TAKE_GRANTS returned.client=10 returned.state.settled=0x2000 +returned.client=11\n"
	"0 wait/40\n" READ_BACK,
	WRITTEN "1 WRITE " PIECE "pieces.offset=0x9018 pieces.length=4000 pieces.version.grant=3\n"
		"1 WRITE " PIECE "pieces.offset=0x7fffffffffff0000 pieces.length=0xffff "
		"pieces.version.counter=1\n"
		"0 restart\n" READ_BACK "0 fence map=5 lowest_client=3 evicted=12 evicted=10\n"
		"0? WRITE context.map=5 " PIECE "pieces.length=1 pieces.version.grant=4\n"
		"0 free_mib/1\n"
		"1? WRITE " PIECE "pieces.length=0x100000 pieces.version.grant=4\n"
		"0 disconnect\n"
		"0 wait/20\n",
	WRITTEN
	"1 WRITE " PIECE "pieces.offset=0x4000000 pieces.length=9000 pieces.version.grant=3\n"
	"2& CUT +pieces.object.id=6 pieces.source=5 +pieces.object.id=7 pieces.source=6\n"
	"2 CUT +pieces.object.id=6 pieces.source=5 +pieces.object.id=6 "
	"pieces.object.shard=1 pieces.source=5\n"
	"0 WRITE +pieces.object.id=6 pieces.offset=0x8ff8 pieces.length=90 pieces.version.grant=4\n"
	"2 CUT " PIECE "pieces.destroy=1\n"
	"2 READ +pieces.object.id=6 pieces.length=0xb000\n",
	NULL,
};

static struct daemon_options options;
static struct buf_pool *pool;
static struct ost ost;
static bool started;
static Sheen__Fence *fence;
static uint64_t copies; /* the marks of the objects that clones have named */
/* All of the OST's peers. */
static struct lnet *net;
static struct lnet_peer *peers[SCRIPT_ACTORS];

/* The last actor is the MDS. */
static uint64_t client_of(unsigned actor)
{
	return actor < SCRIPT_ACTORS - 1 ? FIRST_CLIENT + actor : 0;
}

static uint64_t mark_of(const Sheen__ObjectId *object)
{
	return (uint64_t)1 << object->id % 64;
}

static void on_started(struct ost *unused, const char *failure)
{
	started = true;
}

static void on_expelled(struct ost *unused)
{
}

static MAY_WAIT void open_ost(void)
{
	struct error error;

	if (ost_prepare(&ost, world_dir(), &options, &error))
		fuzz_fail("%s", error.text);
	ost.started = on_started;
	ost.expelled = on_expelled;
	started = false;
	ost_start(&ost);
	while (!started)
		fiber_sleep(10 * MSEC);
}

static MAY_WAIT void close_ost(void)
{
	ost_stop(&ost);
	fuzz_check(buf_pool_free_bytes(ost.pool) == options.settings.oss_buffer_size);
	ost_release(&ost);
}

static MAY_WAIT int restart(const struct step *step)
{
	close_ost();
	open_ost();
	return 0;
}

static void format(void)
{
	SCOPED(heap) char *path = xasprintf("%s/%s", world_dir(), TARGET_LABEL_FILE);
	SCOPED(heap) char *mgsnode = xasprintf("mds:%d@tcp0", MDS_PORT);
	Sheen__TargetLabel label = SHEEN__TARGET_LABEL__INIT;
	struct error error;

	label.fsname = "fs";
	label.uuid = (ProtobufCBinaryData){ 16, (uint8_t *)"first-ost-uuid-0" };
	label.key_file = (char *)world_key_file();
	label.mgsnode = mgsnode;
	label.size = OSS_MIN_SIZE;
	label.thin = true;
	if (oss_format(world_dir(), &label, &error) || record_write_file(path, &label.base, &error))
		fuzz_fail("%s", error.text);
}

static MAY_WAIT void start(void)
{
	struct nid_list nids = pipes_nids(OST_PORT, NID_TCP);

	net = lnet_create(&(struct lnet_config){ .settings = &options.settings,
						 .key = *world_key(),
						 .pool = pool,
						 .serve = script_serve });
	pipes_listen(net, MDS_PORT, NID_TCP);
	fence = NULL;
	copies = 0;
	for (unsigned actor = 0; actor < SCRIPT_ACTORS; actor++) {
		struct credential ticket = tickets_issue(client_of(actor));

		peers[actor] = lnet_peer_new(net, &nids);
		lnet_peer_set_credential(peers[actor], &ticket);
	}
	format();
	open_ost();
}

/* Whatever it was sent, the index adds up. It may have been made to let nobody in. */
static MAY_WAIT void audit(void)
{
	SCOPED(message)
	ProtobufCMessage *request =
		fields_parse(&sheen__list_objects__descriptor,
			     "audit=1 context.uid=0 address.target=7 address.fs_uuid=" FS_UUID);
	struct lnet_call call = { OP_LIST_OBJECTS, request, .deadline = clock_now() + SEC };

	if (lnet_peer_call(peers[SCRIPT_ACTORS - 1], &call))
		return;

	SCOPED(message) Sheen__ListObjectsReply *reply = call.reply;
	const Sheen__Audit *sums = reply->audit;

	fuzz_check(!sums->unreadable && !sums->miscounted_objects && sums->same_blocks);
	fuzz_check(sums->objects == sums->recorded_objects);
	fuzz_check(sums->inline_blocks == sums->recorded_inline_blocks);
}

static MAY_WAIT void interrupt(void)
{
	audit();
	close_ost();
	lnet_shutdown(net);
}

static MAY_WAIT void stop(void)
{
	for (size_t i = 0; i < SCRIPT_ACTORS; i++)
		lnet_peer_free(peers[i]);
	lnet_destroy(net);
}

static ProtobufCMessage *answer(const struct lnet_request *request)
{
	if (request->opcode != OP_REGISTER)
		return NULL;

	Sheen__RegisterReply reply = SHEEN__REGISTER_REPLY__INIT;
	uint8_t issuer[SECRET_SEALED_SIZE];

	reply.fs_uuid = (ProtobufCBinaryData){ strlen(FS_UUID), (uint8_t *)FS_UUID };
	reply.id = 7;
	reply.epoch = 1;
	reply.issuer = secret_seal(world_key()->secret, tickets_issuer, issuer);
	reply.time = clock_wall();
	reply.fence = fence;
	return message_copy(&reply.base);
}

/* Every call has a context and an address, whatever else it has. */
static void fill_in(const struct step *step)
{
	const ProtobufCMessageDescriptor *type = step->message->descriptor;
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(type, "address");
	Sheen__Context **context = op_context(step->message);

	if (context && !*context)
		*context = (void *)fields_new(&sheen__context__descriptor);
	if (context && !(*context)->client)
		(*context)->client = client_of(step->actor);
	if (field && !*(void **)field_at(step->message, field, 0))
		*(void **)field_at(step->message, field, 0) =
			fields_parse(field->descriptor, "target=7 fs_uuid=" FS_UUID);
}

/* Gives each piece its data, and the sums of that unless it has some. Returns the size of all. */
static size_t lay_out(Sheen__Write *write, uint8_t *bulk)
{
	size_t end = 0;

	for (size_t i = 0; i < write->n_pieces; i++) {
		Sheen__WritePiece *piece = write->pieces[i];
		size_t start = round_up(end, OPS_PIECE_ALIGN);

		if (start + piece->length > MAX_BULK || piece->offset > UINT64_MAX - MAX_BULK * 2)
			break;
		end = start + piece->length;
		for (size_t at = start; at < end; at += 509)
			bulk[at] = piece->offset + at;
		if (piece->n_checksums)
			continue;
		piece->n_checksums = checksum_count(piece->offset, piece->length);
		piece->checksums =
			xrealloc(piece->checksums, piece->n_checksums * sizeof(uint32_t));
		checksum_blocks(bulk + start, piece->offset, piece->length, piece->checksums);
	}
	return end;
}

static void note_clones(const Sheen__Cut *cut)
{
	for (size_t i = 0; i < cut->n_pieces; i++)
		if (cut->pieces[i]->object && cut->pieces[i]->source)
			copies |= mark_of(cut->pieces[i]->object);
}

static bool may_be_copy(const Sheen__ObjectId *object)
{
	return object && copies & mark_of(object);
}

/* Only a copy may be unfinished, and so give the errors of damage. */
static bool may_meet_copy(const struct step *step)
{
	const Sheen__Write *write = (const Sheen__Write *)step->message;

	if (step->which != OP_WRITE)
		return copies && (step->which == OP_SEEK || step->which == OP_MAP ||
				  step->which == OP_MEND || step->which == OP_COPY);
	for (size_t i = 0; i < write->n_pieces; i++)
		if (may_be_copy(write->pieces[i]->object))
			return true;
	return false;
}

/* Nothing damages this disk, so whatever was written, what is read matches its sums. */
static void check_read(const Sheen__Read *read, const Sheen__ReadReply *reply, const uint8_t *bulk)
{
	size_t start = 0;

	fuzz_check(reply->n_results == read->n_pieces);
	for (size_t i = 0; i < read->n_pieces; i++) {
		const Sheen__ReadPiece *piece = read->pieces[i];
		const Sheen__ReadResult *result = reply->results[i];

		if (result->damaged) {
			fuzz_check(may_be_copy(piece->object));
		} else {
			fuzz_check(result->n_checksums ==
				   checksum_count(piece->offset, piece->length));
			fuzz_check(checksum_verify(bulk + start, piece->offset, piece->length,
						   result->checksums));
		}
		start = round_up(start + piece->length, OPS_PIECE_ALIGN);
	}
}

static MAY_WAIT int call_ost(const struct step *step)
{
	SCOPED(buf) struct buf *buf = buf_alloc(pool, MAX_BULK, NEVER);
	struct iovec send = { buf->data, step->amount }, room = { buf->data, MAX_BULK };
	struct lnet_call call = {
		.send = &send, .send_count = 1, .receive = &room, .receive_count = 1
	};

	if (!(step->flags & STEP_RAW))
		fill_in(step);
	if (step->which == OP_WRITE && !step->amount)
		send.iov_len = lay_out((Sheen__Write *)step->message, buf->data);
	if (step->which == OP_CUT)
		note_clones((const Sheen__Cut *)step->message);

	int err = script_call(step, peers[step->actor], NULL, &call);

	fuzz_check(!call.answered || (err != -EIO && err != -EUCLEAN) || may_meet_copy(step));
	if (!err && step->which == OP_READ)
		check_read((const Sheen__Read *)step->message, call.reply, buf->data);
	message_free(call.reply);
	return err;
}

static int set_fence(const struct step *step)
{
	fence = (void *)step->message;
	return 0;
}

/* No mutation could sign one. */
static MAY_WAIT int show_ticket(const struct step *step)
{
	struct credential ticket = tickets_issue(client_of(step->actor) + step->amount);
	Sheen__ShowTicket request = SHEEN__SHOW_TICKET__INIT;

	request.name = credential_name(&ticket);
	return call_ost(&(struct step){ STEP_CALL, OP_SHOW_TICKET, step->actor, STEP_RAW,
					.message = &request.base });
}

static const struct action actions[] = {
	SCRIPT_ACTIONS,
	{ "fence", &sheen__fence__descriptor, set_fence, false },
	{ "show_ticket", &sheen__empty__descriptor, show_ticket, false },
	{ "restart", &sheen__empty__descriptor, restart, true },
};

const struct service service = { .seeds = seeds,
				 .actions = actions,
				 .action_count = ARRAY_SIZE(actions),
				 .start = start,
				 .interrupt = interrupt,
				 .stop = stop,
				 .call = call_ost,
				 .answer = answer };

static void prepare(void)
{
	struct settings *settings = &options.settings;

	settings_defaults(settings);
	snprintf(settings->net_listen, sizeof(settings->net_listen), "ost:%d@tcp0", OST_PORT);
	settings->oss_buffer_size = BUF_MAX_SIZE;
	settings->oss_index_cache_size = MIB;
	settings->oss_grant_timeout = SEC;
	settings->oss_tombstone_time = 2 * SEC;
	fuzz_check(!buf_pool_create(&pool, BUF_MAX_SIZE, NULL));
	script_prepare();
}

const struct fuzz_target fuzz_target = { prepare, script_run, script_mutate };
