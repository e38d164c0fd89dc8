/* What sheen find was asked. */
#pragma once

#include "common/base.h"
#include "proto/find.pb-c.h"
#include "proto/mount.h"

struct find_request {
	char **paths;
	size_t path_count;
	Sheen__FindTest tests[FIND_MAX_TESTS], *listed[FIND_MAX_TESTS];
	size_t test_count;
	uint32_t min_depth, max_depth;
	bool print0, json;
};

/* Exits on wrong usage. The request points into @argv. */
void find_request_parse(struct find_request *request, int argc, char **argv);
void find_request_cleanup(struct find_request *request);
