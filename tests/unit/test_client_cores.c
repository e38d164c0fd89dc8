/* Many clients in one process, and a client that sends the MDS whatever it likes. */
#include "client-fuse/core/session.h"
#include "tests/unit/support_client.h"

#define CORES 100
#define BLOCK 5000
#define NONSENSE_CALLS 3000

static const struct caller root = { 0 };

struct member {
	struct site *site;
	struct core *core;
	char name[16];
	unsigned number;
};

static MAY_WAIT struct core_file *open_or_create(struct core *core, const char *name)
{
	struct new_inode what = { .mode = S_IFREG | 0644, .write = true };
	struct attributes made;
	struct core_file *file;

	assert_int_equal(core_make(core, &root, core_root(core), name, &what, &made), 0);
	assert_int_equal(core_open(core, &root, made.stat.st_ino, true, &file), 0);
	return file;
}

static MAY_WAIT void write_block(struct core *core, const char *name, unsigned place, unsigned byte)
{
	struct core_file *file = open_or_create(core, name);
	uint8_t block[BLOCK];
	struct write_request request = { .offset = place * BLOCK, .data = block, .size = BLOCK };

	memset(block, (int)byte, BLOCK);
	assert_int_equal(core_write(file, &request), BLOCK);
	core_close(file);
}

static void append_parts(void *arg, const struct iovec *parts, size_t count)
{
	struct iovec *out = arg;

	for (size_t i = 0; i < count; i++) {
		memcpy((char *)out->iov_base + out->iov_len, parts[i].iov_base, parts[i].iov_len);
		out->iov_len += parts[i].iov_len;
	}
}

static MAY_WAIT void assert_block(struct core *core, const char *name, unsigned place,
				  unsigned byte)
{
	struct core_file *file = open_or_create(core, name);
	uint8_t actual[BLOCK], expected[BLOCK];
	struct iovec out = { actual, 0 };
	struct read_request request = {
		.offset = place * BLOCK, .size = BLOCK, .deliver = append_parts, .arg = &out
	};

	memset(expected, (int)byte, BLOCK);
	assert_int_equal(core_read(file, &request), 0);
	assert_int_equal(out.iov_len, BLOCK);
	assert_memory_equal(actual, expected, BLOCK);
	core_close(file);
}

static MAY_WAIT int join_and_write(void *arg)
{
	struct member *member = arg;

	member->core = site_join(member->site, member->name);
	write_block(member->core, member->name, 0, member->number + 1);
	write_block(member->core, "shared", member->number, member->number + 1);
	return 0;
}

static MAY_WAIT int read_neighbour_and_leave(void *arg)
{
	const struct member *member = arg;
	const struct member *other = member->number ? member - 1 : member + CORES - 1;

	assert_block(member->core, other->name, 0, other->number + 1);
	assert_block(member->core, "shared", other->number, other->number + 1);
	site_leave(member->core);
	return 0;
}

static void run_crowd(void *arg)
{
	int (*const rounds[])(void *) = { join_and_write, read_neighbour_and_leave };
	struct member *members = arg;
	struct group group;

	for (size_t round = 0; round < ARRAY_SIZE(rounds); round++) {
		group_init(&group, 0);
		for (size_t i = 0; i < CORES; i++)
			group_spawn(&group, rounds[round], &members[i]);
		group_join(&group);
	}
}

static void a_hundred_cores_on_one_pool_see_each_others_writes(void **state)
{
	static struct member members[CORES];

	for (unsigned i = 0; i < CORES; i++) {
		members[i] = (struct member){ .site = *state, .number = i };
		snprintf(members[i].name, sizeof(members[i].name), "core%u", i);
	}
	support_run_in_loop(run_crowd, members);
	for (size_t i = 0; i < CORES; i++)
		core_destroy(members[i].core);
}

/* Small numbers name real inodes; the others sit on the edges of checks. */
static uint64_t odd_number(uint64_t *seed)
{
	static const uint64_t edges[] = {
		0,	   1,	       1,	  65536,	  MIB,
		INT32_MAX, UINT32_MAX, INT64_MAX, UINT64_MAX - 1, UINT64_MAX,
		S_IFREG,   S_IFREG,    S_IFDIR,	  S_IFLNK,
	};

	if (support_random_below(seed, 2))
		return support_random_below(seed, 24);
	return edges[support_random_below(seed, ARRAY_SIZE(edges))];
}

