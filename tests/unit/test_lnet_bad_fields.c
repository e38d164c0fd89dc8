/* What is well formed, but would let a peer make a server keep as much as it likes. */
#include "tests/unit/support_lnet.h"

static size_t heard_size;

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
		cmocka_unit_test(a_nid_cannot_be_padded),
		cmocka_unit_test(a_network_may_be_in_any_letter_case),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
