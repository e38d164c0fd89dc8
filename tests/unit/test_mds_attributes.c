/* What the kernel never sends, but a peer or a disk may; and what a client's log relies on. */
#include <linux/posix_acl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/record.h"
#include "proto/attributes.h"
#include "proto/xattrs.h"
#include "tests/unit/support.h"

#define ENTRY(tag, permissions, id) (tag), 0, (permissions), 0, (id), 0, 0, 0
#define OWNER ENTRY(ACL_USER_OBJ, 6, 0)
#define GROUP ENTRY(ACL_GROUP_OBJ, 4, 0)
#define MASK ENTRY(ACL_MASK, 6, 0)
#define OTHERS ENTRY(ACL_OTHER, 4, 0)
#define BYTES(...)                                                                                 \
	((ProtobufCBinaryData){ sizeof((uint8_t[]){ __VA_ARGS__ }), (uint8_t[]){ __VA_ARGS__ } })
#define ACL(...) BYTES(2, 0, 0, 0, __VA_ARGS__)

static Sheen__Inode *new_record(uint32_t mode)
{
	Sheen__Inode record = SHEEN__INODE__INIT;

	record.mode = mode;
	return message_copy(&record.base);
}

static int set(Sheen__Inode *record, ProtobufCBinaryData name, ProtobufCBinaryData value)
{
	Sheen__SetXattr request = SHEEN__SET_XATTR__INIT;

	request.name = name;
	request.value = value;

	int err = attributes_check_xattr(record, &request);

	if (!err)
		attributes_set_xattr(record, &request);
	return err;
}

static void a_malformed_acl_is_refused_in_a_request_and_in_a_record(void **state)
{
	const ProtobufCBinaryData malformed[] = {
		{ 0 },
		BYTES(2, 0, 0, 0),
		BYTES(1, 0, 0, 0, OWNER, GROUP, OTHERS),
		ACL(OWNER, GROUP, OTHERS, 0),
		ACL(OWNER, OTHERS),
		ACL(GROUP, OWNER, OTHERS),
		ACL(OWNER, GROUP, MASK, MASK, OTHERS),
		ACL(OWNER, ENTRY(ACL_USER, 4, 9), GROUP, OTHERS),
		ACL(OWNER, ENTRY(3, 4, 9), GROUP, MASK, OTHERS),
		ACL(OWNER, GROUP, OTHERS, ENTRY(64, 4, 0)),
		ACL(OWNER, GROUP, ENTRY(ACL_OTHER, 8, 0)),
	};
	ProtobufCBinaryData name = xattrs_name(ACL_ACCESS_NAME);

	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
		SCOPED(message) Sheen__Inode *record = new_record(S_IFREG);

		assert_int_equal(set(record, name, malformed[i]), -EINVAL);
		assert_null(record->xattrs);
		xattrs_put(record, name, malformed[i]);
		assert_false(xattrs_are_sound(record->xattrs));
	}
}

static void a_name_must_be_one_that_can_be_listed(void **state)
{
	SCOPED(message) Sheen__Inode *record = new_record(S_IFREG);
	uint8_t text[XATTRS_MAX_NAME + 1] = "user.a\0b";

	assert_int_equal(set(record, (ProtobufCBinaryData){ 0 }, BYTES(1)), -ERANGE);
	assert_int_equal(set(record, (ProtobufCBinaryData){ sizeof(text), text }, BYTES(1)),
			 -ERANGE);
	assert_int_equal(set(record, (ProtobufCBinaryData){ 8, text }, BYTES(1)), -EINVAL);
	assert_int_equal(set(record, xattrs_name("system.sheen.layout"), BYTES(1)), -EOPNOTSUPP);
	xattrs_put(record, (ProtobufCBinaryData){ 8, text }, BYTES(1));
	assert_false(xattrs_are_sound(record->xattrs));
}

static void a_copy_follows_chmod_and_chown_and_owns_its_parts(void **state)
{
	SCOPED(message) Sheen__Inode *copy = new_record(S_IFREG);
	Sheen__Inode *record = new_record(S_IFREG);
	ProtobufCBinaryData name = xattrs_name(ACL_ACCESS_NAME);
	Sheen__Setattr change = SHEEN__SETATTR__INIT;

	assert_int_equal(set(record, xattrs_name(XATTRS_CAPABILITY), BYTES(1)), 0);
	assert_int_equal(set(record, name, ACL(OWNER, GROUP, MASK, OTHERS)), 0);
	attributes_copy(copy, record);
	assert_true(attributes_have_capability(copy));

	change.set_mode = change.set_uid = true;
	change.mode = 0751;
	attributes_apply(record, &change);
	assert_int_equal(acl_mode(*xattrs_find(copy, name)), 0664);
	attributes_copy(copy, record);
	message_free(record);
	assert_int_equal(acl_mode(*xattrs_find(copy, name)), 0751);
	assert_false(attributes_have_capability(copy));
}

static void the_first_class_that_names_a_user_decides(void **state)
{
	ProtobufCBinaryData acl = ACL(OWNER, ENTRY(ACL_USER, 0, 10), ENTRY(ACL_USER, 7, 11), GROUP,
				      ENTRY(ACL_GROUP, 2, 21), MASK, OTHERS);
	const uint32_t groups[] = { 21, 20 };

	assert_int_equal(acl_check(acl), 0);
	assert_false(acl_permits(acl, 20, &(struct acl_user){ 10, groups, 2 }, R_OK));
	assert_true(acl_permits(acl, 20, &(struct acl_user){ 11, groups, 0 }, R_OK | W_OK));
	assert_false(acl_permits(acl, 20, &(struct acl_user){ 11, groups, 0 }, X_OK));
	assert_true(acl_permits(acl, 20, &(struct acl_user){ 12, groups, 2 }, W_OK));
	assert_false(acl_permits(acl, 20, &(struct acl_user){ 12, groups, 2 }, R_OK | W_OK));
	assert_false(acl_permits(acl, 20, &(struct acl_user){ 12, groups, 1 }, R_OK));
	assert_true(acl_permits(acl, 20, &(struct acl_user){ 12, groups, 0 }, R_OK));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_malformed_acl_is_refused_in_a_request_and_in_a_record),
		cmocka_unit_test(a_name_must_be_one_that_can_be_listed),
		cmocka_unit_test(a_copy_follows_chmod_and_chown_and_owns_its_parts),
		cmocka_unit_test(the_first_class_that_names_a_user_decides),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
