#include "tests/fuzz/stand_in.h"

#include <stdarg.h>
#include <sys/stat.h>

#include "common/checksum.h"
#include "tests/fuzz/fields.h"
#include "tests/fuzz/tickets.h"

#define FIRST_RESERVED 1000
#define RESERVED 128
#define MAP_AND_WINDOW "map=1 log_window=0x100000"

#define LAYOUT                                                                                     \
	"layout.components.end=0x20000 layout.components.stripe_size=0x10000 "                     \
	"layout.components.object=7 layout.components.targets=1 layout.components.targets=2 "      \
	"layout.components.written=%%01 "                                                          \
	"layout.+components.end=-1 layout.components.stripe_size=0x100000 "
#define EXTENSION                                                                                  \
	"layout.components.object=8 layout.components.targets=2 layout.components.written=%00"

static struct {
	uint64_t epoch, sequence, clients;
	bool extended;
	uint32_t logged_modes[RESERVED];
} state;

void stand_in_reset(void)
{
	memset(&state, 0, sizeof(state));
	state.epoch = 1;
}

void stand_in_restart(void)
{
	state.epoch++;
}

uint64_t stand_in_epoch(void)
{
	return state.epoch;
}

uint64_t stand_in_next_sequence(void)
{
	return ++state.sequence;
}

static PRINTF(2, 3) void *make(const ProtobufCMessageDescriptor *type, const char *format, ...)
{
	SCOPED(heap) char *words = NULL;
	va_list arguments;

	va_start(arguments, format);
	fuzz_check(vasprintf(&words, format, arguments) >= 0);
	va_end(arguments);
	return fields_parse(type, words);
}

static uint32_t mode_of(uint64_t ino)
{
	if (ino - FIRST_RESERVED < RESERVED)
		return state.logged_modes[ino - FIRST_RESERVED];
	return ino % 2 ? S_IFDIR | 0755 : S_IFREG | 0644;
}

static Sheen__InodeState *add_inode(Sheen__InodeReply *reply, uint64_t ino)
{
	Sheen__InodeState *added = fields_add_message(&reply->base, "inodes");
	SCOPED(heap)
	char *data = xasprintf("size=0x28000 data_version=1 usage.blocks=1 " LAYOUT "%s",
			       state.extended ? EXTENSION : "");

	added->inode = make(&sheen__inode__descriptor,
			    "ino=%" PRIu64 " mode=%u change=%" PRIu64 " nlink=1 links.parent=1 "
			    "links.name=n atime.seconds=1 mtime.seconds=1 ctime.seconds=1 "
			    "xattrs.entries.name=user.x xattrs.entries.value=y %s",
			    ino, mode_of(ino), ++state.sequence, S_ISREG(mode_of(ino)) ? data : "");
	return added;
}

static Sheen__Grant *grant(const char *words)
{
	return make(&sheen__grant__descriptor, "sequence=%" PRIu64 " %s", ++state.sequence, words);
}

static void answer_log(Sheen__InodeReply *reply, const Sheen__Log *log)
{
	for (size_t i = 0; i < log->n_entries; i++) {
		const Sheen__LogEntry *entry = log->entries[i];

		if (entry->create && entry->new_ino - FIRST_RESERVED < RESERVED)
			state.logged_modes[entry->new_ino - FIRST_RESERVED] = entry->create->mode;
		for (size_t j = 0; j < entry->n_inos; j++)
			add_inode(reply, entry->inos[j]);
	}
	reply->logged = log->first + log->n_entries - 1;
}

/* The inode that a request is about, by its number or else by its name. */
static uint64_t subject_of(const ProtobufCMessage *in)
{
	const ProtobufCFieldDescriptor *field =
		protobuf_c_message_descriptor_get_field_by_name(in->descriptor, "ino");

	if (field)
		return field_number(field, field_at(in, field, 0));
	field = protobuf_c_message_descriptor_get_field_by_name(in->descriptor, "name");

	ProtobufCBinaryData name = field_text(field, field_at(in, field, 0));

	return name.len && *name.data < 'x' ? *name.data : 0;
}

static const char *rights_of(const struct lnet_request *request, uint64_t ino)
{
	if (request->opcode == OP_CREATE)
		return ino % 2 ? "attributes=1 owned=1" : "attributes=1 write=1 end=-1";
	if (request->opcode == OP_ACQUIRE)
		return ((const Sheen__Acquire *)request->in)->write ? "write=1 end=-1"
								    : "attributes=1 end=-1";
	if (request->opcode == OP_LOOKUP && ino % 4 == 0)
		return ((const Sheen__Lookup *)request->in)->hold ? "" : "covered=1";
	return "attributes=1";
}

