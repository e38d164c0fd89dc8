/* Real servers, and a tenant who makes up its own requests to reach another volume. */
#include <sys/stat.h>

#include "proto/xattrs.h"
#include "tests/unit/support_client_holder.h"

#define SECRET "their-secret"
#define MAX_DEPTH 3
#define NO_VOLUME 0x7000

/* A volume with a file and a snapshot. */
struct team {
	uint32_t volume;
	uint64_t file, past_root, past_file, object;
	struct holder *holder;
};

static MAY_WAIT void team_cleanup(struct team *team)
{
	assert_int_equal(holder_ask_blank(team->holder, team->holder->mds, OP_UNMOUNT), 0);
	holder_cleanup(&team->holder);
}

static MAY_WAIT Sheen__Inode *inode_of(struct holder *holder, uint64_t ino)
{
	SCOPED(message) Sheen__InodeReply *reply = NULL;
	Sheen__Getattr request = SHEEN__GETATTR__INIT;

	request.ino = ino;
	assert_int_equal(holder_ask(holder, holder->mds, OP_GETATTR, &request, &reply), 0);
	return message_copy(&reply->inodes[0]->inode->base);
}

static MAY_WAIT struct team new_team(const struct site *site, const char *name, const char *file)
{
	SCOPED(holder) struct holder *admin = holder_of(site, &site->config.key);
	SCOPED(message) Sheen__VolumeReport *report = NULL;
	SCOPED(message) Sheen__ManageSnapshotsReply *taken = NULL;
	Sheen__ChangeVolume change = SHEEN__CHANGE_VOLUME__INIT;
	Sheen__ManageSnapshots take = SHEEN__MANAGE_SNAPSHOTS__INIT;
	Sheen__Place place = SHEEN__PLACE__INIT;

	change.place = take.place = &place;
	change.name = xattrs_name(name);
	assert_int_equal(holder_ask(admin, admin->mds, OP_CHANGE_VOLUME, &change, &report), 0);

	struct team team = { report->number,
			     .holder = new_holder(
				     site,
				     (struct identity){ KEY_CLIENT, .volume = report->number }) };

	team.file = holder_make(team.holder, team.holder->root, file, S_IFREG | 0666);
	place.ino = team.holder->root;
	take.action = SHEEN__SNAPSHOT_ACTION__SNAPSHOT_ACTION_CREATE;
	take.name = (char *)file;
	assert_int_equal(holder_ask(admin, admin->mds, OP_SNAPSHOTS, &take, &taken), 0);
	team.past_root = volume_root(taken->volume->snapshots[0]->view);
	team.past_file = volume_number(volume_of(team.past_root), team.file);

	SCOPED(message) Sheen__Inode *record = inode_of(team.holder, team.file);

	team.object = record->layout->components[0]->object;
	return team;
}

/* One request: a number in one field, however deep, and likely values in the others. */
struct forgery {
	const ProtobufCFieldDescriptor *path[MAX_DEPTH];
	size_t depth;
	uint64_t number, own;
};

static void *append_to(ProtobufCMessage *message, const ProtobufCFieldDescriptor *field)
{
	void *place = (char *)message + field->offset;

	if (field->label != PROTOBUF_C_LABEL_REPEATED)
		return place;
	*(size_t *)((char *)message + field->quantifier_offset) = 1;
	return *(void **)place = xcalloc(1, sizeof(uint64_t));
}

static ProtobufCMessage *likely(const ProtobufCMessageDescriptor *type, uint64_t own)
{
	ProtobufCMessage *message = xmalloc(type->sizeof_message);

	protobuf_c_message_init(type, message);
	for (const ProtobufCFieldDescriptor *field = type->fields;
	     field < type->fields + type->n_fields; field++) {
		void *place = (char *)message + field->offset;

		if (field->label == PROTOBUF_C_LABEL_REPEATED)
			continue;
		if (field->type == PROTOBUF_C_TYPE_BYTES)
			*(ProtobufCBinaryData *)place =
				(ProtobufCBinaryData){ strlen(SECRET), (uint8_t *)xstrdup(SECRET) };
		if (field->type == PROTOBUF_C_TYPE_UINT64 && strcmp(field->name, "start") != 0)
			*(uint64_t *)place = own;
	}
	return message;
}

