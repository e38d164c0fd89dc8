#include "common/checksum.h"
#include "tests/unit/support_common.h"

static void a_record_is_stamped_and_reads_back(void **state)
{
	struct sample sample = sample_of(42);
	SCOPED(message) struct sample *read = NULL;
	size_t size;

	SCOPED(heap) void *bytes = record_pack(&sample.base, &size);
	assert_int_equal(record_unpack(&sample_type, bytes, size, &read), 0);
	SCOPED(message) struct sample *copy = message_copy(&read->base);
	assert_int_equal(copy->format, RECORD_FORMAT);
	assert_int_equal(copy->number, 42);
}

static void malformed_and_newer_records_are_told_apart(void **state)
{
	struct sample *read = NULL;

	assert_int_equal(record_unpack(&sample_type, "", 0, &read), -EUCLEAN);
	assert_int_equal(record_unpack(&sample_type, "\x08", 1, &read), -EUCLEAN);
	assert_int_equal(record_unpack(&sample_type, "\x10\x01", 2, &read), -EUCLEAN);
	assert_int_equal(record_unpack(&sample_type, "\x08\x01\x10", 3, &read), -EUCLEAN);
	assert_int_equal(record_unpack(&sample_type, "\x08\x81\x01\x10", 4, &read),
			 -EPROTONOSUPPORT);
	assert_null(read);
}

static void a_file_is_replaced_whole(void **dir)
{
	struct path path = path_in(*dir, "record");
	SCOPED(message) struct sample *read = NULL;

	assert_int_equal(record_read_file(path.text, &sample_type, &read, NULL), -ENOENT);
	for (uint64_t number = 1; number <= 2; number++) {
		struct sample sample = sample_of(number);

		assert_int_equal(record_write_file(path.text, &sample.base, NULL), 0);
	}
	assert_int_equal(record_read_file(path.text, &sample_type, &read, NULL), 0);
	assert_int_equal(read->number, 2);
	assert_int_equal(count_entries(*dir), 1);
}

static void any_flipped_bit_or_cut_in_a_file_is_found(void **dir)
{
	struct path path = path_in(*dir, "record");
	struct sample sample = sample_of(42), *read = NULL;
	size_t size;

	assert_int_equal(record_write_file(path.text, &sample.base, NULL), 0);
	SCOPED(heap) uint8_t *bytes = (uint8_t *)read_file(path.text, &size);
	for (size_t bit = 0; bit < 8 * size; bit++) {
		bytes[bit / 8] ^= 1 << bit % 8;
		write_file(path.text, bytes, size);
		assert_int_equal(record_read_file(path.text, &sample_type, &read, NULL), -EUCLEAN);
		bytes[bit / 8] ^= 1 << bit % 8;
	}
	for (size_t kept = 0; kept < size; kept++) {
		write_file(path.text, bytes, kept);
		assert_int_equal(record_read_file(path.text, &sample_type, &read, NULL), -EUCLEAN);
	}
}

static void a_newer_file_is_refused_by_name(void **dir)
{
	struct path path = path_in(*dir, "record");
	char bytes[] = "SHEENRECsums\x08\x63";
	uint32_t sum = htole32(checksum(bytes + 12, 2));
	struct sample *read = NULL;
	struct error error;

	memcpy(bytes + 8, &sum, sizeof(sum));
	write_file(path.text, bytes, sizeof(bytes) - 1);
	assert_int_equal(record_read_file(path.text, &sample_type, &read, &error),
			 -EPROTONOSUPPORT);
	assert_contains(error.text, "has format 99");
	assert_contains(error.text, "up to format");
}

static void a_message_with_a_field_0_can_be_copied(void **state)
{
	const uint8_t bytes[] = { 0x08, 0x01, 0x80, 0x00, 0x00 };
	SCOPED(message)
	ProtobufCMessage *clean = message_unpack(&sample_type, bytes, sizeof(bytes));
	SCOPED(message)
	ProtobufCMessage *kept =
		protobuf_c_message_unpack(&sample_type, NULL, sizeof(bytes), bytes);

	assert_int_equal(clean->n_unknown_fields, 0);
	assert_int_equal(kept->n_unknown_fields, 1);

	SCOPED(message) ProtobufCMessage *copy = message_copy(kept);

	assert_int_equal(protobuf_c_message_get_packed_size(copy), 2);
}

static void a_copy_keeps_the_field_of_a_newer_server(void **state)
{
	const uint8_t bytes[] = { 0x08, 0x01, 0xf8, 0x7f, 0x05 };
	SCOPED(message)
	ProtobufCMessage *kept =
		protobuf_c_message_unpack(&sample_type, NULL, sizeof(bytes), bytes);
	SCOPED(message) ProtobufCMessage *copy = message_copy(kept);

	assert_int_equal(protobuf_c_message_get_packed_size(copy), sizeof(bytes));
	assert_int_equal(copy->unknown_fields[0].tag, 2047);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_record_is_stamped_and_reads_back),
		cmocka_unit_test(a_message_with_a_field_0_can_be_copied),
		cmocka_unit_test(a_copy_keeps_the_field_of_a_newer_server),
		cmocka_unit_test(malformed_and_newer_records_are_told_apart),
		support_test_in_dir(a_file_is_replaced_whole),
		support_test_in_dir(any_flipped_bit_or_cut_in_a_file_is_found),
		support_test_in_dir(a_newer_file_is_refused_by_name),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