static void *odd_message(const ProtobufCMessageDescriptor *type, uint64_t *seed);

/* Returns the size of the value. */
static size_t fill_value(const ProtobufCFieldDescriptor *field, void *at, uint64_t *seed)
{
	static const char *const texts[] = { "a", "a", "b", "b", "c", ".", "..", "a/b", "" };
	const char *text = texts[support_random_below(seed, ARRAY_SIZE(texts))];
	uint64_t number = odd_number(seed);

	switch (field->type) {
	case PROTOBUF_C_TYPE_MESSAGE:
		*(void **)at = odd_message(field->descriptor, seed);
		return sizeof(void *);
	case PROTOBUF_C_TYPE_STRING:
		*(char **)at = xstrdup(number % 4 ? "" : text);
		return sizeof(void *);
	case PROTOBUF_C_TYPE_BYTES:
		*(ProtobufCBinaryData *)at =
			(ProtobufCBinaryData){ strlen(text), (void *)xstrdup(text) };
		return sizeof(ProtobufCBinaryData);
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_SINT64:
		*(uint64_t *)at = number;
		return sizeof(uint64_t);
	default:
		*(uint32_t *)at = field->type == PROTOBUF_C_TYPE_BOOL ? number % 2 : number;
		return sizeof(uint32_t);
	}
}

static void *odd_message(const ProtobufCMessageDescriptor *type, uint64_t *seed)
{
	char *message = xmalloc(type->sizeof_message);

	type->message_init((ProtobufCMessage *)message);
	for (size_t i = 0; i < type->n_fields; i++) {
		const ProtobufCFieldDescriptor *field = &type->fields[i];
		size_t count = support_random_below(seed, 4);

		if (!count || field->descriptor == &sheen__context__descriptor)
			continue;
		if (field->label != PROTOBUF_C_LABEL_REPEATED) {
			fill_value(field, message + field->offset, seed);
			continue;
		}

		char *next = *(char **)(message + field->offset) =
			xcalloc(count, sizeof(ProtobufCBinaryData));

		*(size_t *)(message + field->quantifier_offset) = count;
		while (count--)
			next += fill_value(field, next, seed);
	}
	return message;
}

static void send_nonsense(void *arg)
{
	struct member *members = arg;
	struct core *core = members[0].core = site_join(members[0].site, "careless");
	uint64_t seed = support_seed();
	unsigned accepted = 0, refused = 0;

	monitor_enter(&core->monitor);
	for (size_t i = 0; i < NONSENSE_CALLS; i++) {
		enum opcode opcode =
			OP_REGISTER + support_random_below(&seed, OP_SYNC + 1 - OP_REGISTER);
		SCOPED(message) void *request = odd_message(op_find(opcode)->request, &seed);

		if (opcode == OP_UNMOUNT)
			continue;
		if (session_call(core, &root, opcode, request, CALL_ONCE, NULL))
			refused++;
		else
			accepted++;
		assert_false(core->mds_away);
	}
	monitor_leave(&core->monitor);
	assert_true(accepted > NONSENSE_CALLS / 10 && refused > NONSENSE_CALLS / 10);
	site_leave(core);

	core = members[1].core = site_join(members[0].site, "careful");
	write_block(core, "after", 0, 7);
	assert_block(core, "after", 0, 7);
	site_leave(core);
}

static void well_formed_nonsense_is_answered_and_harms_no_other_client(void **state)
{
	struct member members[2] = { { .site = *state } };

	support_run_in_loop(send_nonsense, members);
	core_destroy(members[0].core);
	core_destroy(members[1].core);
}

#define site_test(test) cmocka_unit_test_setup_teardown(test, site_setup, site_teardown)

int main(void)
{
	const struct CMUnitTest tests[] = {
		site_test(a_hundred_cores_on_one_pool_see_each_others_writes),
		site_test(well_formed_nonsense_is_answered_and_harms_no_other_client),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