static ProtobufCMessage *forge(const ProtobufCMessageDescriptor *type,
			       const struct forgery *forgery)
{
	ProtobufCMessage *request = likely(type, forgery->own), *message = request;

	for (size_t i = 0; i + 1 < forgery->depth; i++) {
		ProtobufCMessage **place = append_to(message, forgery->path[i]);

		message = *place = likely(forgery->path[i]->descriptor, forgery->own);
	}
	*(uint64_t *)append_to(message, forgery->path[forgery->depth - 1]) = forgery->number;
	return request;
}

struct attack {
	struct team *ours;
	const uint64_t *numbers;
	size_t count, refused;
	enum opcode opcode;
	struct forgery forgery;
};

static MAY_WAIT int send_forgery(struct attack *attack, uint64_t number)
{
	struct holder *holder = attack->ours->holder;
	SCOPED(message) ProtobufCMessage *reply = NULL;

	attack->forgery.number = number;

	SCOPED(message)
	ProtobufCMessage *request = forge(op_find(attack->opcode)->request, &attack->forgery);
	int err = holder_ask(holder, holder->mds, attack->opcode, request, &reply);
	size_t size = 0;
	SCOPED(heap) void *bytes = err ? NULL : message_pack(reply, &size);

	*op_context(request) = NULL;
	assert_false(size && memmem(bytes, size, SECRET, strlen(SECRET)));
	/* A log that cannot be applied ends the session. */
	if (err == -ESHUTDOWN)
		holder_join(holder);
	return err;
}

/* The answer must be the same as for a number in a volume that does not exist. */
static MAY_WAIT void try_numbers(struct attack *attack)
{
	for (size_t i = 0; i < attack->count; i++) {
		int expected = send_forgery(attack, volume_number(NO_VOLUME, attack->numbers[i]));
		int err = send_forgery(attack, attack->numbers[i]);

		if (err != expected && (err == -ESTALE || expected == -ESTALE))
			fail_msg("%s tells by its %s that %#" PRIx64 " exists",
				 op_find(attack->opcode)->name,
				 attack->forgery.path[attack->forgery.depth - 1]->name,
				 attack->numbers[i]);
		attack->refused += err == -ESTALE;
	}
}

// NOLINTNEXTLINE(misc-no-recursion)
static MAY_WAIT void try_fields(struct attack *attack, const ProtobufCMessageDescriptor *type)
{
	size_t depth = attack->forgery.depth;

	for (unsigned i = 0; i < type->n_fields && depth < MAX_DEPTH; i++) {
		const ProtobufCFieldDescriptor *field = &type->fields[i];

		attack->forgery.path[depth] = field;
		attack->forgery.depth = depth + 1;
		if (field->type == PROTOBUF_C_TYPE_UINT64)
			try_numbers(attack);
		else if (field->type == PROTOBUF_C_TYPE_MESSAGE &&
			 field->descriptor != &sheen__context__descriptor)
			try_fields(attack, field->descriptor);
	}
}

LOOP_TEST(no_field_of_any_call_to_the_mds_reaches_another_volume)
{
	SCOPED(team) struct team theirs = new_team(state, SECRET, SECRET);
	SCOPED(team) struct team ours = new_team(state, "ours", "file");
	SCOPED(message) Sheen__Inode *root = inode_of(theirs.holder, theirs.holder->root);
	SCOPED(message) Sheen__Inode *file = inode_of(theirs.holder, theirs.file);
	uint64_t numbers[] = { theirs.holder->root, theirs.file,      volume_shelf(theirs.volume),
			       theirs.past_root,    theirs.past_file, INODE_ROOT };
	struct attack attack = { &ours, numbers, .count = ARRAY_SIZE(numbers) };

	for (attack.opcode = 0; attack.opcode < OP_LIMIT; attack.opcode++) {
		const struct op *op = op_find(attack.opcode);

		if (!op || !op->request->n_fields ||
		    op->request->fields[0].descriptor != &sheen__context__descriptor)
			continue;
		attack.forgery = (struct forgery){ .own = ours.holder->root };
		try_fields(&attack, op->request);
	}
	assert_true(attack.refused > 30 * ARRAY_SIZE(numbers));

	SCOPED(message) Sheen__Inode *root_after = inode_of(theirs.holder, theirs.holder->root);
	SCOPED(message) Sheen__Inode *file_after = inode_of(theirs.holder, theirs.file);

	assert_int_equal(root_after->change, root->change);
	assert_int_equal(file_after->change, file->change);
}

