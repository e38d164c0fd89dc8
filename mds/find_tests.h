/* The tests of a search, as proto/find.proto describes them. */
#pragma once

#include "mds/mds.h"

int find_tests_check(struct mds *mds, const Sheen__FindQuery *query);

/* Whether any test looks at more than a directory's entry says; and at what a writer changes. */
bool find_tests_need_inode(const Sheen__FindQuery *query);
bool find_tests_need_writers(const Sheen__FindQuery *query);

/* Each applies the tests that look at what it is given. @name has at most INODE_MAX_NAME bytes. */
bool find_tests_pass_entry(const Sheen__FindQuery *query, ProtobufCBinaryData name, uint32_t type);
bool find_tests_pass_inode(struct mds *mds, const Sheen__FindQuery *query,
			   const Sheen__Inode *inode);
