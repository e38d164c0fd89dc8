/* Fields that unpack well, and still must not be taken as they come. */
#include "tests/unit/support_lnet_wire.h"

static size_t heard_size;
static const struct key *shared_key;

static MAY_WAIT int measure(struct lnet_request *request)
{
	heard_size = protobuf_c_message_get_packed_size(request->in);
	return lnet_reply(request, NULL);
}

LOOP_TEST(a_handler_sees_no_unknown_field_at_any_depth)
{
	SCOPED(pair) struct pair *pair = pair_started();
	ProtobufCMessageUnknownField unknown = { 99, PROTOBUF_C_WIRE_TYPE_32BIT, 4,
						 (uint8_t *)"junk" };
	Sheen__Cut cut = SHEEN__CUT__INIT;
	Sheen__CutPiece piece = SHEEN__CUT_PIECE__INIT, *pieces = &piece;
	Sheen__Version version = SHEEN__VERSION__INIT;
	ProtobufCMessage *parts[] = { &cut.base, &piece.base, &version.base };
	struct lnet_call call = { .opcode = OP_CUT, .request = &cut.base };

	version.grant = 1;
	piece.version = &version;
	cut.pieces = &pieces;
	cut.n_pieces = 1;

	size_t clean_size = sheen__cut__get_packed_size(&cut);

	for (size_t i = 0; i < ARRAY_SIZE(parts); i++) {
		parts[i]->unknown_fields = &unknown;
		parts[i]->n_unknown_fields = 1;
	}
	pair->server.serve = measure;
	assert_int_equal(lnet_peer_call(pair->peer, &call), 0);
	message_free(call.reply);
	assert_int_equal(heard_size, clean_size);
}

static void a_status_is_an_errno_that_a_program_can_be_given(void **state)
{
	struct frame frame = { .kind = FRAME_REPLY, .status = 511 };
	uint8_t header[FRAME_HEADER_SIZE];

	frame_encode(&frame, header);
	assert_null(frame_decode(&frame, header));
	frame.status++;
	frame_encode(&frame, header);
	assert_non_null(frame_decode(&frame, header));
}

static int refuse_with_no_words(void *listener)
{
	SCOPED(wire) struct wire wire = wire_welcome(*(int *)listener, shared_key);

	wire_expect(&wire, FRAME_CALL);
	wire_send(&wire,
		  (struct frame){ .kind = FRAME_REPLY,
				  .id = wire.frame.id,
				  .opcode = wire.frame.opcode,
				  .status = EBUSY,
				  .body_size = 1 },
		  "");
	wire_await_end(&wire);
	return 0;
}

LOOP_TEST(a_failure_has_a_reason_whatever_the_server_gives_for_one)
{
	SCOPED(pair) struct pair *pair = pair_started();
	struct lnet_call call = { .opcode = OP_GLIMPSE };
	struct group server;
	struct nid nid;
	SCOPED(fd) int listener = wire_listen(&nid);
	struct lnet_peer *peer = pair_peer_for(pair, &nid);

	shared_key = &pair->client.key;
	group_init(&server, 0);
	group_spawn(&server, refuse_with_no_words, &listener);
	assert_int_equal(lnet_peer_call(peer, &call), -EBUSY);
	assert_contains(call.error.text, strerror(EBUSY));
	lnet_peer_free(peer);
	group_join(&server);
}

static void a_nid_cannot_be_padded(void **state)
{
	struct nid nid;

	assert_int_equal(nid_parse(&nid, "host:00001@tcp00000", NULL), 0);
	assert_int_equal(nid_parse(&nid, "host:000001@tcp0", NULL), -EINVAL);
	assert_int_equal(nid_parse(&nid, "host@tcp000000", NULL), -EINVAL);
}

static void a_network_may_be_in_any_letter_case(void **state)
{
	struct nid_list clean, loud;

	assert_int_equal(nid_list_parse(&clean, "a@tcp1,b@o2ib", NULL), 0);
	assert_int_equal(nid_list_parse(&loud, "a@TCP1,b@O2IB", NULL), 0);
	assert_true(nid_list_equal(&clean, &loud));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_handler_sees_no_unknown_field_at_any_depth),
		cmocka_unit_test(a_status_is_an_errno_that_a_program_can_be_given),
		cmocka_unit_test(a_failure_has_a_reason_whatever_the_server_gives_for_one),
		cmocka_unit_test(a_nid_cannot_be_padded),
		cmocka_unit_test(a_network_may_be_in_any_letter_case),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