static MAY_WAIT int ask_ost(struct holder *holder, enum opcode opcode, uint64_t id)
{
	Sheen__ObjectId object = SHEEN__OBJECT_ID__INIT;
	Sheen__ReadPiece read_piece = SHEEN__READ_PIECE__INIT, *read_pieces = &read_piece;
	Sheen__WritePiece write_piece = SHEEN__WRITE_PIECE__INIT, *write_pieces = &write_piece;
	Sheen__Read read = SHEEN__READ__INIT;
	Sheen__Write write = SHEEN__WRITE__INIT;
	Sheen__Seek seek = SHEEN__SEEK__INIT;

	object.id = id;
	read_piece.object = write_piece.object = seek.object = &object;
	read.address = write.address = seek.address = &holder->address;
	read.pieces = &read_pieces;
	write.pieces = &write_pieces;
	read.n_pieces = write.n_pieces = seek.end = 1;
	return holder_ask(holder, holder->ost, opcode,
			  opcode == OP_READ    ? (void *)&read
			  : opcode == OP_WRITE ? (void *)&write
					       : (void *)&seek,
			  NULL);
}

LOOP_TEST(an_ost_serves_a_tenant_the_objects_of_its_volume_alone)
{
	SCOPED(team) struct team theirs = new_team(state, "theirs on osts", "file");
	SCOPED(team) struct team ours = new_team(state, "ours on osts", "file");
	uint64_t others[] = { theirs.object, volume_number(0, ours.object),
			      volume_number(volume_of(ours.past_root), theirs.object) };

	assert_int_equal(volume_of(ours.object), ours.volume);
	assert_int_equal(ask_ost(ours.holder, OP_SEEK, ours.object), 0);
	for (enum opcode opcode = OP_WRITE; opcode < OP_LIMIT; opcode++) {
		if (!op_find(opcode) || opcode == OP_STATFS || opcode == OP_SHOW_TICKET)
			continue;
		if (opcode != OP_READ && opcode != OP_WRITE && opcode != OP_SEEK) {
			int err = holder_ask_blank(ours.holder, ours.holder->ost, opcode);

			assert_true(err == -EPERM || err == -EOPNOTSUPP);
			continue;
		}
		assert_int_not_equal(ask_ost(ours.holder, opcode, ours.object), -EACCES);
		for (size_t i = 0; i < ARRAY_SIZE(others); i++)
			assert_int_equal(ask_ost(ours.holder, opcode, others[i]), -EACCES);
	}
}

LOOP_TEST(a_tenant_is_told_nothing_of_what_lies_around_its_volume)
{
	SCOPED(team) struct team ours = new_team(state, "alone", "file");
	struct holder *holder = ours.holder;
	SCOPED(message) Sheen__Inode *root = inode_of(holder, holder->root);
	SCOPED(message) Sheen__Inode *past = inode_of(holder, ours.past_file);
	SCOPED(message) Sheen__ReaddirReply *page = NULL;
	SCOPED(message) Sheen__StatusReply *status = NULL;
	SCOPED(message) Sheen__StatfsReply *ost = NULL;
	Sheen__Readdir list = SHEEN__READDIR__INIT;
	Sheen__Status ask_mds = SHEEN__STATUS__INIT;
	Sheen__Statfs ask_space = SHEEN__STATFS__INIT;

	assert_int_equal(holder_ask_blank(holder, holder->mds, OP_GET_QUOTA), -ESTALE);
	assert_int_equal(holder_ask_blank(holder, holder->mds, OP_ALLOW), -ESTALE);
	list.ino = holder->root;
	ask_space.address = &holder->address;
	assert_int_equal(holder_ask(holder, holder->mds, OP_READDIR, &list, &page), 0);
	assert_int_equal(holder_ask(holder, holder->mds, OP_STATUS, &ask_mds, &status), 0);
	assert_int_equal(holder_ask(holder, holder->ost, OP_STATFS, &ask_space, &ost), 0);
	assert_int_equal(holder->root, volume_root(ours.volume));
	assert_int_equal(past->links[0]->parent, ours.past_root);
	assert_int_equal(root->n_links, 0);
	assert_int_equal(page->parent, holder->root);
	assert_int_equal(status->clients + status->n_counters + ost->n_counters, 0);
	assert_int_equal(status->mdt->used_bytes + ost->space->used_bytes + ost->space->used_files,
			 0);
	assert_true(ost->space->available_bytes > 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(no_field_of_any_call_to_the_mds_reaches_another_volume),
		cmocka_unit_test(an_ost_serves_a_tenant_the_objects_of_its_volume_alone),
		cmocka_unit_test(a_tenant_is_told_nothing_of_what_lies_around_its_volume),
	};

	return cmocka_run_group_tests(tests, site_setup, site_teardown);
}