static Sheen__InodeReply *answer_with_inodes(const struct lnet_request *request)
{
	Sheen__InodeReply *reply = make(&sheen__inode_reply__descriptor, MAP_AND_WINDOW);

	if (request->opcode == OP_LOG) {
		answer_log(reply, request->in);
		return reply;
	}
	if (request->opcode == OP_COMMIT_MANY)
		return reply;

	uint64_t ino = subject_of(request->in);

	state.extended |= request->opcode == OP_EXTEND;
	if (request->opcode == OP_LOOKUP)
		reply->directory = grant("names=1");
	if (ino)
		add_inode(reply, ino)->grant = grant(rights_of(request, ino));
	return reply;
}

static Sheen__ReadReply *answer_read(const Sheen__Read *read)
{
	Sheen__ReadReply *reply = (void *)fields_new(&sheen__read_reply__descriptor);

	for (size_t i = 0; i < read->n_pieces; i++) {
		const Sheen__ReadPiece *piece = read->pieces[i];
		Sheen__ReadResult *result = fields_add_message(&reply->base, "results");
		SCOPED(heap) void *zeros = xcalloc(piece->length, 1);

		result->n_checksums = checksum_count(piece->offset, piece->length);
		result->checksums = xcalloc(result->n_checksums, sizeof(uint32_t));
		checksum_blocks(zeros, piece->offset, piece->length, result->checksums);
	}
	return reply;
}

static Sheen__WriteReply *answer_write(const Sheen__Write *write)
{
	Sheen__WriteReply *reply = make(&sheen__write_reply__descriptor, "grant_limit=0x1000000");

	for (size_t i = 0; i < write->n_pieces; i++) {
		Sheen__ObjectUsage *usage = fields_add_message(&reply->base, "usages");

		usage->object = message_copy(&write->pieces[i]->object->base);
		usage->blocks = 1;
		usage->stamp = ++state.sequence;
	}
	return reply;
}

static Sheen__MountReply *answer_mount(void)
{
	Sheen__MountReply *reply = make(
		&sheen__mount_reply__descriptor,
		"timeout=2000000000 root=1 fs_uuid=file-system-uuid rights.role=%d", KEY_CLIENT);

	reply->client = ++state.clients;
	reply->epoch = state.epoch;
	reply->ticket = tickets_seal(state.clients);
	return reply;
}

static Sheen__SessionReply *answer_renew(void)
{
	Sheen__SessionReply *reply = make(&sheen__session_reply__descriptor, MAP_AND_WINDOW);

	reply->ticket = tickets_seal(state.clients);
	return reply;
}

ProtobufCMessage *stand_in_answer(const struct lnet_request *request)
{
	const ProtobufCMessageDescriptor *type = op_find(request->opcode)->reply;

	switch (request->opcode) {
	case OP_MOUNT:
		return &answer_mount()->base;
	case OP_RENEW:
		return &answer_renew()->base;
	case OP_MAKE_ROOM:
		return make(type, "settled=1");
	case OP_ALLOW:
		return make(type,
			    "sequence=%" PRIu64 " no_limits=1 lasts=-1 allowed=-1 allowed=-1 "
			    "allowed=-1 allowed=-1 allowed=-1 allowed=-1 allowed=-1 allowed=-1",
			    ++state.sequence);
	case OP_GET_SPACE:
		return make(type, "space.total_bytes=0x40000000 space.available_bytes=0x20000000");
	case OP_RECLAIM:
		return make(type, "epoch=%" PRIu64 " timeout=2000000000", state.epoch);
	case OP_STATUS:
		return make(type,
			    "map.targets.id=%u map.targets.nids=ost:%d@tcp map.targets.state=1 "
			    "total.total_bytes=0x40000000 total.available_bytes=0x20000000 "
			    "mdt.used_files=1",
			    ((const Sheen__Status *)request->in)->first_target, STAND_IN_PORT);
	case OP_RESERVE:
		return make(type, "start=%d end=%d", FIRST_RESERVED, FIRST_RESERVED + RESERVED);
	case OP_READDIR:
		return make(type,
			    "entries.name=b entries.ino=98 entries.cookie=9 end=1 parent=1 "
			    "grant.names=1 grant.sequence=%" PRIu64,
			    ++state.sequence);
	case OP_LOCK:
		return make(type, "granted=%d", !((const Sheen__Lock *)request->in)->test);
	case OP_SEEK:
		return make(type, "found=1 offset=%" PRIu64,
			    ((const Sheen__Seek *)request->in)->offset);
	case OP_READ:
		return &answer_read(request->in)->base;
	case OP_WRITE:
		return &answer_write(request->in)->base;
	default:
		return type == &sheen__inode_reply__descriptor ? &answer_with_inodes(request)->base
							       : NULL;
	}
}
